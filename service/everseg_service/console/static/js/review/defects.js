// Turn a fault that an anomaly class found into an example of a named defect.

import { outline } from "../answers.js";
import { named } from "../format.js";
import { isAnomaly } from "../heads.js";
import { askForName } from "../naming.js";
import { notify } from "../notices.js";
import { Problem } from "../problem.js";
import { confirmedExample, openClass } from "../state/examples.js";
import { liveClassOf, setGoodParts } from "../teach/good-parts.js";

const HELP = "The photo and its mask become an example of that class, which may be new. Correct the mask and learn the class under Teach.";

/** One defect often comes several times in a row. */
let lastName = "";

export async function askForDefect() {
  const check = (name) => {
    if (isAnomaly(liveClassOf(name)?.card)) throw new Problem(`“${name}” finds faults of any kind. Give this defect a name of its own.`);
  };
  const name = await askForName("What is this defect called?", check, HELP, lastName);
  lastName = name || lastName;
  return name;
}

/** Returns the edit's receipt. */
export function keepDefect(name, file, segments) {
  setGoodParts(name, false);
  const receipt = outline(name, file, segments, false);
  const run = async () => {
    await openClass(name, receipt.edit.photo);
    location.hash = "#teach";
  };
  const kind = () => confirmedExample(receipt.edit)?.kind;
  receipt.saved.then((isKept) => {
    if (!isKept) return;
    const [savedKind, until] = [kind(), Date.now() + 12_000];
    const message = [named(file.name), " is an example of ", named(name), segments.length ? "." : ", but has no mask yet."];
    notify(message, { label: "Open under Teach", run }, () => kind() === savedKind && Date.now() < until);
  });
  return receipt;
}
