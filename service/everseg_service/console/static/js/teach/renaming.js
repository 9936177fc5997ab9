// Giving the open class another name, whether or not it has been learned.

import { askUntilDone } from "../dialog.js";
import { h } from "../dom.js";
import { named } from "../format.js";
import * as api from "../server/api.js";
import { edit } from "../settings.js";
import { forgetPhotosOf, openClass, refreshListing, refreshSets } from "../state/examples.js";
import { findClass, store } from "../state/store.js";
import { setGoodParts, takesGoodParts } from "./good-parts.js";
import { typeLayer, typedLayer } from "./layers.js";
import { allSaved } from "./learning.js";

export async function rename() {
  const { className: name, selected } = store;
  if (findClass(name)) return edit(name);
  const input = h("input", { value: name, required: true, maxlength: 200, dir: "auto" });
  const body = [h("label", {}, "Name", input), h("p", { class: "faint" }, "Its photos and their labels stay. Undo starts afresh.")];
  async function act() {
    await allSaved(name);
    await api.rename(name, (await refreshListing(name)).version, input.value);
  }
  if (!(await askUntilDone(["Rename ", named(name)], "Save", body, act))) return;
  const [to, layer] = [input.value.trim(), typedLayer(name)];
  typeLayer(name, undefined);
  typeLayer(to, layer);
  setGoodParts(to, takesGoodParts(name));
  forgetPhotosOf(name);
  await Promise.all([openClass(to, selected), refreshSets()]);
}
