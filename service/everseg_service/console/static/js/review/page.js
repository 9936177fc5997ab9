// The Review page: unlabelled photos, the doubtful ones first, each answered by one key.

import { mend, sayNo, sayYes } from "../answers.js";
import { factsOf } from "../channels.js";
import { byId, fill, h, redraw, say, showOnly } from "../dom.js";
import { count, named, percent } from "../format.js";
import { isAnomaly } from "../heads.js";
import { onPick } from "../intake.js";
import { complainOf } from "../notices.js";
import { eachFile, openPhoto, prepared } from "../photos.js";
import { insist, isPassing } from "../problem.js";
import * as api from "../server/api.js";
import { hasAccepted, listingOf, refreshListing } from "../state/examples.js";
import { takeBack } from "../state/sending.js";
import { findClass, newest, onSignOut, store, update } from "../state/store.js";
import { segmentOverlay } from "../try/overlay.js";
import { collectedFor } from "./collected.js";
import { cutFor } from "./cut.js";
import { askForDefect, keepDefect } from "./defects.js";
import { interrupted, nextVersion, tuning } from "./outcome.js";
import { tally } from "./tally.js";

const KEYS = { y: "yes", d: "defect", n: "no", f: "fix", s: "skip", u: "back" };

const choice = byId("review-class");
/**
 * The open class's round, from `newRound`. Each entry is `{file, ...appraisal}`, plus a `digest` if the photo was collected.
 * Answering adds `answer`, and a `receipt` if the answer went to the outbox. `defect` is the receipt of a named defect.
 */
let round = null;
let isFixing = false;

/** `keeps` is true if answers join the class's examples, and false if they only tune a setting. */
const newRound = () => ({ keeps: canKeep(), waiting: [], answered: [], earlier: [], appraising: 0, current: null, taken: new Set() });

/** The class's current name, after any rename. */
const className = () => listingOf(store.reviewName).name || store.reviewName;
const canKeep = () => hasAccepted(listingOf(store.reviewName));
const findsFaults = () => isAnomaly(findClass(className())?.card);
const entries = () => (round ? [...round.answered, round.current, ...round.waiting].filter(Boolean) : []);

/** Why answers are no longer accepted, or null. */
function obstacle() {
  const [{ release, change }, name] = [newest(), className()];
  const cause = `Someone changed things meanwhile. Release ${release}: ${change}.`;
  if (!findClass(name)) return `${cause} There is no class “${name}” now, so no answer is taken.`;
  if (round.keeps === canKeep()) return null;
  return `${cause} “${name}” is ${round.keeps ? "no longer" : "now"} learned from kept examples, so no answer is taken until you start again.`;
}

/** Queue the collected photos. If answers only tune a setting, earlier answers count too. */
async function takeCollected() {
  const { reviewName } = store;
  const { examples } = await refreshListing(reviewName);
  if (!examples.some((one) => one.collected) || reviewName !== store.reviewName) return;
  const mine = (round ??= newRound());
  for await (const { file, digest, isAnswered } of collectedFor(reviewName, mine.taken, !mine.keeps)) {
    if (mine !== round) return;
    if (isAnswered) mine.earlier.push({ digest, ...(await api.appraise(file, className(), newest().release)) });
    else await take([file], digest);
    render();
  }
  render();
}

function close() {
  for (const { photo } of entries()) URL.revokeObjectURL(photo?.url);
  round = null;
  fill(byId("review-stage"));
}

function open(reviewName) {
  const own = entries().filter(({ digest }) => !digest).map(({ file }) => file);
  close();
  update({ reviewName });
  if (own.length && reviewName) take(own);
  if (reviewName) takeCollected();
  render();
}

export async function take(files, digest = null) {
  insist(() => store.reviewName, "Choose a class first.");
  const { reviewName } = store;
  await refreshListing(reviewName);
  if (reviewName !== store.reviewName) return;
  const mine = (round ??= newRound());
  async function appraise(chosen) {
    const file = mine === round && (await prepared(chosen, digest ? [] : findClass(className())?.card.channels));
    if (file) mine.waiting.push({ file, digest, ...(await api.appraise(file, className(), newest().release)) });
  }
  mine.appraising += files.length;
  render();
  let done = 0;
  await eachFile(files, (file) => appraise(file).finally(() => (done++, mine.appraising--, render())), (left) => take(left, digest));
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
    .map((set) => h("button", { "data-key": set.name, onclick: () => (round && set.name === className() ? takeCollected() : open(set.name)) },
      named(set.name), `: ${count(set.waiting, "collected photo")}`)));
  showOnly({ "review-empty": !round, "review-work": round });
  say(byId("review-name"), round?.current?.file.name ?? "");
  say(byId("review-facts"), factsOf(round?.current?.file ?? {}));
  if (!round) return;
  const { keeps, waiting, answered, appraising, current } = round;
  if (current?.failedAt < store.polls && store.connection === "ok") showPhoto(current);
  const { given, unsaved } = tally(name, round);
  const cut = cutFor(given.filter(({ unlike }) => unlike > 0).map(({ confidence, answer }) => ({ confidence, yes: answer === "yes" })));
  redraw(byId("review-question"), [current, appraising > 0, name, findsFaults()], () => {
    if (!current) return appraising ? "Looking for the doubtful ones…" : "That was the last.";
    return findsFaults() ? "Is this part faulty?" : ["Is there a ", named(name), " in this photo?"];
  });
  showOnly({ "review-defect": findsFaults(), "review-unchecked": current?.isUnchecked, "review-delayed": current?.isDelayed });
  say(byId("review-unchecked"), `Not checked: this photo is unlike the class's examples.${findsFaults() ? " Answer No only for a good part of the same kind." : ""}`);
  say(byId("review-tally"), [
    `${given.length} answered`, unsaved && `${unsaved} not saved yet`, `${waiting.length + Boolean(current)} to go`,
    appraising && `${appraising} being looked at`, current && !current.isUnchecked && `confidence ${percent(current.confidence)}`,
  ].filter(Boolean).join(" · "));
  for (const answer of Object.values(KEYS)) byId(`review-${answer}`).disabled = answer === "back" ? !answered.length : !current;
  const skipped = answered.filter(isSkipped).length;
  showOnly({ "review-skipped": skipped });
  say(byId("review-skipped"), `Bring back ${count(skipped, "skipped photo")}`);
  const [kept, reason] = [listingOf(name).examples.length, obstacle()];
  redraw(byId("review-outcome"), [name, keeps, given.length, cut, kept, reason, findsFaults()], () => {
    if (reason) return interrupted(reason, findClass(name) && (() => open(name)));
    return keeps ? nextVersion(name, given.length, findsFaults()) : tuning(name, cut, kept);
  });
}

