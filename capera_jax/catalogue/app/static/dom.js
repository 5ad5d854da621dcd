// Builds the page's elements. Captions, notes and names only ever become text nodes.

export const $ = (id) => document.getElementById(id);

/** Makes an element. A child that is a string becomes text, and an empty one is left out. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

/** Shows a message in an element, or hides the element if there is none. */
export function say(target, message) {
  target.textContent = message ?? "";
  target.hidden = !message;
}

export const thumbnail = (id) => element("img", { src: `/thumbnails/${id}`, alt: "", loading: "lazy" });

/** Returns the small labels of a moment, such as "confirmed" and "offline". */
export function badges(hit) {
  const labels = [!hit.confident && "not confident", hit.mark, hit.corrected && "corrected", !hit.online && "offline"];
  return labels.filter(Boolean).map((label) => element("span", { className: `badge ${label.replace(" ", "-")}` }, label));
}

/** Calls a function when a key is pressed by itself, outside any dialog and any field for text. */
export function onShortcut(key, act) {
  addEventListener("keydown", (event) => {
    const isBusy = event.target.matches("select, input:not([type=checkbox])") || document.querySelector("dialog[open]");
    if (event.key !== key || event.ctrlKey || event.metaKey || event.altKey || isBusy) return;
    event.preventDefault();
    act();
  });
}
