// The equirectangular view: zoom, pan, and drawing the panorama with its overlay.

import { clamp, distanceToElevation, getEdges, getRings, getWrapOffsets, wrapAzimuth } from "./geometry.js";
import { applyExposure } from "./images.js";

const GUIDE_DISTANCES_M = [3, 8, 15];
const GUIDE_COLOR = "#ffffff38";
const LABEL_HEIGHT_PX = 13;
const MAX_ZOOM = 24;
/** By ground state, and by outline operation. */
export const COLORS = { proposed: "#fbbf4d", edited: "#6cb8ff", accepted: "#4ade9b", add: "#4ade9b", cut: "#ff7a7a" };

export class Stage {
  #drawnImage = {};

  constructor(imageCanvas, overlay) {
    Object.assign(this, { imageCanvas, overlay });
    this.resetView();
  }

  get width() { return this.overlay.clientWidth; }
  get height() { return this.overlay.clientHeight; }
  get pixelsPerDegree() { return (this.width / 360) * this.zoom; }

  resetView() {
    Object.assign(this, { azimuth: 0, elevation: 0, zoom: 1 });
  }

  pixelToAngles([x, y]) {
    const scale = this.pixelsPerDegree;
    const elevation = this.elevation - (y - this.height / 2) / scale;
    return [this.azimuth + (x - this.width / 2) / scale, clamp(elevation, -90, 90)];
  }

  panBy(dx, dy) {
    const scale = this.pixelsPerDegree;
    const maxElevation = Math.max(0, 90 - this.height / 2 / scale);
    this.azimuth -= dx / scale;
    this.elevation = clamp(this.elevation + dy / scale, -maxElevation, maxElevation);
  }

  /** Zoom about the pixel [x, y]. */
  zoomBy(factor, [x, y] = [this.width / 2, this.height / 2]) {
    const zoom = clamp(this.zoom * factor, 1, MAX_ZOOM);
    const relativeChange = zoom / this.zoom - 1;
    this.zoom = zoom;
    this.panBy((this.width / 2 - x) * relativeChange, (this.height / 2 - y) * relativeChange);
  }

