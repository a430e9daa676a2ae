import { createElement, getElement, renderButtons, renderChildren, showMessage } from "common/dom.js";
import { page, SKIPPED } from "common/page_data.js";
import { SampleStage } from "common/sample_stage.js";

const PREFETCH_COUNT = 6;

// One sample at a time. `source.currentId` is null on the closing screen.
export class SingleView {
  queueSize = PREFETCH_COUNT;
  #workbench;
  #store;
  #presentedSample; // The current sample when it appeared; a label replaces that version.

  constructor(workbench) {
    this.#workbench = workbench;
    this.#store = workbench.store;
    this.stage = new SampleStage(workbench.loader, () => workbench.render());
    getElement("previous").onclick = () => this.moveCursor(-1, 0);
    getElement("next").onclick = () => this.moveCursor(1, 0);
    getElement("position").onchange = ({ target }) =>
      this.#goToIndex((Math.trunc(target.value) || this.#index + 1) - 1);
  }

  get #source() {
    return this.#workbench.source;
  }

  get #index() {
    const ids = this.#source.getIds();
    return this.#source.currentId === null ? ids.length : ids.indexOf(this.#source.currentId);
  }

  get currentSample() {
    return this.#store.getSample(this.#source.currentId);
  }

  getDisplayedIds() {
    return this.#source.getIds().slice(Math.max(this.#index - 2, 0), this.#index + PREFETCH_COUNT + 1);
  }

  // Returns the samples to which a label applies. One that is not displayed can only be skipped.
  getTargets(value) {
    if (this.#source.currentId === null || !this.#presentedSample) return [];
    if (this.stage.status === "ready" || (this.stage.status === "failed" && value === SKIPPED))
      return [this.#presentedSample];
    showMessage(`The ${page.noun} is not displayed, so it was not labelled.`);
    return [];
  }

  getSuggestedSamples() {
    return this.#presentedSample && this.stage.status === "ready" ? [this.#presentedSample] : [];
  }

  advanceAfterLabel(wasOpen) {
    const isLast = this.#index + 1 === this.#source.getIds().length;
    if (this.#source.isQueue && (wasOpen || isLast)) this.#goToOpenSample(this.#index);
    else this.#goToIndex(this.#index + 1);
  }

  showSamples(ids) {
    if (this.#source.getIds().includes(ids[0])) this.goToSample(ids[0]);
  }

  goToSample(id, isWaiting = false) {
    Object.assign(this.#source, { currentId: id, isWaiting });
    this.#presentedSample = undefined;
    this.#workbench.resetInput();
  }

  // Goes to the next sample that has no label, even if it was skipped.
  goToNextUnlabeled() {
    const lacksLabel = (id) => this.#store.isOpen(id) || this.#store.getSample(id).value === SKIPPED;
    this.goToSample(this.#findSample(lacksLabel, this.#source.currentId === null ? 0 : this.#index + 1));
  }

  moveCursor(right, down, isShifted) {
    if (isShifted) this.stage.viewer?.turn(15 * right, 15 * down);
    else if (right) this.#goToIndex(this.#index + right);
  }

  // Takes the displayed label as seen, after the annotator resolved a conflict or changed the view.
  acknowledgeChanges() {
    this.#presentedSample = undefined;
  }

  #goToIndex(index) {
    showMessage();
    this.goToSample(this.#source.getIds()[Math.max(index, 0)] ?? null);
  }

  #goToOpenSample(start) {
    const id = this.#findSample((id) => this.#store.isOpen(id), start);
    this.goToSample(id, id === null);
  }

  // Returns the first id from index `start` on, wrapping around, that passes `test`.
  #findSample(test, start) {
    const ids = this.#source.getIds();
    return [...ids.slice(start), ...ids.slice(0, start)].find(test) ?? null;
  }

  render() {
    const source = this.#source;
    if (source.isWaiting || this.#index < 0) {
      source.currentId = this.#findSample((id) => this.#store.isOpen(id), 0);
      source.isWaiting = source.currentId === null;
    }
    const [ids, id, index, sample] = [source.getIds(), source.currentId, this.#index, this.currentSample];
    if (this.#presentedSample?.id !== id) this.#presentedSample = sample;
    getElement("stage").hidden = id === null;
    getElement("done").hidden = id !== null;
    getElement("sample-id").textContent = id ?? "";
    getElement("position-label").hidden = !source.hasFixedLength;
    getElement("sample-count").textContent = ids.length;
    if (document.activeElement !== getElement("position")) getElement("position").value = id === null ? "" : index + 1;
    getElement("previous").disabled = index === 0;
    getElement("next").disabled = id === null;
    getElement("answer").textContent = sample?.value ?? "";
    this.#renderDetails(sample);
    if (id === null) return this.#renderClosingScreen(source.describeEnd());
    const nextIds = ids.slice(index + 1, index + 1 + PREFETCH_COUNT);
    this.stage.showSample(id, index ? [...nextIds, ids[index - 1]] : nextIds);
  }

  #renderDetails(sample) {
    const author = sample?.value && [
      sample.annotator && `by ${sample.annotator}`,
      sample.origin && `via ${sample.origin}`,
    ];
    const lines = [this.#source.showsFileNames && sample?.source, author && author.filter(Boolean).join(" ")];
    const notes = (sample?.notes ?? []).map((note) => `Note: ${note}`);
    const details = [...lines, ...notes].filter(Boolean);
    renderChildren(getElement("details"), details, () => details.map((line) => createElement("p", {}, line)));
  }

  #renderClosingScreen({ title, text = "", isBusy = false, actions = [] }) {
    getElement("done-title").textContent = title;
    getElement("done-text").textContent = text;
    getElement("done").classList.toggle("busy", isBusy);
    renderButtons(getElement("done-actions"), actions);
  }
}
