// The page's controller: the open panorama, the commands, and updating the display.

import { AnnotationStore, getReviewState } from "./annotations.js";
import { ConnectionError, RETRY_INTERVAL_MS, fetchJson, sleep } from "./api.js";
import { Editor } from "./editor.js";
import { clamp, wrapAzimuth } from "./geometry.js";
import { loadDetail, loadImage } from "./images.js";
import { bindCommands } from "./keys.js";
import { PanoramaList, displayState, isReviewed } from "./list.js";
import { COLORS, Stage } from "./stage.js";
import { PerspectiveView, selectFigurePositions } from "./views.js";

const TOOL_HINTS = {
  move: "Drag a corner or an edge. Delete removes what is under the pointer. Scroll to zoom, drag to pan.",
  add: "Draw around ground in one stroke, or click its corners and press Enter. Hold Space to pan.",
  cut: "Draw around what is not ground in one stroke, or click its corners and press Enter.",
};
const TOAST_DURATION_MS = 4000;
const EXPOSURE_STORAGE_KEY = "exposureEv";
const GOLDEN_SECTION = 0.382;

const getElement = (id) => document.getElementById(id);

/** The panorama on the stage. It differs from the list's selection while an image is loading. */
let displayed = { id: null, image: null, error: null };
let figures = { positions: [], polygons: null, phase: 0.5 };
let lastPointer = null;
let isOverlayVisible = true;
let isProposing = false;
let toastTimer = null;
let frameRequest = null;

const catalog = await loadCatalog();
const list = new PanoramaList(getElement("list"));
const stage = new Stage(getElement("image"), getElement("overlay"));
const [pointerView, ...figureViews] = Array.from({ length: 4 }, () => new PerspectiveView(getElement("views")));
const store = new AnnotationStore(`edits:${catalog.libraryKey}`, (id) => {
  const entry = list.findEntry(id);
  if (entry) entry.state = getReviewState(store.getDraft(id));
  updateDisplay();
});
const editor = new Editor(stage, {
  getDraft: getEditableDraft,
  onInput: requestRedraw,
  onPolygonsEdit: (draft, polygons) => editGround({ polygons, state: "edited" }, draft.outlines, draft),
  onOutline(operation, ring) {
    const { ground, outlines } = getEditableDraft();
    if (operation === "cut" && !ground?.polygons.length && !outlines.length) return;
    editGround({ state: "edited" }, [...outlines, { operation, ring }]);
  },
});

// Loading and navigation

async function loadCatalog() {
  for (;;) {
    try {
      return await fetchJson("panoramas");
    } catch (error) {
      Object.assign(getElement("error"), { textContent: error.message, hidden: false });
      await sleep(RETRY_INTERVAL_MS);
    }
  }
}

function openPanorama(id) {
  if (!list.findEntry(id)) return;
  if (id !== list.selectedId && checkOutlineClosed()) {
    editor.cancelGesture();
    list.selectEntry(id);
    loadSelectedPanorama();
  }
  history.replaceState(null, "", `#${list.selectedId}`);
}

async function loadSelectedPanorama() {
  const id = list.selectedId;
  const refreshDraft = () => store.refreshDraft(id).catch((error) => {
    // Without a server, editing continues from the last known draft.
    if (!(error instanceof ConnectionError && store.getDraft(id))) throw error;
  });
  const result = await Promise.all([loadImage(id), refreshDraft()])
    .then(([image]) => ({ id, image, error: null }), (error) => ({ id, image: null, error }));
  if (id !== list.selectedId) return;
  if (id !== displayed.id) {
    figures = { ...figures, positions: [], polygons: null };
    lastPointer = null;
    stage.resetView();
  }
  displayed = result;
  updateDisplay();
  if (result.error instanceof ConnectionError) {
    setTimeout(() => displayed === result && loadSelectedPanorama(), RETRY_INTERVAL_MS);
  } else {
    requestAnimationFrame(() => setTimeout(prefetchImages, 0, id)); // after the next paint
  }
}

