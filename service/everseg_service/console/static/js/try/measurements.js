// The table of measurements. Only the rows in view are elements, so thousands cost no more than a few.

import { download, fill, h, place } from "../dom.js";
import { count, named, percent } from "../format.js";
import { contains } from "../masks/algebra.js";
import { fromRle } from "../masks/rle.js";

const ROW_PIXELS = 30;
const ROWS_DRAWN = 24;
const PAGE_ROWS = 5;
const STEPS = { ArrowDown: 1, ArrowUp: -1, PageDown: PAGE_ROWS, PageUp: -PAGE_ROWS, End: Infinity, Home: -Infinity };
const FIGURE = new Intl.NumberFormat("en", { maximumFractionDigits: 1, maximumSignificantDigits: 3, roundingPriority: "morePrecision" });
const SHAPE = { area: "Area", perimeter: "Perimeter", axis_major_length: "Long axis", axis_minor_length: "Short axis", skeleton_length: "Skeleton", max_width: "Widest" };

/**
 * Each is `{field, title, value(row)}`, with `text(value)` unless it is a plain figure. A row is a region, with its `number`.
 * The fields are named as in the `objects.csv` that `predict` writes.
 */
function columnsFor([{ measures }], unit, info) {
  const inUnit = (title, field) => (unit ? `${title} (${unit}${field === "area" ? "²" : ""})` : title);
  const nameOf = (channel) => (info && !info.is_plain && info.channels[channel]?.name) || channel + 1;
  return [
    { field: "object", title: "#", value: (row) => row.number },
    { field: "label", title: "Class", value: (row) => row.label, text: named },
    { field: "confidence", title: "Confidence", value: (row) => row.confidence, text: percent },
    ...Object.entries(SHAPE).map(([field, title]) => ({ field, title: inUnit(title, field), value: (row) => row.measures[field] })),
    { field: "centroid-1", title: inUnit("x"), value: (row) => row.measures.centroid[1] },
    { field: "centroid-0", title: inUnit("y"), value: (row) => row.measures.centroid[0] },
    ...measures.intensity_mean.map((_, channel, { length }) => ({
      field: length > 1 ? `intensity_mean-${channel}` : "intensity_mean",
      title: length > 1 ? `Mean ${nameOf(channel)}` : "Mean",
      value: (row) => row.measures.intensity_mean[channel],
    })),
  ];
}

