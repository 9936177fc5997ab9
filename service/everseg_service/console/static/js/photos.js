// A file is prepared for the server, and becomes a photo: an upright JPEG with no metadata, to show.
// A prepared file that only the server can open has its `info`, and `channels` if any are chosen.

import { askAboutFile, choiceOf, unchosen } from "./channels.js";
import { h } from "./dom.js";
import { complainOf, settle } from "./notices.js";
import { Problem, checkReadable, isPassing } from "./problem.js";
import * as api from "./server/api.js";

const LONGEST_SIDE = 1600;
const AT_ONCE = 3;

/** By `layoutOf`, a promise of the channels that the user chose, or of null if they declined. */
const choices = new Map();
const declined = new Set();

export const layoutOf = ({ info }) => info && JSON.stringify(info.channels);

/** Choose a file's channels. `learned` are the target class's. If the file has too many to show, the user is asked. */
export async function prepared(file, learned = []) {
  await checkReadable(file);
  if (!learned.length && !file.info && (await readsAsServerDoes(file))) return file;
  const info = await api.inspect(file);
  const [own, layout] = [choiceOf(info, learned), layoutOf({ info })];
  if (!own && !info.shown.length && !choices.has(layout)) choices.set(layout, askAboutFile(file, info));
  const channels = own ?? (await choices.get(layout));
  if (channels || info.shown.length) return reading(file, info, channels);
  declined.add(layout);
  throw unchosen(info);
}

/** The file with other channels: those `learned`, or else those that the user chooses. Null if they decline. */
export async function withOtherChannels(file, learned) {
  const info = file.info ?? (await api.inspect(file));
  const channels = learned ? choiceOf(info, learned) : await askAboutFile(file, info);
  if (learned && !channels) throw new Problem(`${file.name} does not have those channels.`);
  if (channels && !info.is_plain) choices.set(layoutOf({ info }), channels);
  return channels && reading(file, info, channels);
}

const reading = (file, info, channels) => Object.assign(new File([file], file.name), { info: { ...info, shown: channels ?? info.shown }, channels });

/**
 * Calls `use(file)` for a few at a time, so that one that hangs holds up no other.
 * Each error names its file, and a temporary one offers `retry(files)`.
 */
export async function eachFile(files, use, retry) {
  const [left, failed] = [[...files], []];
  const work = async () => {
    for (let file; (file = left.shift()); ) await checkReadable(file).then(() => use(file)).catch((error) => failed.push({ file, error }));
  };
  settle((code) => code === "file");
  for (const layout of declined) choices.delete(layout);
  declined.clear();
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  for (const group of Map.groupBy(failed, ({ file, error }) => (isPassing(error) || error.code === "too_many_channels" ? error.code : file)).values()) {
    const [{ file: { name }, error }, others] = [group[0], group.length - 1];
    complainOf({ name: others ? `${name} and ${others} more` : name }, error, () => retry(group.map(({ file }) => file)));
  }
}

/** Decode a prepared file for display. */
export async function openPhoto(file) {
  await checkReadable(file);
  const own = !file.info && (await createImageBitmap(file).catch(() => null));
  const bitmap = own || (await createImageBitmap(await api.picture(file, LONGEST_SIDE, file.channels)));
  const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.round(side * scale)));
  const canvas = h("canvas", { width, height });
  const context = canvas.getContext("2d");
  Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, width, height);
  context.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  const blob = await new Promise((resolve) => canvas.toBlob(resolve, "image/jpeg", 0.95));
  return { name: file.name, url: URL.createObjectURL(blob), width, height };
}

/** Browsers agree with the server on a JPEG's EXIF rotation, but not on other rotation tags or on 16-bit images. */
async function readsAsServerDoes(file) {
  const head = new Uint8Array(await file.slice(0, 32).arrayBuffer());
  const isJpeg = head[0] === 0xff && head[1] === 0xd8;
  const isPlainPng = head[0] === 0x89 && head[1] === 0x50 && head[24] <= 8;
  if (!isJpeg && !isPlainPng) return false;
  return !(isJpeg ? /tiff:Orientation/ : /eXIf|Raw profile type|XML:com\.adobe\.xmp|Xtexif/).test(await file.text());
}
