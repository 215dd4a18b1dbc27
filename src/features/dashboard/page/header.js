// The top of the page: the choice of cache and of time, and whether the figures are live.

import { SPANS, choose, chosenName, chosenSpan } from "./address.js";
import { element, find, write } from "./dom.js";
import { VERDICTS } from "./summary.js";

/** @import { Trouble } from "./main.js" */

const spanButtons = SPANS.map(({ name, label }) => element("button", { onclick: () => choose("span", name) }, label));
find("#spans").append(...spanButtons);

/** A cache keeps its button while it is open, and so the button keeps the focus. @type {Map<string, HTMLElement>} */
const tabs = new Map();

/** @param {string} name */
function addTab(name) {
  const parts = [element("span", { className: "name" }, name), " ", element("b")];
  const tab = find("#caches").appendChild(element("button", { onclick: () => choose("cache", name) }, ...parts));
  tabs.set(name, tab);
  return tab;
}

export function drawChoices() {
  tabs.forEach((tab, name) => (tab.ariaPressed = String(name === chosenName())));
  spanButtons.forEach((button, i) => (button.ariaPressed = String(SPANS[i] === chosenSpan())));
}

/** @param {Report} report */
export function drawCaches({ caches, version, pid }) {
  for (const [name, tab] of tabs) {
    if (caches.some((cache) => cache.name === name)) continue;
    tab.remove();
    tabs.delete(name);
  }
  for (const { name, diagnosis } of caches) {
    const [tab, { severity }] = [tabs.get(name) ?? addTab(name), diagnosis[0]];
    tab.className = severity;
    write(find("b", tab), severity === "ok" ? "" : VERDICTS[severity]);
  }
  write(find("#host"), `kvcache ${version} in process ${pid}`);
  drawChoices();
}

/** @param {Trouble} [trouble] */
export function drawLink(trouble) {
  find("#link").className = trouble ? "critical" : "ok";
  write(find("#link"), trouble?.state ?? "Live");
  find("#gone").hidden = !trouble;
  write(find("#gone"), trouble?.sentence ?? "");
  document.title = [trouble?.state, chosenName(), "kvcache"].filter(Boolean).join(" · ");
}
