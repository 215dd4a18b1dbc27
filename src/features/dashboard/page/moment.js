// The moment that every chart shows: the one under the mouse, or else the one that is pinned, or else now.

import { find, write } from "./dom.js";
import * as format from "./format.js";

/** A finger that has gone this many pixels sideways is dragging, not starting to scroll. */
const DRAG_PIXELS = 6;
/** How many samples each key moves by. @type {Record<string, number>} */
const KEY_STEPS = {
  ArrowLeft: -1,
  ArrowDown: -1,
  ArrowRight: 1,
  ArrowUp: 1,
  PageDown: -10,
  PageUp: 10,
  Home: -Infinity,
  End: Infinity,
};

/** Unix seconds. @type {{ pointed?: number, pinned?: number }} */
export const moment = {};

/** Has a "change" whenever the moment does. */
export const changes = new EventTarget();

/** @param {typeof moment} change */
function move(change) {
  const { pinned } = Object.assign(moment, change);
  find("#pin").hidden = pinned === undefined;
  if (pinned !== undefined) write(find("#pin span"), `Charts are pinned at ${format.clock(pinned)}.`);
  changes.dispatchEvent(new Event("change"));
}

/** @param {number | undefined} time */
const pin = (time) => move({ pinned: time, pointed: undefined });

/** The index of the sample that is closest to `time`. @type {(times: number[], time: number) => number} */
export const nearest = (times, time) =>
  times.reduce((best, other, i) => (Math.abs(other - time) < Math.abs(times[best] - time) ? i : best), 0);

/**
 * Lets the mouse, a finger and the keyboard choose the moment in a chart.
 * @param {HTMLElement} box
 * @param {() => number[]} times Those of the chart's samples.
 * @param {(clientX: number) => number} timeAt
 */
export function steerFrom(box, times, timeAt) {
  const under = (/** @type {MouseEvent} */ event) => times()[nearest(times(), timeAt(event.clientX))];
  let pressedAt = 0;
  box.onpointerdown = (event) => (pressedAt = event.clientX);
  box.onpointermove = (event) => {
    if (event.buttons && Math.abs(event.clientX - pressedAt) >= DRAG_PIXELS) pin(under(event));
    else if (event.pointerType === "mouse") move({ pointed: under(event) });
  };
  box.onpointerleave = () => move({ pointed: undefined });
  box.onclick = (event) => pin(under(event));
  box.onkeydown = (event) => {
    if (!(event.key in KEY_STEPS) || event.altKey || event.metaKey) return;
    event.preventDefault();
    const last = times().length - 1;
    const from = moment.pinned === undefined ? last : nearest(times(), moment.pinned);
    pin(times()[Math.max(0, Math.min(from + KEY_STEPS[event.key], last))]);
  };
}

find("#pin button").onclick = () => pin(undefined);
addEventListener("keydown", (event) => event.key === "Escape" && pin(undefined));
