import { page, SKIPPED, UNKNOWN } from "common/page_data.js";
import { formatNumber } from "common/text.js";

// The samples of the queue, grouped by label.
export function createOverviewSource(workbench) {
  const { store } = workbench;

  function getGroups() {
    const values = [...store.classes.map(({ name }) => name), UNKNOWN, SKIPPED, null];
    const idsByValue = Map.groupBy(store.queue, (id) => store.getSample(id)?.value ?? null);
    return values
      .filter((value) => idsByValue.has(value))
      .map((value) => ({
        title: `${value ?? "No label yet"} · ${formatNumber(idsByValue.get(value).length)}`,
        ids: idsByValue.get(value),
      }));
  }

  // The single view keeps the order that the grid last had, while labels change.
  let ids = [];
  return {
    name: "overview",
    mode: "grid",
    currentId: null,
    hasFixedLength: true,
    getIds: () => ids,
    getGroups() {
      const groups = getGroups();
      ids = groups.flatMap((group) => group.ids);
      return groups;
    },
    getGridActions: () => [],
    describeEnd: () => ({
      title: ids.length ? "This is the end of the overview" : `There is no ${page.noun} yet`,
      actions: [{ text: "Back to the overview", run: () => workbench.setMode("grid") }],
    }),
  };
}
