// Shows sections, which are either in this file or loaded from the folder beside it.

const MAX_LOADED_FILES = 100;
const list = find("#sections");
const sections = JSON.parse(find("#listed").textContent).map(([id, file, header, texts]) => (
  { id, file, header, texts }
));
const isSplit = list.classList.contains("paged");
const loaded = new Map();
let latestTurn = 0;

/** Returns the value that a side file holds, or undefined if the file is missing. */
async function load(file) {
  const loading = loaded.get(file) ?? new Promise((resolve) => {
    const script = document.createElement("script");
    script.onload = script.onerror = () => {
      script.remove();
      resolve(script.value);
    };
    script.src = file;
    document.head.append(script);
  });
  loaded.delete(file);
  loaded.set(file, loading); // A map keeps its order, so the first file is the least recently used.
  if (loaded.size > MAX_LOADED_FILES) loaded.delete(loaded.keys().next().value);
  const value = await loading;
  if (!value) {
    loaded.delete(file);
    find("#incomplete").hidden = false;
  }
  return value;
}

function parsed(markup) {
  const template = document.createElement("template");
  template.innerHTML = markup;
  return document.adoptNode(template.content.firstElementChild);
}

/** Hides the tiles that did not pass the filter, and dims the labels that stand only for those. */
function showTiles(element, passed) {
  const shown = new Set(passed);
  element.querySelectorAll("li").forEach((tile, index) => tile.toggleAttribute("hidden", !shown.has(index)));
  for (const label of element.querySelectorAll(".map a")) {
    const first = label.dataset.numbers.split(" ").find((number) => shown.has(number - 1));
    label.classList.toggle("dim", !first);
    if (first) label.setAttribute("href", `#${element.id}-${first}`);
  }
}

function showInline(results) {
  const passing = new Map(results.map(({ section, passed }) => [section.id, passed]));
  for (const element of list.children) {
    element.toggleAttribute("hidden", !passing.has(element.id));
    showTiles(element, passing.get(element.id));
  }
}

/** Shows each section as soon as its file is there, and stops when a later call takes over. */
async function showLoaded(results) {
  const turn = ++latestTurn;
  list.replaceChildren();
  list.setAttribute("aria-busy", "true");
  for (const { section, passed } of results) {
    const file = await load(section.file);
    if (turn !== latestTurn) return;
    if (!file) continue;
    const { markup, thumbnails } = file[section.id];
    const element = parsed(markup);
    const images = element.querySelectorAll("img");
    for (const index of passed) images[index].src = thumbnails[index];
    showTiles(element, passed);
    list.append(element);
  }
  list.removeAttribute("aria-busy");
}

const overview = find("#overview");
overview?.addEventListener("toggle", async () => {
  const markup = isSplit && await load(overview.dataset.file);
  if (markup && !overview.querySelector("table")) overview.append(parsed(markup));
});
addEventListener("beforeprint", () => {
  if (overview && !isSplit) overview.open = true;
  find("#unreadable")?.setAttribute("open", "");
});

// Lazy thumbnails let the page open at once, but print blank. So they are loaded as it idles.
const lazyImages = [...document.images];
(function loadSome() {
  for (const image of lazyImages.splice(0, 50)) image.loading = "eager";
  if (lazyImages.length) setTimeout(loadSome, 20);
})();
