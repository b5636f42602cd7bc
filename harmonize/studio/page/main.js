// Connects the controls to the server. The page holds the scene, and the server only the uploads.

import { coalesceCalls, fetchJson, modelInfo, postJson } from "./api.js";
import { CurveEditor } from "./curves.js";
import { addDragListener, clamp } from "./dragging.js";
import { clearErrors, getElement, reportErrors, setError, showProgress } from "./feedback.js";
import { SceneHistory } from "./history.js";
import { Placement } from "./placement.js";
import { SelectionEditor } from "./selection.js";
import { bindFileInputs, SLOT_NAMES, Slots } from "./slots.js";
import { SunDial } from "./sun.js";

const DOWNLOAD_URL_LIFETIME_MS = 60_000;
const EXAMPLE_FILE_NAMES = ["background.jpg", "cutout.png"];
// The density is above 1, because a camera's tone curve deepens shadows and a render's does not.
const DEFAULT_OPTIONS = { strength: 1, turn_deg: 0, restraint: true, shadow: true, density: 1.7, sun_elevation_deg: null };
const OPTION_INPUT_IDS = { strength: "strength", turn_deg: "light-rotation", restraint: "restraint", shadow: "shadow", density: "shadow-density" };

const stage = getElement("stage");
const formatPercent = (fraction) => `${100 * fraction}%`;
const getValueProperty = (input) => (input.type === "checkbox" ? "checked" : "valueAsNumber");

const history = new SceneHistory();
const slots = new Slots(handleSourceChange);
const { uploads } = slots;
const placement = new Placement(stage, getElement("box"), () => commitChange("placement"));
const curveEditor = new CurveEditor(getElement("curves"), getElement("channel"), () => commitChange("curves"));
const sunDial = new SunDial(getElement("sun-dial"), (turn_deg, sun_elevation_deg) => setOptions({ turn_deg, sun_elevation_deg }));
const selectionEditor = new SelectionEditor((selection) => updateSubject({ image: uploads.cutout.key, selection }));
const refreshPreview = coalesceCalls(() => reportErrors("preview", loadPreview), stage);

let options = { ...DEFAULT_OPTIONS };
/** The server's cut-out: its key, size and offset, and the `request` that made it. */
let subject = null;
/** The request for the subject that is being made. Only the latest one counts. */
let pendingRequest = null;

const isSceneComplete = () => Boolean(subject && (uploads.background || uploads.cutout.kind !== "cutout"));
const getState = () => ({ uploads, subject, options, placement: placement.state, curves: curveEditor.points });

function setState(state) {
  slots.setUploads(state.uploads);
  ({ subject, options } = state);
  pendingRequest = null;
  selectionEditor.closeEditor();
  placement.restoreState(state.placement, uploads.background, subject);
  curveEditor.setPoints(state.curves);
}

function serializeScene() {
  const { background, panorama } = uploads;
  const { shadow, density, sun_elevation_deg, ...harmonizeOptions } = options;
  return {
    subject: subject.key,
    background: background?.key,
    panorama: panorama?.key,
    placement: background && placement.toPixels(),
    options: harmonizeOptions,
    shadow: shadow ? { density, sun_elevation_deg } : null,
    curves: curveEditor.lookupTables,
  };
}

/** Record and display the scene. Successive changes of one `name` are a single undo step. */
function commitChange(name) {
  if (!pendingRequest) history.recordState(getState(), name);
  updateControls();
  if (isSceneComplete()) refreshPreview();
}

function setOptions(changes) {
  options = { ...options, ...changes };
  commitChange(Object.keys(changes).join());
}

/** Make the subject again if its image or mask changed, and place it. */
function handleSourceChange() {
  const { background, cutout, mask } = uploads;
  const request = subject?.request ?? pendingRequest;
  if (request?.image !== cutout?.key || request?.mask !== mask?.key) {
    subject = pendingRequest = null;
    selectionEditor.closeEditor();
    if (cutout) return updateSubject({ image: cutout.key, mask: mask?.key });
  }
  placement.setImages(background, subject, cutout);
  commitChange();
}

async function updateSubject(request) {
  const image = uploads.cutout;
  pendingRequest = request;
  updateControls();
  const result = await createSubject(request, image).catch((error) => error);
  if (pendingRequest !== request) return;
  pendingRequest = null;
  setError("subject", result?.message);
  if (result?.key) {
    subject = { ...result, request };
    if (request.selection) slots.setUploads({ mask: null });
  } else if (result === null) {
    setError("subject", `No person was detected in ${image.name}. Click the subject, or drag a box around it.`);
    selectionEditor.openEditor(image, null);
  }
  placement.setImages(uploads.background, subject, image);
  commitChange();
}

