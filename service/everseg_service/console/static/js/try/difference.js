// The differences between two answers for one photo.

import { h } from "../dom.js";
import { listed, named } from "../format.js";

const byLabel = ({ regions }) => Map.groupBy(regions, ({ label }) => label);
const masksOf = (regions) => regions.map(({ mask }) => mask.counts).sort().join(" ");

/** Each side is an answer, with its `name`. */
export function difference(one, other) {
  const [ours, theirs] = [one, other].map(({ regions }) => Map.groupBy(regions, ({ id }) => id));
  const only = (side, rival) => [...side].filter(([id]) => !rival.has(id)).map(([, [{ label }]]) => label);
  const passedOver = (side, rival) => side.unchecked.filter((name) => !rival.unchecked.includes(name));
  const pairs = [...ours].filter(([id]) => theirs.has(id)).map(([id, regions]) => [regions, theirs.get(id)]);
  const { true: alike = [], false: recounted = [] } = Object.groupBy(pairs, ([a, b]) => a.length === b.length);
  const lines = [
    ...[
      [`Only in ${one.name}: `, only(ours, theirs)],
      [`Only in ${other.name}: `, only(theirs, ours)],
      [`Not checked in ${one.name}: `, passedOver(one, other)],
      [`Not checked in ${other.name}: `, passedOver(other, one)],
      ["Different masks: ", alike.filter(([a, b]) => masksOf(a) !== masksOf(b)).map(([[{ label }]]) => label)],
    ].filter(([, labels]) => labels.length).map(([title, labels]) => [title, h("strong", {}, listed(labels)), ". "]),
    ...recounted.map(([a, b]) => [h("strong", {}, named(a[0].label)), `: ${a.length} in ${one.name}, ${b.length} in ${other.name}. `]),
  ];
  return lines.length ? lines : `Both sides give the same ${one.counts ? "objects" : "masks"}, to the pixel.`;
}

/** The labels of the classes that `cut` added or took away, or whose count it changed. The nearest to the cut come first. */
export function changedBy(cut, tried, stored) {
  const [now, before] = [byLabel(tried), byLabel(stored)];
  const changed = [...stored.regions, ...tried.regions].filter(({ label }) => now.get(label)?.length !== before.get(label)?.length);
  return changed.sort((a, b) => Math.abs(a.confidence - cut) - Math.abs(b.confidence - cut)).map(({ label }) => label);
}
