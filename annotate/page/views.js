// Perspective views with a figure at true scale: one at the pointer, and three on the marked ground.

import {
  RADIANS_PER_DEGREE, distanceToElevation, elevationToDistance, getEdges, getRings, isOnGround, wrapAzimuth,
} from "./geometry.js";
import { applyExposure } from "./images.js";
import { COLORS, strokeWithHalo } from "./stage.js";

const [WIDTH, HEIGHT] = [400, 300];
const FOCAL_PX = WIDTH / 2 / Math.tan(30 * RADIANS_PER_DEGREE);
// The camera is level, so that verticals stay parallel. The principal point is shifted instead.
const HORIZON_Y = 0.3 * HEIGHT;
const PREFERRED_DISTANCES_M = [4, 7, 5.5];
const SEARCH_DISTANCES_M = Array.from({ length: 26 }, (_, index) => 3 + 0.2 * index);
const SEARCH_AZIMUTHS = Array.from({ length: 90 }, (_, index) => 4 * index - 178);
// The right half of a 175 cm figure without its head. Units are centimeters, from the feet.
const HALF_FIGURE_SVG = "M0-152H5V-148Q8-145 17-143Q23-141 24-132L28-108L29-86Q30-77 26-76Q23-78 23-86L21-106" +
  "L17-124L15-106Q19-94 18-80L15-48L13-9L17-2Q17 0 14 0H5L5-10L4-48L0-80Z";
const FIGURE_PATH = new Path2D(HALF_FIGURE_SVG);
FIGURE_PATH.addPath(new Path2D(HALF_FIGURE_SVG), new DOMMatrix().scale(-1, 1));
FIGURE_PATH.moveTo(9, -163);
FIGURE_PATH.ellipse(0, -163, 9, 12, 0, 0, 2 * Math.PI);

const COLUMN_AZIMUTHS = Float32Array.from({ length: WIDTH }, (_, x) =>
  Math.atan((x + 0.5 - WIDTH / 2) / FOCAL_PX) / RADIANS_PER_DEGREE);
const PIXEL_ELEVATIONS = Float32Array.from({ length: WIDTH * HEIGHT }, (_, index) => {
  const horizontalPx = Math.hypot(FOCAL_PX, (index % WIDTH) + 0.5 - WIDTH / 2);
  return Math.atan((HORIZON_Y - Math.floor(index / WIDTH) - 0.5) / horizontalPx) / RADIANS_PER_DEGREE;
});

/**
 * Return three points on the ground 3 to 8 m away, or none. Each of `previousPositions` that is
 * still on the ground is kept. `phase` (0..1) offsets the azimuths of the others.
 */
export function selectFigurePositions(polygons, cameraHeightM, previousPositions, phase) {
  return PREFERRED_DISTANCES_M.flatMap((preferredM, index) => {
    const previous = previousPositions[index];
    if (previous && isOnGround(polygons, previous)) return [previous];
    const distancesM = SEARCH_DISTANCES_M.toSorted((a, b) => Math.abs(a - preferredM) - Math.abs(b - preferredM));
    for (const distanceM of distancesM) {
      const elevation = distanceToElevation(distanceM, cameraHeightM);
      const candidates = SEARCH_AZIMUTHS.map((azimuth) => [azimuth, elevation]).filter((point) => isOnGround(polygons, point));
      if (candidates.length) return [candidates[Math.floor(((index + phase) / 3) * candidates.length)]];
    }
    return [];
  });
}

export class PerspectiveView {
  #pixels = new ImageData(WIDTH, HEIGHT);
  #sampledInputs = {};

  constructor(parent) {
    const canvas = Object.assign(document.createElement("canvas"), { width: WIDTH, height: HEIGHT });
    this.context = canvas.getContext("2d", { willReadFrequently: true });
    this.caption = document.createElement("figcaption");
    parent.appendChild(document.createElement("figure")).append(canvas, this.caption);
  }

