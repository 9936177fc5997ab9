// The mask being painted, on a canvas of the photo's size, with its history.

import { canvasToRuns, runsToCanvas } from "../runs.js";

export class Mask {
  #context;
  #colour;
  /** By example: each step's runs, and the place of the one that is shown. */
  #histories = new WeakMap();
  #history = { steps: [[]], place: 0 };

  constructor(canvas) {
    this.#context = canvas.getContext("2d", { willReadFrequently: true });
  }

  get runs() {
    return this.#history.steps[this.#history.place];
  }

  get canUndo() {
    return this.#history.place > 0;
  }

  get canRedo() {
    return this.#history.place < this.#history.steps.length - 1;
  }

  open(example, colour) {
    const { width, height } = example.photo;
    Object.assign(this.#context.canvas, { width, height });
    if (!this.#histories.has(example)) this.#histories.set(example, { steps: [example.runs], place: 0 });
    [this.#history, this.#colour] = [this.#histories.get(example), colour];
    this.#redraw();
  }

  stroke(from, to, diameter, erasing) {
    const context = this.#pen(erasing ? "destination-out" : "source-over");
    Object.assign(context, { lineWidth: diameter, lineCap: "round" });
    context.moveTo(from.x, from.y);
    context.lineTo(to.x + 0.01, to.y); // A line of no length is not drawn.
    context.stroke();
  }

  fill(corners) {
    const context = this.#pen("source-over");
    for (const { x, y } of corners) context.lineTo(x, y);
    context.fill();
  }

  clear() {
    const { width, height } = this.#context.canvas;
    this.#context.clearRect(0, 0, width, height);
  }

  /** Make what was drawn since the last commit one step of the history. */
  commit() {
    this.#history.steps.splice(++this.#history.place, Infinity, canvasToRuns(this.#context.canvas));
  }

  /** -1 undoes, and 1 redoes. */
  travel(step) {
    if (step < 0 ? this.canUndo : this.canRedo) this.#history.place += step;
    this.#redraw();
  }

  #redraw() {
    const { canvas } = this.#context;
    this.#pen("copy").drawImage(runsToCanvas(this.runs, canvas, canvas), 0, 0);
    this.#pen("source-in").fillRect(0, 0, canvas.width, canvas.height);
  }

  #pen(globalCompositeOperation) {
    Object.assign(this.#context, { globalCompositeOperation, fillStyle: this.#colour, strokeStyle: this.#colour });
    this.#context.beginPath();
    return this.#context;
  }
}
