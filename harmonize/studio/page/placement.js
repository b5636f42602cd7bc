// The cut-out's position and size, as fractions of the frame, so that they suit any background.

import { addDragListener, clamp } from "./dragging.js";
import { haveSameSize } from "./slots.js";

const [MIN_SIZE, MAX_SIZE] = [2 ** -9, 2 ** 3];
const MIN_VISIBLE_FRACTION = 0.25;
const KEY_DIRECTIONS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const DEFAULT_CENTER = [0.5, 0.62];
const [DEFAULT_SIZE, CROPPED_SUBJECT_SIZE] = [0.6, 0.8];

export class Placement {
  center = DEFAULT_CENTER;
  size = DEFAULT_SIZE; // at 1, the cut-out just fits in the frame
  // Each has its full width and height.
  background = null;
  subject = null;
  // The background and the subject's image that the placement was made for.
  placedImages = {};

  constructor(stage, box, onChange) {
    this.onChange = onChange;
    addDragListener(box, stage, (event, start) => {
      box.focus({ preventScroll: true });
      const corner = event.target.dataset.corner?.split(" ").map(Number);
      return corner ? this.startResize(corner) : this.startMove(start);
    });
    stage.addEventListener("wheel", (event) => {
      event.preventDefault();
      if (this.background && this.subject) this.setTransform(this.center, this.size * 2 ** (-event.deltaY / 1000));
    });
    box.onkeydown = (event) => {
      if (event.ctrlKey || event.metaKey) return;
      const [direction, zoom] = [KEY_DIRECTIONS[event.key], { "+": 1.02, "=": 1.02, "-": 1 / 1.02 }[event.key]];
      if (!direction && !zoom) return;
      event.preventDefault();
      const step = event.shiftKey ? 0.02 : 0.002;
      const center = this.center.map((coordinate, axis) => coordinate + step * (direction?.[axis] ?? 0));
      this.setTransform(center, this.size * (zoom ?? 1));
    };
  }

  get state() {
    return { center: this.center, size: this.size, placedImages: this.placedImages };
  }

  restoreState(state, background, subject) {
    Object.assign(this, state, { background, subject });
  }

  /** Place `subject`, which was cut from `source`. A new pair of images gets an initial placement. */
  setImages(background, subject, source) {
    const isMaskEdited = background && this.background === background && this.subject && this.subject !== subject && this.placedImages.sourceKey === source?.key;
    const previous = isMaskEdited && { ...this.toPixels(), offset: this.subject.offset };
    Object.assign(this, { background, subject });
    if (!background || !subject) return;
    // Compared by description, because a file gets a new key if it is chosen again.
    const [sourceId, backgroundId] = [source, background].map(({ name, width, height }) => `${name} ${width}x${height}`);
    const isNewSource = this.placedImages.sourceId !== sourceId;
    const isNewPair = isNewSource || this.placedImages.backgroundId !== backgroundId;
    this.placedImages = { sourceKey: source.key, sourceId, backgroundId };
    if (previous) {
      // Only the mask changed, so the pixels that both cut-outs contain stay where they are.
      const { position, scale, offset } = previous;
      this.#applyPixels(position.map((value, axis) => value + scale * (subject.offset[axis] - offset[axis])), scale);
    } else if (isNewPair && haveSameSize(background, source)) {
      this.#applyPixels(subject.offset, 1);
    } else if (isNewSource) {
      // A photo that cuts off its subject's legs needs the frame to do the same.
      const isCropped = source.kind === "photo" && subject.offset[1] + subject.height >= source.height;
      this.size = isCropped ? CROPPED_SUBJECT_SIZE : DEFAULT_SIZE;
      this.center = isCropped ? [0.5, 1.005 - this.extent[1] / 2] : DEFAULT_CENTER;
    }
  }

  get fittingScale() {
    return Math.min(this.background.width / this.subject.width, this.background.height / this.subject.height);
  }

  get extent() {
    return ["width", "height"].map((side) => (this.size * this.fittingScale * this.subject[side]) / this.background[side]);
  }

  get topLeft() {
    return this.center.map((coordinate, axis) => coordinate - this.extent[axis] / 2);
  }

  // The server's Placement, in background pixels.
  toPixels() {
    const position = ["width", "height"].map((side, axis) => Math.round(this.topLeft[axis] * this.background[side]));
    // Rounded, because the server copies pixels without resampling only at exactly 1.
    return { position, scale: clamp(Number((this.size * this.fittingScale).toPrecision(9)), 0.001, 1000) };
  }

  setPixels(position, scale) {
    this.#applyPixels(position, scale);
    this.setTransform(this.center, this.size);
  }

  #applyPixels(position, scale) {
    this.size = clamp(scale / this.fittingScale, MIN_SIZE, MAX_SIZE);
    this.center = ["width", "height"].map((side, axis) => position[axis] / this.background[side] + this.extent[axis] / 2);
  }

  setTransform(center, size) {
    this.size = clamp(size, MIN_SIZE, MAX_SIZE);
    const overhang = this.extent.map((length) => length * (0.5 - MIN_VISIBLE_FRACTION));
    this.center = center.map((coordinate, axis) => clamp(coordinate, -overhang[axis], 1 + overhang[axis]));
    this.onChange();
  }

  startMove(start) {
    const startCenter = this.center;
    return (position) => this.setTransform(startCenter.map((coordinate, axis) => coordinate + position[axis] - start[axis]), this.size);
  }

  // Return the drag handler that moves `corner` and keeps the opposite corner fixed.
  startResize(corner) {
    const size = this.size;
    const diagonal = this.extent.map((length, axis) => length * (2 * corner[axis] - 1));
    const anchor = this.center.map((coordinate, axis) => coordinate - diagonal[axis] / 2);
    return (position) => {
      const projection = diagonal.reduce((sum, length, axis) => sum + length * (position[axis] - anchor[axis]), 0);
      const factor = clamp(projection / Math.hypot(...diagonal) ** 2, MIN_SIZE / size, MAX_SIZE / size);
      this.setTransform(anchor.map((coordinate, axis) => coordinate + (factor * diagonal[axis]) / 2), size * factor);
    };
  }
}
