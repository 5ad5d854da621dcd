// The form in which a person corrects the moment that the player shows.

import { hasUnsaved, warn } from "./alerts.js";
import { correct } from "./api.js";
import { $ } from "./dom.js";
import { span } from "./format.js";

const FIELDS = ["caption", "note", "mark"];
const form = $("correction");
let moment = null; // The moment in the form, as the catalogue has it.

function changes() {
  const changed = FIELDS.filter((name) => moment && form.elements[name].value !== (moment[name] ?? ""));
  return Object.fromEntries(changed.map((name) => [name, form.elements[name].value]));
}

const isEdited = () => Object.keys(changes()).length > 0;
const isInForm = (event) => event.id === moment?.id && event.flight === moment.flight;

/** Shows what the catalogue has, but keeps what was typed and is not among the fields `sent`. */
function fill(event, sent = {}) {
  const typed = changes();
  moment = event;
  for (const name of FIELDS) {
    const value = name in typed && typed[name] !== sent[name] ? typed[name] : (event[name] ?? "");
    if (form.elements[name].value !== value) form.elements[name].value = value;
  }
  form.elements.caption.placeholder = event.corrected ? "Save it empty for the model's caption" : "";
  $("correcting").textContent = event.end ? `Correct ${span(event)}` : "Correct this photo";
}

/** Puts a moment in the form, after saving what was typed of another. */
export function offerCorrection(event) {
  if (!isInForm(event)) finishCorrection();
  fill(event);
}

/** Empties the form, and saves what was typed. */
export function finishCorrection() {
  if (isEdited()) saveOrKeep(moment, changes());
  moment = null;
  $("saved").value = "";
}

function saveOrKeep(event, fields) {
  correct(event, fields).catch((error) => keep(event, fields, error));
}

function keep(event, fields, error) {
  const text = Object.values(fields).map((value) => `"${value}"`).join(", ");
  warn(`${text} was not saved for ${event.name}, ${span(event)}. ${error.message}`, () => saveOrKeep(event, fields));
}

form.oninput = () => ($("saved").value = "");
form.onsubmit = async (submission) => {
  submission.preventDefault();
  if (!isEdited()) return;
  const [event, sent] = [moment, changes()];
  try {
    const saved = await correct(event, sent);
    if (!isInForm(event)) return;
    fill(saved, sent);
    $("saved").value = isEdited() ? "" : "Saved.";
  } catch (error) {
    if (isInForm(event)) $("saved").value = error.message; // Otherwise leaving it has tried again.
  }
};
addEventListener("beforeunload", (leaving) => (isEdited() || hasUnsaved()) && leaving.preventDefault());
