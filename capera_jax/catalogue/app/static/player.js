// The player. Its caption, its timeline and its map follow the picture.

import { close, go, narrow, searchBy } from "./address.js";
import { moveAlertsInto, warn } from "./alerts.js";
import { get, latestOnly } from "./api.js";
import { finishCorrection, offerCorrection } from "./correction.js";
import { $, badges, element, thumbnail } from "./dom.js";
import { joined, span, summary } from "./format.js";
import { showPosition, showTrack } from "./position.js";
import { clearScreen, showFootage, showStored, video } from "./screen.js";
import { keyOf, select, showSelection } from "./selection.js";

const dialog = $("player");
const [restart, restartRefresh] = [latestOnly(), latestOnly()];
let shown = null; // What the server said of the open moment and its flight.
let found, current, now; // The hit that led here, the event in the picture, and the time.

/** Opens a moment, paused at a time. `hit` is what the search said of it, if that is known. */
export async function openPlayer(id, time, hit) {
  const signal = restart();
  finishCorrection();
  try {
    shown = await get(`/api/moments/${encodeURIComponent(id)}`, {}, signal);
  } catch (error) {
    if (signal.aborted) return;
    warn(error.message);
    return go({ open: "", t: "" }, { replace: true });
  }
  const { flight, opened } = shown;
  [found, current] = [hit, null];
  const start = time >= 0 && time <= flight.duration ? time : opened.time;
  $("playing").textContent = flight.name;
  $("summary").textContent = joined(summary(flight), flight.place);
  $("timeline").hidden = $("seen").hidden = $("only-flight").hidden = !flight.duration;
  if (!dialog.open) dialog.showModal();
  moveAlertsInto(dialog);
  dialog.scrollTop = 0;
  showTrack(shown);
  listEvents();
  showFootage(shown, start, follow);
  follow(start);
  $("screen").focus({ preventScroll: true });
}

export function closePlayer() {
  restart();
  if (!shown) return;
  const link = $(`moment-${shown.opened.id}`) ?? $(`flight-${shown.flight.id}`);
  shown = null;
  clearScreen();
  dialog.close();
  link?.focus({ preventScroll: true });
  moveAlertsInto($("messages"));
  finishCorrection();
}

function listEvents() {
  const percent = (time) => `${(100 * time) / (shown.flight.duration || 1)}%`;
  const bars = shown.events.map((event) => {
    const bar = element("span", { title: joined(span(event), event.caption), className: event.mark ?? "" });
    Object.assign(bar.style, { left: percent(event.start), width: percent(event.end - event.start) });
    return bar;
  });
  $("timeline").replaceChildren(...bars, element("i", { id: "playhead" }));
  $("events").replaceChildren(...shown.events.map((event) => {
    const text = [element("span", { className: "faint" }, span(event)), element("span", { dir: "auto" }, event.caption)];
    // Offline, the place shown is that of the thumbnail, which is from the middle of the event.
    const onclick = () => seek(video() ? event.start + 0.001 : event.time);
    return element("li", {}, element("button", { onclick }, thumbnail(event.id), ...text));
  }));
}

function seek(time) {
  if (video()) video().currentTime = time;
  follow(time);
}

function follow(time) {
  if (!shown) return;
  now = time;
  $("playhead").style.left = `${(100 * time) / (shown.flight.duration || 1)}%`;
  showPosition(time);
  const event = shown.events.findLast((one) => one.start <= time) ?? shown.events[0];
  showStored(event);
  if (event === current) return;
  current = event;
  for (const [number, one] of shown.events.entries()) {
    $("timeline").children[number].ariaCurrent = $("events").children[number].ariaCurrent = one === event;
  }
  const answers = Object.entries(event.answers).map(([question, [text]]) => `${question} ${text}`);
  const motion = event.measured.filter((phrase) => !/\d/.test(phrase)); // The map has the readings.
  const author = event.caption && !event.corrected && "caption by a model";
  $("caption").replaceChildren(element("span", {}, event.caption), ...badges(event));
  $("about").textContent = joined(event.end && span(event), author, ...motion, ...answers);
  $("pick").dataset.selects = keyOf(event);
  showSelection();
  offerCorrection(event);
}

/** Shows the open flight's events as they are now, since they may have been corrected or cut anew. */
export async function refreshPlayer() {
  const before = shown;
  const fresh = before && (await get(`/api/moments/${before.opened.id}`, {}, restartRefresh()).catch(() => null));
  const isSameFlight = fresh && shown === before && fresh.flight.id === shown.flight.id;
  if (!isSameFlight || JSON.stringify(fresh.events) === JSON.stringify(shown.events)) return;
  shown.events = fresh.events;
  current = null;
  listEvents();
  follow(now);
}

function onKey(event) {
  const player = video();
  if (event.target !== $("screen") || !player) return;
  const step = { ArrowLeft: -5, ArrowRight: 5 }[event.key];
  if (step) seek(Math.min(Math.max(now + step, 0), shown.flight.duration));
  else if (event.key !== " ") return;
  else if (player.paused) player.play().catch(() => {}); // A pause or a close may overtake it.
  else player.pause();
  event.preventDefault();
}

$("close").onclick = close;
dialog.onclose = () => shown && !dialog.open && close(); // Escape has closed it.
dialog.onkeydown = onKey;
$("timeline").onclick = (click) => {
  const { left, width } = $("timeline").getBoundingClientRect();
  seek(((click.clientX - left) / width) * shown.flight.duration);
};
$("correction").addEventListener("focusin", () => video()?.pause());
// The frame on screen becomes the still of an export.
$("pick").onchange = () => select({ ...(current.id === found?.id ? found : current), time: now }, $("pick").checked);
$("more-like").onclick = () => searchBy({ like: current.id });
$("only-flight").onclick = () => narrow({ flight: shown.flight.id, view: "" });
