// The Review page: unlabelled photos, the doubtful ones first, each answered by one key.

import { mend, sayNo, sayYes } from "../answers.js";
import { byId, fill, h, redraw, say, showOnly } from "../dom.js";
import { count, named, percent } from "../format.js";
import { onPick } from "../intake.js";
import { complainOf, notify } from "../notices.js";
import { eachFile, openPhoto } from "../photos.js";
import { insist } from "../problem.js";
import * as api from "../server/api.js";
import { storeCut } from "../settings.js";
import { hasAccepted, listingOf, openClass, refreshListing } from "../state/examples.js";
import { newest, store, update } from "../state/store.js";
import { preview } from "../teach/learning.js";
import { segmentOverlay } from "../try/overlay.js";
import { collectedFor, isCollected, obstacleTo } from "./collected.js";
import { cutFor } from "./cut.js";

const KEYS = { y: "yes", n: "no", f: "fix", s: "skip", u: "back" };

const choice = byId("review-class");
/** Of the class that is open: what `newRound` gives. */
let round = null;
let isAnswering = false;

const newRound = () => ({ waiting: [], answered: [], earlier: [], appraising: 0, current: null, taken: new Set() });

/** As the class is called now. */
const className = () => listingOf(store.reviewName).name || store.reviewName;
const keepsAnswers = () => hasAccepted(listingOf(store.reviewName));

/** Where answers only tune a setting, those that collected photos got earlier count too. */
async function takeCollected() {
  const { reviewName } = store;
  const { examples } = await refreshListing(reviewName);
  if (!examples.some((one) => one.collected) || reviewName !== store.reviewName) return;
  const mine = (round ??= newRound());
  for await (const { file, answer } of collectedFor(reviewName, mine.taken, !keepsAnswers())) {
    if (mine !== round) return;
    if (answer) mine.earlier.push({ answer, ...(await api.appraise(file, className(), newest().release)) });
    else await take([file]);
    render();
  }
  render();
}

function open(reviewName) {
  const files = round ? [...round.answered, ...[round.current ?? []].flat(), ...round.waiting].map(({ file }) => file) : [];
  const own = files.filter((file) => !isCollected(file));
  round = null;
  update({ reviewName });
  if (own.length && reviewName) take(own);
  if (reviewName) takeCollected();
}

export async function take(files) {
  insist(() => store.reviewName, "Choose a class first.");
  const { reviewName } = store;
  await refreshListing(reviewName);
  if (reviewName !== store.reviewName) return;
  const mine = (round ??= newRound());
  const appraise = async (file) => mine.waiting.push({ file, ...(await api.appraise(file, className(), newest().release)) });
  mine.appraising += files.length;
  render();
  let done = 0;
  await eachFile(files, (file) => appraise(file).finally(() => (done++, mine.appraising--, render())), take);
  mine.appraising -= files.length - done;
  if (mine === round && !round.current) await next();
  render();
}

export function render() {
  const name = className();
  redraw(choice, [store.classes, name], () => [
    h("option", { value: "" }, "Choose…"),
    store.classes.map((entry) => h("option", { value: entry.name, selected: entry.name === name }, entry.name)),
  ]);
  redraw(byId("review-collected"), [store.sets, store.classes], () => store.sets
    .filter((set) => set.waiting && store.classes.some((entry) => entry.name === set.name))
    .map((set) => h("button", { onclick: () => (round && set.name === className() ? takeCollected() : open(set.name)) },
      named(set.name), `: ${count(set.waiting, "collected photo")}`)));
  showOnly({ "review-empty": !round, "review-work": round });
  if (!round) return;
  const { waiting, answered, appraising, current } = round;
  const given = [...round.earlier, ...answered].filter(({ answer }) => answer !== "skip");
  const cut = cutFor(given.filter(({ unlike }) => unlike > 0).map(({ confidence, answer }) => ({ confidence, yes: answer !== "no" })));
  redraw(byId("review-question"), [current, appraising > 0, name], () =>
    (current ? ["Is there a ", named(name), " in this photo?"] : appraising ? "Looking for the doubtful ones…" : "That was the last."));
  say(byId("review-tally"), [
    `${given.length} answered`, `${waiting.length + Boolean(current)} to go`, appraising && `${appraising} being looked at`, current && `confidence ${percent(current.confidence)}`,
  ].filter(Boolean).join(" · "));
  for (const answer of Object.values(KEYS)) byId(`review-${answer}`).disabled = answer === "back" ? !answered.length : !current;
  const kept = listingOf(name).examples.length;
  redraw(byId("review-outcome"), [name, keepsAnswers(), given.length, cut, kept], () => (keepsAnswers() ? nextVersion(name, given.length) : tuning(name, cut, kept)));
}

