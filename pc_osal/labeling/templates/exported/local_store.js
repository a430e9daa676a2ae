import { readItem, storageStatus, writeItem } from "common/browser_storage.js";
import { page, PENDING, SKIPPED, UNKNOWN } from "common/page_data.js";
import { SampleStore } from "common/sample_store.js";
import { createUniqueId } from "common/text.js";

// All file:// pages share one storage, hence the token. Each sample has its own entry, so that two
// tabs do not overwrite each other.
const getStorageKey = (item) => ["pc-osal-1", page.token, item.id, item.digest].join(":");

// The samples of an export, with their annotations in the browser's storage.
// An annotation is { label, skipped, note, decidedAt, exportId, version }; one that has `decidedAt`
// but neither `label` nor `skipped` was undone.
export class LocalStore extends SampleStore {
  classes = page.classes.map(([key, name]) => ({ key, name }));
  queue = page.items.map(({ id }) => id);
  hasUnsavedChanges = false;
  #items = new Map(page.items.map((item) => [item.id, item]));
  #annotations = new Map(page.items.map((item) => [item.id, this.#readAnnotation(item)]));
  #conflicts = new Map();

  constructor() {
    super();
    const itemsByKey = new Map(page.items.map((item) => [getStorageKey(item), item]));
    window.onstorage = ({ key }) => {
      if (!itemsByKey.has(key)) return;
      this.#annotations.set(itemsByKey.get(key).id, this.#readAnnotation(itemsByKey.get(key)));
      this.notifyChange();
    };
  }

  getAnnotation(id) {
    return this.#annotations.get(id);
  }

  getSample(id) {
    if (!this.#annotations.has(id)) return undefined;
    const { label, skipped, note = "", version } = this.#annotations.get(id);
    const value = label ?? (skipped ? SKIPPED : null);
    return { id, value, version, undo: { value: value ?? PENDING }, draftNote: note };
  }

  writeLabel(id, { value }, replacedVersion) {
    const writeId = createUniqueId();
    this.#refreshAnnotation(id);
    const current = this.getSample(id);
    if (current.version === replacedVersion || !current.value) {
      const label = this.isLabel(value) ? value : undefined;
      const decidedAt = new Date().toISOString();
      this.#updateAnnotation(id, {
        label,
        skipped: value === SKIPPED,
        decidedAt,
        exportId: page.exportId,
        version: writeId,
      });
    } else if (current.value !== value) {
      this.#conflicts.set(writeId, { writeId, sampleId: id, value, outcome: "conflict" });
      this.notifyChange();
    }
    return writeId;
  }

  writeNote(id, note) {
    this.#refreshAnnotation(id);
    this.#updateAnnotation(id, { note });
  }

  getConflicts() {
    return [...this.#conflicts.values()];
  }

  dismissConflict(writeId) {
    this.#conflicts.delete(writeId);
  }

  getImageUrl(id) {
    return this.#items.get(id).preview;
  }

  async loadViewerData(id) {
    return this.#items.get(id).data;
  }

  #readAnnotation(item) {
    const stored = readItem(getStorageKey(item)) ?? {};
    // "unknown" is invalid once the classes have changed.
    const isOutdated = stored.label === UNKNOWN && stored.classesDigest !== page.classesDigest;
    return stored.label && (isOutdated || !this.isLabel(stored.label)) ? { note: stored.note } : stored;
  }

  // Another tab's storage event may not have arrived yet.
  #refreshAnnotation(id) {
    if (!storageStatus.hasFailed) this.#annotations.set(id, this.#readAnnotation(this.#items.get(id)));
  }

  #updateAnnotation(id, changes) {
    const annotation = { ...this.#annotations.get(id), ...changes, classesDigest: page.classesDigest };
    this.#annotations.set(id, annotation);
    writeItem(getStorageKey(this.#items.get(id)), annotation);
    this.hasUnsavedChanges = true;
    this.notifyChange();
  }
}
