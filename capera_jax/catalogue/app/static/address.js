// The page's address holds the search, its filters and the open moment, so Back and bookmarks work.

export const address = () => Object.fromEntries(new URLSearchParams(location.search));

/** Changes some fields of the address, and removes those that are empty. */
export function go(changes, { replace = false, state = null } = {}) {
  const fields = Object.entries({ ...address(), ...changes }).filter(([, value]) => (value ?? "") !== "");
  const search = fields.length ? `?${new URLSearchParams(fields)}` : "";
  if (search === location.search) return;
  history[replace ? "replaceState" : "pushState"](state, "", `/${search}`);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** Starts another search. It is by words, by a picture or by a moment, so each drops the others. */
export function searchBy(example, options) {
  go({ q: "", picture: "", like: "", view: "", top: "", open: "", t: "", ...example }, options);
}

export const narrow = (filters) => go({ ...filters, top: "", open: "", t: "" });
export const open = (id, time) => go({ open: id, t: time }, { state: { isPlayer: true } });

/** Closes the player. If it was opened from the list, that is a step back. */
export const close = () => (history.state?.isPlayer ? history.back() : go({ open: "", t: "" }));
