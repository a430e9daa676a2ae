import { UNKNOWN } from "common/page_data.js";

/**
 * The samples and labels that the shared components show. Dispatches "change".
 *
 * A sample is { id, value, version, undo, notes } and optionally { suggestion, source, annotator,
 * origin }. `value` is a class, "unknown", "skipped" or null, and writing `undo` restores it.
 *
 * A subclass implements:
 *   getSample(id)                                    undefined until it is loaded
 *   writeLabel(id, { value, classRevision }, replacedVersion, method)   returns the new version
 *   writeNote(id, text)
 *   getConflicts(), dismissConflict(writeId)
 *   getImageUrl(id, "preview" | "thumbnail"), loadViewerData(id)
 */
export class SampleStore extends EventTarget {
  classes = []; // Each is { key, name }.
  classRevision = 0;
  queue = []; // The ids of the samples that this tab labels.
  annotator = "";
  maxConcurrentLoads = Infinity;

  // Whether the sample still needs a decision.
  isOpen(id) {
    return !this.getSample(id)?.value;
  }

  isLabel(value) {
    return value === UNKNOWN || this.classes.some(({ name }) => name === value);
  }

  // Declares the samples that are displayed, and the number of open samples to keep in the queue.
  requestSamples(ids, queueSize) {}

  notifyChange() {
    this.dispatchEvent(new Event("change"));
  }
}