function nextVersion(name, answers) {
  const onclick = async () => {
    await openClass(name);
    location.hash = "#teach";
    await preview();
  };
  return [h("p", { class: "faint" }, "Each answered photo is kept on the server with the class's examples. Back withdraws an answer."),
    h("button", { class: "primary", disabled: !answers, onclick }, "Preview the next version")];
}

const tuning = (name, cut, kept) => [
  h("p", { class: "note" }, named(name), " was not learned from kept examples, so Yes and No tune only its confidence setting, and keep no photo that the server did not collect. ",
    "Fix does keep the photo, to label under Teach: with twenty or so, the class can be learned afresh."),
  kept > 0 && h("p", { class: "faint" }, `The server keeps ${count(kept, "photo")} of it.`),
  h("button", { class: "primary", disabled: cut === null, onclick: () => storeCut(name, cut) },
    cut === null ? `Answer ${count(6, "doubtful photo")} or more` : `Store ${percent(cut)} as its setting`),
];

async function next() {
  const mine = round;
  const current = (mine.current = mine.waiting.sort((a, b) => b.priority - a.priority).shift() ?? null);
  fill(byId("review-stage"));
  render();
  if (!current) return;
  const show = (content) => round === mine && mine.current === current && fill(byId("review-stage"), content);
  try {
    const photo = (current.photo ??= await openPhoto(current.file));
    const frame = h("div", { class: "frame", "--ratio": photo.width / photo.height }, h("img", { src: photo.url, alt: photo.name }));
    show(frame);
    for (const segment of await segmentsOf(current)) frame.append(...segmentOverlay({ ...segment, label: null }, photo));
  } catch (error) {
    complainOf(current.file, error);
  }
}

function segmentsOf(entry) {
  const query = { classes: className(), release: newest().release, min_confidence: 0, refine: Boolean(newest().refiner) };
  entry.segments ??= api.segment(entry.file, query).then(({ segments }) => segments);
  entry.segments.catch(() => delete entry.segments);
  return entry.segments;
}

/** A second key press waits for no photo: it is dropped, since the user has not seen the next one. */
async function answer(given) {
  const isUnseen = !byId("review-stage").firstChild && !["back", "skip"].includes(given);
  if (isAnswering || isUnseen || byId(`review-${given}`).disabled) return;
  const mine = round;
  const { current, waiting, answered } = mine;
  if (given === "back") {
    const { undo, ...last } = answered.pop();
    undo?.();
    waiting.push(...[current ?? []].flat(), { ...last, priority: Infinity });
  } else {
    isAnswering = true;
    const made = await record(given, current).finally(() => (isAnswering = false));
    if (!made) return;
    answered.push({ ...current, answer: made.isDropped ? "skip" : given, priority: 0, undo: made.undo, isOwnAnswer: Boolean(made.undo) });
  }
  if (mine === round) await next();
}

async function record(given, current) {
  const obstacle = given !== "skip" && isCollected(current.file) && (await obstacleTo(className(), current.file, current.isOwnAnswer));
  if (obstacle) {
    notify(`${current.file.name} ${obstacle}, so that answer was not kept.`);
    return { isDropped: true };
  }
  if (given === "fix") return mend(className(), current.file, await segmentsOf(current), false);
  if (given === "skip" || !(keepsAnswers() || isCollected(current.file))) return {};
  return (given === "yes" ? sayYes : sayNo)(className(), current.file);
}

for (const given of Object.values(KEYS)) byId(`review-${given}`).addEventListener("click", () => answer(given));
addEventListener("keydown", ({ key, target, ctrlKey, metaKey, altKey, repeat }) => {
  const isElsewhere = byId("review-page").hidden || target.closest("dialog, input, select");
  const given = KEYS[key?.toLowerCase()];
  if (round && given && !isElsewhere && !(ctrlKey || metaKey || altKey || repeat)) answer(given);
});
choice.addEventListener("change", () => {
  choice.blur();
  open(choice.value);
});
onPick("review-files", take);
