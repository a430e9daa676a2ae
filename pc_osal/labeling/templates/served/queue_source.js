import { GRID_PAGE_SIZE } from "common/grid_view.js";
import { page } from "common/page_data.js";
import { formatCount } from "common/text.js";

// The samples that the server leases to this tab. The grid shows them one page at a time.
export function createQueueSource(workbench, finishAction) {
  const { store } = workbench;
  let pageIds = [];

  const getOpenIds = () => store.queue.filter((id) => store.isOpen(id));

  function showNextPage() {
    pageIds = [];
    workbench.render();
  }

  function getGroups() {
    pageIds = pageIds.filter((id) => store.queue.includes(id));
    // A page is filled only until its first label, so that no tile moves under the pointer.
    if (pageIds.every((id) => store.isOpen(id)))
      pageIds = [...new Set([...pageIds, ...getOpenIds()])].slice(0, GRID_PAGE_SIZE);
    return [{ ids: sortBySuggestion(pageIds) }];
  }

  // Suggestions that arrive after the page's first label do not reorder it.
  let sorted = { key: "", ids: [] };
  function sortBySuggestion(ids) {
    const getKey = (id) => workbench.getSuggestion(id) ?? "";
    const hasLabel = ids.some((id) => !store.isOpen(id));
    const key = JSON.stringify(ids);
    const isSuggesting = ids.some(getKey);
    if (key !== sorted.key || (!hasLabel && isSuggesting !== sorted.isSuggesting)) {
      sorted = { key, isSuggesting, ids: ids.toSorted((a, b) => getKey(a).localeCompare(getKey(b))) };
    }
    return sorted.ids;
  }

  function getGridActions() {
    const openCount = pageIds.filter((id) => store.isOpen(id)).length;
    return [
      {
        key: "N",
        text: "Next page",
        run: showNextPage,
        className: openCount ? "" : "primary",
        disabled: openCount === pageIds.length,
      },
    ];
  }

  function describeEnd() {
    const { project, error } = store;
    const unsavedCount = store.outbox.unsentEntries.length;
    if (getOpenIds().length) {
      const action = {
        text: "Continue labelling",
        className: "primary",
        run: () => workbench.view.goToNextUnlabeled(),
      };
      return { title: `${formatCount(project.counts.pending)} still pending`, actions: [action] };
    }
    if (error)
      return { title: "Waiting for the server", text: "Labelling continues when it responds again.", isBusy: true };
    if (unsavedCount) return { title: `Saving ${formatCount(unsavedCount, "change")}`, isBusy: true };
    if (page.hasModel && project.counts.unlabeled) {
      if (project.learningError && !project.isLearning)
        return { title: "The next round could not be selected", text: project.learningError };
      return {
        title: "Selecting the next round",
        text: `The model picks the ${page.noun}s that it can learn most from.`,
        isBusy: true,
      };
    }
    const { pending, skipped } = project.counts;
    const remarks = [
      pending && `${formatCount(pending)} still pending, open in another tab or outside this batch.`,
      skipped && `${formatCount(skipped)} skipped.`,
    ];
    return {
      title: "Nothing is left for you to label",
      text: remarks.filter(Boolean).join(" "),
      actions: [finishAction],
    };
  }

  return {
    name: "queue",
    mode: "single",
    isWaiting: true,
    isQueue: true,
    getIds: () => store.queue,
    getGroups,
    getGridActions,
    describeEnd,
    // Starts a new page unless the current one has all of `ids` and a sample without a label.
    includeSamples(ids) {
      const isOnPage = ids.every((id) => pageIds.includes(id));
      if (!isOnPage || !pageIds.some((id) => store.isOpen(id))) pageIds = ids;
    },
  };
}