/** Resolve to null if the main person is needed and there is none. */
function createSubject(request, image) {
  const needsPerson = !request.mask && !request.selection && image.kind !== "cutout";
  const label = needsPerson ? "Selecting the main person (the first time downloads 320 MB)" : "Cutting out the subject";
  return showProgress(label, async () => {
    if (needsPerson) request.selection = await fetchJson("main-person", request);
    return needsPerson && !request.selection ? null : fetchJson("subjects", request);
  });
}

function updateControls() {
  for (const name of SLOT_NAMES) {
    const label = getElement(name).previousElementSibling;
    label.textContent = label.title = uploads[name]?.name ?? label.dataset.empty;
    getElement(`remove-${name}`).hidden = !uploads[name];
  }
  for (const [name, id] of Object.entries(OPTION_INPUT_IDS)) getElement(id)[getValueProperty(getElement(id))] = options[name];
  getElement("strength-value").value = `${Math.round(100 * options.strength)}%`;
  getElement("light-rotation-value").value = `${options.turn_deg}°`;
  sunDial.drawSun(options.turn_deg, options.sun_elevation_deg, uploads.panorama);
  getElement("controls").disabled = !isSceneComplete();
  getElement("undo").disabled = !history.canUndo;
  getElement("edit-selection").disabled = uploads.cutout?.kind !== "photo";
  getElement("swap").disabled = ![uploads.background, uploads.cutout].some((image) => image?.kind === "photo");
  updateStage();
}

function updateStage() {
  const { background, cutout } = uploads;
  const frame = background ?? cutout;
  const isPasted = Boolean(background && subject);
  getElement("welcome").hidden = Boolean(frame);
  stage.hidden = !frame;
  getElement("cutout-preview").hidden = getElement("box").hidden = getElement("placement").hidden = !isPasted;
  getElement("result").hidden ||= !isSceneComplete();
  getElement("status").textContent = describeNextStep();
  if (!frame) return;
  stage.style.setProperty("--aspect", frame.width / frame.height);
  setImageSource(getElement("background-preview"), `api/images/${frame.key}`);
  if (!isPasted) return;
  setImageSource(getElement("cutout-preview"), `api/subjects/${subject.key}`);
  const [left, top, width, height] = [...placement.topLeft, ...placement.extent].map(formatPercent);
  for (const id of ["cutout-preview", "box"]) Object.assign(getElement(id).style, { left, top, width, height });
  const { position, scale } = placement.toPixels();
  getElement("size").value = Math.log2(placement.size);
  getElement("position-x").value = position[0];
  getElement("position-y").value = position[1];
  getElement("scale").value = Number((100 * scale).toFixed(1));
}

function describeNextStep() {
  const { background, cutout, mask } = uploads;
  if (!cutout) return background || mask ? `Now add the subject: ${mask ? "the mask's photo" : "a photo, a cut-out, or this photo's mask"}.` : "";
  if (!subject) return pendingRequest ? "" : "Select the subject, or add its mask.";
  if (!background) return isSceneComplete() ? "The subject is relit in its own photo. Add a background to move it there." : "Now add a background.";
  return `${background.width} × ${background.height} pixels. Move: drag, or arrow keys. Scale: a corner, the wheel, or + and −.`;
}

function setImageSource(image, url) {
  if (image.getAttribute("src") !== url) image.src = url;
}

async function loadPreview() {
  const image = getElement("result");
  const previousUrl = image.src;
  try {
    if (!isSceneComplete()) return;
    const response = await postJson("preview", serializeScene());
    image.src = URL.createObjectURL(await response.blob());
    await image.decode();
  } finally {
    image.hidden = image.src === previousUrl || !isSceneComplete(); // the previous image is out of date
    URL.revokeObjectURL(previousUrl);
  }
}

async function downloadResult() {
  const format = getElement("format").value;
  const link = document.createElement("a");
  link.download = `${(uploads.background ?? uploads.cutout).name.replace(/\.\w+$/, "")}-harmonized.${format}`;
  const scene = serializeScene();
  getElement("download").disabled = true;
  try {
    const blob = await showProgress(`Rendering ${link.download}`, async () => (await postJson(`download?format=${format}`, scene)).blob());
    link.href = URL.createObjectURL(blob);
  } finally {
    getElement("download").disabled = false;
  }
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), DOWNLOAD_URL_LIFETIME_MS);
}

