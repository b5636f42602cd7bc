// Error messages, and the progress of running tasks.

export const getElement = (id) => document.getElementById(id);

const errorsByTopic = new Map();

/** Show `message` until it is dismissed, or until its `topic` is set again. Null clears it. */
export function setError(topic, message) {
  if (message) errorsByTopic.set(topic, message);
  else if (!errorsByTopic.delete(topic)) return;
  const paragraphs = [...new Set(errorsByTopic.values())].map((textContent) =>
    Object.assign(document.createElement("p"), { textContent }),
  );
  getElement("error-list").replaceChildren(...paragraphs);
  getElement("error").hidden = !errorsByTopic.size;
}

export function clearErrors() {
  for (const topic of errorsByTopic.keys()) setError(topic, null);
}

/** Show a progress bar during `task(setProgress)`. A fraction of 1 makes it indeterminate again. */
export async function showProgress(label, task) {
  const row = getElement("tasks").appendChild(document.createElement("label"));
  const bar = document.createElement("progress");
  row.append(label, bar);
  try {
    return await task((fraction) => (fraction < 1 ? (bar.value = fraction) : bar.removeAttribute("value")));
  } finally {
    row.remove();
  }
}

/** Run `task`, and make its failure or success the state of the error `topic`. */
export async function reportErrors(topic, task) {
  try {
    const result = await task();
    setError(topic, null);
    return result;
  } catch (error) {
    setError(topic, error.message);
  }
}
