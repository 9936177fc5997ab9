// Which of a round's photos count as answered. An answer that is to be kept counts only as the server has it.

import { confirmedExample } from "../state/examples.js";
import { isSetAside } from "../state/labels.js";
import { isInOutbox } from "../state/outbox.js";

/** "yes", "no" or null. A negative with labels speaks only of its labelled area. */
export function answerOf(example) {
  if (!example || isSetAside(example) || example.kind === "unlabelled") return null;
  return example.kind !== "negative" ? "yes" : example.labels ? null : "no";
}

/** Gives `given`, the entries that count, each with its `answer`; and how many answers are `unsaved`. */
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
