// Messages that stay until the user has dealt with them, and show above an open player too.

import { $, element } from "./dom.js";

const list = $("alerts");

/** Shows a message. With `retry`, closing it discards something that could not be saved. */
export function warn(message, retry = null) {
  const button = (label, act) => element("button", { onclick: () => (item.remove(), act?.()) }, label);
  const buttons = retry ? [button("Try again", retry), button("Discard")] : [button("OK")];
  const item = element("li", { className: retry ? "alarm unsaved" : "alarm" }, element("span", {}, message), ...buttons);
  list.append(item);
}

export const hasUnsaved = () => list.querySelector(".unsaved") !== null;

/** Nothing outside a modal dialog can be clicked, so the list goes where the user is. */
export const moveAlertsInto = (parent) => parent.prepend(list);
