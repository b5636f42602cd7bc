// The virtualized list of panoramas: only the visible rows exist in the document.

import { ConnectionError, RETRY_INTERVAL_MS, fetchBlob, sleep } from "./api.js";

const ROW_HEIGHT_PX = 52;
const STATE_LABELS = {
  new: "Not marked", proposed: "Proposed", edited: "Edited", accepted: "Accepted",
  groundless: "No ground", damaged: "Damaged file",
};

export const isReviewed = ({ state }) => state === "accepted" || state === "groundless";

export function displayState(element, state) {
  element.dataset.state = state;
  element.textContent = STATE_LABELS[state];
}

export class PanoramaList {
  /** {id, state} of each panorama. */
  entries = [];
  selectedId = null;
  matchesFilter = () => true;
  #rows = new Map();
  #thumbnails = new Map();
  #isFetching = false;
  #areThumbnailsEnabled = false;

  constructor(element) {
    this.element = element;
    this.content = element.appendChild(document.createElement("div"));
    element.addEventListener("scroll", () => this.renderRows());
    new ResizeObserver(() => this.renderRows()).observe(element);
  }

  get filteredEntries() {
    return this.entries.filter((entry) => entry.id === this.selectedId || this.matchesFilter(entry));
  }

  /** The other filtered entries, in cyclic order from the selected one. */
  get followingEntries() {
    const entries = this.filteredEntries;
    const index = entries.findIndex((entry) => entry.id === this.selectedId);
    return [...entries.slice(index + 1), ...entries.slice(0, Math.max(index, 0))];
  }

  findEntry(id) {
    return this.entries.find((entry) => entry.id === id);
  }

  selectEntry(id) {
    this.selectedId = id;
    this.renderRows();
    const { element } = this;
    const top = this.filteredEntries.findIndex((entry) => entry.id === id) * ROW_HEIGHT_PX;
    element.scrollTop = Math.min(top, Math.max(element.scrollTop, top + 3 * ROW_HEIGHT_PX - element.clientHeight));
  }

  renderRows() {
    const { filteredEntries, element } = this;
    this.content.style.height = `${filteredEntries.length * ROW_HEIGHT_PX}px`;
    const firstIndex = Math.floor(element.scrollTop / ROW_HEIGHT_PX);
    const visibleEntries = filteredEntries.slice(firstIndex, firstIndex + element.clientHeight / ROW_HEIGHT_PX + 2);
    const previousRows = this.#rows;
    this.#rows = new Map();
    visibleEntries.forEach(({ id, state }, index) => {
      const row = previousRows.get(id) ?? this.content.appendChild(createRow(id));
      previousRows.delete(id);
      this.#rows.set(id, row);
      row.style.top = `${(firstIndex + index) * ROW_HEIGHT_PX}px`;
      row.ariaCurrent = String(id === this.selectedId);
      row.firstChild.style.backgroundImage = this.#thumbnails.get(id) ?? "";
      displayState(row.lastChild, state);
    });
    for (const row of previousRows.values()) row.remove();
    this.#fetchNextThumbnail();
  }

  enableThumbnails() {
    this.#areThumbnailsEnabled = true;
    this.#fetchNextThumbnail();
  }

  /** Fetch one at a time, because creating a preview is slow and must not delay the stage. */
  async #fetchNextThumbnail() {
    const id = [...this.#rows.keys()].find((rowId) => !this.#thumbnails.has(rowId));
    if (!id || this.#isFetching || !this.#areThumbnailsEnabled) return;
    this.#isFetching = true;
    try {
      const blob = await fetchBlob(`panoramas/${id}/thumbnail.jpg`);
      this.#thumbnails.set(id, `url(${URL.createObjectURL(blob)})`);
    } catch (error) {
      if (error instanceof ConnectionError) await sleep(RETRY_INTERVAL_MS);
      else this.#thumbnails.set(id, ""); // opening the panorama displays the error
    }
    this.#isFetching = false;
    this.renderRows();
  }
}

function createRow(id) {
  const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);
  const row = createElement("a", { className: "entry", href: `#${id}`, title: id, tabIndex: -1 });
  row.append(createElement("i"), createElement("b", { textContent: id }), createElement("span", { className: "state" }));
  return row;
}
