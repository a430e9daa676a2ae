// Translates pointer and wheel events on an element into view changes.

const DEGREES_PER_PIXEL = 0.4;
const PIXELS_PER_DELTA_MODE = [1, 30, 400];

// Calls turn(rightDegrees, downDegrees), pan(rightPixels, downPixels), zoom(factor) and reset().
export function addGestureListeners(element, { turn, pan, zoom, reset }) {
  const pointers = new Map();

  element.addEventListener("pointerdown", (event) => {
    pointers.set(event.pointerId, event);
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("lostpointercapture", (event) => pointers.delete(event.pointerId));
  element.addEventListener("pointermove", (event) => {
    const previous = pointers.get(event.pointerId);
    if (!previous) return;
    pointers.set(event.pointerId, event);
    const [right, down] = [event.clientX - previous.clientX, event.clientY - previous.clientY];
    const other = [...pointers.values()].find((pointer) => pointer !== event);
    if (other) {
      zoom(computeDistance(event, other) / computeDistance(previous, other));
      pan(right / 2, down / 2);
    } else if (event.shiftKey || event.buttons > 1) {
      pan(right, down);
    } else {
      turn(right * DEGREES_PER_PIXEL, down * DEGREES_PER_PIXEL);
    }
  });
  element.addEventListener(
    "wheel",
    (event) => {
      event.preventDefault();
      // A touchpad's pinch is a wheel event with `ctrlKey` and a small delta.
      const pixels = event.deltaY * PIXELS_PER_DELTA_MODE[event.deltaMode];
      zoom(Math.exp(-pixels / (event.ctrlKey ? 100 : 1000)));
    },
    { passive: false },
  );
  element.addEventListener("dblclick", reset);
  element.addEventListener("contextmenu", (event) => event.preventDefault());
}

function computeDistance(first, second) {
  return Math.max(Math.hypot(first.clientX - second.clientX, first.clientY - second.clientY), 1);
}
