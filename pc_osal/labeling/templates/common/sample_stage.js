import { getElement } from "common/dom.js";
import { ImageZoom } from "common/image_zoom.js";
import { page } from "common/page_data.js";
import { createViewer } from "viewer.js"; // The modality's `viewer_script`.

// Displays one sample: in the 3D viewer if the page has one and WebGL works, otherwise as an image.
export class SampleStage {
  #loader;
  #onChange;
  #id = null;
  #resource = null;
  status = "loading"; // Or "ready" or "failed".

  constructor(loader, onChange) {
    this.#loader = loader;
    this.#onChange = onChange;
    this.viewer = createViewer?.(getElement("viewer-frame"), page.viewer);
    this.imageZoom = this.viewer ? null : new ImageZoom(getElement("preview-frame"), getElement("preview-holder"));
    getElement("stage").classList.toggle("has-viewer", Boolean(this.viewer));
    getElement("retry").onclick = () => this.retryLoading();
  }

  get #kind() {
    return this.viewer ? "viewer" : "preview";
  }

  showSample(id, prefetchIds) {
    const resource = this.#loader.getResource(id, this.#kind, true);
    if (resource !== this.#resource) {
      [this.#id, this.#resource] = [id, resource];
      getElement("preview-holder").replaceChildren();
      this.imageZoom?.reset();
      this.#displayResource(resource);
      if (resource.status === "loading") {
        resource.promise.then(() => resource === this.#resource && (this.#displayResource(resource), this.#onChange()));
      }
      if (this.viewer) this.#displaySideViews(id);
    }
    for (const prefetchId of prefetchIds) this.#loader.getResource(prefetchId, this.#kind);
    if (this.viewer && prefetchIds.length) this.#loader.getResource(prefetchIds[0], "preview");
  }

  retryLoading() {
    this.#loader.discardFailures();
    this.#onChange();
  }

  #displayResource({ status, content }) {
    this.status = status;
    try {
      if (status === "ready" && this.viewer) this.viewer.show(content);
      else if (status === "ready") this.#displayImage(content);
    } catch {
      this.status = this.#resource.status = "failed";
    }
    getElement("stage").dataset.status = this.status;
  }

  async #displaySideViews(id) {
    const { status, content } = await this.#loader.getResource(id, "preview").promise;
    if (status === "ready" && id === this.#id) this.#displayImage(content);
  }

  #displayImage(image) {
    image.id = "preview";
    getElement("preview-holder").replaceChildren(image);
  }
}
