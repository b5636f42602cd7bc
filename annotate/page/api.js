// Requests to the server.

export const RETRY_INTERVAL_MS = 1000;

/** The request or its response was lost. The server may or may not have processed it. */
export class ConnectionError extends Error {
  constructor() {
    super("No response from the server. Is shadeforge annotate still running?");
  }
}

/** The server responded with an error status. */
export class ResponseError extends Error {
  constructor(status, body) {
    super(body.error ?? `The server failed with status ${status}.`);
    Object.assign(this, { status, body });
  }
}

export const sleep = (durationMs) => new Promise((resolve) => setTimeout(resolve, durationMs));

export async function fetchBlob(path, method = "GET", body = undefined) {
  const headers = body && { "Content-Type": "application/json" };
  let response, blob;
  try {
    response = await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body) });
    blob = await response.blob();
  } catch {
    throw new ConnectionError();
  }
  if (response.ok) return blob;
  throw new ResponseError(response.status, await parseJson(blob).catch(() => ({})));
}

const parseJson = async (blob) => JSON.parse(await blob.text());

export const fetchJson = async (...request) => parseJson(await fetchBlob(...request));
