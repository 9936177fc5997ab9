// Which of a round's photos count as answered. A kept answer counts only once the server confirms it.

import { confirmedExample } from "../state/examples.js";
import { isSetAside } from "../state/labels.js";
import { isInOutbox } from "../state/outbox.js";

/** "yes", "no" or null. A negative with a labelled area is no answer about the whole photo. */
export function answerOf(example) {
  if (!example || isSetAside(example) || example.kind === "unlabelled") return null;
  return example.kind !== "negative" ? "yes" : example.labels ? null : "no";
}

/** Returns `given`, the answered entries, and `unsaved`, the number of answers still in the outbox. */
export function tally(name, { earlier, answered, waiting, current }) {
  const [confirmed, entries] = [(photo) => answerOf(confirmedExample({ name, photo })), [...answered, ...waiting, current].filter(Boolean)];
  const given = [
    ...earlier.map((entry) => ({ ...entry, answer: confirmed(entry.digest) })),
    ...entries.map(({ receipt, ...entry }) => (receipt ? { ...entry, answer: receipt.isKept && confirmed(receipt.edit.photo) } : entry)),
  ];
  return {
    given: given.filter(({ answer }) => answer === "yes" || answer === "no"),
    unsaved: entries.filter(({ receipt }) => receipt && isInOutbox(receipt.edit)).length,
  };
}
