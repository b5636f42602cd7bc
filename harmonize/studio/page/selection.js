// The editor in which clicks and a box select the subject of a photo.

import { coalesceCalls, postJson } from "./api.js";
import { addDragListener, clamp } from "./dragging.js";
import { getElement, reportErrors, showProgress } from "./feedback.js";

const MIN_BOX_FRACTION = 0.02;
const EMPTY_SELECTION = { box: null, points: [], excluded_points: [] };

export class SelectionEditor {
  photo = null;
  #selections = [];

  /** `onAccept(selection)` gets the server's Selection, in pixels of the photo. */
  constructor(onAccept) {
    this.dialog = getElement("selection-editor");
    this.canvas = getElement("selection-canvas");
    this.refreshOverlay = coalesceCalls(() => reportErrors("selection", () => this.#loadOverlay()), this.canvas);
    addDragListener(this.canvas, this.canvas, (_, start) => (position) => this.#drawBox(start, position));
    this.canvas.onpointerup = (event) => event.button === 0 && this.#finishGesture(event);
    getElement("undo-selection").onclick = () => this.#setSelections(this.#selections.slice(0, -1));
    getElement("cancel-selection").onclick = () => this.closeEditor();
    getElement("accept-selection").onclick = () => {
      this.closeEditor();
      onAccept(this.selection);
    };
  }

  get selection() {
    return this.#selections.at(-1);
  }

  get isOpen() {
    return !this.dialog.hidden;
  }

  openEditor(photo, selection) {
    this.photo = photo;
    this.dialog.hidden = false;
    this.canvas.style.setProperty("--aspect", photo.width / photo.height);
    getElement("selection-photo").src = `api/images/${photo.key}`;
    getElement("selection-overlay").style.maskImage = "";
    getElement("mode-replace").checked = true;
    showProgress("Analyzing the photo", () => this.#setSelections([selection]));
  }

  closeEditor() {
    this.dialog.hidden = true;
  }

  #setSelections(selections) {
    this.#selections = selections;
    getElement("undo-selection").disabled = selections.length < 2;
    getElement("accept-selection").disabled = !this.selection;
    return this.refreshOverlay();
  }

  #drawBox(start, end) {
    const [[left, right], [top, bottom]] = [0, 1].map((axis) => [start[axis], end[axis]].map((value) => clamp(value, 0, 1)).sort((a, b) => a - b));
    const isBox = Math.min(right - left, bottom - top) > MIN_BOX_FRACTION;
    this.box = isBox ? [left, top, right, bottom] : null;
    getElement("selection-box").hidden = !isBox;
    getElement("selection-box").style.inset = [top, 1 - right, 1 - bottom, left].map((value) => `${100 * value}%`).join(" ");
  }

  #finishGesture({ clientX, clientY, shiftKey, altKey }) {
    const size = [this.photo.width, this.photo.height];
    const { left, top, width, height } = this.canvas.getBoundingClientRect();
    const point = [(clientX - left) / width, (clientY - top) / height].map((value, axis) => clamp(value * size[axis], 0, size[axis] - 1));
    const current = this.selection;
    let selection = { ...EMPTY_SELECTION, points: [point] };
    if (this.box) selection = { ...EMPTY_SELECTION, box: this.box.map((value, index) => value * size[index % 2]) };
    else if (current && (altKey || (!shiftKey && getElement("mode-remove").checked))) selection = { ...current, excluded_points: [...current.excluded_points, point] };
    else if (current && (shiftKey || getElement("mode-add").checked)) selection = { ...current, points: [...current.points, point] };
    this.#drawBox([0, 0], [0, 0]);
    this.#setSelections([...this.#selections, selection]);
  }

  async #loadOverlay() {
    const response = await postJson("selection-mask", { image: this.photo.key, selection: this.selection });
    const url = URL.createObjectURL(await response.blob());
    await Object.assign(new Image(), { src: url }).decode(); // or the overlay would flicker
    getElement("selection-overlay").style.maskImage = `url(${url})`;
    URL.revokeObjectURL(this.overlayUrl);
    this.overlayUrl = url;
  }
}
