import { createElement, getElement, renderChildren, showMessage } from "common/dom.js";
import { SKIPPED, UNKNOWN } from "common/page_data.js";
import { normalizeSearchText } from "common/text.js";

// The second click of a double click would label the next sample, unseen.
export const ignoreDoubleClick = (action) => (event) => event.detail <= 1 && action();

// The class buttons, their digit codes and the search by name.
export class ClassPicker {
  #store;
  #onPick;
  #onChange;
  #typedDigits = "";
  #searchField = getElement("find");

  constructor(store, onPick, onChange) {
    this.#store = store;
    this.#onPick = onPick;
    this.#onChange = onChange;
    this.#searchField.oninput = onChange;
    this.#searchField.onkeydown = (event) => this.#handleSearchKey(event);
    getElement("unknown").onclick = ignoreDoubleClick(() => onPick(UNKNOWN));
    getElement("skip").onclick = ignoreDoubleClick(() => onPick(SKIPPED));
  }

  get hasTypedDigits() {
    return this.#typedDigits !== "";
  }

  resetInput() {
    this.#typedDigits = this.#searchField.value = "";
  }

  typeDigit(digit) {
    const code = this.#typedDigits + digit;
    const match = this.#store.classes.find(({ key }) => key === code);
    const isPrefix = this.#store.classes.some(({ key }) => key.length > code.length);
    this.#typedDigits = !match && isPrefix ? code : "";
    if (match) this.#onPick(match.name);
    else showMessage(isPrefix ? `Typed ${code}_` : `No class has the key ${code}.`);
    this.#onChange();
  }

  // Returns the classes that contain the search text, best match first.
  #findMatches() {
    const typed = this.#searchField.value.trim();
    const query = normalizeSearchText(typed);
    const getRank = (name) => {
      const text = normalizeSearchText(name);
      return [
        name.toLowerCase() === typed.toLowerCase(),
        text === query,
        text.startsWith(query),
        text.includes(query),
      ].indexOf(true);
    };
    const ranked = this.#store.classes.map(({ name }) => ({ name, rank: query ? getRank(name) : 0 }));
    return ranked
      .filter(({ rank }) => rank >= 0)
      .sort((a, b) => a.rank - b.rank)
      .map(({ name }) => name);
  }

  #handleSearchKey(event) {
    if (event.isComposing || !this.#searchField.value.trim()) return;
    if (event.key === "Enter") {
      const [bestMatch] = this.#findMatches();
      if (bestMatch === undefined) return event.stopPropagation();
      this.#onPick(bestMatch);
    } else if (event.key === "Escape") {
      this.resetInput();
      this.#onChange();
    }
  }

  render(currentValue) {
    const { classes } = this.#store;
    const container = getElement("classes");
    renderChildren(
      container,
      classes.map(({ key, name }) => [key, name]),
      () =>
        classes.map(({ key, name }) => {
          const onclick = ignoreDoubleClick(() => this.#onPick(name));
          return createElement("button", { type: "button", onclick }, createElement("kbd", {}, key), " ", name);
        }),
    );
    container.classList.toggle("dense", classes.length > 12);
    const matches = new Set(this.#findMatches());
    const [bestMatch] = this.#searchField.value.trim() ? matches : [];
    classes.forEach(({ key, name }, index) => {
      const button = container.children[index];
      button.hidden = !matches.has(name);
      button.classList.toggle("best-match", name === bestMatch);
      button.classList.toggle("unlikely", !key.startsWith(this.#typedDigits));
      button.classList.toggle("chosen", name === currentValue);
    });
    getElement("unknown").classList.toggle("chosen", currentValue === UNKNOWN);
    getElement("skip").classList.toggle("chosen", currentValue === SKIPPED);
  }
}
