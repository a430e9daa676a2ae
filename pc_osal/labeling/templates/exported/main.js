// The entry point of an export's index.html.
import { storageStatus } from "common/browser_storage.js";
import { getElement, showMessage } from "common/dom.js";
import { bindKeys } from "common/keyboard.js";
import { createOverviewSource } from "common/overview_source.js";
import { page, SKIPPED } from "common/page_data.js";
import { createTabs } from "common/tabs.js";
import { formatCount, formatNumber } from "common/text.js";
import { Workbench } from "common/workbench.js";
import { LocalStore } from "exported/local_store.js";
import { downloadSheet } from "exported/sheet.js";

const store = new LocalStore();
const workbench = new Workbench(store);

function countSamples() {
  const values = store.queue.map((id) => store.getSample(id).value);
  const open = values.filter((value) => !value).length;
  const skipped = values.filter((value) => value === SKIPPED).length;
  return { total: values.length, open, skipped, labeled: values.length - open - skipped };
}

function saveSheet() {
  downloadSheet(store);
  store.hasUnsavedChanges = false;
  store.notifyChange();
  showMessage("Look for labels.csv among your downloads.");
}

function describeEnd() {
  const { total, open, skipped, labeled } = countSamples();
  const saveAction = { text: "Save labels.csv", run: saveSheet };
  if (open) {
    const continueAction = {
      text: "Continue labelling",
      className: "primary",
      run: () => workbench.view.goToNextUnlabeled(),
    };
    const title = `${formatNumber(open)} of ${formatCount(total)} ${open === 1 ? "has" : "have"} no label yet`;
    return { title, text: "You can also save and send the part that is done.", actions: [continueAction, saveAction] };
  }
  return {
    title: `${formatCount(labeled)} labelled` + (skipped ? `, ${formatNumber(skipped)} skipped` : ""),
    text: "Save labels.csv and send the file back.",
    actions: [
      { ...saveAction, className: "primary" },
      { text: "Review by class", run: () => showTab("Overview") },
    ],
  };
}

function renderHeader() {
  const { total, skipped, labeled } = countSamples();
  getElement("counts").textContent =
    `${formatNumber(labeled)} labelled` + (skipped ? `, ${formatNumber(skipped)} skipped` : "");
  getElement("progress").value = (labeled + skipped) / total;
  getElement("save").classList.toggle("primary", store.hasUnsavedChanges);
  getElement("no-storage").hidden = !storageStatus.hasFailed;
}

const queueSource = {
  name: "queue",
  mode: "single",
  isWaiting: true,
  isQueue: true,
  hasFixedLength: true,
  getIds: () => store.queue,
  getGroups: () => [{ ids: store.queue }],
  getGridActions: () => [],
  describeEnd,
};
const showTab = createTabs(workbench, [
  { title: "Label", source: queueSource },
  { title: "Overview", source: createOverviewSource(workbench) },
]);
bindKeys(workbench, saveSheet);
document.body.classList.toggle("crops-previews", Boolean(page.items[0].data));
getElement("save").onclick = saveSheet;
store.addEventListener("change", renderHeader);
window.onbeforeunload = (event) => {
  if (store.hasUnsavedChanges && storageStatus.hasFailed) event.preventDefault();
};
renderHeader();
