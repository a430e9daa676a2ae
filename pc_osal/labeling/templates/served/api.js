// Requests to the server. URLs are relative, so they keep the token and a forwarded port.
export async function sendRequest(path, { body, timeoutSeconds } = {}) {
  const signal = timeoutSeconds ? AbortSignal.timeout(timeoutSeconds * 1000) : undefined;
  const text = body && JSON.stringify(body, (key, value) => (typeof value === "string" ? value.toWellFormed() : value));
  let response;
  try {
    response = await fetch(path, { method: body ? "POST" : "GET", body: text, signal });
  } catch (error) {
    throw new Error(
      error.name === "TimeoutError" ? "The server does not respond." : "There is no connection to the server.",
    );
  }
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const postJson = async (path, body, timeoutSeconds) =>
  (await sendRequest(path, { body, timeoutSeconds })).json();