async function loadExample() {
  const fetchFile = async (name) => new File([await (await fetch(`example/${name}`)).blob()], `example-${name}`);
  await slots.addFiles(await Promise.all(EXAMPLE_FILE_NAMES.map(fetchFile)));
}

/** Show `state`, without the uploads that the server has lost through a restart or eviction. */
async function restoreState(state) {
  const keys = [...Object.values(state.uploads), state.subject].filter(Boolean).map(({ key }) => key);
  const storedKeys = await fetchJson("stored-keys", keys);
  const lostNames = SLOT_NAMES.filter((name) => state.uploads[name] && !storedKeys.includes(state.uploads[name].key));
  const fileNames = lostNames.map((name) => state.uploads[name].name).join(", ");
  setError("lost", lostNames.length ? `The server no longer has ${fileNames}. Choose the files again; the settings are kept.` : null);
  for (const name of lostNames) state.uploads[name] = null;
  const lostRequest = state.subject && !storedKeys.includes(state.subject.key) ? state.subject.request : null;
  setState(lostRequest || !state.uploads.cutout ? { ...state, subject: null } : state);
  if (lostRequest?.selection && uploads.cutout) await updateSubject(lostRequest);
  else handleSourceChange();
}

function moveDivider(fraction) {
  getElement("divider").ariaValueNow = Math.round(100 * clamp(fraction, 0, 1));
  stage.style.setProperty("--split", formatPercent(clamp(fraction, 0, 1)));
}

function bindSourceControls() {
  bindFileInputs(slots);
  const changeUploads = (changes) => {
    clearErrors();
    slots.setUploads(changes);
    handleSourceChange();
  };
  for (const name of SLOT_NAMES) getElement(`remove-${name}`).onclick = () => changeUploads({ [name]: null, ...(name === "cutout" && { mask: null }) });
  getElement("swap").onclick = () => changeUploads({ background: uploads.cutout, cutout: uploads.background, mask: null });
  getElement("edit-selection").onclick = () => selectionEditor.openEditor(uploads.cutout, subject?.request.selection ?? null);
  getElement("example").onclick = () => reportErrors("example", loadExample);
  getElement("dismiss-errors").onclick = clearErrors;
  getElement("undo").onclick = () => reportErrors("undo", () => restoreState(history.undoStep()));
  document.onkeydown = (event) => {
    if (event.key === "Escape") selectionEditor.closeEditor();
    if (event.key !== "z" || !(event.ctrlKey || event.metaKey) || event.target.type === "number") return;
    getElement(selectionEditor.isOpen ? "undo-selection" : "undo").click();
  };
}

function bindAdjustmentControls() {
  for (const [name, id] of Object.entries(OPTION_INPUT_IDS)) getElement(id).oninput = ({ target }) => setOptions({ [name]: target[getValueProperty(target)] });
  getElement("size").oninput = ({ target }) => placement.setTransform(placement.center, 2 ** target.value);
  for (const [index, id] of ["position-x", "position-y", "scale"].entries()) {
    getElement(id).onchange = ({ target }) => {
      const { position, scale } = placement.toPixels();
      const values = [...position, 100 * scale];
      if (Number.isFinite(target.valueAsNumber)) values[index] = target.valueAsNumber;
      placement.setPixels(values.slice(0, 2), values[2] / 100);
    };
  }
  document.querySelector("details").ontoggle = ({ target }) => target.scrollIntoView({ block: "nearest" });
  getElement("reset-curves").onclick = () => {
    curveEditor.resetSelectedCurve();
    commitChange();
  };
  getElement("reset-adjustments").onclick = () => {
    options = { ...DEFAULT_OPTIONS };
    curveEditor.setPoints(null);
    commitChange();
  };
  getElement("compare").onchange = ({ target }) => {
    getElement("comparison").hidden = !stage.classList.toggle("comparing", target.checked);
    moveDivider(uploads.background ? placement.center[0] : 0.5);
  };
  addDragListener(getElement("divider"), stage, () => ([x]) => moveDivider(x));
  getElement("divider").onkeydown = ({ key, target }) => moveDivider(target.ariaValueNow / 100 + ({ ArrowLeft: -0.02, ArrowRight: 0.02 }[key] ?? 0));
  getElement("download").onclick = () => reportErrors("download", downloadResult);
}

bindSourceControls();
bindAdjustmentControls();
updateControls();
reportErrors("start", async () => {
  const savedState = history.loadState();
  if (savedState) await restoreState(savedState);
  else commitChange();
  getElement("light").hidden = getElement("light-slot").hidden = !(await modelInfo).acceptsPanorama;
});
