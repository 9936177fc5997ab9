// The canvas over the photo: the labels, and the stroke that is under way.

import { h } from "../dom.js";
import { colour } from "../format.js";
import { canvasToRuns, runsToCanvas } from "../runs.js";

const REJECTED = "#ff2d2d";

export class MaskCanvas {
  #shown;
  #draft = h("canvas").getContext("2d", { willReadFrequently: true });

  constructor(canvas) {
    this.#shown = canvas.getContext("2d");
  }

  /** Objects get the colours from `shade` on. */
  show({ objects, separate, rejected }, size, shade) {
    Object.assign(this.#shown.canvas, size);
    Object.assign(this.#draft.canvas, size);
    this.#shown.strokeStyle = colour(shade);
    const masks = objects.map((runs, index) => [runs, colour(shade + (separate ? index : 0))]);
    for (const [runs, fillStyle] of rejected ? [...masks, [rejected, REJECTED]] : masks) {
      const context = runsToCanvas(runs, size, size).getContext("2d");
      Object.assign(context, { globalCompositeOperation: "source-in", fillStyle }).fillRect(0, 0, size.width, size.height);
      this.#shown.drawImage(context.canvas, 0, 0);
    }
  }

  stroke(from, to, lineWidth, erasing) {
    this.#shown.globalCompositeOperation = erasing ? "destination-out" : "source-over";
    for (const context of [this.#shown, this.#draft]) {
      Object.assign(context, { lineWidth, lineCap: "round" }).beginPath();
      context.moveTo(from.x, from.y);
      context.lineTo(to.x + 0.01, to.y); // A line of no length is not drawn.
      context.stroke();
    }
  }

  fill(corners) {
    this.#draft.beginPath();
    for (const { x, y } of corners) this.#draft.lineTo(x, y);
    this.#draft.fill();
  }

  /** The runs of what was stroked or filled since the last call. */
  takeDraft() {
    const runs = canvasToRuns(this.#draft.canvas);
    this.#draft.reset();
    return runs;
  }
}
