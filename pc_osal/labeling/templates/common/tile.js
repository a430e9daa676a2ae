import { createElement } from "common/dom.js";
import { page, SKIPPED, UNKNOWN } from "common/page_data.js";

// One sample of a grid. Its thumbnail loads when it first scrolls into view.
export class Tile {
  status = "hidden"; // Then "loading", and "ready" or "failed".
  #picture = createElement("span", { className: "picture" });
  #label = createElement("span", { className: "chip" });
  #suggestion = createElement("span", { className: "chip suggested" });
  #caption = createElement("span", { className: "caption" });

  constructor(id, onOpen) {
    this.id = id;
    const footer = createElement("span", { className: "footer" }, this.#label, this.#suggestion, this.#caption);
    this.button = createElement("button", { type: "button", className: "select" }, this.#picture, footer);
    const title = `Enlarge the ${page.noun}`;
    const openButton = createElement("button", {
      type: "button",
      className: "open",
      title,
      ariaLabel: title,
      onclick: onOpen,
    });
    this.element = createElement("div", { className: "tile" }, this.button, openButton);
    this.element.dataset.id = id;
  }

  async loadThumbnail(loader) {
    if (this.status === "loading" || this.status === "ready") return;
    this.element.dataset.status = this.status = "loading";
    const { status, content } = await loader.loadResource(this.id, "thumbnail").promise;
    this.element.dataset.status = this.status = status;
    this.#picture.replaceChildren(content ?? "Could not load");
  }

  render({ sample, suggestion, caption, isSelected, showsFileName }) {
    const value = sample?.value ?? "";
    this.button.ariaPressed = isSelected;
    this.button.ariaLabel = `${this.id}: ${value || "no label"}`;
    this.button.title = [showsFileName && sample?.source, value, ...(sample?.notes ?? [])].filter(Boolean).join("\n");
    this.#label.textContent = value;
    this.#label.classList.toggle("neutral", value === UNKNOWN || value === SKIPPED);
    this.#suggestion.textContent = suggestion && suggestion !== value ? `${suggestion}?` : "";
    this.#caption.textContent = caption ?? "";
  }
}
