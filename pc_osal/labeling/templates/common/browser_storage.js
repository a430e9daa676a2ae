// JSON values in localStorage, which a browser may disable or fill.
export const storageStatus = { hasFailed: false };

function accessStorage(operation) {
  try {
    return operation();
  } catch {
    storageStatus.hasFailed = true;
    return null;
  }
}

export const readItem = (key) => accessStorage(() => JSON.parse(localStorage.getItem(key)));

export const writeItem = (key, value) => accessStorage(() => localStorage.setItem(key, JSON.stringify(value)));

export const removeItem = (key) => accessStorage(() => localStorage.removeItem(key));

export const listKeys = (prefix) =>
  accessStorage(() => Object.keys(localStorage).filter((key) => key.startsWith(prefix))) ?? [];
