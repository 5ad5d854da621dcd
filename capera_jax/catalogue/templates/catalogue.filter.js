// Filters the moments, divides the results into pages, and keeps both choices in the history.

const ON_A_PAGE = isSplit ? 100 : Infinity; // A page ends with the section that reaches this count.
const filter = find("#filter");
const tally = find("output");
const everything = tally.value;
const formatted = (number) => number.toLocaleString("en");
let view = { query: "", page: 0, pages: [] };

function wordsOf(section) {
  return section.words ??= { header: spaced(section.header), texts: section.texts.map(spaced) };
}

function occurs(pattern) {
  return sections.some((section) => {
    const { header, texts } = wordsOf(section);
    return pattern.test(header) || texts.some((text) => pattern.test(text));
  });
}

/** Returns the indices of a section's moments that match all the patterns. */
function passing(section, patterns) {
  const indices = [...section.texts.keys()];
  if (!patterns.length) return indices;
  const { header, texts } = wordsOf(section);
  const wanted = patterns.filter((pattern) => !pattern.test(header));
  return indices.filter((index) => wanted.every((pattern) => pattern.test(texts[index])));
}

function search(query) {
  const terms = termsOf(query);
  const patterns = terms.map((term) => term.whole);
  // The last word may be half typed, unless something follows it or the catalogue has it whole.
  const isBegun = terms.length > 0 && /[\p{L}\p{N}]$/u.test(query) && !occurs(terms.at(-1).whole);
  if (isBegun) patterns.splice(-1, 1, terms.at(-1).begun);
  const pages = [[]];
  let total = 0, onThisPage = 0;
  for (const section of sections) {
    const passed = passing(section, patterns);
    if (!passed.length) continue;
    if (onThisPage >= ON_A_PAGE) {
      pages.push([]);
      onThisPage = 0;
    }
    pages.at(-1).push({ section, passed });
    onThisPage += passed.length;
    total += passed.length;
  }
  return { query, pages, total, isFiltered: terms.length > 0, begun: isBegun && total ? terms.at(-1).last : "" };
}

function say(selector, text) {
  Object.assign(find(selector), { textContent: text, hidden: !text });
}

function describe({ query, page, pages, total, isFiltered, begun }) {
  tally.value = isFiltered ? `${formatted(total)} of ${everything}` : everything;
  const filtered = isFiltered ? `Filtered by \u201c${query.trim()}\u201d: ${tally.value}. ` : "";
  const paged = pages[1] ? `This is page ${formatted(page + 1)} of ${formatted(pages.length)} in the list.` : "";
  say("#selection", filtered + paged);
  say("#begun", begun && `No moment has the word \u201c${begun}\u201d. These have words that begin with it.`);
  find("#nothing").hidden = !isFiltered || total > 0;
  overview?.toggleAttribute("hidden", isFiltered);
  find("nav").hidden = !pages[1];
  find("#pages").textContent = formatted(pages.length);
  Object.assign(find("#page"), { value: page + 1, max: pages.length });
  find("#previous").disabled = page === 0;
  find("#next").disabled = page === pages.length - 1;
}

/** Shows a page of the results for what is in the box. By default it is the one that the address names. */
async function show(page) {
  const found = filter.value === view.query && view.pages.length ? view : search(filter.value);
  const isNamed = ({ section }) => location.hash.startsWith(`#${section.id}`);
  page ??= found.pages.findIndex((results) => results.some(isNamed));
  if (page < 0) page = found === view ? view.page : 0;
  page = Math.min(page, found.pages.length - 1);
  const isNew = found !== view || page !== view.page;
  view = { ...found, page };
  describe(view);
  const showing = isNew && (isSplit ? showLoaded : showInline)(view.pages[page]);
  history.replaceState({ query: view.query, page }, "");
  await showing;
}

/** Shows a page from its top, which may lie far above the screen. */
function turnTo(page) {
  const top = find("main > header").getBoundingClientRect().bottom;
  if (top < 0) scrollBy(0, top);
  show(Math.max(page, 0));
}

async function restore() {
  const { state } = history;
  filter.value = state?.query ?? filter.value;
  await show(state?.page);
  // The browser has already looked for the address's target, before its section was loaded.
  if (isSplit && !state) document.getElementById(location.hash.slice(1))?.scrollIntoView();
}

filter.parentElement.hidden = false;
filter.addEventListener("input", () => turnTo(0));
filter.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && view.begun && !event.isComposing) {
    filter.value += " ";
    turnTo(0);
  }
});
find("#previous").addEventListener("click", () => turnTo(view.page - 1));
find("#next").addEventListener("click", () => turnTo(view.page + 1));
find("#page").addEventListener("change", (event) => turnTo(Math.trunc(event.target.value) - 1));
addEventListener("popstate", restore);
document.addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== filter && !find("dialog").open) {
    event.preventDefault();
    filter.focus();
  }
});
restore();

// The words are prepared as the page idles, so that the first keystroke does not wait for them.
(function prepareFrom(index) {
  const until = performance.now() + 10;
  while (index < sections.length && performance.now() < until) wordsOf(sections[index++]);
  if (index < sections.length) setTimeout(prepareFrom, 0, index);
})(0);
