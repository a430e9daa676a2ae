import { createElement, renderChildren } from "common/dom.js";
import { page, UNKNOWN } from "common/page_data.js";

// `argument` names the field that completes the selector. `count` limits a ranking of the whole pool.
export const SEARCHES = {
  recent: { title: "Recently labelled", empty: "Nothing is labelled yet" },
  labeled: { title: "Labelled as…", argument: "class" },
  predicted: { title: "Predicted as…", argument: "class", showsSuggestions: true },
  uncertain: { title: "Most uncertain", count: 960 },
  mislabeled: { title: "Possibly mislabelled", empty: "The labels agree with each other", showsSuggestions: true },
  duplicates: { title: "Duplicates", group: "Group", empty: "There are no duplicates" },
  clusters: { title: "Clusters of unknowns", group: "Cluster", count: 96 },
  similar: { title: "Similar to…", argument: "text", placeholder: `The id or file of a ${page.noun}`, count: 960 },
  text: { title: "Matching a description…", argument: "text", placeholder: "A description", count: 960 },
  skipped: { title: "Skipped", empty: "Nothing was skipped" },
  noted: { title: "With notes", empty: "There are no notes" },
};

// The fields that compose a selector of `find`. `onSubmit` takes its kind and argument.
export function createSearchForm(store, onSubmit) {
  const options = Object.entries(SEARCHES).map(([value, { title }]) => createElement("option", { value }, title));
  const kindField = createElement("select", { id: "search-kind", ariaLabel: "Show" }, ...options);
  const classField = createElement("select", { id: "search-class", ariaLabel: "Class" });
  const textField = createElement("input", {
    id: "search-text",
    type: "search",
    ariaLabel: "Search",
    autocomplete: "off",
  });
  const button = createElement("button", { title: "Search again, with the current labels" }, "Refresh");
  const form = createElement("form", {}, kindField, classField, textField, button);

  function render() {
    const { argument, placeholder = "" } = SEARCHES[kindField.value];
    const names = [...store.classes.map(({ name }) => name), UNKNOWN];
    const selected = classField.value;
    renderChildren(classField, names, () =>
      names.map((name) => createElement("option", { value: name, selected: name === selected }, name)),
    );
    classField.hidden = argument !== "class";
    Object.assign(textField, { hidden: argument !== "text", placeholder });
    button.textContent = argument === "text" ? "Search" : "Refresh";
  }

  function submit() {
    render();
    const { argument } = SEARCHES[kindField.value];
    if (argument === "text" && !textField.value.trim()) return textField.focus();
    document.activeElement.blur(); // Otherwise the keys of the classes would edit the field.
    onSubmit(kindField.value, { class: classField.value, text: textField.value.trim() }[argument]);
  }

  function search(kind, argument) {
    kindField.value = kind;
    render();
    (SEARCHES[kind].argument === "class" ? classField : textField).value = argument;
    submit();
  }

  kindField.onchange = () =>
    search(kindField.value, SEARCHES[kindField.value].argument === "class" ? classField.value : "");
  classField.onchange = submit;
  form.onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  store.addEventListener("change", render);
  render();
  return { form, submit, search };
}
