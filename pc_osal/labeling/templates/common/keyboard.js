import { getElement, showMessage } from "common/dom.js";
import { SKIPPED, UNKNOWN } from "common/page_data.js";

const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

export function bindKeys(workbench, onSave) {
  const { viewer, imageZoom } = workbench.views.single.stage;
  const camera = viewer ?? imageZoom;
  const shortcuts = {
    u: () => workbench.applyLabel(UNKNOWN),
    s: () => workbench.applyLabel(SKIPPED),
    y: () => workbench.acceptSuggestions(),
    backspace: () => workbench.undoLastStep(),
    n: () => workbench.view.goToNextUnlabeled(),
    f: () => getElement("find").focus(),
    g: () => workbench.setMode(workbench.source.mode === "grid" ? "single" : "grid"),
    a: () => workbench.view.selectAll?.(),
    r: () => camera.reset(),
    m: () => viewer?.togglePoints(),
    z: () => imageZoom?.toggleZoom(),
    "+": () => camera.zoom(1.25),
    "-": () => camera.zoom(0.8),
    "?": () => getElement("help").showModal(),
    escape: () => {
      showMessage();
      if (workbench.source.mode === "grid") workbench.view.acknowledgeChanges();
      else if (!workbench.source.isQueue) workbench.setMode("grid");
      workbench.resetInput();
    },
  };

  document.onkeydown = (event) => {
    const key = event.key?.toLowerCase();
    if ((event.ctrlKey || event.metaKey) && key === "s") {
      event.preventDefault();
      if (!event.repeat) onSave();
      return;
    }
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (getElement("workbench").hidden || document.querySelector("dialog[open]")) return;
    if (event.target.matches("input:not([type=checkbox]), select")) {
      const endsInput = key === "escape" || (key === "enter" && !event.target.form);
      if (endsInput && !event.isComposing) event.target.blur();
      return;
    }

    // On French keyboards the top row gives digits only with Shift; its position still counts.
    const digit = /^\d$/.test(key) ? key : !event.shiftKey && /^Digit(\d)$/.exec(event.code)?.[1];
    if (Object.hasOwn(ARROWS, key)) workbench.view.moveCursor(...ARROWS[key], event.shiftKey);
    else if (event.repeat) {
      // A held key must not label twice, nor a held Enter press a button again.
      if (key === "tab") return;
    } else if (digit) workbench.picker.typeDigit(digit);
    else if (Object.hasOwn(shortcuts, key)) shortcuts[key]();
    else return;
    event.preventDefault();
  };
}
