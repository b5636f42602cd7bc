// Translates keys and button clicks into command names.

const KEY_COMMANDS = {
  enter: "confirm", n: "markNoGround", p: "proposeGround", escape: "cancel",
  v: "selectMoveTool", a: "selectAddTool", c: "selectCutTool",
  arrowright: "openNext", arrowdown: "openNext", arrowleft: "openPrevious", arrowup: "openPrevious",
  delete: "deleteAtPointer", backspace: "deleteAtPointer",
  "[": "decreaseExposure", "]": "increaseExposure", ",": "lowerCamera", ".": "raiseCamera",
  "+": "zoomIn", "=": "zoomIn", "-": "zoomOut", f: "resetView",
  r: "moveFigures", h: "toggleOverlay", "?": "showHelp",
};
// Key repeat must not review panoramas that were never looked at.
const NON_REPEATING_COMMANDS = new Set(["confirm", "markNoGround", "proposeGround", "deleteAtPointer"]);

/** Return true if the focused control handles `key` itself. */
function isControlKey(target, key) {
  if (target.matches("input[type=range]")) return key.startsWith("arrow");
  if (target.matches("button")) return key === "enter" || key === " ";
  // A closed list keeps only the key that opens it. Its type-ahead would change a saved value.
  if (target.matches("select")) return key === " " || (CSS.supports("selector(:open)") && target.matches(":open"));
  return target.matches("input");
}

export function bindCommands(runCommand, onSpaceChange) {
  addEventListener("keydown", (event) => {
    const { target } = event;
    const key = event.key.toLowerCase();
    if (document.querySelector("dialog[open]") || (event.altKey && key.startsWith("arrow"))) return;
    if (isControlKey(target, key)) {
      if (target.matches("input") && (key === "enter" || key === "escape")) target.blur();
      return;
    }
    const isShortcut = (event.ctrlKey || event.metaKey) && !event.altKey;
    if (!isShortcut && key === " ") return onSpaceChange(true);
    if (!isShortcut && (key.length === 1 || /^(page|home|end)/.test(key)) && target.matches("select")) event.preventDefault();
    if (!isShortcut && /^[1-9]$/.test(key)) return runCommand("setLighting", key - 1);
    const command = isShortcut ? { z: event.shiftKey ? "redo" : "undo", y: "redo" }[key] : KEY_COMMANDS[key];
    if (!command) return;
    event.preventDefault();
    if (!(event.repeat && NON_REPEATING_COMMANDS.has(command))) runCommand(command);
  });
  addEventListener("keyup", (event) => event.key === " " && onSpaceChange(false));
  addEventListener("blur", () => onSpaceChange(false));
  addEventListener("change", ({ target }) => target.matches("select") && target.blur());
  addEventListener("click", (event) => {
    const control = event.target.closest("[data-command], a");
    if (event.detail) control?.blur(); // or Enter would click the control again
    if (control?.dataset.command) runCommand(control.dataset.command);
  });
}
