// An interactive view of one shape. It listens to no keys; the page binds them to its methods.

import { addGestureListeners } from "shape_viewer/gestures.js";
import { decodeShapes } from "shape_viewer/payload.js";
import { createRenderer } from "shape_viewer/renderer.js";

const INITIAL_ZOOM = 0.97;
const ZOOM_RANGE = [0.5, 20];

// Appends a canvas and a button to `container`, which sets their size. Returns null without WebGL 2.
// `settings` is `VIEWER_SETTINGS` in viewing/viewer_data.py.
export function createViewer(container, settings) {
  const canvas = Object.assign(document.createElement("canvas"), { id: "viewer", role: "img" });
  canvas.ariaLabel = "The shape; drag to turn it";
  const gl = canvas.getContext("webgl2", { alpha: false, preserveDrawingBuffer: true });
  if (!gl) return null;

  const button = Object.assign(document.createElement("button"), { id: "viewer-points", type: "button", hidden: true });
  const frame = document.createElement("div");
  Object.assign(frame.style, { position: "relative", width: "100%", height: "100%" });
  Object.assign(canvas.style, { position: "absolute", inset: 0, width: "100%", height: "100%" });
  Object.assign(canvas.style, { touchAction: "none", cursor: "grab" });
  Object.assign(button.style, { position: "absolute", right: "8px", bottom: "8px" });
  frame.append(canvas, button);

  let renderer = createRenderer(gl, settings);
  let shapes = [];
  let isShowingPoints = false;
  let view = null;
  let frameRequest = null;

  function drawFrame() {
    cancelAnimationFrame(frameRequest);
    frameRequest = null;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight].map((size) => Math.round(size * devicePixelRatio));
    if (!width || !height) return;
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    renderer.drawShape(view);
  }

  function updateView(changes) {
    view = { ...view, ...changes };
    frameRequest ??= requestAnimationFrame(drawFrame);
  }

  // Draws at once, so that the canvas never shows the previous sample beside the next one's id.
  function updateShape() {
    button.hidden = shapes.length < 2;
    button.textContent = isShowingPoints ? "Show the shape (M)" : "Show the model's points (M)";
    if (shapes.length) renderer.setShape(shapes.at(isShowingPoints ? -1 : 0));
    drawFrame();
  }

  const viewer = {
    // Shows the output of `encode_viewer_data`, as Base64 or binary. Throws if it is truncated.
    show(payload) {
      shapes = decodeShapes(payload);
      viewer.reset();
      updateShape();
    },
    // Switches between the shape and the model's points. The choice applies to later shapes too.
    togglePoints() {
      isShowingPoints = !isShowingPoints;
      updateShape();
    },
    reset() {
      const [azimuth, elevation] = settings.startView;
      updateView({ azimuth, elevation, zoom: INITIAL_ZOOM, offset: [0, 0] });
    },
    turn(rightDegrees, downDegrees) {
      updateView({ azimuth: view.azimuth - rightDegrees, elevation: clampValue(view.elevation + downDegrees, -90, 90) });
    },
    zoom(factor) {
      updateView({ zoom: clampValue(view.zoom * factor, ...ZOOM_RANGE) });
    },
    pan(rightPixels, downPixels) {
      const unitsPerPixel = 2 / (view.zoom * Math.min(canvas.clientWidth, canvas.clientHeight));
      const offset = [view.offset[0] + rightPixels * unitsPerPixel, view.offset[1] - downPixels * unitsPerPixel];
      updateView({ offset: offset.map((value) => clampValue(value, -1, 1)) });
    },
  };

  viewer.reset();
  addGestureListeners(canvas, viewer);
  button.addEventListener("click", (event) => {
    viewer.togglePoints();
    if (event.detail) button.blur(); // After a mouse click, Enter and Space belong to the page.
  });
  canvas.addEventListener("webglcontextlost", (event) => event.preventDefault());
  canvas.addEventListener("webglcontextrestored", () => {
    renderer = createRenderer(gl, settings);
    updateShape();
  });
  new ResizeObserver(drawFrame).observe(canvas);
  container.append(frame);
  return viewer;
}

function clampValue(value, minimum, maximum) {
  return Math.min(Math.max(value, minimum), maximum);
}
