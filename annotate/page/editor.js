// Pointer input on the stage: dragging vertices, panning, and drawing outlines to add or cut.

import {
  clamp, findEnclosingRing, findHandle, getAzimuthRange, replaceVertex, roundPoint, transformRing, unwrapRing,
} from "./geometry.js";

const HANDLE_RADIUS_PX = 8;
const DRAG_THRESHOLD_PX = 4;
const LASSO_SPACING_PX = 14;
const MAX_AZIMUTH_DEG = 720;

export class Editor {
  /** "move", "add" or "cut". */
  tool = "move";
  isSpaceDown = false;
  /** The vertices of the unfinished outline. */
  vertices = [];
  /** The polygons during a drag, else null. */
  draggedPolygons = null;
  #pointerPx = null;
  /** From pointerdown to pointerup: {kind: "pan" | "drag" | "draw", ...}. */
  #gesture = null;

  /**
   * `host` provides getDraft(), which is null while nothing can be edited, and the callbacks
   * onPolygonsEdit(draft, polygons), onOutline(operation, ring) and onInput().
   */
  constructor(stage, host) {
    Object.assign(this, { stage, host });
    const addListener = (type, handler) => stage.overlay.addEventListener(type, (event) => {
      this.#pointerPx = type === "pointerleave" ? null : [event.offsetX, event.offsetY];
      handler?.(event);
      host.onInput();
    }, { passive: false });
    addListener("pointerdown", (event) => this.#startGesture(event));
    addListener("pointermove", () => this.#updateGesture());
    addListener("pointerup", () => this.#endGesture());
    addListener("pointercancel", () => this.cancelGesture());
    addListener("pointerleave");
    addListener("dblclick", () => this.closeOutline());
    addListener("contextmenu", (event) => event.preventDefault());
    addListener("wheel", (event) => this.#handleWheel(event));
  }

  /** The pointer's [azimuth, elevation], or null if it is outside the stage. */
  get pointer() {
    return this.#pointerPx && this.stage.pixelToAngles(this.#pointerPx);
  }

  get hoveredHandle() {
    if (this.tool !== "move" || !this.#pointerPx || this.#gesture) return null;
    const polygons = this.host.getDraft()?.ground?.polygons ?? [];
    return findHandle(polygons, this.pointer, HANDLE_RADIUS_PX / this.stage.pixelsPerDegree);
  }

  /** The unfinished outline, extended to the pointer. */
  get sketch() {
    if (!this.vertices.length) return null;
    const ring = unwrapRing(this.#pointerPx ? [...this.vertices, this.pointer] : this.vertices);
    return { operation: this.tool, ring, vertexCount: this.vertices.length };
  }

  get cursor() {
    if (this.#gesture?.kind === "pan") return "grabbing";
    if (this.isSpaceDown) return "grab";
    if (this.tool !== "move") return "crosshair";
    return this.hoveredHandle || this.#gesture ? "move" : "grab";
  }

  cancelGesture() {
    this.draggedPolygons = this.#gesture = null;
  }

  discardOutline() {
    this.vertices = [];
    this.cancelGesture();
  }

  closeOutline() {
    if (this.vertices.length < 3) return;
    const ring = unwrapRing(this.vertices);
    const [left, right] = getAzimuthRange(ring);
    const offset = 360 * Math.round((left + right) / 720);
    this.discardOutline();
    this.host.onOutline(this.tool, ring.map(([x, y]) => roundPoint([x - offset, y])));
  }

  /** Remove the outline's last vertex, else the vertex or ring under the pointer. Edges are ignored. */
  deleteAtPointer() {
    const draft = this.host.getDraft();
    if (this.vertices.pop() || !this.#pointerPx || this.#gesture || !draft?.ground) return;
    const { polygons } = draft.ground;
    const handle = this.hoveredHandle;
    const target = handle ?? findEnclosingRing(polygons, this.pointer);
    if (!target || (handle && !handle.isVertex)) return;
    const transform = (ring) => (handle ? replaceVertex(ring, handle.index, null) : []);
    this.host.onPolygonsEdit(draft, transformRing(polygons, target, transform));
  }

  #getDistancePx([x, y]) {
    return Math.hypot(x - this.pointer[0], y - this.pointer[1]) * this.stage.pixelsPerDegree;
  }

  #handleWheel(event) {
    event.preventDefault();
    const unitPx = event.deltaMode ? 30 : 1;
    if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) this.stage.panBy(-event.deltaX * unitPx, 0);
    else this.stage.zoomBy(2 ** ((-event.deltaY * unitPx) / (event.ctrlKey ? 80 : 300)), this.#pointerPx);
  }

  #startGesture(event) {
    document.activeElement.blur();
    this.stage.overlay.setPointerCapture(event.pointerId);
    const [draft, handle, start] = [this.host.getDraft(), this.hoveredHandle, this.pointer];
    if (!draft || event.button !== 0 || this.isSpaceDown || (this.tool === "move" && !handle)) {
      this.#gesture = { kind: "pan", lastPx: this.#pointerPx };
    } else if (handle) {
      // The edit is relative to this draft, even if a newer one is loaded during the drag.
      this.#gesture = { kind: "drag", draft, handle, start };
    } else {
      const isLasso = !this.vertices.length;
      this.#gesture = { kind: "draw", isLasso };
      if (this.vertices.length >= 3 && this.#getDistancePx(this.vertices[0]) < HANDLE_RADIUS_PX) this.closeOutline();
      else if (isLasso || this.#getDistancePx(this.vertices.at(-1)) > DRAG_THRESHOLD_PX) this.vertices.push(start);
    }
  }

  #updateGesture() {
    const gesture = this.#gesture;
    if (gesture?.kind === "pan") {
      this.stage.panBy(this.#pointerPx[0] - gesture.lastPx[0], this.#pointerPx[1] - gesture.lastPx[1]);
      gesture.lastPx = this.#pointerPx;
    } else if (gesture?.kind === "draw") {
      const lastVertex = this.vertices.at(-1);
      if (lastVertex && this.#getDistancePx(lastVertex) > LASSO_SPACING_PX) this.vertices.push(this.pointer);
    } else if (gesture && (this.draggedPolygons || this.#getDistancePx(gesture.start) > DRAG_THRESHOLD_PX)) {
      const { draft, handle, start } = gesture;
      const [x, y] = this.pointer;
      const point = roundPoint([clamp(handle.point[0] + x - start[0], -MAX_AZIMUTH_DEG, MAX_AZIMUTH_DEG), y]);
      this.draggedPolygons = transformRing(draft.ground.polygons, handle, (ring) =>
        (handle.isVertex ? replaceVertex(ring, handle.index, point) : ring.toSpliced(handle.index + 1, 0, point)));
    }
  }

  #endGesture() {
    const [gesture, polygons] = [this.#gesture, this.draggedPolygons];
    this.cancelGesture();
    if (polygons) this.host.onPolygonsEdit(gesture.draft, polygons);
    else if (gesture?.isLasso) this.closeOutline(); // an outline drawn in one stroke closes on release
  }
}
