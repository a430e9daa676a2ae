import { createButton, getElement } from "common/dom.js";

// Each tab is { title, source } for the workbench, or { title, panel } for an element of its own.
// `onShow` is optional. Returns a function that shows a tab by title.
export function createTabs(workbench, tabs) {
  function showTab(title) {
    tabs.forEach((tab, index) => {
      getElement("tabs").children[index].ariaCurrent = tab.title === title ? "page" : null;
      if (tab.panel) tab.panel.hidden = tab.title !== title;
    });
    const { source, onShow } = tabs.find((tab) => tab.title === title);
    getElement("workbench").hidden = !source;
    if (source) workbench.setSource(source);
    onShow?.();
  }

  getElement("tabs").append(...tabs.map(({ title }) => createButton({ text: title, run: () => showTab(title) })));
  showTab(tabs[0].title);
  return showTab;
}
