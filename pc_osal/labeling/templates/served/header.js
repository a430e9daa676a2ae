import { readItem, storageStatus, writeItem } from "common/browser_storage.js";
import { downloadCsv } from "common/csv.js";
import { createElement, getElement } from "common/dom.js";
import { page, PENDING } from "common/page_data.js";
import { formatCount, formatNumber } from "common/text.js";

const ANNOTATOR_KEY = `pc-osal-annotator:${page.storageKey}:${page.annotator}`;

// The annotator's name, the counts, and whether everything is stored.
export function bindHeader(store) {
  const nameField = getElement("annotator");
  store.annotator = nameField.value = readItem(ANNOTATOR_KEY) ?? page.annotator ?? "";
  nameField.oninput = () => writeItem(ANNOTATOR_KEY, (store.annotator = nameField.value.replace(/\p{C}/gu, "")));
  getElement("save").onclick = () => downloadUnsavedWrites(store);
  store.addEventListener("change", () => renderHeader(store));
  window.onbeforeunload = (event) => {
    if (store.outbox.unsentEntries.length) event.preventDefault();
  };
}

function renderHeader({ project, error, outbox }) {
  const [unsavedCount, conflictCount] = [outbox.unsentEntries.length, outbox.rejectedEntries.length];
  let [state, text] = ["saved", "Saved"];
  if (unsavedCount) [state, text] = error ? ["failed", `${unsavedCount} not saved`] : ["saving", "Saving…"];
  else if (conflictCount) [state, text] = ["failed", formatCount(conflictCount, "conflict")];
  else if (error) [state, text] = ["failed", "Offline"];
  getElement("save-status").textContent = text;
  getElement("save-status").dataset.state = state;

  const advice = storageStatus.hasFailed ? "Keep this tab open." : "This browser keeps retrying.";
  const consequence = unsavedCount
    ? `Not in the project yet: ${formatCount(unsavedCount, "change")}. ${advice}`
    : "Retrying.";
  getElement("not-sent").hidden = !error;
  getElement("cause").textContent = `${error} ${consequence}`;
  getElement("save").hidden = !unsavedCount;
  if (!project) return;

  const { classes, counts, round } = project;
  const labeledCount = classes.reduce((sum, { count }) => sum + count, counts.unknown);
  getElement("counts").replaceChildren(
    createElement("span", { id: "round" }, round.number && `Round ${round.number} · `),
    `${formatNumber(counts.pending)} pending · ${formatNumber(labeledCount)} labelled`,
  );
  getElement("progress").value = round.doneCount / (round.doneCount + counts.pending || 1);
}

// Writes a sheet for `import`, for the case that the server does not come back.
function downloadUnsavedWrites({ outbox, project }) {
  const rows = [...Map.groupBy(outbox.unsentEntries, ({ sampleId }) => sampleId)].map(([id, entries]) => {
    const label = entries.findLast(({ note }) => !note);
    const notes = entries.filter(({ note }) => note).map(({ note }) => note);
    const { time, annotator } = label ?? entries.at(-1);
    return [
      id,
      label && (label.value || PENDING),
      notes.join("\n"),
      project?.exportId,
      new Date(time).toISOString(),
      annotator,
    ];
  });
  downloadCsv("labels.csv", [["sample_id", "label", "note", "export_id", "decided_at", "annotator"], ...rows]);
}
