// The page that the URL names is drawn from the store, and takes the files that arrive.

import * as classes from "./classes.js";
import { byId, h, redraw } from "./dom.js";
import { renderHeader } from "./header.js";
import { onDropOrPaste } from "./intake.js";
import { settle } from "./notices.js";
import * as releases from "./releases.js";
import * as review from "./review/page.js";
import { resumeJob } from "./state/jobs.js";
import { keepPolling, poll } from "./state/polling.js";
import { flush } from "./state/sending.js";
import { store, subscribe } from "./state/store.js";
import * as teach from "./teach/page.js";
import * as tryOut from "./try/page.js";

const PAGES = { try: tryOut, teach, review, classes, releases };

const currentName = () => Object.keys(PAGES).find((name) => location.hash === `#${name}`) ?? "try";

function render() {
  const current = currentName();
  // With no release known, no page has anything to show.
  const obstacle = store.releases.length ? null : store.connection;
  byId("signed-out").hidden = obstacle !== "refused";
  byId("no-connection").hidden = obstacle !== "lost";
  for (const name of Object.keys(PAGES)) {
    byId(`${name}-page`).hidden = name !== current || ["refused", "lost"].includes(obstacle);
    document.querySelector(`nav [href="#${name}"]`).ariaCurrent = name === current ? "page" : null;
  }
  document.title = `${document.querySelector("[aria-current]").textContent} · everseg`;
  for (const [id, field] of [["class-names", "name"], ["layer-names", "layer"]]) {
    redraw(byId(id), [store.classes], () => [...new Set(store.classes.map((entry) => entry[field]))].map((value) => h("option", { value })));
  }
  renderHeader();
  PAGES[current].render();
}

/** Resume waiting work as soon as the user signs in. */
let had = { ...store };
function catchUp() {
  const isNew = ["hasToken", "hasKey"].some((name) => store[name] && !had[name]);
  had = { ...store };
  if (!isNew) return;
  flush({ quiet: true });
  poll();
}

subscribe(render);
subscribe(catchUp);
addEventListener("hashchange", () => {
  settle((code) => code !== "file");
  render();
  byId(`${currentName()}-page`).querySelector("h1").focus();
  poll();
});
// A double click presses a button once, even where another button has come under the pointer.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button:not([data-repeats])")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });
onDropOrPaste((files) => (PAGES[currentName()].take ?? tryOut.take)(files));

render();
resumeJob();
keepPolling();
