import { getElement } from "common/dom.js";

// The note of the current sample. A sample with a `draftNote` keeps one editable note; otherwise
// each entry is appended.
export class NoteField {
  #store;
  #sample;
  #field = getElement("note");

  constructor(store) {
    this.#store = store;
    this.#field.oninput = () => this.#isEditable && store.writeNote(this.#sample.id, this.#field.value);
    this.#field.onchange = () => this.#appendNote();
  }

  get #isEditable() {
    return this.#sample?.draftNote !== undefined;
  }

  #appendNote() {
    const text = this.#field.value.trim();
    if (!this.#sample || this.#isEditable || !text) return;
    this.#field.value = "";
    this.#store.writeNote(this.#sample.id, text);
  }

  render(sample) {
    // On a touch screen, a tap on a button does not take the focus from the field.
    if (sample?.id !== this.#sample?.id) this.#appendNote();
    if (sample?.id !== this.#sample?.id || document.activeElement !== this.#field)
      this.#field.value = sample?.draftNote ?? "";
    this.#sample = sample;
    this.#field.disabled = !sample;
  }
}
