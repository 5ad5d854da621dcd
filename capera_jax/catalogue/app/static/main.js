// Shows what the address asks for, and shows it again whenever the catalogue changes.

import { address, go } from "./address.js";
import { get, latestOnly } from "./api.js";
import { flightCard, momentCard, showCards } from "./cards.js";
import { $, say } from "./dom.js";
import { showFilters } from "./filters.js";
import { counted, joined } from "./format.js";
import { loadTracks, showHits } from "./overview.js";
import { closePlayer, openPlayer, refreshPlayer } from "./player.js";
import { dropForgotten } from "./selection.js";

const PAGE = 24;
const MOST = 2000;
const POLL_MILLISECONDS = 2000;
const restart = latestOnly();
let hits = [];
let revision = null;
let isStopped = false;
const last = { search: null, answer: null, player: null }; // What is on the page now.

function render() {
  const { open, t, ...fields } = address();
  const { view, top, ...search } = fields;
  showFilters(fields);
  document.title = joined(fields.q, $("name").textContent);
  document.body.dataset.view = view ?? "moments";
  for (const name of ["moments", "flights", "map"]) $(`show-${name}`).ariaPressed = name === (view ?? "moments");
  const asked = JSON.stringify([search, view === "flights", top]);
  if (asked !== last.search) {
    last.search = asked;
    last.answer = null;
    showResults(!top);
  }
  const player = open ? `${open} ${t}` : null;
  if (player !== last.player) {
    last.player = player;
    if (open) openPlayer(open, Number(t), hits.find((hit) => String(hit.id) === open));
    else closePlayer();
  }
}

async function showResults(isNewSearch = false) {
  const { open, t, view, top = PAGE, ...search } = address();
  const signal = restart();
  const slow = setTimeout(() => ($("waiting").hidden = signal.aborted), 700);
  $("results").ariaBusy = true;
  const path = view === "flights" ? "/api/flights" : "/api/moments";
  const answer = await get(path, { ...search, top }, signal).catch((error) => ({ problem: error.message }));
  clearTimeout(slow);
  if (signal.aborted) return;
  $("waiting").hidden = true;
  if (JSON.stringify(answer) !== last.answer) {
    last.answer = JSON.stringify(answer);
    hits = answer.hits ?? [];
    const cards = answer.flights?.map(flightCard) ?? hits.map(momentCard);
    showCards(cards);
    showHits(hits, search.near, isNewSearch);
    say($("problem"), answer.problem);
    say($("caveat"), answer.caveat);
    say($("left-out"), answer.left_out);
    $("more").hidden = cards.length < top || top >= MOST;
    if (isNewSearch) $("list").scrollTop = 0;
  }
  $("results").ariaBusy = false;
}

const refresh = () => Promise.all([showResults(), refreshPlayer()]);

/** Notices what an `index` adds, and what is corrected in another tab or from Python. */
async function watch() {
  try {
    const totals = await get("/api/totals");
    $("name").textContent = totals.name;
    document.title = joined(address().q, totals.name);
    $("totals").textContent = joined(
      counted(totals.flights, "flight"), totals.photos && counted(totals.photos, "photo"), counted(totals.moments, "moment"));
    if (totals.revision !== revision || isStopped) {
      if (isStopped) last.answer = null;
      await Promise.all([loadTracks(), dropForgotten(), (revision !== null || isStopped) && refresh()]);
    }
    [revision, isStopped] = [totals.revision, false];
  } catch (error) {
    isStopped = true;
    say($("problem"), error.message);
  }
  setTimeout(watch, POLL_MILLISECONDS);
}

$("more").onclick = () => go({ top: Math.min(2 * (address().top ?? PAGE), MOST) }, { replace: true });
addEventListener("popstate", render);
addEventListener("corrected", refresh);
addEventListener("focus", () => showResults()); // A card may have been plugged in meanwhile.
render();
watch();
