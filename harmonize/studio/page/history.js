// The undo history of the scene. The latest state survives a reload, in this tab's session storage.

const STORAGE_KEY = "shadeforge-studio-scene-1";
const MAX_STATE_COUNT = 100;
const MERGE_INTERVAL_MS = 800;

export class SceneHistory {
  #states = [];
  #lastChange = { name: null, timeMs: 0 };

  get canUndo() {
    return this.#states.length > 1;
  }

  /** Record `state`. Changes of one `name` in quick succession, as in a drag, form one step. */
  recordState(state, name) {
    const text = JSON.stringify(state);
    if (text === this.#states.at(-1)) return;
    const timeMs = performance.now();
    const isContinued = name && name === this.#lastChange.name && timeMs - this.#lastChange.timeMs < MERGE_INTERVAL_MS;
    this.#lastChange = { name, timeMs };
    if (isContinued && this.canUndo) this.#states.pop();
    this.#states = [...this.#states, text].slice(-MAX_STATE_COUNT);
    this.#saveState();
  }

  /** Discard the latest step, and return the state before it. */
  undoStep() {
    if (this.canUndo) this.#states.pop();
    this.#lastChange.name = null;
    this.#saveState();
    return JSON.parse(this.#states.at(-1));
  }

  loadState() {
    try {
      return JSON.parse(sessionStorage.getItem(STORAGE_KEY));
    } catch {
      return null; // storage is disabled
    }
  }

  #saveState() {
    try {
      sessionStorage.setItem(STORAGE_KEY, this.#states.at(-1));
    } catch {
      // Storage is disabled, so only a reload is affected.
    }
  }
}