/** Add the table to `panel`. Pointing at a row marks its region in `frame`, and a click there finds the row. `view` keeps the sort and the scroll. */
export function measurements(panel, answer, frame, file, typedSize, view) {
  const rows = answer.regions.map((region, index) => ({ ...region, number: index + 1 }));
  const [{ unit }, pixelSize] = [answer, typedSize ?? answer.pixel_size];
  const columns = columnsFor(rows, unit, file.info);
  const [body, marker] = [h("tbody"), h("span", { class: "marker", hidden: true })];
  const heads = columns.map((column) => h("th", { scope: "col" },
    h("button", { title: column.field, "data-key": `${view.side} ${column.field}`, "data-repeats": true, onclick: () => sortBy(column) }, column.title)));
  const table = h("table", { "aria-label": "Measurements", "aria-rowcount": rows.length + 1 }, h("thead", {}, h("tr", {}, heads)), body);
  const scroller = h("div", { class: "measures", "--row": `${ROW_PIXELS}px`, onscroll: draw, onpointerleave: () => mark(chosen) }, table);
  let chosen = null;

  function draw() {
    view.scroll = scroller.scrollTop;
    const first = Math.min(Math.floor(view.scroll / ROW_PIXELS), Math.max(rows.length - ROWS_DRAWN, 0));
    const shown = rows.slice(first, first + ROWS_DRAWN);
    const gap = (left) => left > 0 && h("tr", { "aria-hidden": "true", "--rows": left });
    const entrance = shown.includes(chosen) ? chosen : shown[0];
    fill(body, gap(first), shown.map((row, index) => line(row, first + index, row === entrance)), gap(rows.length - first - shown.length));
  }

  const rowKey = (row) => `${view.side} row ${row.number}`;
  const line = (row, index, isEntrance) =>
    h("tr", {
      "aria-rowindex": index + 2, class: row === chosen && "chosen", tabindex: isEntrance ? 0 : -1, "data-key": rowKey(row),
      onpointerenter: () => mark(row), onfocus: () => mark(row), onclick: () => choose(row), onkeydown: (event) => step(event, index),
    }, columns.map(({ value, text = FIGURE.format }) => h("td", {}, value(row) === null ? "–" : text(value(row)))));

  function step(event, from) {
    if (!Object.hasOwn(STEPS, event.key)) return;
    event.preventDefault();
    const index = Math.max(0, Math.min(from + STEPS[event.key], rows.length - 1));
    const lowest = (index + 2) * ROW_PIXELS - scroller.clientHeight; // The heading is a row too.
    scroller.scrollTop = Math.min(Math.max(scroller.scrollTop, lowest), index * ROW_PIXELS);
    choose(rows[index]);
    body.querySelector(".chosen").focus();
  }

  function sortBy({ field }) {
    view.sort = { field, sign: view.sort?.field === field ? -view.sort.sign : 1 };
    sort();
    scroller.scrollTop = 0;
    draw();
  }

  function sort() {
    const column = columns.find(({ field }) => field === view.sort?.field);
    if (!column) return;
    const { sign } = view.sort;
    heads.forEach((head, index) => (head.ariaSort = columns[index] !== column ? null : sign > 0 ? "ascending" : "descending"));
    const order = (a, b) => (typeof a === "string" ? a.localeCompare(b) : a - b);
    rows.sort((a, b) => sign * order(column.value(a), column.value(b)));
  }

  function mark(row) {
    marker.hidden = !row;
    if (!row) return;
    const [left, top, width, height] = row.bbox;
    place(marker, { left, top, right: left + width, bottom: top + height }, answer);
  }

  function choose(row) {
    mark((chosen = row));
    draw();
  }

  frame.append(marker);
  frame.addEventListener("click", ({ clientX, clientY }) => {
    const box = frame.getBoundingClientRect();
    const point = { x: ((clientX - box.left) / box.width) * answer.width, y: ((clientY - box.top) / box.height) * answer.height };
    const holds = ({ bbox: [left, , width], mask }) => left <= point.x && point.x < left + width && contains(fromRle(mask), point, answer);
    const [smallest] = rows.filter(holds).sort((a, b) => a.area - b.area);
    if (smallest) scroller.scrollTop = (rows.indexOf(smallest) - 2) * ROW_PIXELS;
    choose(smallest);
  });
  const settings = [{ field: "pixel_size", value: () => pixelSize ?? 1 }, { field: "scale", value: (row) => row.scale }, { field: "unit", value: () => unit }];
  const save = () => download(csv([...columns, ...settings], rows), `${file.name.replace(/\.\w+$/, "")}.csv`);
  panel.append(h("section", { class: "measurements" },
    h("div", { class: "row" },
      h("h3", { class: "caption" }, "Measurements"),
      h("span", { class: "faint" }, `${count(rows.length, answer.counts ? "object" : "mask")} · `, unit ? `a pixel's side is ${Number(pixelSize.toPrecision(4))} ${unit}, as the file says` : pixelSize ? `a pixel's side is ${pixelSize}` : "in pixels"),
      h("button", { class: "small end", "data-key": `${view.side} csv`, onclick: save }, "Download CSV")),
    scroller));
  const { scroll = 0 } = view;
  sort();
  draw();
  scroller.scrollTop = scroll;
  draw();
}

/** Excel needs the byte order mark. Text that a spreadsheet would run starts with an apostrophe. */
function csv(columns, rows) {
  const cell = (value) => (typeof value === "string" ? `"${value.replace(/^\s*[=+\-@]/, "'$&").replaceAll('"', '""')}"` : value ?? "");
  const lines = [columns.map(({ field }) => field), ...rows.map((row) => columns.map(({ value }) => cell(value(row))))];
  return new Blob(["\ufeff", lines.map((cells) => `${cells.join(",")}\r\n`).join("")], { type: "text/csv" });
}
