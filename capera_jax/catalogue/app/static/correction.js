// The form in which a person corrects the moment that the player shows.

import { correct } from "./api.js";
import { $ } from "./dom.js";
import { span } from "./format.js";

const FIELDS = ["caption", "note", "mark"];
const form = $("correction");
let moment = null;
let onSaved;

function changes() {
  const changed = FIELDS.filter((name) => moment && form.elements[name].value !== (moment[name] ?? ""));
  return Object.fromEntries(changed.map((name) => [name, form.elements[name].value]));
}

const isEdited = () => Object.keys(changes()).length > 0;

function fill(event) {
  moment = event;
  for (const name of FIELDS) form.elements[name].value = event[name] ?? "";
  form.elements.caption.placeholder = event.corrected ? "Save it empty for the model's caption" : "";
  $("correcting").textContent = event.end ? `Correct ${span(event)}` : "Correct this photo";
}

/** Puts a moment in the form, unless that would lose what was typed of another. */
export function offerCorrection(event, saved) {
  onSaved = saved;
  if (isEdited() || event.id === moment?.id) return;
  fill(event);
  $("saved").value = "";
}

/** Empties the form. What was typed is saved first, and the promise fails if it could not be. */
export async function finishCorrection() {
  if (isEdited()) await correct(moment.id, changes());
  moment = null;
}

form.oninput = () => ($("saved").value = "");
form.onsubmit = async (submission) => {
  submission.preventDefault();
  if (!isEdited()) return;
  const sent = changes();
  try {
    const saved = await correct(moment.id, sent);
    if (!moment) return;
    // The user may have typed on while that was saved.
    const later = Object.entries(changes()).filter(([name, text]) => text !== sent[name]);
    fill(saved);
    for (const [name, text] of later) form.elements[name].value = text;
    onSaved(saved);
    $("saved").value = later.length ? "" : "Saved.";
  } catch (error) {
    $("saved").value = error.message;
  }
};
addEventListener("beforeunload", (leaving) => isEdited() && leaving.preventDefault());
