// The page that the URL names is shown, and takes the files that arrive.

import * as api from "./api.js";
import { catalogue } from "./catalogue.js";
import * as classes from "./classes.js";
import { signOut, signedIn } from "./credentials.js";
import { byId } from "./dom.js";
import { onDropOrPaste } from "./intake.js";
import * as releases from "./releases.js";
import * as teach from "./teach/page.js";
import * as tryOut from "./try/page.js";

const PAGES = { try: tryOut, teach, classes, releases };

const currentName = () => Object.keys(PAGES).find((name) => location.hash === `#${name}`) ?? "try";

function show() {
  const current = currentName();
  for (const name of Object.keys(PAGES)) {
    byId(`${name}-page`).hidden = name !== current;
    document.querySelector(`nav [href="#${name}"]`).ariaCurrent = name === current ? "page" : null;
  }
  document.title = `${document.querySelector("[aria-current]").textContent} · everseg`;
  PAGES[current].render();
}

addEventListener("hashchange", () => {
  show();
  byId(`${currentName()}-page`).querySelector("h1").focus();
});
catalogue.addEventListener("change", () => PAGES[currentName()].render());
onDropOrPaste((files) => (PAGES[currentName()].take ?? tryOut.take)(files));
byId("sign-in").addEventListener("click", async () => {
  if (signedIn()) return signOut();
  await api.checkToken();
  await catalogue.refresh();
});

show();
catalogue.refresh().finally(() => catalogue.follow());
