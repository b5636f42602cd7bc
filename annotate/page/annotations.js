// The annotations that this window has opened, their queues of unsaved edits, and undo.
//
// A draft is {ground, lighting, outlines}, where `outlines` are rings that the server has yet to
// add or cut. An edit is {before, after}: two drafts. The server merges their difference into the
// stored annotation (annotate/edits.py), so an edit can be repeated, or inverted to undo it.
// An edit leaves its queue only when the server confirms it or the user discards it.

import { RETRY_INTERVAL_MS, ResponseError, fetchJson, sleep } from "./api.js";

const HTTP_CONFLICT = 409;

const isEqual = (first, second) => JSON.stringify(first) === JSON.stringify(second);
const createDraft = ({ ground, lighting }) => ({ ground, lighting, outlines: [] });

export function getReviewState({ ground, outlines }) {
  if (!ground) return "new";
  const isEmpty = !ground.polygons.length && !outlines.length;
  return ground.state === "accepted" && isEmpty ? "groundless" : ground.state;
}

export class AnnotationStore {
  undoStack = [];
  redoStack = [];
  /** Incremented by each change to a draft or a queue. */
  revision = 0;
  /** Panorama id -> {draft, queue, failure, isSending}. */
  #records = new Map();
  #storageKey;
  #onChange;

  constructor(storageKey, onChange) {
    this.#storageKey = storageKey;
    this.#onChange = onChange;
  }

  getDraft(id) {
    return this.#records.get(id)?.draft;
  }

  get hasUnsavedEdits() {
    return [...this.#records.values()].some(({ queue }) => queue.length);
  }

  /** Why each blocked queue is blocked: {id, kind: "offline" | "rejected" | "conflict", message}. */
  get failures() {
    return [...this.#records.values()].flatMap(({ failure }) => failure ?? []);
  }

  /** Send the edits that were unsaved when this window was reloaded. */
  restoreQueues() {
    for (const [id, queue] of JSON.parse(sessionStorage.getItem(this.#storageKey) ?? "[]")) {
      this.#records.set(id, { draft: queue.at(-1).after, queue, failure: null });
      this.#sendQueue(id);
      this.#onChange(id);
    }
  }

  /** Load the stored annotation, unless this window has a newer draft. */
  async refreshDraft(id) {
    if (this.#records.get(id)?.queue.length) return;
    const previousDraft = this.getDraft(id);
    const draft = createDraft(await fetchJson(`panoramas/${id}`));
    if (this.getDraft(id) !== previousDraft || isEqual(previousDraft, draft)) return;
    if (previousDraft) this.#records.get(id).draft = draft;
    else this.#records.set(id, { draft, queue: [], failure: null });
    this.#commitChange(id);
  }

  /** `before` is the draft from which the user made `after`. It need not be the current one. */
  applyEdit(id, before, after) {
    if (isEqual(before, after)) return;
    this.undoStack.push({ id, before, after });
    this.redoStack = [];
    this.#enqueueEdit(id, before, after);
  }

  /** Returns the id of the affected panorama, if there was an edit to undo. */
  undo() {
    return this.#revertLastEdit(this.undoStack, this.redoStack);
  }

  redo() {
    return this.#revertLastEdit(this.redoStack, this.undoStack);
  }

  /** Resolve a conflict by storing this window's version of the fields that it changed. */
  overwriteStored(id) {
    const record = this.#records.get(id);
    const [base, local, stored] = [record.queue[0].before, record.draft, record.failure.stored];
    const selectSource = (getField) => (isEqual(getField(base), getField(local)) ? stored : local);
    const { ground, outlines } = selectSource((draft) => [draft.ground?.state, draft.ground?.polygons, draft.outlines]);
    const heightSource = selectSource((draft) => draft.ground?.camera_height_m).ground ?? ground;
    const { lighting } = selectSource((draft) => draft.lighting);
    Object.assign(record, { draft: stored, queue: [], failure: null });
    this.applyEdit(id, stored, {
      ground: ground && { ...ground, camera_height_m: heightSource.camera_height_m },
      lighting,
      outlines,
    });
    this.#commitChange(id);
  }

  /** Drop the queue of a blocked panorama. Undo brings its edits back. */
  discardQueue(id) {
    const record = this.#records.get(id);
    const stored = record.failure.stored ?? record.queue[0].before;
    this.undoStack.push({ id, before: record.draft, after: stored });
    Object.assign(record, { draft: stored, queue: [], failure: null });
    this.#commitChange(id);
  }

  #revertLastEdit(sourceStack, targetStack) {
    if (!sourceStack.length) return null;
    const { id, before, after } = sourceStack.pop();
    targetStack.push({ id, before: after, after: before });
    this.#enqueueEdit(id, after, before);
    return id;
  }

  #enqueueEdit(id, before, after) {
    const record = this.#records.get(id);
    record.draft = after;
    record.queue.push({ before, after });
    this.#commitChange(id);
    this.#sendQueue(id);
  }

  /** Send edits in order. Only a conflict stops the retries, because it needs a decision. */
  async #sendQueue(id) {
    const record = this.#records.get(id);
    if (record.isSending) return;
    record.isSending = true;
    while (record.queue.length && record.failure?.kind !== "conflict") {
      const [edit] = record.queue;
      const { stored, error } = await fetchJson(`panoramas/${id}`, "PUT", edit).catch((error) => ({ error }));
      if (record.queue[0] !== edit) continue; // discarded while the request was in flight
      record.failure = error ? describeFailure(id, error) : null;
      if (!error) record.queue.shift();
      if (!record.queue.length) record.draft = createDraft(stored);
      this.#commitChange(id);
      if (error && record.failure.kind !== "conflict") await sleep(RETRY_INTERVAL_MS);
    }
    record.isSending = false;
  }

  #commitChange(id) {
    this.revision += 1;
    const queues = [...this.#records].filter(([, { queue }]) => queue.length).map(([key, { queue }]) => [key, queue]);
    try {
      sessionStorage.setItem(this.#storageKey, JSON.stringify(queues));
    } catch {
      // The quota is exceeded. An outdated copy must not be sent after a reload.
      sessionStorage.removeItem(this.#storageKey);
    }
    this.#onChange(id);
  }
}

function describeFailure(id, error) {
  const { message } = error;
  if (!(error instanceof ResponseError)) return { id, kind: "offline", message };
  if (error.status !== HTTP_CONFLICT) return { id, kind: "rejected", message };
  return { id, kind: "conflict", message, stored: createDraft(error.body.stored) };
}