/** Load the panoramas that one key press leads to from `id`. */
async function prefetchImages(id) {
  list.enableThumbnails();
  const entries = list.followingEntries;
  for (const entry of [entries.find((candidate) => !isReviewed(candidate)), ...entries.slice(0, 2)]) {
    if (entry && list.selectedId === id) await loadImage(entry.id).catch(() => {});
  }
}

/** Display what other windows and commands have changed. */
async function refreshFromServer() {
  if (displayed.error) loadSelectedPanorama();
  const { revision } = store;
  const { panoramas } = await fetchJson("panoramas");
  if (revision === store.revision && !store.hasUnsavedEdits) list.entries = panoramas;
  if (displayed.image) await store.refreshDraft(displayed.id);
  updateDisplay();
}

// Editing

/** Return null until the selected panorama is displayed, so that nothing unseen is edited. */
function getEditableDraft() {
  return displayed.image && displayed.id === list.selectedId ? store.getDraft(displayed.id) : null;
}

function getDisplayedGround() {
  return (displayed.image && store.getDraft(displayed.id).ground) || catalog.emptyGround;
}

/** Set ground `fields`, and replace the pending outlines if `outlines` is given. */
function editGround(fields, outlines = null, draft = getEditableDraft()) {
  if (!draft) return;
  const ground = { ...(draft.ground ?? catalog.emptyGround), ...fields };
  store.applyEdit(displayed.id, draft, { ...draft, ground, outlines: outlines ?? draft.outlines });
}

function setCameraHeight(heightM) {
  editGround({ camera_height_m: clamp(Math.round(heightM * 100) / 100, 0.2, 10) });
}

/** Return true if no outline is unfinished. Otherwise tell the user how to finish it. */
function checkOutlineClosed() {
  if (editor.vertices.length) showToast("The outline is unfinished. Enter closes it, and Esc discards it.");
  return !editor.vertices.length;
}

const canReview = () => Boolean(getEditableDraft()) && !isProposing && checkOutlineClosed();

function acceptAndAdvance(fields, outlines) {
  editGround({ ...fields, state: "accepted" }, outlines);
  editor.tool = "move";
  const nextEntry = list.followingEntries.find((entry) => !isReviewed(entry));
  if (nextEntry) openPanorama(nextEntry.id);
  else showToast("Nothing in the list is left to review.");
}

function setExposure(exposureEv) {
  const slider = getElement("exposure");
  slider.value = exposureEv;
  getElement("exposure-value").value = slider.valueAsNumber > 0 ? `+${slider.value}` : slider.value;
  localStorage.setItem(EXPOSURE_STORAGE_KEY, slider.value);
}