  drawScene(scene) {
    this.#drawImage(scene);
    const context = this.#clearCanvas(this.overlay);
    if (!scene.image || !scene.isOverlayVisible) return;
    context.lineJoin = "round";
    context.font = "11px system-ui, sans-serif";
    for (const polygon of scene.polygons) {
      for (const project of this.#getProjections(polygon.outline)) drawPolygon(context, polygon, scene, project);
    }
    this.#drawGuides(context, scene.cameraHeightM);
    scene.figurePositions.forEach((position, index) => {
      for (const project of this.#getProjections([position])) drawMarker(context, project(position), index + 1);
    });
    for (const outline of scene.outlines) {
      for (const project of this.#getProjections(outline.ring)) drawOutline(context, outline, project);
    }
    const { handle } = scene;
    if (!handle) return;
    for (const project of this.#getProjections([handle.point])) drawDot(context, project(handle.point), 5, "#fff");
  }

  #createProjection(azimuthOffset = 0) {
    const { width, height, pixelsPerDegree: scale, azimuth, elevation } = this;
    return ([x, y]) => [width / 2 + (x + azimuthOffset - azimuth) * scale, height / 2 - (y - elevation) * scale];
  }

  /** Return a function from angles to pixels for each visible copy of `ring`. */
  #getProjections(ring) {
    const halfWidthDeg = 181 / this.zoom;
    const offsets = getWrapOffsets(ring, this.azimuth - halfWidthDeg, this.azimuth + halfWidthDeg);
    return offsets.map((offset) => this.#createProjection(offset));
  }

  #clearCanvas(canvas, options) {
    const [width, height] = [this.width, this.height].map((side) => Math.round(side * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d", options);
    context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    context.clearRect(0, 0, this.width, this.height);
    return context;
  }

  #drawImage({ image, exposureEv }) {
    const key = [exposureEv, this.azimuth, this.elevation, this.zoom, this.width, this.height, devicePixelRatio].join();
    if (this.#drawnImage.bitmap === image?.bitmap && this.#drawnImage.key === key) return;
    this.#drawnImage = { bitmap: image?.bitmap, key };
    const context = this.#clearCanvas(this.imageCanvas, { willReadFrequently: true });
    if (!image || !this.width) return;
    const minification = image.bitmap.width / (360 * this.pixelsPerDegree * devicePixelRatio);
    context.imageSmoothingQuality = minification > 2 ? "medium" : "low";
    for (const project of this.#getProjections([[-180], [180]])) {
      // Fractional coordinates would leave a dark line between two copies.
      const [left, top] = project([-180, 90]).map(Math.round);
      const [right, bottom] = project([180, -90]).map(Math.round);
      context.drawImage(image.bitmap, left, top, right - left, bottom - top);
    }
    const pixels = context.getImageData(0, 0, this.imageCanvas.width, this.imageCanvas.height);
    applyExposure(pixels, exposureEv);
    context.putImageData(pixels, 0, 0);
  }

  #drawGuides(context, cameraHeightM) {
    const project = this.#createProjection();
    let lastLabelY = Infinity;
    for (const distanceM of GUIDE_DISTANCES_M) {
      const y = Math.round(project([0, distanceToElevation(distanceM, cameraHeightM)])[1]);
      context.fillStyle = GUIDE_COLOR;
      context.fillRect(0, y, this.width, 1);
      if (lastLabelY - y < LABEL_HEIGHT_PX) continue;
      lastLabelY = y;
      context.fillStyle = "#101216b0";
      context.fillRect(0, y - 6, 34, LABEL_HEIGHT_PX);
      Object.assign(context, { fillStyle: "#fff", textAlign: "right" });
      context.fillText(`${distanceM} m`, 31, y + 4);
    }
    const [seamX] = project([this.azimuth + wrapAzimuth(180 - this.azimuth), 0]);
    context.fillStyle = GUIDE_COLOR;
    if (seamX > 1 && seamX < this.width - 1) context.fillRect(seamX, 0, 1, this.height);
  }
}

/** Stroke `path` over a wider dark stroke, so that it is visible on any background. */
export function strokeWithHalo(context, path, color, width = 1.5) {
  for (const [strokeStyle, lineWidth] of [["#0007", width + 2], [color, width]]) {
    Object.assign(context, { strokeStyle, lineWidth });
    context.stroke(path);
  }
}

function createPath(rings, project) {
  const path = new Path2D();
  for (const ring of rings) {
    ring.forEach((point, index) => path[index ? "lineTo" : "moveTo"](...project(point)));
    path.closePath();
  }
  return path;
}

function drawDot(context, [x, y], radius, color) {
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  Object.assign(context, { fillStyle: color, strokeStyle: "#000a", lineWidth: 1 });
  context.fill();
  context.stroke();
}

function drawPolygon(context, polygon, { color, areVerticesVisible }, project) {
  const rings = getRings(polygon);
  context.fillStyle = `${color}30`;
  context.fill(createPath(rings, project), "evenodd");
  const edgePath = new Path2D();
  for (const [start, end] of rings.flatMap(getEdges)) {
    edgePath.moveTo(...project(start));
    edgePath.lineTo(...project(end));
  }
  strokeWithHalo(context, edgePath, color);
  if (areVerticesVisible) for (const vertex of rings.flat()) drawDot(context, project(vertex), 2.5, color);
}

/** Draw an outline that is unfinished (it has a `vertexCount`), or not yet applied by the server. */
function drawOutline(context, { operation, ring, vertexCount = 0 }, project) {
  const [path, color] = [createPath([ring], project), COLORS[operation]];
  context.fillStyle = `${color}40`;
  context.fill(path);
  context.setLineDash(vertexCount ? [] : [6, 4]);
  strokeWithHalo(context, path, color);
  context.setLineDash([]);
  ring.slice(0, vertexCount).forEach((vertex, index) => {
    drawDot(context, project(vertex), index ? 2.5 : 5, index ? color : "#fff");
  });
}

function drawMarker(context, [x, y], label) {
  drawDot(context, [x, y], 7.5, "#fff");
  Object.assign(context, { fillStyle: "#101216", textAlign: "center" });
  context.fillText(label, x, y + 4);
}
