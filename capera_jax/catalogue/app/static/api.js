// Talks to the app's server. A failure becomes an Error whose message is for the user.

export async function request(path, options) {
  const response = await fetch(path, options).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The app has stopped. Start it again with: capera serve");
  });
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

export async function get(path, fields = {}, signal = undefined) {
  return (await request(`${path}?${new URLSearchParams(fields)}`, { signal })).json();
}

export async function post(path, content) {
  const isFile = content instanceof Blob;
  const headers = { "Content-Type": isFile ? "application/octet-stream" : "application/json" };
  return (await request(path, { method: "POST", headers, body: isFile ? content : JSON.stringify(content) })).json();
}

/** Returns a function that gives a new signal at each call, and cancels what had the last one. */
export function latestOnly() {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}

/** Saves a correction, and tells the rest of the page. */
export async function correct({ id, flight }, fields) {
  const hit = await post(`/api/moments/${id}`, { ...fields, flight });
  dispatchEvent(new Event("corrected"));
  return hit;
}
