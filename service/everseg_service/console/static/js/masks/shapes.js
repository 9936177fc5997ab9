// What is drawn by hand, as masks: the pixels whose centres lie inside. Points are `{x, y}`, in the photo's pixels.

import { fromRuns } from "./rle.js";

const CAP_CORNERS = 16;

export const polygon = (corners, size) => fromRuns(runsInside(corners, size));

export const cornersOf = (a, b) => [a, { x: b.x, y: a.y }, b, { x: a.x, y: b.y }];

/** The track of a round brush. */
export function stroke(points, diameter, size) {
  return fromRuns(points.flatMap((to, index) => {
    const from = points[index - 1] ?? to;
    const heading = Math.atan2(to.y - from.y, to.x - from.x);
    const cap = ({ x, y }, start) => Array.from({ length: CAP_CORNERS + 1 }, (_, corner) => {
      const angle = heading + start + (Math.PI * corner) / CAP_CORNERS;
      return { x: x + (diameter / 2) * Math.cos(angle), y: y + (diameter / 2) * Math.sin(angle) };
    });
    return runsInside([...cap(to, -Math.PI / 2), ...cap(from, Math.PI / 2)], size);
  }));
}

/** Fill by the non-zero rule, so that an outline which crosses itself leaves no hole. */
function runsInside(corners, { width, height }) {
  const pixel = (value, limit) => Math.max(0, Math.min(Math.ceil(value - 0.5), limit));
  const crossings = [];
  corners.forEach((b, index) => {
    const a = corners.at(index - 1);
    for (let x = pixel(Math.min(a.x, b.x), width); x < pixel(Math.max(a.x, b.x), width); x++) {
      const y = a.y + ((b.y - a.y) * (x + 0.5 - a.x)) / (b.x - a.x);
      crossings.push({ x, y, turn: Math.sign(b.x - a.x) });
    }
  });
  crossings.sort((a, b) => a.x - b.x || a.y - b.y);
  const runs = [];
  let winding = 0;
  crossings.forEach(({ x, y, turn }, index) => {
    if (winding) runs.push([x * height + pixel(crossings[index - 1].y, height), x * height + pixel(y, height)]);
    winding += turn;
  });
  return runs;
}
