// The curve editor: five points for each channel, and five for all three together.

import { addDragListener, clamp } from "./dragging.js";

const IDENTITY_POINTS = [0, 0.25, 0.5, 0.75, 1];
const LEVELS = Array.from({ length: 65 }, (_, index) => index / 64);
const CHANNELS = ["red", "green", "blue"];

// Monotone cubic Hermite interpolation of evenly spaced points, with harmonic means as slopes.
function evaluateCurve(points, level) {
  const lastIndex = points.length - 1;
  const getDelta = (index) => points[clamp(index, 0, lastIndex - 1) + 1] - points[clamp(index, 0, lastIndex - 1)];
  const getSlope = (index) => {
    const [before, after] = [getDelta(index - 1), getDelta(index)];
    return before * after > 0 ? (2 * before * after) / (before + after) : 0;
  };
  const index = Math.min(Math.floor(level * lastIndex), lastIndex - 1);
  const t = level * lastIndex - index;
  const tangentTerm = t * (1 - t) * ((1 - t) * getSlope(index) - t * getSlope(index + 1));
  return clamp(points[index] + getDelta(index) * t * t * (3 - 2 * t) + tangentTerm, 0, 1);
}

export class CurveEditor {
  constructor(svg, select, onChange) {
    Object.assign(this, { svg, select, onChange });
    this.handles = IDENTITY_POINTS.map((level, index) => {
      const handle = svg.appendChild(document.createElementNS(svg.namespaceURI, "circle"));
      const attributes = { cx: 100 * level, r: 2.8, tabindex: 0, role: "slider", "aria-label": `Level ${100 * level}%` };
      for (const entry of Object.entries(attributes)) handle.setAttribute(...entry);
      addDragListener(handle, svg, () => ([, y]) => this.setPoint(index, 1 - y));
      handle.onkeydown = (event) => {
        const step = { ArrowUp: 0.01, ArrowDown: -0.01 }[event.key];
        if (!step) return;
        event.preventDefault();
        this.setPoint(index, this.points[select.value][index] + step);
      };
      return handle;
    });
    select.onchange = () => this.drawCurve();
    this.setPoints(null);
  }

  // Null resets all curves.
  setPoints(points) {
    this.points = points ?? Object.fromEntries(["all", ...CHANNELS].map((name) => [name, [...IDENTITY_POINTS]]));
    this.drawCurve();
  }

  resetSelectedCurve() {
    this.setPoints({ ...this.points, [this.select.value]: [...IDENTITY_POINTS] });
  }

  get isEdited() {
    return Object.values(this.points).some((points) => points.some((value, index) => value !== IDENTITY_POINTS[index]));
  }

  setPoint(index, value) {
    this.points[this.select.value][index] = clamp(value, 0, 1);
    this.drawCurve();
    this.onChange();
  }

  // One table for each channel, or null if no curve was edited.
  get lookupTables() {
    const buildTable = (name) => LEVELS.map((level) => evaluateCurve(this.points.all, evaluateCurve(this.points[name], level)));
    return this.isEdited ? CHANNELS.map(buildTable) : null;
  }

  drawCurve() {
    const points = this.points[this.select.value];
    const vertices = LEVELS.map((level) => `${100 * level},${100 - 100 * evaluateCurve(points, level)}`);
    this.svg.dataset.channel = this.select.value;
    this.svg.querySelector("polyline").setAttribute("points", vertices.join(" "));
    this.handles.forEach((handle, index) => {
      handle.setAttribute("cy", 100 - 100 * points[index]);
      handle.setAttribute("aria-valuenow", Math.round(100 * points[index]));
    });
  }
}
