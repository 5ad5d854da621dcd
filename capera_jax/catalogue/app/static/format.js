// Puts times, dates, lengths and counts into words.

const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");

export const joined = (...parts) => parts.filter(Boolean).join(" \u00b7 ");
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const metres = (length) => (length < 1000 ? `${Math.round(length)} m` : `${(length / 1000).toFixed(1)} km`);
export const span = ({ start, end }) => (end ? `${clock(start)}\u2013${clock(end)}` : "Photo");

export function clock(time) {
  const whole = Math.floor(time + 0.001); // The video's own controls round down too.
  const padded = (number) => String(number).padStart(2, "0");
  const [hours, minutes, seconds] = [Math.floor(whole / 3600), Math.floor(whole / 60) % 60, whole % 60];
  return hours ? `${hours}:${padded(minutes)}:${padded(seconds)}` : `${minutes}:${padded(seconds)}`;
}

/** Returns a date as its camera gave it. A `Date` would move it into this computer's zone. */
export function date(filmed) {
  const parts = /^(\d+)-(\d+)-(\d+)T(\d+:\d+):\d+(.*)$/.exec(filmed ?? "");
  if (!parts) return "date unknown";
  const [, year, month, day, time, offset] = parts;
  const zone = offset && ` UTC${offset.replace("+00:00", "")}`;
  return `${Number(day)} ${MONTHS[month - 1]} ${year}, ${time}${zone}`;
}

/** Returns a flight's date, length, distance and height. */
export function summary(flight) {
  return joined(
    date(flight.filmed),
    flight.duration && `${clock(flight.duration)} long`,
    flight.distance !== null && `${metres(flight.distance)} flown`,
    flight.height !== null && `up to ${metres(flight.height)} high`,
  );
}
