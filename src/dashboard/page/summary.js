// The parts of the page that are words and numbers: diagnosis, tiles, bars and the list of figures.

import { bar, element, fill, find } from "./dom.js";
import * as format from "./format.js";

/** @import { Timeline } from "./timeline.js" */

/** @type {Record<Severity, string>} */
const VERDICTS = { ok: "Healthy", notice: "Note", warning: "Warning", critical: "Problem" };

/** Sets what is between backticks as code. @param {string} sentence */
const withCode = (sentence) => sentence.split("`").map((piece, i) => (i % 2 ? element("code", {}, piece) : piece));

/** @param {Finding} finding */
function findingItem({ severity, summary, advice }) {
  return element(
    "li",
    { className: `card ${severity}` },
    element("b", {}, VERDICTS[severity]),
    element("p", {}, ...withCode(summary)),
    element("p", { className: "advice" }, ...withCode(advice)),
  );
}

/** @type {(title: string, value: string, note: string) => HTMLElement} */
function tile(title, value, note) {
  const lines = [element("dd", { className: "value" }, value), element("dd", { className: "note" }, note)];
  return element("div", { className: "card" }, element("dt", {}, title), ...lines);
}

/** @param {CacheReport["stats"]} stats @param {Timeline} recent */
function tiles(stats, recent) {
  const { bytes, count, orDash, percent } = format;
  const rate = (/** @type {string[]} */ ...names) => orDash(format.perSecond(count), recent.rate(...names).at(-1));
  const reads = ["keyspace_hits", "keyspace_misses"];
  const overall = stats.keyspace_hits / (stats.keyspace_hits + stats.keyspace_misses);
  const full = stats.maxmemory
    ? `${percent(stats.used_memory_rss / stats.maxmemory)} of ${bytes(stats.maxmemory)}`
    : "no limit";
  const late = `${format.milliseconds(stats.expire_lag_ms)} late`;
  const sinceOpening = (/** @type {string} */ name) => `${count(stats[name])} since opening`;
  return [
    tile("Resident", bytes(stats.used_memory_rss), full),
    tile("Keys", count(stats.keys), `${count(stats.expires)} with a TTL`),
    tile("Hit ratio", orDash(percent, recent.hitRatio().at(-1)), `${orDash(percent, overall)} since opening`),
    tile("Calls", rate(...reads, "writes", "deletes"), `writes ${rate("writes")}`),
    tile("Evictions", rate("evicted_keys"), sinceOpening("evicted_keys")),
    tile(
      "Expirations",
      rate("expired_keys"),
      recent.rate("expired_keys_active").at(-1) ? late : sinceOpening("expired_keys"),
    ),
  ];
}

/** The cache, the process and their limits, on one scale. @param {CacheReport["stats"]} stats */
function context(stats) {
  /** @type {[string, number, string][]} */
  const sizes = [
    ["This cache", stats.used_memory_rss, "blue"],
    ["Whole process", stats.process_rss, "sky"],
    ["cgroup limit", stats.cgroup_limit, "muted"],
  ];
  const scale = Math.max(stats.maxmemory, ...sizes.map(([, size]) => size));
  return sizes.flatMap(([label, size, colour]) => [
    element("span", {}, label),
    bar(size / scale, colour),
    element("span", {}, size ? format.bytes(size) : "none"),
  ]);
}

/** @param {Figure} figure @param {number} value */
function figureRow({ name, unit, help }, value) {
  return element(
    "tr",
    {},
    element("th", { scope: "row" }, name),
    element("td", {}, format.exact(value)),
    element("td", {}, unit === "count" ? "" : format.byUnit[unit](value)),
    element("td", { className: "note" }, ...withCode(help)),
  );
}

/** @param {CacheReport} cache @param {Timeline} timeline */
export function drawSummary({ policy, stats, diagnosis }, timeline) {
  find("#about").textContent = policy;
  fill(find("#diagnosis"), diagnosis.map(findingItem));
  fill(find("#tiles"), tiles(stats, timeline.last(10)));
  fill(find("#context"), context(stats));
  fill(
    find("#figures tbody"),
    timeline.figures.map((figure) => figureRow(figure, stats[figure.name])),
  );
}
