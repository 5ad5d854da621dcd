// Keeps the moments that the user has selected, from one search to the next, and acts on them.

import { warn } from "./alerts.js";
import { correct, post } from "./api.js";
import { $, onShortcut, say } from "./dom.js";
import { counted } from "./format.js";

// A moment's id means something only in its own catalogue, so the key has its flight too.
const selected = new Map(JSON.parse(sessionStorage.selected ?? "[]"));
export const keyOf = (hit) => `${hit.flight} ${hit.id}`;

export function select(hit, isSelected) {
  const { id, flight, time, query, score, confident } = hit;
  if (isSelected) selected.set(keyOf(hit), { id, flight, time, query, score, confident });
  else selected.delete(keyOf(hit));
  showSelection();
}

/** Brings the bar, and every box that selects a moment, up to date. */
export function showSelection() {
  sessionStorage.selected = JSON.stringify([...selected]);
  $("selection").hidden = !selected.size;
  $("selected").value = `${selected.size} selected`;
  for (const box of document.querySelectorAll("[data-selects]")) box.checked = selected.has(box.dataset.selects);
}

/** Unselects what has been pruned, or is of a catalogue that was served here earlier. */
export async function dropForgotten() {
  const asked = [...selected.values()];
  if (!asked.length) return;
  const known = new Set((await post("/api/selection", { hits: asked })).hits.map(keyOf));
  const gone = asked.filter((hit) => !known.has(keyOf(hit)));
  for (const hit of gone) select(hit, false);
  if (gone.length) warn(`This catalogue does not have ${counted(gone.length, "moment")} that you had selected.`);
}

async function mark(name) {
  try {
    for (const hit of selected.values()) await correct(hit, { mark: name });
  } catch (error) {
    warn(error.message);
  }
}

function offerExport() {
  $("export-title").textContent = `Export ${counted(selected.size, "moment")}`;
  if (!$("write").disabled) {
    $("places").checked = false;
    showExport(null, null);
  }
  $("exporting").showModal();
}

function showExport(message, download) {
  say($("exported"), message);
  $("download").href = download ?? "";
  $("download").hidden = !download;
  $("write").hidden = Boolean(download);
}

async function writeExport() {
  $("write").disabled = $("places").disabled = true;
  showExport("Making the clips\u2026", null);
  try {
    const done = await post("/api/exports", { hits: [...selected.values()], places: $("places").checked });
    showExport(done.message, done.download);
    $("download").focus();
  } catch (error) {
    showExport(error.message, null);
  }
  $("write").disabled = $("places").disabled = false;
}

$("confirm").onclick = () => mark("confirmed");
$("reject").onclick = () => mark("rejected");
$("export").onclick = offerExport;
onShortcut("e", () => selected.size && offerExport());
$("write").onclick = writeExport;
$("places").onchange = () => showExport(null, null);
$("unselect").onclick = () => {
  selected.clear();
  showSelection();
  $("words").focus();
};
