// The sun handle: a view from above, with the figure in the center and the camera at the bottom.

import { addDragListener, clamp } from "./dragging.js";

const ORBIT_RADIUS = 38;
const STEP_DEG = 5;
const [MIN_ELEVATION_DEG, DEFAULT_ELEVATION_DEG, MAX_ELEVATION_DEG] = [15, 25, 75];
const DIAL_SIDE = 100;

const wrapDegrees = (angleDeg) => ((((angleDeg + 180) % 360) + 360) % 360) - 180;

export class SunDial {
  #unrotatedAzimuthDeg = 180;

  /** `onChange(turnDeg, elevationDeg)` gets the angles that put the sun under the pointer. */
  constructor(svg, onChange) {
    this.handle = svg.querySelector("#sun");
    const moveSun = ([x, y]) => {
      const azimuthDeg = (Math.atan2(x - 0.5, 0.5 - y) * 180) / Math.PI;
      const turnDeg = STEP_DEG * Math.round(wrapDegrees(this.#unrotatedAzimuthDeg - azimuthDeg) / STEP_DEG);
      const elevationDeg = 90 - ((90 - MIN_ELEVATION_DEG) * DIAL_SIDE * Math.hypot(x - 0.5, y - 0.5)) / ORBIT_RADIUS;
      onChange(turnDeg, Math.round(clamp(elevationDeg, MIN_ELEVATION_DEG, MAX_ELEVATION_DEG)));
    };
    addDragListener(svg, svg, (_, position) => (moveSun(position), moveSun));
  }

  /** Azimuth 0 is behind the figure, and 90 to its right. Without a panorama the sun starts behind the camera. */
  drawSun(turnDeg, elevationDeg, panorama) {
    // A panorama's sun can only be rotated.
    const radius = ORBIT_RADIUS * (panorama ? 1 : (90 - (elevationDeg ?? DEFAULT_ELEVATION_DEG)) / (90 - MIN_ELEVATION_DEG));
    this.#unrotatedAzimuthDeg = panorama?.sunAzimuthDeg ?? 180;
    const azimuth = ((this.#unrotatedAzimuthDeg - turnDeg) * Math.PI) / 180;
    this.handle.setAttribute("cx", radius * Math.sin(azimuth));
    this.handle.setAttribute("cy", -radius * Math.cos(azimuth));
    this.handle.classList.toggle("estimated", !panorama && !turnDeg && !elevationDeg);
  }
}
