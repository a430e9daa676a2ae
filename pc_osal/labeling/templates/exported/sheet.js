import { downloadCsv } from "common/csv.js";
import { page, PENDING, SKIPPED } from "common/page_data.js";

const ANNOTATOR_KEY = "pc-osal-annotator";

// Identifies this browser, so that an import lets a skip or an undo retract only its own labels.
function getBrowserId() {
  let id = "browser-" + crypto.getRandomValues(new Uint32Array(1))[0].toString(36);
  try {
    id = localStorage.getItem(ANNOTATOR_KEY) ?? id;
    localStorage.setItem(ANNOTATOR_KEY, id);
  } catch {}
  return id;
}
const browserId = getBrowserId();

export function downloadSheet(store) {
  // The batch of a run has no project to import into, and needs no provenance columns.
  const header = page.exportId ? [...page.header, "export_id", "decided_at", "annotator"] : page.header;
  const rows = page.items.map(({ id, preview }) => {
    const { label, skipped, note, decidedAt, exportId } = store.getAnnotation(id);
    const value = label ?? (skipped ? SKIPPED : decidedAt && PENDING);
    return [id, value, preview, note, exportId ?? page.exportId, decidedAt, browserId].slice(0, header.length);
  });
  downloadCsv("labels.csv", [header, ...rows]);
}
