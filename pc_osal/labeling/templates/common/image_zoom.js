const MAX_SCALE = 12;
const CLICK_SCALE = 2;
const CLICK_TOLERANCE_PIXELS = 6;

// Zooms and pans `target` inside `container` by click, wheel, drag and pinch.
export class ImageZoom {
  #container;
  #target;
  #pointers = new Map();
  #draggedPixels = 0;
  #scale = 1;
  #offset = [0, 0];

  constructor(container, target) {
    this.#container = container;
    this.#target = target;
    container.onpointerdown = (event) => {
      if (!this.#pointers.size) this.#draggedPixels = 0;
      this.#pointers.set(event.pointerId, this.#getPoint(event));
      container.setPointerCapture(event.pointerId);
    };
    container.onpointermove = (event) => this.#pointers.has(event.pointerId) && this.#movePointer(event);
    container.onlostpointercapture = (event) => this.#pointers.delete(event.pointerId);
    container.onclick = (event) =>
      this.#draggedPixels < CLICK_TOLERANCE_PIXELS && this.toggleZoom(this.#getPoint(event));
    container.onwheel = (event) => {
      event.preventDefault();
      this.#applyZoom(Math.exp(-event.deltaY / 500), this.#getPoint(event));
    };
  }

  toggleZoom(point = [0, 0]) {
    this.#applyZoom(this.#scale > 1 ? 0 : CLICK_SCALE, point);
  }

  zoom(factor) {
    this.#applyZoom(factor, [0, 0]);
  }

  reset() {
    this.zoom(0);
  }

  // Returns the event's coordinates relative to the container's center.
  #getPoint({ clientX, clientY }) {
    const { left, top, width, height } = this.#container.getBoundingClientRect();
    return [clientX - left - width / 2, clientY - top - height / 2];
  }

  #measurePointers() {
    const [first, second = first] = this.#pointers.values();
    const center = first.map((value, axis) => (value + second[axis]) / 2);
    return { center, distance: Math.hypot(first[0] - second[0], first[1] - second[1]) || 1 };
  }

  #movePointer(event) {
    const before = this.#measurePointers();
    this.#pointers.set(event.pointerId, this.#getPoint(event));
    const after = this.#measurePointers();
    this.#draggedPixels += Math.hypot(after.center[0] - before.center[0], after.center[1] - before.center[1]);
    this.#applyZoom(after.distance / before.distance, before.center, after.center);
  }

  // Scales by `factor`, and moves the image point under `source` to `destination`.
  #applyZoom(factor, source, destination = source) {
    const scale = Math.min(Math.max(this.#scale * factor, 1), MAX_SCALE);
    const size = [this.#container.clientWidth, this.#container.clientHeight];
    this.#offset = this.#offset.map((offset, axis) => {
      const limit = (size[axis] * (scale - 1)) / 2;
      return Math.min(Math.max(destination[axis] - ((source[axis] - offset) * scale) / this.#scale, -limit), limit);
    });
    this.#scale = scale;
    this.#target.style.transform = `translate(${this.#offset[0]}px, ${this.#offset[1]}px) scale(${scale})`;
    this.#container.classList.toggle("zoomed", scale > 1);
  }
}
