// Shows the list of moments or of flights.

import { open } from "./address.js";
import { $, badges, element, thumbnail } from "./dom.js";
import { date, span, summary } from "./format.js";
import { keyOf, select, showSelection } from "./selection.js";

/** Makes a link that opens the player, or with a modifier key a new tab. */
function opener(key, id, time, ...children) {
  const fields = new URLSearchParams(location.search);
  fields.set("open", id);
  fields.set("t", time);
  const link = element("a", { id: key, href: `/?${fields}` }, ...children);
  link.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    open(id, time);
  };
  return link;
}

const line = (...children) => element("span", { className: "faint" }, ...children);

export function momentCard(hit) {
  const box = element("input", { id: `select-${hit.id}`, type: "checkbox", ariaLabel: `Select hit ${hit.rank}` });
  box.dataset.selects = keyOf(hit);
  box.onchange = () => select(hit, box.checked);
  const link = opener(
    `moment-${hit.id}`, hit.id, hit.time,
    thumbnail(hit.id),
    element("b", { className: "rank" }, String(hit.rank)),
    element("span", { className: "caption", dir: "auto" }, hit.caption),
    hit.note && element("span", { className: "note", dir: "auto" }, hit.note),
    line(element("bdi", {}, hit.name), " ", element("time", {}, span(hit))),
    line(date(hit.filmed)),
    hit.place && line(hit.place),
    element("span", {}, ...badges(hit)),
  );
  return element("li", { className: hit.confident ? "" : "unsure" }, link, element("label", {}, box));
}

export function flightCard(flight) {
  const link = opener(
    `flight-${flight.id}`, flight.moments[0], 0,
    thumbnail(flight.moments[Math.floor(flight.moments.length / 2)]),
    element("bdi", { className: "caption" }, flight.name),
    line(summary(flight)),
    line(flight.place),
    ...flight.seen.map((caption) => element("span", { dir: "auto" }, caption)),
    element("span", {}, ...badges({ confident: true, online: flight.online })),
  );
  return element("li", { className: "flight" }, link);
}

/** Replaces the list. Whatever had the keyboard's focus keeps it. */
export function showCards(cards) {
  const focused = $("results").contains(document.activeElement) && document.activeElement.id;
  $("results").replaceChildren(...cards);
  showSelection();
  if (focused) $(focused)?.focus({ preventScroll: true });
}
