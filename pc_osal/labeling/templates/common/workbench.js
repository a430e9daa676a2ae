import { ClassPicker, ignoreDoubleClick } from "common/class_picker.js";
import { renderConflicts } from "common/conflict_list.js";
import { getElement, renderChildren, showMessage } from "common/dom.js";
import { GridView } from "common/grid_view.js";
import { Labeler } from "common/labeler.js";
import { MediaLoader } from "common/media_loader.js";
import { NoteField } from "common/note_field.js";
import { page } from "common/page_data.js";
import { SingleView } from "common/single_view.js";
import { formatCount } from "common/text.js";

const GRID_HINT = `Select ${page.noun}s, then their class`;

/**
 * Shows the samples of a source, singly or as a grid, beside the class picker.
 *
 * A source has the state { mode, currentId, isWaiting }, the options { name, isQueue,
 * hasFixedLength, showsFileNames, showsSuggestions, toolbar }, and the methods getIds(), getGroups(),
 * getGridActions() and describeEnd(). It may have getCaption(id), getSuggestion(id) and
 * includeSamples(ids).
 */
export class Workbench {
  source = null;
  #isRenderScheduled = false;
  #noteField;
  #pinnedSuggestions = new Map(); // A refit must not change a suggestion just before it is accepted.

  constructor(store) {
    this.store = store;
    this.labeler = new Labeler(store);
    this.loader = new MediaLoader(store);
    this.views = { single: new SingleView(this), grid: new GridView(this) };
    this.picker = new ClassPicker(
      store,
      (value) => this.applyLabel(value),
      () => this.render(),
    );
    this.#noteField = new NoteField(store);
    store.addEventListener("change", () => this.scheduleRender());
    getElement("undo").onclick = () => this.undoLastStep();
    getElement("unlabelled").onclick = () => this.view.goToNextUnlabeled();
    getElement("accept").onclick = ignoreDoubleClick(() => this.acceptSuggestions());
    getElement("show-suggestions").onchange = () => this.render();
    getElement("show-help").onclick = () => getElement("help").showModal();
    for (const mode of Object.keys(this.views)) getElement(`show-${mode}`).onclick = () => this.setMode(mode);
  }

  get view() {
    return this.views[this.source.mode];
  }

  setSource(source) {
    this.source = source;
    for (const view of Object.values(this.views)) view.acknowledgeChanges();
    showMessage();
    this.resetInput();
  }

  setMode(mode) {
    const { source } = this;
    if (mode === "single" && source.mode === "grid") {
      const [selected] = this.views.grid.getSuggestedSamples();
      source.currentId = selected?.id ?? (source.isQueue ? null : (source.getIds()[0] ?? null));
      source.isWaiting = source.isQueue && !selected;
    }
    if (mode === "grid" && source.mode === "single") source.includeSamples?.([]);
    source.mode = mode;
    this.setSource(source);
  }

  openSample(id) {
    this.source.mode = "single";
    this.views.single.goToSample(id);
  }

  // Suggestions influence annotators, so they are displayed only on request.
  get #showsSuggestions() {
    return this.source.showsSuggestions || getElement("show-suggestions").checked;
  }

  getSuggestion(id) {
    if (!this.#showsSuggestions) return null;
    const suggestion = this.#pinnedSuggestions.get(id) ?? this.store.getSample(id)?.suggestion;
    if (suggestion) this.#pinnedSuggestions.set(id, suggestion);
    return this.source.getSuggestion?.(id) ?? suggestion;
  }

  applyLabel(value) {
    const decisions = this.view.getTargets(value).map((sample) => ({ sample, value }));
    this.#applyDecisions(decisions, this.source.mode, value);
  }

  acceptSuggestions() {
    const decisions = this.#getSuggestedDecisions();
    const isSingle = decisions.length === 1;
    this.#applyDecisions(
      decisions,
      isSingle ? this.source.mode : "bulk",
      isSingle ? decisions[0].value : "as suggested",
    );
  }

  undoLastStep() {
    if (!this.picker.hasTypedDigits) {
      const ids = this.labeler.undoLastStep();
      if (ids.length) this.view.showSamples(ids);
      showMessage(ids.length ? `Undid ${describeSamples(ids)}` : "Nothing to undo.");
    }
    this.resetInput();
  }

  retryLoading() {
    this.views.grid.retryLoading();
    this.views.single.stage.retryLoading();
  }

  resetInput() {
    this.picker.resetInput();
    this.render();
  }

  #getSuggestedDecisions() {
    const decisions = this.view
      .getSuggestedSamples()
      .map((sample) => ({ sample, value: this.getSuggestion(sample.id) }));
    return decisions.filter(({ sample, value }) => value !== sample.value && this.store.isLabel(value));
  }

  #applyDecisions(decisions, method, description) {
    if (!decisions.length) return;
    const ids = decisions.map(({ sample }) => sample.id);
    const wasOpen = this.store.isOpen(ids[0]);
    this.labeler.applyLabels(decisions, method);
    const remark = this.view.advanceAfterLabel(wasOpen, ids) ?? "";
    showMessage(`${describeSamples(ids)}: ${description}${remark}`);
  }

  scheduleRender() {
    if (this.#isRenderScheduled) return;
    this.#isRenderScheduled = true;
    queueMicrotask(() => this.#isRenderScheduled && this.render());
  }

  render() {
    this.#isRenderScheduled = false;
    const { source, store } = this;
    if (!source) return;
    Object.assign(getElement("workbench").dataset, { mode: source.mode, source: source.name });
    for (const mode of Object.keys(this.views)) getElement(`show-${mode}`).ariaPressed = mode === source.mode;
    renderChildren(getElement("source-toolbar"), source.name, () => [source.toolbar ?? GRID_HINT]);
    for (const [id, value] of this.#pinnedSuggestions) if (!store.isLabel(value)) this.#pinnedSuggestions.delete(id);
    this.view.render();
    this.picker.render(this.view.currentSample?.value);
    this.#noteField.render(this.view.currentSample);
    this.#renderAcceptButton();
    renderConflicts(this);
    const displayedIds = this.view.getDisplayedIds();
    for (const id of this.#pinnedSuggestions.keys()) if (!displayedIds.includes(id)) this.#pinnedSuggestions.delete(id);
    store.requestSamples(displayedIds, source.isQueue ? this.view.queueSize : 0);
  }

  #renderAcceptButton() {
    const decisions = this.#getSuggestedDecisions();
    const isSingle = decisions.length === 1 && this.source.mode === "single";
    getElement("accept").hidden = !this.#showsSuggestions;
    getElement("accept").disabled = !decisions.length;
    const subject = isSingle ? `“${decisions[0].value}”` : formatCount(decisions.length, "suggestion");
    getElement("accept-text").textContent = decisions.length ? `Accept ${subject}` : "No suggestion";
  }
}

const describeSamples = (ids) => (ids.length === 1 ? ids[0] : formatCount(ids.length));