const commands = {
  /** Enter accepts only with the move tool, so that one press too many after drawing is harmless. */
  confirm() {
    if (editor.vertices.length >= 3) return editor.closeOutline();
    if (!checkOutlineClosed()) return;
    if (editor.tool === "move") return commands.acceptGround();
    editor.tool = "move";
    showToast("Drawing is finished. Press Enter again to accept.");
  },
  acceptGround() {
    if (!canReview()) return;
    if (getEditableDraft().ground) acceptAndAdvance({});
    else showToast("Nothing is marked. Press A to draw, P for a proposal, or N if there is no ground.");
  },
  markNoGround: () => canReview() && acceptAndAdvance({ polygons: [] }, []),
  async proposeGround() {
    if (!canReview()) return;
    const [{ id }, lastEdit] = [displayed, store.undoStack.at(-1)];
    isProposing = true;
    showToast("Looking for ground…", { isPersistent: true });
    try {
      const { polygons, method } = await fetchJson(`panoramas/${id}/proposal`, "POST");
      if (id !== list.selectedId || lastEdit !== store.undoStack.at(-1)) {
        return showToast(`The proposal for ${id} was not applied, because of a later edit or navigation.`);
      }
      editGround({ polygons, state: "proposed" }, []);
      showToast(`The ${method} method found ${polygons.length ? "this" : "no"} ground.`);
    } catch (error) {
      showToast(error.message);
    } finally {
      isProposing = false;
    }
  },
  openNext: () => openPanorama(list.followingEntries[0]?.id),
  openPrevious: () => openPanorama(list.followingEntries.at(-1)?.id),
  undo() {
    editor.cancelGesture();
    if (!editor.vertices.pop()) openPanorama(store.undo());
  },
  redo: () => checkOutlineClosed() && openPanorama(store.redo()),
  selectMoveTool: () => checkOutlineClosed() && (editor.tool = "move"),
  selectAddTool: () => (editor.tool = "add"),
  selectCutTool: () => (editor.tool = "cut"),
  cancel() {
    if (!editor.vertices.length) editor.tool = "move";
    editor.discardOutline();
  },
  deleteAtPointer: () => editor.deleteAtPointer(),
  setLighting(index) {
    const [draft, lighting] = [getEditableDraft(), catalog.lightingClasses[index]];
    if (draft && lighting) store.applyEdit(displayed.id, draft, { ...draft, lighting });
  },
  lowerCamera: () => setCameraHeight(getDisplayedGround().camera_height_m - 0.1),
  raiseCamera: () => setCameraHeight(getDisplayedGround().camera_height_m + 0.1),
  overwriteStored: () => store.overwriteStored(getBlockingFailure().id),
  discardEdits: () => store.discardQueue(getBlockingFailure().id),
  decreaseExposure: () => setExposure(getElement("exposure").valueAsNumber - 0.5),
  increaseExposure: () => setExposure(getElement("exposure").valueAsNumber + 0.5),
  zoomIn: () => stage.zoomBy(1.5),
  zoomOut: () => stage.zoomBy(1 / 1.5),
  resetView: () => stage.resetView(),
  moveFigures: () => (figures = { positions: [], polygons: null, phase: (figures.phase + GOLDEN_SECTION) % 1 }),
  toggleOverlay: () => (isOverlayVisible = !isOverlayVisible),
  showHelp: () => getElement("help").showModal(),
};

function runCommand(name, argument) {
  commands[name](argument);
  updateDisplay();
}

// Display

function showToast(message, { isPersistent = false } = {}) {
  Object.assign(getElement("toast"), { textContent: message, hidden: false });
  clearTimeout(toastTimer);
  if (!isPersistent) toastTimer = setTimeout(() => (getElement("toast").hidden = true), TOAST_DURATION_MS);
}

/** Return the first failure that retrying may never resolve. */
function getBlockingFailure() {
  return store.failures.find(({ kind }) => kind !== "offline");
}

function updateSaveStatus() {
  const [blockingFailure, [firstFailure]] = [getBlockingFailure(), store.failures];
  let status = "Saved";
  if (blockingFailure) status = "Not saved";
  else if (firstFailure) status = `Not saved yet. ${firstFailure.message}`;
  else if (store.hasUnsavedEdits) status = "Saving…";
  else if (editor.vertices.length || editor.draggedPolygons) status = "Editing…";
  const element = getElement("save-status");
  if (element.textContent !== status) element.textContent = status; // a live region announces each write
  element.classList.toggle("failed", Boolean(firstFailure));
  getElement("failure").hidden = !blockingFailure;
  if (!blockingFailure) return;
  const { id, kind, message } = blockingFailure;
  getElement("failure-message").textContent = `Your edit of ${id} is not saved. ${message}`;
  getElement("overwrite").hidden = kind !== "conflict";
}

function updateDisplay() {
  const reviewedCount = list.entries.filter(isReviewed).length;
  getElement("count").textContent = `${reviewedCount} of ${list.entries.length} reviewed`;
  Object.assign(getElement("progress"), { max: list.entries.length, value: reviewedCount });
  list.renderRows();
  document.body.classList.toggle("loading", displayed.id !== list.selectedId);
  getElement("name").textContent = displayed.id;
  const entry = list.findEntry(displayed.id);
  if (entry) displayState(getElement("state"), entry.state);
  Object.assign(getElement("error"), { textContent: displayed.error?.message ?? "", hidden: !displayed.error });
  if (displayed.image) getElement("lighting").value = store.getDraft(displayed.id).lighting;
  const heightInput = getElement("camera-height");
  if (document.activeElement !== heightInput) heightInput.value = getDisplayedGround().camera_height_m;
  for (const tool of Object.keys(TOOL_HINTS)) getElement(`${tool}-tool`).ariaPressed = String(tool === editor.tool);
  getElement("undo").disabled = !store.undoStack.length;
  getElement("redo").disabled = !store.redoStack.length;
  getElement("hint").textContent = TOOL_HINTS[editor.tool];
  requestRedraw();
}

