import { createElement, getElement, renderChildren, showMessage } from "common/dom.js";
import { formatCount, formatNumber } from "common/text.js";
import { postJson } from "served/api.js";

// The dialog that adds and renames classes.
export function bindClassDialog(store) {
  const dialog = getElement("class-dialog");

  async function editClasses(edit) {
    getElement("class-error").textContent = "";
    try {
      await store.synchronize();
      const messages = await postJson("classes", edit);
      await store.synchronize();
      showMessage(messages.join(" "));
      return true;
    } catch (error) {
      getElement("class-error").textContent = error.message;
      return false;
    }
  }

  function createRow({ name, count }) {
    const field = createElement("input", { value: name, required: true, ariaLabel: `The name of ${name}` });
    const button = createElement("button", { disabled: true }, "Rename");
    field.oninput = () => (button.disabled = field.value.trim() === name);
    const onsubmit = (event) => {
      event.preventDefault();
      editClasses({ renameClasses: { [name]: field.value } });
    };
    return createElement("form", { onsubmit }, field, createElement("small", {}, formatCount(count, "label")), button);
  }

  function render() {
    if (!dialog.open) return;
    renderChildren(getElement("class-rows"), store.classRevision, () => store.classes.map(createRow));
    getElement("review-unknown-label").hidden = !store.project.counts.unknown;
    getElement("unknown-count").textContent = formatNumber(store.project.counts.unknown);
  }

  getElement("edit-classes").onclick = () => {
    getElement("new-class").value = getElement("find").value;
    getElement("class-error").textContent = "";
    renderChildren(getElement("class-rows"), null, () => []);
    dialog.showModal();
    render();
  };
  getElement("add-class").onsubmit = async (event) => {
    event.preventDefault();
    const keepUnknown = !getElement("review-unknown").checked;
    if (await editClasses({ addClasses: [getElement("new-class").value], keepUnknown })) dialog.close();
  };
  store.addEventListener("change", render);
}
