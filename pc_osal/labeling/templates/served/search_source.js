import { formatCount, formatNumber } from "common/text.js";
import { postJson } from "served/api.js";
import { createSearchForm, SEARCHES } from "served/search_form.js";

const PAGE_SIZE = 96;

// The results of a search, one page at a time. They stay in place while their labels are changed.
export function createSearchSource(workbench) {
  const { store } = workbench;
  let result = { rows: [], kind: "recent" };
  let pageIndex = 0;
  let pageRows = new Map();

  async function runSearch(kind, argument) {
    const pending = (result = { rows: [], kind, argument, isBusy: true });
    showPage(0);
    const isOneGroup = SEARCHES[kind].group && argument;
    const body = { selector: argument ? `${kind}:${argument}` : kind, count: isOneGroup ? null : SEARCHES[kind].count };
    const outcome = await postJson("find", body).then(
      (rows) => ({ rows }),
      (error) => ({ rows: [], error: error.message }),
    );
    if (result !== pending) return;
    // Byte-identical files are one sample, with a row for each file.
    const rows = [...Map.groupBy(outcome.rows, ({ id }) => id).values()].map((group) => ({
      ...group[0],
      fileCount: group.length,
    }));
    result = { ...outcome, rows, kind, argument };
    showPage(0);
  }

  function showPage(index) {
    pageIndex = index;
    pageRows = new Map(result.rows.slice(index * PAGE_SIZE, (index + 1) * PAGE_SIZE).map((row) => [row.id, row]));
    source.mode = "grid";
    workbench.render();
  }

  function getGroups() {
    const { kind, argument } = result;
    return [...Map.groupBy(pageRows.values(), ({ group }) => group)].map(([group, rows]) => ({
      title: group && `${SEARCHES[kind].group} ${group}`,
      ids: rows.map(({ id }) => id),
      action: kind === "clusters" && !argument && { text: "Show all", run: () => runSearch(kind, group) },
    }));
  }

  function getGridActions() {
    const [start, total] = [pageIndex * PAGE_SIZE, result.rows.length];
    if (total <= PAGE_SIZE) return total ? [{ text: formatCount(total), className: "plain", disabled: true }] : [];
    return [
      {
        text: `${formatNumber(start + 1)}–${formatNumber(start + pageRows.size)} of ${formatNumber(total)}`,
        className: "plain",
        disabled: true,
      },
      { text: "Back", disabled: !pageIndex, run: () => showPage(pageIndex - 1) },
      { key: "N", text: "Next", disabled: start + PAGE_SIZE >= total, run: () => showPage(pageIndex + 1) },
    ];
  }

  function describeEnd() {
    if (result.isBusy) return { title: "Searching", isBusy: true };
    if (result.error) return { title: "This search is not possible", text: result.error };
    if (!result.rows.length) return { title: SEARCHES[result.kind].empty ?? "Nothing matches" };
    return {
      title: "This is the end of the page",
      actions: [{ text: "Back to the gallery", className: "primary", run: () => workbench.setMode("grid") }],
    };
  }

  function getCaption(id) {
    const { fileCount } = pageRows.get(id);
    return fileCount > 1 ? `${fileCount} identical files` : store.getSample(id)?.source.split(/[\\/]/).at(-1);
  }

  const { form, submit, search } = createSearchForm(store, runSearch);
  const source = {
    name: "search",
    mode: "grid",
    currentId: null,
    hasFixedLength: true,
    showsFileNames: true,
    toolbar: form,
    getIds: () => [...pageRows.keys()],
    get showsSuggestions() {
      return SEARCHES[result.kind].showsSuggestions;
    },
    getSuggestion: (id) => pageRows.get(id)?.suggestion,
    getGroups,
    getGridActions,
    getCaption,
    describeEnd,
    search,
    // The results of a search with the model are kept, because it may be slow.
    refreshRecent: () => result.kind === "recent" && form.querySelector("select").value === "recent" && submit(),
  };
  return source;
}
