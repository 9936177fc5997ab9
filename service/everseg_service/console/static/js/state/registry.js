// Keeping the store's releases and classes as the server has them.

import * as api from "../server/api.js";
import { fresh, identity, newest, store, update } from "./store.js";

const PAGE = 50;

let wanted = PAGE;
const turns = { asked: 0, applied: 0 };

export async function refreshRegistry(quiet = false) {
  const turn = ++turns.asked;
  const [health, history, { aliases }] = await Promise.all([api.health(), api.releases(wanted, quiet), api.aliases(quiet)]);
  const releases = history.releases.reverse();
  const isSame = identity(releases[0]) === identity(newest());
  const { classes, taggers } = isSame ? store : await api.classes(releases[0].release, quiet);
  if (turn < turns.applied) return; // A late answer.
  turns.applied = turn;
  update({
    connection: "ok",
    live: health.release,
    follows: health.follows ?? null,
    releases: fresh(store.releases, releases),
    aliases: fresh(store.aliases, aliases),
    classes,
    taggers,
  });
}

export const classesOf = async (release) => (release === newest().release ? store : await api.classes(release, true)).classes;

export const hasOlder = () => store.releases.at(-1)?.parent != null;

export function showOlder() {
  wanted += PAGE;
  return refreshRegistry();
}