async function next() {
  const mine = round;
  const current = (mine.current = mine.waiting.sort((a, b) => b.priority - a.priority).shift() ?? null);
  fill(byId("review-stage"));
  render();
  if (current) await showPhoto(current);
}

/** Show an entry's photo, then its mask. After an outage, `render` calls this again. */
async function showPhoto(current) {
  const show = (content) => round?.current === current && fill(byId("review-stage"), content);
  current.failedAt = undefined;
  try {
    const photo = (current.photo ??= await openPhoto(current.file));
    const frame = h("div", { class: "frame", "--ratio": photo.width / photo.height }, h("img", { src: photo.url, alt: photo.name }));
    show(frame);
    const { segments, unchecked } = await segmentationOf(current);
    Object.assign(current, { isUnchecked: unchecked.length > 0, isDelayed: false });
    for (const segment of segments) frame.append(...segmentOverlay({ ...segment, label: null }, photo));
  } catch (error) {
    current.isDelayed = isPassing(error) && error.code !== "unauthorized";
    if (current.isDelayed) current.failedAt = store.polls;
    else complainOf(current.file, error);
  }
  render();
}

function segmentationOf(entry) {
  const query = { classes: className(), release: newest().release, min_confidence: 0, refine: Boolean(newest().refiner) };
  entry.segmentation ??= api.segment(entry.file, query);
  entry.segmentation.catch(() => delete entry.segmentation);
  return entry.segmentation;
}

/** A key press is dropped until the next photo is shown, so nobody answers a photo unseen. */
async function answer(given) {
  const isUnseen = !byId("review-stage").firstChild && !["back", "skip"].includes(given);
  const { disabled, hidden } = byId(`review-${given}`);
  if (isFixing || isUnseen || disabled || hidden) return;
  const mine = round;
  const { current, waiting, answered } = mine;
  if (given === "back") {
    const last = answered.pop();
    if (last.receipt && !isSkipped(last)) takeBack(last.receipt);
    if (last.defect) takeBack(last.defect);
    waiting.push(...[current ?? []].flat(), { ...last, answer: null, defect: null, priority: Infinity });
  } else if (given === "defect") {
    const defect = await nameDefect(current);
    if (!defect) return;
    answered.push({ ...current, answer: "yes", priority: 0, defect, receipt: send("yes", current) || current.receipt });
  } else {
    const receipt = given === "fix" ? await fix(current) : given !== "skip" && send(given, current);
    answered.push({ ...current, answer: given, priority: 0, receipt: receipt || current.receipt });
  }
  if (mine === round) await next();
}

const insistOnClass = () => insist(() => !round || !obstacle(), obstacle());

/** Returns no receipt for an answer that only tunes a setting. */
function send(given, { file, digest, receipt }) {
  insistOnClass();
  if (round.keeps || digest || receipt) return (given === "yes" ? sayYes : sayNo)(className(), file, digest);
}

async function fix(entry) {
  insistOnClass();
  const name = className();
  isFixing = true;
  return segmentationOf(entry).then(({ segments }) => mend(name, entry.file, segments, false, entry.digest)).finally(() => (isFixing = false));
}

async function nameDefect(entry) {
  insistOnClass();
  isFixing = true;
  const [{ segments }, name] = await segmentationOf(entry).then(async (found) => [found, await askForDefect()]).finally(() => (isFixing = false));
  insistOnClass();
  return name && entry === round?.current && keepDefect(name, entry.file, segments);
}

const isSkipped = ({ answer }) => answer === "skip";

function bringBackSkipped() {
  const { true: skipped = [], false: others = [] } = Object.groupBy(round.answered, isSkipped);
  round.answered = others;
  round.waiting.push(...skipped.map((entry) => ({ ...entry, answer: null })));
  return round.current ? render() : next();
}

for (const given of Object.values(KEYS)) byId(`review-${given}`).addEventListener("click", () => answer(given));
byId("review-skipped").addEventListener("click", bringBackSkipped);
addEventListener("keydown", (event) => {
  const { key, target, ctrlKey, metaKey, altKey, repeat } = event;
  const isElsewhere = byId("review-page").hidden || target.closest("dialog, input, select");
  const given = KEYS[key?.toLowerCase()];
  if (!round || !given || isElsewhere || ctrlKey || metaKey || altKey || repeat) return;
  event.preventDefault(); // Otherwise D is typed into the dialog that it opens.
  answer(given);
});
choice.addEventListener("change", () => {
  choice.blur();
  open(choice.value);
});
onPick("review-files", take);
onSignOut(() => {
  close();
  open("");
});
