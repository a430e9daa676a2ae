import { createButton, createElement, getElement, renderButtons, renderChildren, showMessage } from "common/dom.js";
import { page, SKIPPED } from "common/page_data.js";
import { formatCount } from "common/text.js";
import { Tile } from "common/tile.js";

export const GRID_PAGE_SIZE = 24;

// Many samples at once; a label applies to the selected ones.
export class GridView {
  queueSize = GRID_PAGE_SIZE;
  currentSample = undefined;
  #workbench;
  #store;
  #tiles = new Map(); // In display order.
  #selection = new Map(); // Each sample when it was selected; a label replaces that version.
  #anchorId = null;
  #observer;

  constructor(workbench) {
    this.#workbench = workbench;
    this.#store = workbench.store;
    this.#observer = new IntersectionObserver(
      (entries) => {
        for (const { isIntersecting, target } of entries) {
          if (isIntersecting) this.#loadTile(this.#tiles.get(target.dataset.id));
        }
      },
      { threshold: 0.4 },
    );
  }

  getDisplayedIds() {
    return [...this.#tiles.keys()];
  }

  // Returns the selected samples. One that was never displayed can only be skipped, if it failed.
  getTargets(value) {
    if (!this.#selection.size) showMessage(`Select some ${page.noun}s first.`);
    const statuses = value === SKIPPED ? ["ready", "failed"] : ["ready"];
    const targets = [...this.#selection.values()].filter(({ id }) => statuses.includes(this.#tiles.get(id).status));
    if (this.#selection.size && !targets.length)
      showMessage(`No selected ${page.noun} is displayed, so none was labelled.`);
    return targets;
  }

  // Returns the displayed samples that are selected or, without a selection, have no label.
  getSuggestedSamples() {
    const samples = this.#selection.size ? [...this.#selection.values()] : this.#getOpenSamples();
    return samples.filter(({ id }) => this.#tiles.get(id).status === "ready");
  }

  // Returns a remark for the status message.
  advanceAfterLabel(wasOpen, ids) {
    for (const id of ids) this.#selection.delete(id);
    this.#workbench.resetInput();
    const hasHiddenTile = [...this.#selection.keys()].some((id) => this.#tiles.get(id).status !== "ready");
    return hasHiddenTile ? ". Scroll to the rest of the selection to label it." : "";
  }

  showSamples(ids) {
    this.#workbench.source.includeSamples?.(ids);
    this.render();
    this.#selectOnly(ids.filter((id) => this.#tiles.has(id)));
  }

  goToNextUnlabeled() {
    const action = this.#workbench.source.getGridActions().find(({ key }) => key === "N");
    if (!action)
      this.#selectOnly(
        this.#getOpenSamples()
          .slice(0, 1)
          .map(({ id }) => id),
      );
    else if (!action.disabled) action.run();
  }

  // Selects the displayed samples without a label; all of them if each has one.
  selectAll() {
    const ids = this.#getOpenSamples().map(({ id }) => id);
    const displayed = (ids.length ? ids : this.getDisplayedIds()).filter(
      (id) => this.#tiles.get(id).status !== "hidden",
    );
    for (const id of displayed) this.#selectSample(id);
    this.#workbench.render();
  }

  acknowledgeChanges() {
    this.#selection.clear();
  }

  moveCursor(right, down, isShifted) {
    const ids = this.getDisplayedIds();
    const anchor = this.#tiles.get(this.#anchorId);
    const columnCount = anchor
      ? getComputedStyle(anchor.element.parentElement).gridTemplateColumns.split(" ").length
      : 0;
    const index = anchor ? ids.indexOf(anchor.id) + right + down * columnCount : 0;
    if (ids[index]) this.#selectOnly([ids[index], ...(isShifted ? this.#selection.keys() : [])]);
  }

  retryLoading() {
    for (const tile of this.#tiles.values()) if (tile.status === "failed") this.#loadTile(tile);
  }

  #getOpenSamples() {
    return this.getDisplayedIds()
      .map((id) => this.#store.getSample(id))
      .filter((sample) => sample && !sample.value);
  }

  #selectSample(id) {
    const sample = this.#store.getSample(id);
    if (sample && !this.#selection.has(id)) this.#selection.set(id, sample);
  }

  #selectOnly(ids) {
    this.#selection.clear();
    for (const id of ids) this.#selectSample(id);
    this.#anchorId = ids[0] ?? null;
    this.#tiles.get(ids[0])?.element.scrollIntoView({ block: "nearest" });
    this.#workbench.render();
  }

  #toggleTile(id, isRange) {
    const ids = this.getDisplayedIds();
    const [start, stop] = [ids.indexOf(this.#anchorId), ids.indexOf(id)].sort((a, b) => a - b);
    if (isRange && start >= 0) for (const member of ids.slice(start, stop + 1)) this.#selectSample(member);
    else if (!this.#selection.delete(id)) this.#selectSample(id);
    this.#anchorId = id;
    this.#workbench.render();
  }

  async #loadTile(tile) {
    if (!tile || tile.status === "ready") return;
    await tile.loadThumbnail(this.#workbench.loader);
    this.#workbench.scheduleRender();
  }

  #createTile(id) {
    const tile = new Tile(id, () => this.#workbench.openSample(id));
    tile.button.onclick = (event) => this.#toggleTile(id, event.shiftKey);
    // Dragging the mouse selects every tile that it leaves or enters.
    tile.button.onpointerleave = tile.button.onpointerenter = ({ buttons, pointerType }) => {
      if (buttons !== 1 || pointerType !== "mouse") return;
      this.#selectSample(id);
      this.#workbench.scheduleRender();
    };
    this.#observer.observe(tile.element);
    return tile;
  }

  render() {
    const { source } = this.#workbench;
    const groups = source.getGroups();
    const previousTiles = this.#tiles;
    this.#tiles = new Map(
      groups.flatMap(({ ids }) => ids).map((id) => [id, previousTiles.get(id) ?? this.#createTile(id)]),
    );
    for (const [id, { element }] of previousTiles) {
      if (this.#tiles.has(id)) continue;
      this.#observer.unobserve(element);
      this.#selection.delete(id);
    }
    const end = this.#tiles.size ? null : source.describeEnd();
    if (previousTiles.size && !this.getDisplayedIds().some((id) => previousTiles.has(id)))
      getElement("tiles").scrollTop = 0;
    renderChildren(getElement("tiles"), [groups, end], () =>
      end ? [createPlaceholder(end)] : groups.map((group) => this.#createGroup(group)),
    );
    for (const [id, tile] of this.#tiles) {
      tile.render({
        sample: this.#store.getSample(id),
        suggestion: this.#workbench.getSuggestion(id),
        caption: source.getCaption?.(id),
        isSelected: this.#selection.has(id),
        showsFileName: source.showsFileNames,
      });
    }
    const count = this.#selection.size;
    const selectAction = count
      ? { key: "Esc", text: `Deselect ${formatCount(count)}`, run: () => this.#selectOnly([]) }
      : { key: "A", text: "Select all", run: () => this.selectAll(), disabled: Boolean(end) };
    renderButtons(getElement("selection-actions"), [selectAction]);
    renderButtons(getElement("page-actions"), source.getGridActions());
  }

  #createGroup({ title, ids, action }) {
    const selectGroup = () => this.#selectOnly(ids);
    const buttons = [createButton({ text: "Select", run: selectGroup }), action && createButton(action)];
    const heading = title && createElement("h2", {}, createElement("span", {}, title), ...buttons);
    const grid = createElement("div", { className: "grid" }, ...ids.map((id) => this.#tiles.get(id).element));
    return createElement("section", {}, heading, grid);
  }
}

function createPlaceholder({ title, text = "", isBusy = false }) {
  const className = isBusy ? "placeholder busy" : "placeholder";
  return createElement("div", { className }, createElement("h1", {}, title), createElement("p", {}, text));
}
