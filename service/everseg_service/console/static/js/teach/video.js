// Picking a video's frames. The browser plays it, and only the frames that are picked leave this machine.

import { askUntilDone } from "../dialog.js";
import { h, say } from "../dom.js";
import { count, named } from "../format.js";
import { Problem, checkReadable } from "../problem.js";

const OFFERED = 12;
const SUFFIXES = /\.(3gp|avi|flv|m2ts|m4v|mkv|mov|mp4|mpe?g|mts|ogv|ts|webm|wmv)$/i;

export const isVideo = (file) => file.type.startsWith("video/") || SUFFIXES.test(file.name);

/** Resolves to the picked frames, as JPEG files at the video's own size. */
export async function pickFrames(file) {
  await checkReadable(file);
  const url = URL.createObjectURL(file);
  try {
    return await choose(file, await opened(url), await opened(url));
  } finally {
    URL.revokeObjectURL(url);
  }
}

/** The user moves `player`, while `sampler` fetches frames from along the video. */
async function choose(file, player, sampler) {
  const frames = new Map();
  const [list, tally] = [h("ul", { class: "frames", "aria-label": "Frames" }), h("span", { class: "faint end", role: "status" })];
  const picked = () => [...frames.values()].filter(({ box }) => box.checked).sort((a, b) => a.seconds - b.seconds);
  const recount = () => say(tally, `${count(picked().length, "frame")} picked`);

  async function offer(video, checked) {
    const seconds = Number(video.currentTime.toFixed(3));
    const still = await stillOf(video, `${file.name.replace(/\.\w+$/, "")}-${seconds.toFixed(3)}s.jpg`);
    if (!frames.has(seconds)) {
      const box = h("input", { type: "checkbox", onchange: recount });
      const picture = h("img", { src: URL.createObjectURL(still), alt: "", onload: ({ target }) => URL.revokeObjectURL(target.src) });
      const item = h("li", {}, h("label", {}, picture, h("span", {}, box, clock(seconds))));
      list.insertBefore(item, [...frames.values()].filter((later) => later.seconds > seconds).sort((a, b) => a.seconds - b.seconds)[0]?.item ?? null);
      frames.set(seconds, { seconds, still, box, item });
    }
    frames.get(seconds).box.checked ||= checked;
    recount();
  }

  let isOpen = true;
  async function sample() {
    for (let index = 0; index < OFFERED && isOpen; index++) {
      await seek(sampler, ((index + 0.5) * sampler.duration) / OFFERED);
      await offer(sampler, false);
    }
  }
  sample().catch(() => {}); // The player still shows what can be read of a damaged video.

  const pickAll = () => (frames.forEach(({ box }) => (box.checked = true)), recount());
  player.controls = true;
  const isDone = await askUntilDone(["Pick frames of ", named(file.name)], "Add frames", [
    player,
    h("div", { class: "row" },
      h("button", { type: "button", onclick: () => offer(player, true) }, "Pick this frame"),
      h("button", { type: "button", onclick: pickAll }, "Pick all below"),
      tally),
    list,
    h("p", { class: "faint" }, "Frames that differ teach more than neighbours do."),
  ], async () => {
    if (!picked().length) throw new Problem("Pick at least one frame.");
  });
  isOpen = false;
  return isDone ? picked().map(({ still }) => still) : [];
}

async function opened(url) {
  const video = Object.assign(h("video", { src: url, preload: "auto", playsinline: true }), { muted: true });
  const refusal = new Problem("This browser cannot play that video. Convert it to MP4 (H.264) or WebM, or take its frames with “everseg suggest --out”.");
  await happens(video, "loadeddata").catch(() => Promise.reject(refusal));
  if (!video.videoWidth) throw refusal;
  if (video.duration === Infinity) await seek(video, 1e9); // A recording may not say how long it is.
  await seek(video, 0);
  return video;
}

function seek(video, seconds) {
  video.currentTime = seconds;
  return happens(video, "seeked");
}

const happens = (video, type) => new Promise((resolve, reject) => Object.assign(video, { [`on${type}`]: resolve, onerror: reject }));

async function stillOf(video, name) {
  const canvas = new OffscreenCanvas(video.videoWidth, video.videoHeight);
  canvas.getContext("2d").drawImage(video, 0, 0);
  return new File([await canvas.convertToBlob({ type: "image/jpeg", quality: 0.95 })], name);
}

const clock = (seconds) => `${Math.floor(seconds / 60)}:${(seconds % 60).toFixed(2).padStart(5, "0")}`;