function requestRedraw() {
  updateSaveStatus();
  frameRequest ??= requestAnimationFrame(() => {
    frameRequest = null;
    drawFrame();
  });
}

function drawFrame() {
  const { id, image } = displayed;
  const ground = getDisplayedGround();
  const polygons = editor.draggedPolygons ?? ground.polygons;
  if (figures.polygons !== polygons) {
    const positions = selectFigurePositions(polygons, ground.camera_height_m, figures.positions, figures.phase);
    figures = { ...figures, positions, polygons };
  }
  const { pointer, sketch } = editor;
  const scene = {
    image,
    polygons,
    isOverlayVisible,
    exposureEv: getElement("exposure").valueAsNumber,
    color: COLORS[ground.state],
    cameraHeightM: ground.camera_height_m,
    areVerticesVisible: editor.tool === "move",
    figurePositions: figures.positions,
    outlines: [...(store.getDraft(id)?.outlines ?? []), ...(sketch ? [sketch] : [])],
    handle: editor.hoveredHandle,
  };
  stage.drawScene(scene);
  if (image && stage.zoom > 1) loadDetail(id, image)?.then(requestRedraw, ({ message }) => showToast(message));
  stage.overlay.style.cursor = editor.cursor;
  lastPointer = pointer ?? lastPointer;
  getElement("pointer").textContent = pointer
    ? `azimuth ${wrapAzimuth(pointer[0]).toFixed(1)}°, elevation ${pointer[1].toFixed(1)}°`
    : "";
  pointerView.drawScene(scene, lastPointer ?? [0, 0], "Pointer");
  figureViews.forEach((view, index) => {
    const position = figures.positions[index];
    if (position) view.drawScene(scene, position, `${index + 1}`);
    else view.drawScene(scene, [90 * (index + 1), 0], "No ground 3 to 8 m away");
  });
  document.body.dataset.drawn = id ?? "";
}

// Initialization

function updateListFilter() {
  const terms = getElement("search").value.toLowerCase().split(/\s+/);
  const filter = getElement("filter").value;
  list.matchesFilter = (entry) =>
    terms.every((term) => entry.id.includes(term)) && (filter === "all" || isReviewed(entry) === (filter === "reviewed"));
  list.renderRows();
}

function bindEvents() {
  bindCommands(runCommand, (isDown) => {
    editor.isSpaceDown = isDown;
    requestRedraw();
  });
  getElement("search").oninput = getElement("filter").oninput = updateListFilter;
  getElement("exposure").oninput = ({ target }) => {
    setExposure(target.value);
    requestRedraw();
  };
  getElement("lighting").onchange = ({ target }) => runCommand("setLighting", target.selectedIndex);
  getElement("camera-height").onchange = ({ target }) => {
    if (target.validity.valid) setCameraHeight(target.valueAsNumber);
    else showToast("The camera's height must be between 0.2 and 10 m.");
  };
  getElement("camera-height").onblur = updateDisplay;
  addEventListener("hashchange", () => {
    openPanorama(location.hash.slice(1));
    updateDisplay();
  });
  addEventListener("beforeunload", (event) => {
    if (store.hasUnsavedEdits || editor.vertices.length) event.preventDefault();
  });
  addEventListener("focus", () => refreshFromServer().catch(({ message }) => showToast(message)));
  new ResizeObserver(requestRedraw).observe(getElement("stage"));
}

list.entries = catalog.panoramas;
getElement("library").textContent = catalog.library;
document.title = `${catalog.library} · shadeforge annotate`;
getElement("lighting").append(...catalog.lightingClasses.map((name) => new Option(name.replace("_", " or "), name)));
setExposure(localStorage.getItem(EXPOSURE_STORAGE_KEY) ?? 0);
bindEvents();
store.restoreQueues();
const firstEntry = list.findEntry(location.hash.slice(1)) ?? list.entries.find((entry) => !isReviewed(entry));
openPanorama((firstEntry ?? list.entries[0])?.id);
