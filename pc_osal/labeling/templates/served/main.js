// The entry point of the app.
import { createElement, getElement } from "common/dom.js";
import { bindKeys } from "common/keyboard.js";
import { createOverviewSource } from "common/overview_source.js";
import { page } from "common/page_data.js";
import { createTabs } from "common/tabs.js";
import { Workbench } from "common/workbench.js";
import { postJson } from "served/api.js";
import { bindClassDialog } from "served/class_dialog.js";
import { bindHeader } from "served/header.js";
import { renderProgress } from "served/progress_panel.js";
import { ProjectStore } from "served/project_store.js";
import { createQueueSource } from "served/queue_source.js";
import { bindResults } from "served/results_panel.js";
import { createSearchSource } from "served/search_source.js";

const store = new ProjectStore();
const workbench = new Workbench(store);
let showTab;

// Stops the server, but only once the project has every label.
async function finishSession() {
  store.outbox.adoptStoredEntries();
  await store.synchronize();
  if (store.outbox.unsentEntries.length || store.outbox.rejectedEntries.length) return showTab?.("Label");
  store.stopPolling();
  const isStopped = await postJson("finish", { clientId: store.clientId }, 5).catch(() => true);
  const title = createElement("h1", {}, "Your labels are in the project");
  const remark = isStopped ? "" : "The server keeps running for the other annotators. ";
  document.onkeydown = null;
  for (const element of document.querySelectorAll("body > :is(header, progress, main, #alerts)")) element.hidden = true;
  document.body.append(
    createElement(
      "div",
      { className: "placeholder" },
      title,
      createElement("p", {}, `${remark}You can close this page.`),
    ),
  );
}

function createModelTabs() {
  const searchSource = createSearchSource(workbench);
  const panel = getElement("progress-panel");

  function search(kind, argument) {
    showTab("Review");
    searchSource.search(kind, argument);
  }

  function renderPanel() {
    store.includesReport = !panel.hidden;
    if (!panel.hidden) renderProgress(store.project, (name) => search("labeled", name));
  }

  store.addEventListener("change", renderPanel);
  getElement("find-similar").onclick = () =>
    workbench.source.currentId && search("similar", workbench.source.currentId);
  bindResults(store);
  return [
    { title: "Review", source: searchSource, onShow: () => store.synchronize().then(searchSource.refreshRecent) },
    { title: "Progress", panel, onShow: () => (renderPanel(), store.synchronize()) },
  ];
}

function showInterface() {
  const finishAction = { text: "Finish", className: "primary", run: finishSession };
  showTab = createTabs(workbench, [
    { title: "Label", source: createQueueSource(workbench, finishAction) },
    ...(page.hasModel ? createModelTabs() : [{ title: "Overview", source: createOverviewSource(workbench) }]),
  ]);
  bindKeys(workbench, () => store.synchronize());
  bindClassDialog(store);
}

bindHeader(store);
getElement("finish").onclick = finishSession;
store.addEventListener("reconnect", () => workbench.retryLoading());
store.addEventListener("change", () => store.project && !showTab && showInterface());
store.synchronize();
