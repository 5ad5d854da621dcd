// The search box and the filters. They write to the address, and show what it holds.

import { address, go, narrow, searchBy } from "./address.js";
import { warn } from "./alerts.js";
import { get, post } from "./api.js";
import { $, element, onShortcut } from "./dom.js";
import { metres } from "./format.js";

const PAUSE = 200; // A search starts after so many milliseconds without a keystroke.
const NAMES = {
  picture: () => "Like your picture",
  like: (id) => `Like moment ${id}`,
  after: (day) => `From ${day}`,
  before: (day) => `To ${day}`,
  near: (circle) => `Within ${metres(Number(circle.split(",")[2]))} of ${circle.split(",", 2).join(", ")}`,
  flight: () => "One flight",
  mark: (mark) => `Only ${mark}`,
  moving: (moves) => (moves === "true" ? "Something moves" : "Nothing moves"),
  camera: (way) => `Camera ${way}`,
  height: (range) => `Height ${range}`,
  speed: (range) => `Speed ${range}`,
};
let timer = null;
let typedAddress = null; // While the address is the one that typing made, more typing replaces it.

export function showFilters(fields) {
  if (location.search !== typedAddress) {
    typedAddress = null;
    clearTimeout(timer);
    $("words").value = fields.q ?? "";
  }
  for (const input of $("filters").elements) {
    const value = fields[input.name] ?? "";
    if (input.value !== value) input.value = value; // Setting it would disturb a half-typed date.
  }
  const names = Object.keys(NAMES).filter((name) => fields[name]);
  $("chips").replaceChildren(...names.map((name) => chip(name, fields[name])));
}

function chip(name, value) {
  const label = element("bdi", {}, NAMES[name](value));
  if (name === "flight") get(`/api/flights/${encodeURIComponent(value)}`).then((flight) => (label.textContent = flight.name), () => {});
  const onclick = () => {
    narrow({ [name]: "" });
    $("show-filters").focus();
  };
  return element("li", {}, element("button", { title: "Remove this", onclick }, label, " \u00d7"));
}

/** Searches for what the box holds. One run of typing is one step for Back. */
function searchWords() {
  clearTimeout(timer);
  const [text, { selectionStart, selectionEnd }] = [$("words").value, $("words")];
  searchBy({ q: text.trim() }, { replace: typedAddress !== null });
  typedAddress = location.search;
  if ($("words").value === text) return;
  $("words").value = text;
  $("words").setSelectionRange(selectionStart, selectionEnd);
}

async function searchPicture(file) {
  try {
    if (file) searchBy(await post("/api/pictures", file));
  } catch (error) {
    warn(error.message);
  }
}

$("words").oninput = () => {
  clearTimeout(timer);
  timer = setTimeout(searchWords, PAUSE);
};
$("words").onblur = () => {
  if ($("words").value.trim() !== (address().q ?? "")) searchWords();
  typedAddress = null;
};
$("search").onsubmit = (submission) => {
  submission.preventDefault();
  searchWords();
  typedAddress = null;
};
// While its year is being typed, a date is in the years 2, 20 and 202.
$("filters").onchange = ({ target }) => target.value.startsWith("0") || narrow({ [target.name]: target.value });
$("filters").onsubmit = (submission) => submission.preventDefault();
$("show-filters").onclick = () => ($("show-filters").ariaExpanded = !$("filters").toggleAttribute("hidden"));
for (const view of ["moments", "flights", "map"]) {
  $(`show-${view}`).onclick = () => go({ view: view === "moments" ? "" : view });
}
$("by-picture").onclick = () => $("picture").click();
$("picture").onchange = () => {
  searchPicture($("picture").files[0]);
  $("picture").value = "";
};
addEventListener("paste", (event) => $("player").open || searchPicture(event.clipboardData.files[0]));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  if (!event.dataTransfer.files.length) return;
  event.preventDefault();
  searchPicture(event.dataTransfer.files[0]);
});
onShortcut("/", () => {
  $("words").focus();
  $("words").select();
});
