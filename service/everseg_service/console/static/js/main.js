// The page that the URL names is shown, and takes the files that arrive.

import * as api from "./api.js";
import { catalogue } from "./catalogue.js";
import * as classes from "./classes.js";
import { signIn, signOut, signedIn } from "./credentials.js";
import { byId } from "./dom.js";
import { onDropOrPaste } from "./intake.js";
import { settleAll } from "./notices.js";
import * as releases from "./releases.js";
import * as review from "./review/page.js";
import * as teach from "./teach/page.js";
import * as tryOut from "./try/page.js";

const PAGES = { try: tryOut, teach, review, classes, releases };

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
  settleAll();
  show();
  byId(`${currentName()}-page`).querySelector("h1").focus();
});
catalogue.addEventListener("change", () => PAGES[currentName()].render());
onDropOrPaste((files) => (PAGES[currentName()].take ?? tryOut.take)(files));
byId("sign-in").addEventListener("click", async () => {
  const accepts = (call) => () => call().then(() => true, (error) => error.code === "unauthorized" ? false : Promise.reject(error));
  if (signedIn()) return signOut();
  await signIn(accepts(() => api.checkToken(true)), accepts(() => catalogue.refresh(true)));
});

show();
catalogue.follow();
