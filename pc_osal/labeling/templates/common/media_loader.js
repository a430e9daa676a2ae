import { createElement } from "common/dom.js";

const MAX_CACHE_SIZE = 48;

// Loads images and viewer data. Few load at once, which leaves connections free for the labels.
export class MediaLoader {
  #store;
  #cache = new Map();
  #waiting = [];
  #activeCount = 0;

  constructor(store) {
    this.#store = store;
  }

  // Returns a cached resource: { status: "loading" | "ready" | "failed", content, promise }.
  getResource(id, kind, isUrgent = false) {
    const key = `${kind} ${this.#store.getImageUrl(id, "preview")}`;
    const resource = this.#cache.get(key) ?? this.loadResource(id, kind, isUrgent);
    this.#cache.delete(key);
    this.#cache.set(key, resource);
    if (this.#cache.size > MAX_CACHE_SIZE) this.#cache.delete(this.#cache.keys().next().value);
    return resource;
  }

  // `kind` is "viewer", "preview" or "thumbnail".
  loadResource(id, kind, isUrgent = false) {
    const load = () =>
      kind === "viewer" ? this.#store.loadViewerData(id) : loadImage(this.#store.getImageUrl(id, kind));
    const resource = { status: "loading" };
    resource.promise = this.#scheduleLoad(load, isUrgent).then(
      (content) => Object.assign(resource, { status: "ready", content }),
      () => Object.assign(resource, { status: "failed" }),
    );
    return resource;
  }

  discardFailures() {
    for (const [key, { status }] of this.#cache) if (status === "failed") this.#cache.delete(key);
  }

  async #scheduleLoad(load, isUrgent) {
    if (this.#activeCount < this.#store.maxConcurrentLoads) this.#activeCount++;
    else await new Promise((resolve) => this.#waiting[isUrgent ? "unshift" : "push"](resolve));
    try {
      return await load();
    } finally {
      if (this.#waiting.length) this.#waiting.shift()();
      else this.#activeCount--;
    }
  }
}

const loadImage = (src) =>
  new Promise((resolve, reject) => {
    const image = createElement("img", {
      alt: "",
      draggable: false,
      onload: () => resolve(image),
      onerror: reject,
      src,
    });
  });
