// Pointer drags, for the cut-out, the divider and the curves.

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

/**
 * `onStart(event, position)` returns the handler of the drag's later positions.
 * Positions are [x, y] as fractions of the `container` element.
 */
export function addDragListener(element, container, onStart) {
  const getPosition = ({ clientX, clientY }) => {
    const { left, top, width, height } = container.getBoundingClientRect();
    return [(clientX - left) / width, (clientY - top) / height];
  };
  element.addEventListener("pointerdown", (downEvent) => {
    if (downEvent.button !== 0) return;
    const onMove = onStart(downEvent, getPosition(downEvent));
    element.setPointerCapture(downEvent.pointerId);
    element.onpointermove = (event) => onMove(getPosition(event));
    element.onlostpointercapture = () => (element.onpointermove = null);
  });
}
