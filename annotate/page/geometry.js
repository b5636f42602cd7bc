// Points are [azimuth, elevation] in degrees. Azimuths continue past ±180 across the seam.
// A ring reference is {polygonIndex, ringIndex}, where ring 0 is the outline and the others are holes.

export const RADIANS_PER_DEGREE = Math.PI / 180;
const SEAM_TOLERANCE_DEG = 0.015;

export const clamp = (value, min, max) => Math.min(max, Math.max(min, value));
export const wrapAzimuth = (azimuth) => azimuth - 360 * Math.round(azimuth / 360);
export const roundPoint = (point) => point.map((angle) => Math.round(angle * 100) / 100);
export const getRings = (polygon) => [polygon.outline, ...polygon.holes];
export const distanceToElevation = (distanceM, heightM) => -Math.atan2(heightM, distanceM) / RADIANS_PER_DEGREE;
export const elevationToDistance = (elevation, heightM) => heightM / Math.tan(-elevation * RADIANS_PER_DEGREE);

const getVertex = (ring, index) => ring[(index + ring.length) % ring.length];

export function getAzimuthRange(ring) {
  return ring.reduce(([min, max], [x]) => [Math.min(min, x), Math.max(max, x)], [Infinity, -Infinity]);
}

/** Return the multiples of 360 that move part of `ring` between two azimuths. */
export function getWrapOffsets(ring, minAzimuth, maxAzimuth) {
  const [left, right] = getAzimuthRange(ring);
  const offsets = [];
  for (let offset = 360 * Math.ceil((minAzimuth - right) / 360); left + offset <= maxAzimuth; offset += 360) {
    offsets.push(offset);
  }
  return offsets;
}

/** Join consecutive points the short way around, unless the ring then would not close. */
export function unwrapRing(points) {
  let azimuth = points[0][0];
  const ring = points.map(([x, y]) => [(azimuth += wrapAzimuth(x - azimuth)), y]);
  return Math.abs(azimuth - points[0][0]) <= 180 ? ring : points;
}

/**
 * Ground that surrounds the camera is stored as a ring that is cut open along a vertical seam.
 * Return the edges on the seam as {index, twinIndex}. Twins are 360 degrees apart.
 */
function findSeamEdges(ring) {
  const edges = ring.flatMap(([x, y], index) => {
    const [nextX, nextY] = getVertex(ring, index + 1);
    return x === nextX ? [{ index, x, bottom: Math.min(y, nextY), top: Math.max(y, nextY) }] : [];
  });
  return edges.flatMap((edge) => {
    const twin = edges.find((other) =>
      Math.abs(Math.abs(other.x - edge.x) - 360) < SEAM_TOLERANCE_DEG && other.bottom < edge.top && edge.bottom < other.top);
    return twin ? [{ index: edge.index, twinIndex: twin.index }] : [];
  });
}

/** Return the visible edges as [start, end, index]. */
export function getEdges(ring) {
  const seamIndices = new Set(findSeamEdges(ring).map(({ index }) => index));
  return ring.flatMap((start, index) => (seamIndices.has(index) ? [] : [[start, getVertex(ring, index + 1), index]]));
}

function containsPoint(ring, [azimuth, y]) {
  return getWrapOffsets(ring, azimuth, azimuth).some((offset) => {
    let isInside = false;
    ring.forEach(([startX, startY], index) => {
      const [endX, endY] = getVertex(ring, index + 1);
      if (startY > y === endY > y) return;
      if (azimuth - offset < startX + ((y - startY) / (endY - startY)) * (endX - startX)) isInside = !isInside;
    });
    return isInside;
  });
}

/** Return a reference to the innermost ring that contains `point`, or null. */
export function findEnclosingRing(polygons, point) {
  let hole = null;
  for (const [polygonIndex, { outline, holes }] of polygons.entries()) {
    if (!containsPoint(outline, point)) continue;
    const ringIndex = 1 + holes.findIndex((ring) => containsPoint(ring, point));
    if (ringIndex === 0) return { polygonIndex, ringIndex };
    hole = { polygonIndex, ringIndex };
  }
  return hole;
}

