export const page = JSON.parse(document.getElementById("page-data").textContent);

export const UNKNOWN = "unknown";
export const SKIPPED = "skipped";
export const PENDING = "pending";
