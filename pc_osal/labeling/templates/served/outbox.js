import { listKeys, readItem, removeItem, writeItem } from "common/browser_storage.js";
import { page } from "common/page_data.js";

const KEY_PREFIX = `pc-osal-outbox:${page.storageKey}:`;

// The writes that the project has not confirmed, oldest first. They survive the tab: the next tab
// of the project sends them, and the server ignores a write that it has already stored.
// An entry is a label or a note with a `writeId`. A rejected label also has an `outcome`.
export class Outbox {
  #entries = new Map();
  #lastTime = 0;

  constructor(onChange) {
    this.adoptStoredEntries();
    window.addEventListener("storage", ({ key, newValue }) => {
      if (key?.startsWith(KEY_PREFIX) && newValue === null && this.#entries.delete(key.slice(KEY_PREFIX.length)))
        onChange();
    });
  }

  get unsentEntries() {
    return [...this.#entries.values()].filter(({ outcome }) => !outcome);
  }

  get rejectedEntries() {
    return [...this.#entries.values()].filter(({ outcome }) => outcome);
  }

  // Takes over the entries of other tabs, which may have been closed.
  adoptStoredEntries() {
    const stored = listKeys(KEY_PREFIX).map(readItem).filter(Boolean);
    const entries = [...stored, ...this.#entries.values()].sort((a, b) => a.time - b.time);
    this.#entries = new Map(entries.map((entry) => [entry.writeId, entry]));
    this.#lastTime = Math.max(this.#lastTime, entries.at(-1)?.time ?? 0);
  }

  addEntry(entry) {
    this.#lastTime = Math.max(Date.now(), this.#lastTime + 1);
    this.#storeEntry({ ...entry, time: this.#lastTime });
  }

  rejectEntry(entry, outcome) {
    if (this.#entries.has(entry.writeId)) this.#storeEntry({ ...entry, outcome });
  }

  removeEntry(writeId) {
    this.#entries.delete(writeId);
    removeItem(KEY_PREFIX + writeId);
  }

  #storeEntry(entry) {
    this.#entries.set(entry.writeId, entry);
    writeItem(KEY_PREFIX + entry.writeId, entry);
  }
}
