// Writes labels and keeps the undo history. Each write names the version that it replaces.
export class Labeler {
  #store;
  #undoSteps = [];

  constructor(store) {
    this.#store = store;
  }

  // Each of `decisions` is { sample, value }, with the sample as the annotator saw it.
  applyLabels(decisions, method) {
    const step = decisions.map(({ sample, value, classRevision = this.#store.classRevision }) => ({
      sample,
      version: this.#store.writeLabel(sample.id, { value, classRevision }, sample.version, method),
    }));
    this.#undoSteps.push(step);
  }

  // Returns the ids of the samples of the undone step.
  undoLastStep() {
    const step = this.#undoSteps.pop() ?? [];
    for (const { sample, version } of step) {
      const restoredVersion = this.#store.writeLabel(sample.id, sample.undo, version, "undo");
      for (const earlier of this.#undoSteps.flat()) {
        if (earlier.sample.id === sample.id && earlier.version === sample.version) earlier.version = restoredVersion;
      }
    }
    return step.map(({ sample }) => sample.id);
  }

  // Removes a write that was not stored from the undo history.
  discardWrite(writeId) {
    const steps = this.#undoSteps.map((step) => step.filter(({ version }) => version !== writeId));
    this.#undoSteps = steps.filter((step) => step.length);
  }
}
