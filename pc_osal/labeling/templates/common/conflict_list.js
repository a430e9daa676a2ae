import { createButton, createElement, getElement, renderChildren } from "common/dom.js";
import { PENDING } from "common/page_data.js";

const MAX_DISPLAYED_COUNT = 2;
const CAUSES = {
  class_removed: "the class has been removed",
  sample_removed: "the sample has been removed",
  invalid: "the project does not have this class",
};

// Shows the writes that were not stored, and lets the annotator keep or replace the stored label.
export function renderConflicts(workbench) {
  const { store, labeler } = workbench;
  const conflicts = store
    .getConflicts()
    .map((conflict) => ({ ...conflict, sample: store.getSample(conflict.sampleId) }));
  for (const { writeId } of conflicts) labeler.discardWrite(writeId);

  function resolveConflicts(resolved, overwrites) {
    for (const { writeId, sample, value, classRevision, outcome } of resolved) {
      store.dismissConflict(writeId);
      if (overwrites && outcome === "conflict") labeler.applyLabels([{ sample, value, classRevision }], "single");
    }
    workbench.view.acknowledgeChanges();
    workbench.render();
  }

  function createAlert(conflict) {
    const { sampleId, sample, value, outcome } = conflict;
    const isReplaceable = outcome === "conflict" && sample;
    const author = sample?.annotator ?? (sample?.origin ? `“${sample.origin}”` : "another tab");
    const cause = CAUSES[outcome] ?? `${author} has set it to “${sample?.value ?? PENDING}”`;
    const action = value && value !== PENDING ? `Your “${value}”` : "Your undo";
    return createElement(
      "div",
      { className: "alert conflict" },
      sample && createElement("img", { src: store.getImageUrl(sampleId, "thumbnail"), alt: "" }),
      createElement("span", {}, `${action} for ${sampleId} was not stored: ${cause}.`),
      createButton({ text: isReplaceable ? "Keep theirs" : "Dismiss", run: () => resolveConflicts([conflict], false) }),
      isReplaceable && createButton({ text: "Use mine", run: () => resolveConflicts([conflict], true) }),
    );
  }

  const createSummary = () =>
    createElement(
      "div",
      { className: "alert" },
      createElement("span", {}, `${conflicts.length} of your labels were not stored.`),
      createButton({ text: "Keep all of theirs", run: () => resolveConflicts(conflicts, false) }),
    );

  renderChildren(getElement("conflicts"), conflicts, () => [
    ...conflicts.slice(0, MAX_DISPLAYED_COUNT).map(createAlert),
    conflicts.length > MAX_DISPLAYED_COUNT && createSummary(),
  ]);
}
