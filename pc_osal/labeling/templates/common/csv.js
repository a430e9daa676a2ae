import { downloadBlob } from "common/dom.js";

function formatCell(cell) {
  // The apostrophe keeps a spreadsheet from evaluating the cell as a formula.
  const text = (cell ?? "").replace(/^[=+\-@\t\r]/, "'$&");
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

export function downloadCsv(name, rows) {
  const lines = rows.map((row) => row.map(formatCell).join(",") + "\r\n");
  downloadBlob(name, new Blob(["\ufeff", ...lines], { type: "text/csv" }));
}
