// Plays a video from a moment, or shows a photo, in a dialog.

const MAX_WHOLE_BYTES = 1e9; // A larger video is not loaded whole for the sake of one moment.
const dialog = find("dialog");
const stage = find("#screen");
let opening = new AbortController();
let copy = {}; // It is the last video that had to be loaded whole.

function notify(id) {
  for (const notice of dialog.querySelectorAll("p[role]")) notice.hidden = notice.id !== id;
}

/** Returns an address from which a video can be sought. A server without ranges allows only a copy. */
async function seekableAddress(address, signal) {
  if (!address.startsWith("http")) return address;
  if (copy.of === address) return copy.address;
  const response = await fetch(address, { headers: { Range: "bytes=0-0" }, signal });
  if (response.status !== 200 || response.headers.get("Content-Length") > MAX_WHOLE_BYTES) {
    response.body.cancel();
    return address;
  }
  notify("waiting");
  const whole = await response.blob();
  URL.revokeObjectURL(copy.address);
  copy = { of: address, address: URL.createObjectURL(whole) };
  return copy.address;
}

/** Puts a tile's time and caption, and what a person wrote of it, under the picture. */
function showScene(tile) {
  const parts = tile?.querySelectorAll("time, a > span, .written") ?? [];
  find("#scene").replaceChildren(...[...parts].map((part) => part.cloneNode(true)));
}

function followScenes(video, first) {
  const tiles = [...first.parentElement.children];
  let current = first;
  video.addEventListener("timeupdate", () => {
    // A browser may land a little before the time that it was asked for.
    const time = video.currentTime + 0.01;
    const covers = (tile) => tile?.dataset.start <= time && time < tile.dataset.end;
    const tile = covers(current) || video.ended ? current : tiles.findLast(covers);
    if (tile !== current && video.isConnected) showScene(current = tile);
  });
}

async function play(video, link, signal) {
  const tile = link.closest("li");
  const address = link.href.split("#")[0];
  const source = await seekableAddress(address, signal).catch(() => address);
  if (signal.aborted) return;
  notify(null);
  video.addEventListener("loadedmetadata", () => {
    if (signal.aborted) return;
    // With a codec that it lacks, a browser may still play the sound.
    if (!video.videoWidth) return giveUp(video);
    const { seekable } = video;
    const reach = seekable.length ? seekable.end(seekable.length - 1) : 0;
    if (tile.dataset.start > reach) {
      notify("unreached");
      showScene(null);
    } else video.play().catch(() => {}); // A browser that refuses shows its play button.
  });
  followScenes(video, tile);
  video.src = source + link.hash;
}

function giveUp(media) {
  if (media.isConnected) notify("missing");
  media.remove();
}

function openMoment(link) {
  const time = link.querySelector("time");
  const name = (time ? link.closest("section").querySelector("h2") : link.querySelector("bdi")).textContent;
  find("#playing").textContent = name;
  for (const where of dialog.querySelectorAll("p[role] b")) {
    where.textContent = time ? `${name} at ${time.textContent}` : name;
  }
  notify(null);
  showScene(link.closest("li"));
  const media = document.createElement(time ? "video" : "img");
  media.addEventListener("error", () => giveUp(media));
  stage.replaceChildren(media);
  dialog.showModal();
  opening.abort();
  opening = new AbortController();
  if (time) {
    Object.assign(media, { controls: true, playsInline: true, tabIndex: 0 }).focus();
    play(media, link, opening.signal);
  } else Object.assign(media, { alt: name, src: link.href });
}

function onSpace(event) {
  if (event.key !== " " || !dialog.open) return;
  // Otherwise the key would press the Close button, or the video would act on it a second time.
  event.preventDefault();
  event.stopPropagation();
  const video = stage.querySelector("video[src]");
  if (!video || event.type !== "keydown" || event.repeat) return;
  if (video.paused) video.play().catch(() => {});
  else video.pause();
}

addEventListener("keydown", onSpace, true);
addEventListener("keyup", onSpace, true);
dialog.addEventListener("close", () => {
  if (dialog.open) return; // The event comes late, and another moment may be open by then.
  opening.abort();
  stage.replaceChildren();
});
list.addEventListener("click", (event) => {
  const link = event.target.closest("ol a[href]");
  if (link && !event.ctrlKey && !event.metaKey && !event.shiftKey) {
    event.preventDefault();
    openMoment(link);
  }
});
