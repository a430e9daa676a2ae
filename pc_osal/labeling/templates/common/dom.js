// Strings reach the document only as text nodes or properties, so names and notes stay text.
export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter(Boolean));
  return element;
}

export function createButton({ text, run, key, ...properties }) {
  const hint = key && createElement("kbd", {}, key);
  return createElement("button", { type: "button", onclick: () => run(), ...properties }, hint, key && " ", text);
}

// Replaces the children only if `key` changed, so that periodic updates do not interrupt a click.
const renderedKeys = new WeakMap();
export function renderChildren(parent, key, createChildren) {
  const text = JSON.stringify(key);
  if (renderedKeys.get(parent) === text) return;
  renderedKeys.set(parent, text);
  parent.replaceChildren(...createChildren().filter(Boolean));
}

export const renderButtons = (parent, actions) => renderChildren(parent, actions, () => actions.map(createButton));

export function showMessage(text = "") {
  getElement("message").textContent = text;
}

export function downloadBlob(name, blob) {
  const link = createElement("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
