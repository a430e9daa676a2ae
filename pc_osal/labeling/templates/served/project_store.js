import { showMessage } from "common/dom.js";
import { page, PENDING } from "common/page_data.js";
import { SampleStore } from "common/sample_store.js";
import { createUniqueId, formatCount } from "common/text.js";
import { postJson, sendRequest } from "served/api.js";
import { Outbox } from "served/outbox.js";

const POLL_MILLISECONDS = 1500;
const WAITING_POLL_MILLISECONDS = 200;
const SYNC_TIMEOUT_SECONDS = 5;
const MEDIA_TIMEOUT_SECONDS = 30;
const MAX_BATCH_SIZE = 500;
const REVIEW_IDS = new Set(page.reviewIds); // Samples of the batch that are not pending, and need no lease.

// A view of the project on the server, overlaid with this tab's unconfirmed writes. One request at
// a time sends the writes and returns the state, so responses cannot arrive out of order.
// Also dispatches "reconnect".
export class ProjectStore extends SampleStore {
  queue = [...page.reviewIds];
  maxConcurrentLoads = 3;
  project = null; // The last summary from the server.
  error = null; // The cause of the last request's failure.
  includesReport = false;
  outbox = new Outbox(() => this.notifyChange());
  clientId = createUniqueId();
  #samples = new Map();
  #unreviewedIds = new Set(page.reviewIds);
  #leasedIds = new Set();
  #request = { watchedIds: [], queueSize: 0 };
  #timer;
  #activeSync = null;
  #needsSync = false;
  #isStopped = false;

  constructor() {
    super();
    window.addEventListener("online", () => this.synchronize());
    document.addEventListener("visibilitychange", () => document.hidden || this.synchronize());
    window.addEventListener("pagehide", () => {
      if (!this.#isStopped) navigator.sendBeacon("leave", JSON.stringify({ clientId: this.clientId }));
      this.clientId = createUniqueId(); // The browser may restore the page.
    });
  }

  getSample(id) {
    const sample = this.#samples.get(id);
    const write = sample && this.outbox.unsentEntries.findLast((entry) => entry.sampleId === id && !entry.note);
    if (!write) return sample;
    const { value, classRevision, writeId, annotator } = write;
    return {
      ...sample,
      value: value && value !== PENDING ? value : null,
      version: writeId,
      undo: { value, classRevision },
      annotator,
      origin: null,
    };
  }

  isOpen(id) {
    return this.#unreviewedIds.has(id) || super.isOpen(id);
  }

  writeLabel(sampleId, { value, classRevision }, replaces, method) {
    this.#unreviewedIds.delete(sampleId);
    return this.#addWrite({ sampleId, value, classRevision: classRevision ?? this.classRevision, replaces, method });
  }

  writeNote(sampleId, note) {
    this.#addWrite({ sampleId, note });
  }

  getConflicts() {
    return this.outbox.rejectedEntries;
  }

  dismissConflict(writeId) {
    this.outbox.removeEntry(writeId);
    this.notifyChange();
  }

  getImageUrl(id, kind) {
    return `media/${kind}/${id}?${this.project.mediaKey}`;
  }

  async loadViewerData(id) {
    return (await sendRequest(this.getImageUrl(id, "viewer"), { timeoutSeconds: MEDIA_TIMEOUT_SECONDS })).arrayBuffer();
  }

  requestSamples(watchedIds, queueSize) {
    const previous = this.#request;
    const hasNewId = watchedIds.some((id) => !previous.watchedIds.includes(id) && !this.#leasedIds.has(id));
    this.#request = { watchedIds, queueSize };
    if (hasNewId || queueSize > previous.queueSize) this.synchronize();
  }

  // Resolves after a request that includes every earlier write has succeeded or failed.
  synchronize() {
    this.#needsSync = true;
    this.#activeSync ??= Promise.resolve().then(() => this.#runSyncLoop());
    return this.#activeSync;
  }

  stopPolling() {
    this.#isStopped = true;
  }

  #addWrite(write) {
    const writeId = createUniqueId();
    this.outbox.addEntry({ ...write, writeId, annotator: this.annotator });
    this.synchronize();
    this.notifyChange();
    return writeId;
  }

  async #runSyncLoop() {
    clearTimeout(this.#timer);
    while (this.#needsSync && !this.#isStopped) {
      this.#needsSync = false;
      const hadError = this.error !== null;
      try {
        await this.#exchangeState();
        this.error = null;
        this.#needsSync ||= this.outbox.unsentEntries.length > 0;
      } catch (error) {
        this.error = error.name === "TimeoutError" ? "The server does not respond." : error.message;
        this.#needsSync = false;
      }
      this.notifyChange();
      if (hadError && this.error === null) this.dispatchEvent(new Event("reconnect"));
    }
    this.#activeSync = null;
    const awaitsRound = !this.error && this.project.isLearning && this.#request.queueSize && !this.#leasedIds.size;
    if (!this.#isStopped)
      this.#timer = setTimeout(() => this.synchronize(), awaitsRound ? WAITING_POLL_MILLISECONDS : POLL_MILLISECONDS);
  }

  async #exchangeState() {
    const entries = this.outbox.unsentEntries.slice(0, MAX_BATCH_SIZE);
    const heldIds = this.queue.filter((id) => !REVIEW_IDS.has(id) && this.isOpen(id)).slice(0, MAX_BATCH_SIZE);
    const conflictIds = this.getConflicts().map(({ sampleId }) => sampleId);
    const watchedIds = [...conflictIds, ...this.#request.watchedIds].slice(0, 2 * MAX_BATCH_SIZE);
    const body = {
      clientId: this.clientId,
      labels: entries.filter(({ note }) => !note),
      notes: entries.filter(({ note }) => note),
      heldIds,
      watchedIds,
      queueSize: this.#request.queueSize,
      includesReport: this.includesReport,
    };
    const { outcomes, assignedIds, samples, project } = await postJson("sync", body, SYNC_TIMEOUT_SECONDS);
    this.#applyProject(project);
    for (const id of [...heldIds, ...watchedIds]) this.#samples.delete(id);
    for (const sample of samples) this.#samples.set(sample.id, sample);
    this.#applyOutcomes(entries, outcomes);
    // An open sample without a lease was removed, or another tab has received it.
    this.#leasedIds = new Set(assignedIds);
    const lostIds = new Set(heldIds.filter((id) => !this.#leasedIds.has(id) && this.isOpen(id)));
    this.queue = [...new Set([...this.queue.filter((id) => !lostIds.has(id)), ...assignedIds])];
  }

  #applyProject(project) {
    if (this.project && project.classRevision !== this.classRevision) showMessage("The classes have changed.");
    this.project = project;
    this.classes = project.classes;
    this.classRevision = project.classRevision;
  }

  #applyOutcomes(entries, outcomes) {
    for (const entry of entries) {
      const outcome = outcomes[entry.writeId] ?? "stored";
      if (["stored", "unchanged", "outdated"].includes(outcome)) this.outbox.removeEntry(entry.writeId);
      else this.outbox.rejectEntry(entry, outcome);
    }
    const outdatedCount = entries.filter(
      ({ writeId, method }) => outcomes[writeId] === "outdated" && method !== "undo",
    ).length;
    if (outdatedCount)
      showMessage(`A class was added, so ${formatCount(outdatedCount)} that you marked unknown will be shown again.`);
  }
}
