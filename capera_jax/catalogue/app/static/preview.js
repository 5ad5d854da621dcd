// Plays a video that the browser cannot, from small pieces that the server makes on demand.

import { request } from "./api.js";

const TYPE = 'video/mp4; codecs="avc1.640028"';
const PIECES_AHEAD = 3;

const once = (target, name) => new Promise((done) => target.addEventListener(name, done, { once: true }));

/** Feeds a video element until `signal` aborts. The promise fails if a piece cannot be made. */
export async function playPreview(video, flight, seconds, signal) {
  if (!window.MediaSource?.isTypeSupported(TYPE)) throw new Error("This browser cannot play H.264 video.");
  const source = new MediaSource();
  video.src = URL.createObjectURL(source);
  await once(source, "sourceopen");
  URL.revokeObjectURL(video.src);
  source.duration = flight.duration;
  const buffer = source.addSourceBuffer(TYPE);
  const last = Math.ceil(flight.duration / seconds) - 1;
  const asked = new Set(); // A browser may drop pieces to save memory, so a seek empties this.
  let wake = () => {};
  video.addEventListener("seeking", () => asked.clear());
  for (const name of ["seeking", "timeupdate", "waiting"]) video.addEventListener(name, () => wake());

  function isBuffered(number) {
    const middle = (number * seconds + Math.min((number + 1) * seconds, flight.duration)) / 2;
    const ranges = buffer.buffered;
    return Array.from(ranges, (_, n) => ranges.start(n) <= middle && middle <= ranges.end(n)).includes(true);
  }

  function nextPiece() {
    const now = Math.min(Math.floor(video.currentTime / seconds), last);
    const soon = Array.from({ length: PIECES_AHEAD + 1 }, (_, ahead) => now + ahead);
    return soon.find((number) => number <= last && !asked.has(number) && !isBuffered(number));
  }

  while (!signal.aborted) {
    const number = nextPiece();
    if (number === undefined) {
      await new Promise((done) => (wake = done));
      continue;
    }
    asked.add(number);
    const piece = await (await request(`/footage/${flight.id}/preview/${number}`, { signal })).arrayBuffer();
    buffer.timestampOffset = number * seconds;
    buffer.appendBuffer(piece);
    await once(buffer, "updateend");
    if (isBuffered(last) && source.readyState === "open") source.endOfStream();
  }
}