  /** Look toward `point`, and draw the figure on it if it is below the horizon. */
  drawScene(scene, point, label) {
    const { context } = this;
    const { image, exposureEv, cameraHeightM, polygons } = scene;
    const [azimuth, elevation] = point;
    this.caption.hidden = !image;
    if (!image) return context.clearRect(0, 0, WIDTH, HEIGHT);
    this.#sampleStrip(image.strip, azimuth, exposureEv);
    context.putImageData(this.#pixels, 0, 0);
    if (scene.isOverlayVisible) strokeWithHalo(context, projectEdges(polygons, azimuth), scene.color, 1.2);
    this.caption.textContent = label;
    if (elevation > -1 || elevation < -60) return;
    const [distanceM, isMarked] = [elevationToDistance(elevation, cameraHeightM), isOnGround(polygons, point)];
    this.caption.textContent = `${label} · ${distanceM.toFixed(1)} m${isMarked ? "" : " · not marked"}`;
    drawFigure(context, distanceM, cameraHeightM, isMarked ? "#f4f5f7" : COLORS.cut);
  }

  /** Resample the equirectangular `strip` bilinearly into the view. */
  #sampleStrip(strip, azimuth, exposureEv) {
    const previous = this.#sampledInputs;
    if (previous.strip === strip && previous.azimuth === azimuth && previous.exposureEv === exposureEv) return;
    this.#sampledInputs = { strip, azimuth, exposureEv };
    const { width, height, data: source } = strip;
    const target = this.#pixels.data;
    const scale = width / 360;
    const columns = COLUMN_AZIMUTHS.map((offset) => (wrapAzimuth(azimuth + offset) + 540) * scale - 0.5);
    for (let y = 0, index = 0; y < HEIGHT; y++) {
      for (let x = 0; x < WIDTH; x++, index++) {
        const [u, v] = [columns[x], height / 2 - 0.5 - PIXEL_ELEVATIONS[index] * scale];
        const [column, row] = [u | 0, v | 0];
        const [weightX, weightY] = [u - column, v - row];
        const left = 4 * (row * width + (column % width));
        const right = 4 * (row * width + ((column + 1) % width));
        for (let channel = 0, nextRow = 4 * width; channel < 3; channel++, nextRow++) {
          const upper = source[left + channel] + weightX * (source[right + channel] - source[left + channel]);
          const lower = source[left + nextRow] + weightX * (source[right + nextRow] - source[left + nextRow]);
          target[4 * index + channel] = upper + weightY * (lower - upper);
        }
        target[4 * index + 3] = 255;
      }
    }
    applyExposure(this.#pixels, exposureEv);
  }
}

/** Edges are straight in the panorama and curved in perspective, so they are subdivided. */
function projectEdges(polygons, viewAzimuth) {
  const path = new Path2D();
  for (const [[startX, startY], [endX, endY]] of polygons.flatMap(getRings).flatMap(getEdges)) {
    const stepCount = Math.ceil(Math.hypot(endX - startX, endY - startY) / 2);
    let wasVisible = false;
    for (let step = 0; step <= stepCount; step++) {
      const yaw = wrapAzimuth(startX + ((endX - startX) * step) / stepCount - viewAzimuth) * RADIANS_PER_DEGREE;
      const pitch = (startY + ((endY - startY) * step) / stepCount) * RADIANS_PER_DEGREE;
      const isVisible = Math.abs(yaw) < 0.7 && Math.abs(pitch) < 1;
      const pixel = [WIDTH / 2 + FOCAL_PX * Math.tan(yaw), HORIZON_Y - (FOCAL_PX * Math.tan(pitch)) / Math.cos(yaw)];
      if (isVisible) path[wasVisible ? "lineTo" : "moveTo"](...pixel);
      wasVisible = isVisible;
    }
  }
  return path;
}

function drawFigure(context, distanceM, cameraHeightM, color) {
  const pixelsPerMeter = FOCAL_PX / distanceM;
  const scale = pixelsPerMeter / 100;
  context.save();
  context.translate(WIDTH / 2, HORIZON_Y + cameraHeightM * pixelsPerMeter);
  context.scale(scale, scale);
  context.beginPath();
  context.ellipse(0, -1, 32, (32 * cameraHeightM) / distanceM, 0, 0, 2 * Math.PI);
  context.fillStyle = "#0006";
  context.fill();
  Object.assign(context, { strokeStyle: "#101216", lineWidth: 2 / scale, lineJoin: "round", fillStyle: color });
  context.stroke(FIGURE_PATH);
  context.fill(FIGURE_PATH);
  context.restore();
}
