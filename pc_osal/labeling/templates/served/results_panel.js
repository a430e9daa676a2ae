import { downloadBlob, getElement } from "common/dom.js";
import { postJson, sendRequest } from "served/api.js";

// The buttons that download the results and sort the files.
export function bindResults(store) {
  async function runTask(button, task) {
    button.disabled = true;
    getElement("results-message").textContent = "Working…";
    try {
      await store.synchronize();
      getElement("results-message").textContent = await task();
    } catch (error) {
      getElement("results-message").textContent = error.message;
    }
    button.disabled = false;
  }

  for (const button of getElement("downloads").children) {
    const name = button.value;
    button.onclick = () =>
      runTask(button, async () => {
        downloadBlob(name, await (await sendRequest("download", { body: { name } })).blob());
        return `Look for ${name} among your downloads.`;
      });
  }
  getElement("sort-form").onsubmit = (event) => {
    event.preventDefault();
    runTask(getElement("sort"), () => postJson("sort", { outputDirectory: getElement("output-directory").value }));
  };
}
