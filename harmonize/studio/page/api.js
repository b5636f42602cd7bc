// Requests to the studio's server. Each failure is an Error with a message for the user.

const NO_RESPONSE_MESSAGE = "No response from the server. Start shadeforge studio again.";

export async function postJson(path, body) {
  const request = { method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(`api/${path}`, request).catch(() => {
    throw new Error(NO_RESPONSE_MESSAGE);
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The server failed (${response.status}).`);
}

export const fetchJson = async (path, body) => (await postJson(path, body)).json();

export const modelInfo = fetch("api/model").then((response) => response.json());

/** Resolve to the upload's key, name, kind and size. `onProgress` gets the fraction sent. */
export async function uploadFile(file, onProgress) {
  const { maxUploadMb } = await modelInfo;
  if (file.size > maxUploadMb * 2 ** 20) throw new Error(`${file.name} is over ${maxUploadMb} MB. Save a smaller copy.`);
  // Sending an unreadable file fails just as a missing server does.
  await file.slice(0, 1).arrayBuffer().catch(() => {
    throw new Error(`${file.name} cannot be read. Choose it again.`);
  });
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest(); // fetch reports no upload progress
    request.open("POST", `api/uploads?name=${encodeURIComponent(file.name)}`);
    request.responseType = "json";
    request.upload.onprogress = ({ loaded, total }) => onProgress(loaded / total);
    request.onerror = () => reject(new Error(NO_RESPONSE_MESSAGE));
    request.onload = () => {
      if (request.status === 200) resolve({ ...request.response, name: file.name });
      else reject(new Error(request.response?.error ?? `The server failed on ${file.name} (${request.status}).`));
    };
    request.send(file);
  });
}

/** Return a function that runs `task`, and coalesces the calls made meanwhile into one more run. */
export function coalesceCalls(task, busyElement) {
  let isStale = false;
  let isRunning = false;
  return async () => {
    isStale = true;
    if (isRunning) return;
    busyElement.ariaBusy = isRunning = true;
    while (isStale) {
      isStale = false;
      await task();
    }
    busyElement.ariaBusy = isRunning = false;
  };
}
