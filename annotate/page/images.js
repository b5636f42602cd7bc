// Loading panorama previews, and applying an exposure to them.

import { ConnectionError, RETRY_INTERVAL_MS, fetchBlob, sleep } from "./api.js";

const CACHE_SIZE = 5;
const GAMMA = 2.2;
/** The perspective views sample no elevation beyond this. */
const STRIP_HALF_HEIGHT_DEG = 45;
/** Panorama id -> promise of its image, in LRU order. */
const imageCache = new Map();

/** Resolves to {bitmap, strip}, where `strip` is the ImageData around the horizon. */
export function loadImage(id) {
  const promise = imageCache.get(id) ?? decodeImage(id);
  imageCache.delete(id);
  imageCache.set(id, promise);
  promise.catch(() => imageCache.delete(id));
  if (imageCache.size > CACHE_SIZE) imageCache.delete(imageCache.keys().next().value);
  return promise;
}

/** Replace the bitmap of `image` with the largest preview. Only the first call returns a promise. */
export function loadDetail(id, image) {
  if (image.isDetailRequested) return null;
  image.isDetailRequested = true;
  return fetchBitmap(id, "detail").then((bitmap) => (image.bitmap = bitmap), async (error) => {
    if (!(error instanceof ConnectionError)) throw error;
    await sleep(RETRY_INTERVAL_MS);
    image.isDetailRequested = false;
  });
}

const fetchBitmap = async (id, size) => createImageBitmap(await fetchBlob(`panoramas/${id}/${size}.jpg`));

async function decodeImage(id) {
  const bitmap = await fetchBitmap(id, "picture");
  const [width, height] = [bitmap.width, Math.ceil((bitmap.height * STRIP_HALF_HEIGHT_DEG) / 90)];
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.drawImage(bitmap, 0, (height - bitmap.height) / 2);
  return { bitmap, strip: context.getImageData(0, 0, width, height) };
}

/** Scale the radiance of an ImageData in place. The server encodes radiance x as x / (1 + x). */
export function applyExposure({ data }, exposureEv) {
  const lookupTable = Uint8ClampedArray.from({ length: 256 }, (_, level) => {
    const encoded = Math.min(level / 255, 0.999) ** GAMMA;
    const radiance = (encoded / (1 - encoded)) * 2 ** exposureEv;
    return 255 * (radiance / (0.75 + radiance)) ** (1 / GAMMA);
  });
  for (let offset = 0; offset < data.length; offset += 4) {
    data[offset] = lookupTable[data[offset]];
    data[offset + 1] = lookupTable[data[offset + 1]];
    data[offset + 2] = lookupTable[data[offset + 2]];
  }
}
