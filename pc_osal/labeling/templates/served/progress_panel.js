import { createButton, createElement, getElement, renderChildren } from "common/dom.js";
import { page, UNKNOWN } from "common/page_data.js";
import { formatNumber } from "common/text.js";

const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;
const createCell = (...children) => createElement("td", {}, ...children);

// Draws the range from `lower` to `upper`, both fractions, with an optional mark at `value`.
function createBar(lower, upper, value) {
  const bar = createElement("span", { className: value === undefined ? "bar" : "bar interval" });
  for (const [name, fraction] of Object.entries({ lower, upper, value })) bar.style.setProperty(`--${name}`, fraction);
  return bar;
}

function createIntervalCell(interval, format) {
  if (!interval) return createCell("–");
  const { value, lower, upper } = interval;
  const bounds = createElement("small", {}, `${format(lower).replace("%", "")}–${format(upper)}`);
  return createCell(
    createElement("b", {}, format(value)),
    " ",
    bounds,
    format === formatPercent && createBar(lower, upper, value),
  );
}

function describeEstimates({ report, isLearning, learningError }) {
  if (learningError) return learningError;
  if (!report) return "Computing the estimates…";
  const advice =
    report.isNextRoundUseful !== null &&
    `Another round is ${report.isNextRoundUseful ? "likely" : "unlikely"} to help.`;
  return [report.message?.replaceAll("`", ""), advice, isLearning && "Updating…"].filter(Boolean).join(" ");
}

// Renders the counts, the estimates of each class and the rounds. `onShowClass` takes a class name.
export function renderProgress(project, onShowClass) {
  const { classes, counts, report } = project;
  const labeledCount = classes.reduce((sum, { count }) => sum + count, 0);
  const totals = {
    [`${page.noun}s`]: counts.total,
    "in your classes": labeledCount,
    unknown: counts.unknown,
    skipped: counts.skipped,
    pending: counts.pending,
    "not seen": counts.unlabeled,
  };
  renderChildren(getElement("totals"), totals, () =>
    Object.entries(totals).map(([name, count]) =>
      createElement("div", {}, createElement("b", {}, formatNumber(count)), name),
    ),
  );
  getElement("estimates-message").textContent = describeEstimates(project);

  renderChildren(getElement("class-table"), [classes, report?.estimates], () =>
    classes.map(({ name, count }) => {
      const estimate = report && Object.hasOwn(report.estimates, name) ? report.estimates[name] : {};
      const classSize = estimate.remaining_count && count + estimate.remaining_count.value;
      return createElement(
        "tr",
        {},
        createCell(createButton({ text: name, className: "link", run: () => onShowClass(name) })),
        createCell(createElement("b", {}, formatNumber(count)), classSize && createBar(0, count / classSize)),
        createIntervalCell(estimate.precision, formatPercent),
        createIntervalCell(estimate.recall, formatPercent),
        createIntervalCell(estimate.remaining_count, formatNumber),
      );
    }),
  );

  const rounds = (report?.rounds ?? []).toReversed();
  getElement("rounds").hidden = !rounds.length;
  renderChildren(getElement("round-table"), rounds, () =>
    rounds.map(({ round, queried, labeled, [UNKNOWN]: unknown, query_precision: precision }) => {
      const cells = [round, queried, labeled, unknown].map((count) => createCell(formatNumber(count)));
      return createElement(
        "tr",
        {},
        ...cells,
        precision === null ? createCell("–") : createCell(formatPercent(precision), createBar(0, precision)),
      );
    }),
  );
}
