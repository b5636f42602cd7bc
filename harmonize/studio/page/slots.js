// Uploads files, and decides which of the scene's slots each one fills.

import { fetchJson, uploadFile } from "./api.js";
import { clearErrors, reportErrors, setError, showProgress } from "./feedback.js";

export const SLOT_NAMES = ["background", "cutout", "mask", "panorama"];

export const haveSameSize = (a, b) => Boolean(a && b) && a.width === b.width && a.height === b.height;

export class Slots {
  /** By slot name. The `cutout` slot holds the subject's image, which may be an opaque photo. */
  uploads = Object.fromEntries(SLOT_NAMES.map((name) => [name, null]));
  #actionCount = 0;
  /** By slot name, the number of the action that set it. A slower, earlier upload is discarded. */
  #actionNumbers = {};

  constructor(onChange) {
    this.onChange = onChange;
  }

  setUploads(changes) {
    this.#actionCount++;
    for (const [name, upload] of Object.entries(changes)) this.#fillSlot(name, upload, this.#actionCount);
  }

  /** Upload `files`. A single file goes to `targetSlot` if it is given and suits the file. */
  async addFiles(files, targetSlot, directoryNames = []) {
    const actionNumber = ++this.#actionCount;
    const needsSubject = this.uploads.background && !this.uploads.cutout;
    clearErrors();
    for (const name of directoryNames) setError(`directory ${name}`, `${name} is a directory. Drop the files inside it.`);
    const results = await Promise.all(
      files.map((file) => reportErrors(file, () => showProgress(`Reading ${file.name}`, (onProgress) => uploadFile(file, onProgress)))),
    );
    const uploads = results.filter(Boolean);
    const getUploads = (kind) => uploads.filter((upload) => upload.kind === kind);
    const masks = getUploads("mask");
    let photos = getUploads("photo");
    if (photos.length === 2 && !getUploads("cutout").length) photos = await orderSubjectLast(photos, masks[0]);

    const filledSlots = new Set();
    for (const upload of [...getUploads("panorama"), ...getUploads("cutout"), ...photos, ...masks]) {
      const isSubjectPhoto = filledSlots.has("background") || (photos.length === 1 && !filledSlots.has("cutout") && (needsSubject || haveSameSize(upload, masks[0])));
      const slot = this.#chooseSlot(upload, files.length === 1 ? targetSlot : null, isSubjectPhoto);
      if (!slot) setError(upload, `${upload.name} is not a panorama. The light needs an .hdr or .exr file.`);
      else if (filledSlots.has(slot)) setError(upload, `${upload.name} was not used, because another of the files fills its slot.`);
      else this.#assignUpload(slot, upload, actionNumber);
      filledSlots.add(slot);
    }
    if (uploads.length) this.onChange();
  }

  #chooseSlot(upload, targetSlot, isSubjectPhoto) {
    const { background, cutout } = this.uploads;
    if (upload.kind === "panorama") return "panorama";
    if (targetSlot === "panorama") return null;
    const fitsPhoto = [background, cutout].some((image) => image?.kind === "photo" && haveSameSize(image, upload));
    if (upload.kind === "mask" && (!targetSlot || (fitsPhoto && targetSlot !== "background"))) return "mask";
    if (targetSlot) return targetSlot;
    return upload.kind === "cutout" || isSubjectPhoto ? "cutout" : "background";
  }

  #assignUpload(slot, upload, actionNumber) {
    const { background, cutout } = this.uploads;
    if (slot === "cutout" && cutout) this.#fillSlot("mask", null, actionNumber); // it belongs to the replaced photo
    this.#fillSlot(slot, upload, actionNumber);
    // A mask of the background makes that photo the subject, as for a finished composite.
    const { mask } = this.uploads;
    const photo = slot === "background" ? upload : background;
    const isMaskOfBackground = cutout ? slot === "mask" && cutout.kind === "photo" && !haveSameSize(mask, cutout) : slot !== "cutout";
    if (isMaskOfBackground && haveSameSize(mask, photo)) Object.assign(this.uploads, { background: cutout, cutout: this.uploads.background });
  }

  #fillSlot(name, upload, actionNumber) {
    if (actionNumber < this.#actionNumbers[name]) return;
    this.#actionNumbers[name] = actionNumber;
    this.uploads[name] = upload;
  }
}

/** Of two photos, the subject is the one that fits `mask`, or else the one with the larger person. */
async function orderSubjectLast(photos, mask) {
  let scores = photos.map((photo) => Number(haveSameSize(photo, mask)));
  if (scores[0] === scores[1]) {
    const measurePerson = async ({ key, width, height }) => {
      // Without the detector, the order stays. Selecting the subject reports the error.
      const [left, top, right, bottom] = (await fetchJson("main-person", { image: key }).catch(() => null))?.box ?? [0, 0, 0, 0];
      return ((right - left) * (bottom - top)) / (width * height);
    };
    scores = await showProgress("Looking for people (the first time downloads 170 MB)", () => Promise.all(photos.map(measurePerson)));
  }
  return scores[0] > scores[1] ? photos.toReversed() : photos;
}

/** Connect the file inputs, and dropping anywhere on the page, to `slots`. */
export function bindFileInputs(slots) {
  for (const name of SLOT_NAMES) {
    document.getElementById(name).onchange = ({ target }) => {
      const files = [...target.files];
      target.value = ""; // or choosing the same file again would fire no event
      slots.addFiles(files, name);
    };
  }
  document.getElementById("any-files").onchange = ({ target }) => {
    slots.addFiles([...target.files]);
    target.value = "";
  };
  document.ondragover = (event) => {
    event.preventDefault();
    document.body.classList.add("dropping");
  };
  document.ondragleave = () => document.body.classList.remove("dropping");
  document.ondrop = (event) => {
    event.preventDefault();
    document.body.classList.remove("dropping");
    const items = [...event.dataTransfer.items].filter(({ kind }) => kind === "file");
    const { files = [], directories = [] } = Object.groupBy(items, (item) => (item.webkitGetAsEntry()?.isDirectory ? "directories" : "files"));
    const getFile = (item) => item.getAsFile();
    const targetSlot = event.target.closest?.("[data-role]")?.dataset.role;
    slots.addFiles(files.map(getFile), targetSlot, directories.map((item) => getFile(item).name));
  };
}