export const isOnGround = (polygons, point) => findEnclosingRing(polygons, point)?.ringIndex === 0;

/** Return the nearest vertex within `radiusDeg`, else the nearest edge point: a ring reference with {index, point, isVertex}. */
export function findHandle(polygons, [azimuth, y], radiusDeg) {
  let best = null;
  const considerHandle = (handle, x) => {
    const distance = Math.hypot(handle.point[0] - x, handle.point[1] - y);
    const cost = handle.isVertex ? distance : distance + radiusDeg;
    if (distance <= radiusDeg && (!best || cost < best.cost)) best = { ...handle, cost };
  };
  polygons.forEach((polygon, polygonIndex) => getRings(polygon).forEach((ring, ringIndex) => {
    for (const offset of getWrapOffsets(ring, azimuth - radiusDeg, azimuth + radiusDeg)) {
      const x = azimuth - offset;
      ring.forEach((point, index) => considerHandle({ polygonIndex, ringIndex, index, point, isVertex: true }, x));
      for (const [[startX, startY], [endX, endY], index] of getEdges(ring)) {
        const [dx, dy] = [endX - startX, endY - startY];
        const t = clamp(((x - startX) * dx + (y - startY) * dy) / (dx * dx + dy * dy), 0, 1);
        const point = [startX + t * dx, startY + t * dy];
        considerHandle({ polygonIndex, ringIndex, index, point, isVertex: false }, x);
      }
    }
  }));
  return best;
}

/** Return `ring` with the vertex at `index` moved to `point`, or removed if `point` is null. */
export function replaceVertex(ring, index, point) {
  const seamEdges = findSeamEdges(ring);
  const [outgoing, incoming] = [index, (index + ring.length - 1) % ring.length]
    .map((edgeIndex) => seamEdges.find((edge) => edge.index === edgeIndex));
  if (Boolean(outgoing) === Boolean(incoming)) return point ? ring.with(index, point) : ring.toSpliced(index, 1);
  // A seam vertex is stored twice. The boundary enters the seam at one copy and leaves at the other.
  const entryIndex = outgoing ? index : incoming.twinIndex;
  const exitIndex = outgoing ? (outgoing.twinIndex + 1) % ring.length : index;
  const pointAtEntry = point && [point[0] + ring[entryIndex][0] - ring[index][0], point[1]];
  return replaceSeamVertex(ring, entryIndex, exitIndex, pointAtEntry);
}

/** Keep the seam's azimuth, and move both copies to where the new boundary crosses it. */
function replaceSeamVertex(ring, entryIndex, exitIndex, point) {
  const [entryX, exitX] = [ring[entryIndex][0], ring[exitIndex][0]];
  const period = entryX - exitX;
  const shiftPoint = ([x, y], offset) => [x + offset, y];
  const previous = getVertex(ring, entryIndex - 1);
  const next = shiftPoint(getVertex(ring, exitIndex + 1), period);
  const isBeforeSeam = point && (entryX - point[0]) * period > 0;
  const isAfterSeam = point && (entryX - point[0]) * period < 0;
  const [start, end] = isBeforeSeam ? [point, next] : [previous, point ?? next];
  const seamY = start[1] + ((entryX - start[0]) / (end[0] - start[0] || 1)) * (end[1] - start[1]);
  return ring.flatMap((vertex, index) => {
    if (index === entryIndex) return [...(isBeforeSeam ? [point] : []), [entryX, seamY]];
    if (index === exitIndex) return [[exitX, seamY], ...(isAfterSeam ? [shiftPoint(point, -period)] : [])];
    return [vertex];
  }).map(roundPoint);
}

/** Return `polygons` with `transform` applied to one ring. A ring with under 3 vertices is removed. */
export function transformRing(polygons, { polygonIndex, ringIndex }, transform) {
  return polygons.flatMap((polygon, index) => {
    if (index !== polygonIndex) return [polygon];
    const rings = getRings(polygon);
    const [outline, ...holes] = rings.with(ringIndex, transform(rings[ringIndex]));
    return outline.length < 3 ? [] : [{ outline, holes: holes.filter((hole) => hole.length >= 3) }];
  });
}
