// The player's picture: a video as it is or as a small copy, a photo, or else a stored thumbnail.

import { latestOnly } from "./api.js";
import { $, element, say } from "./dom.js";
import { playPreview } from "./preview.js";

const restart = latestOnly();
const message = (text) => say($("screen-message"), text);

export const video = () => $("screen").querySelector("video");

export function clearScreen() {
  const signal = restart();
  const playing = video();
  $("screen").replaceChildren();
  playing?.removeAttribute("src"); // Otherwise the browser goes on loading it.
  playing?.load();
  message(null);
  return signal;
}

/** Shows footage at a time. `onTime` is called as a video moves on. */
export function showFootage(shown, time, onTime, isSmall = !shown.plays_as_it_is) {
  const { flight, opened } = shown;
  const signal = clearScreen();
  const fallBack = (text) => {
    if (signal.aborted) return;
    clearScreen();
    $("screen").append(element("img", { className: "stored", alt: "" }));
    message(text);
    onTime(time);
  };
  $("small-copy-label").hidden = !(flight.online && flight.duration);
  $("small-copy").checked = isSmall;
  $("small-copy").onchange = () => showFootage(shown, video()?.currentTime ?? time, onTime, $("small-copy").checked);
  if (!flight.online) return fallBack(`This footage is offline, so these are its thumbnails. It was last seen at ${flight.file}`);
  if (!flight.duration) {
    const onerror = () => fallBack(`${flight.file} cannot be read, so this is its thumbnail.`);
    return $("screen").append(element("img", { src: `/footage/${flight.id}/photo`, alt: opened.caption, onerror }));
  }
  const player = element("video", { controls: true, playsInline: true, preload: "auto" });
  $("screen").append(player);
  for (const name of ["timeupdate", "seeking"]) player.addEventListener(name, () => onTime((time = player.currentTime)), { signal });
  if (isSmall) {
    const making = () => message("Making a small copy to play\u2026");
    making();
    player.addEventListener("waiting", making, { signal });
    player.addEventListener("canplay", () => message(null), { signal });
    player.addEventListener("error", () => fallBack("This browser could not play the small copy."), { signal });
    playPreview(player, flight, shown.preview_seconds, signal).catch((error) => fallBack(error.message));
  } else {
    const useSmall = () => showFootage(shown, time, onTime, true);
    player.addEventListener("error", useSmall, { signal });
    // With a codec that it lacks, a browser may still play the sound.
    player.addEventListener("loadedmetadata", () => player.videoWidth || useSmall(), { signal });
    player.src = `/footage/${flight.id}`;
  }
  player.currentTime = time;
}

/** Follows the events with their thumbnails, where there is no video to show. */
export function showStored(event) {
  const stored = $("screen").querySelector(".stored");
  if (stored) stored.src = `/thumbnails/${event.id}`;
}
