// The parts of the page that are words and numbers: diagnosis, tiles, bars and the list of figures.

import { bar, element, fill, find, write } from "./dom.js";
import * as format from "./format.js";
import { ARENA, ENTRIES, HEAP, sumOf } from "./parts.js";

/** @import { Timeline } from "./timeline.js" */

/** @type {Record<Severity, string>} */
export const VERDICTS = { ok: "Healthy", notice: "Note", warning: "Warning", critical: "Problem" };

/** Tiles look no further back than this. */
const RECENT_SECONDS = 90;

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

/** @type {(title: string, value: string, ...notes: string[]) => HTMLElement} */
function tile(title, value, ...notes) {
  const lines = notes.filter(Boolean).map((note) => element("dd", { className: "note" }, note));
  return element(
    "div",
    { className: "card" },
    element("dt", {}, title),
    element("dd", { className: "value" }, value),
    ...lines,
  );
}

/** Only the limit that binds is given as a share: "1% of 64 MiB" would say that there is room. @param {CacheReport["stats"]} stats */
function limitTiles({ used_memory_rss: resident, maxmemory, keys, maxkeys, expires }) {
  const { bytes, count, percent } = format;
  const keysBind = maxkeys > 0 && (maxmemory === 0 || keys / maxkeys > resident / maxmemory);
  const ofMemory = maxmemory ? `${percent(resident / maxmemory)} of ${bytes(maxmemory)}` : "no limit";
  const ofKeys = `${percent(keys / maxkeys)} of the limit of ${count(maxkeys)}`;
  return [
    tile("Resident", bytes(resident), keysBind ? "the limit on keys binds" : ofMemory),
    tile("Keys", count(keys), keysBind ? ofKeys : "", `${count(expires)} with a TTL`),
  ];
}

/** @param {CacheReport["stats"]} stats @param {Timeline} recent */
function hitRatioTile(stats, recent) {
  const { ratio, seconds } = recent.hitRatios(Infinity).at(-1) ?? { ratio: null, seconds: 0 };
  const overall = stats.keyspace_hits / (stats.keyspace_hits + stats.keyspace_misses);
  return tile(
    "Hit ratio",
    format.orDash(format.percent, ratio),
    `${ratio === null ? "no reads " : ""}in the last ${Math.round(seconds)} s`,
    `${format.orDash(format.percent, overall)} since opening`,
  );
}

/** @param {CacheReport["stats"]} stats @param {Timeline} recent */
function tiles(stats, recent) {
  const rate = (/** @type {string[]} */ ...names) =>
    format.orDash(format.perSecond(format.count), recent.peak(...names).at(-1));
  const sinceOpening = (/** @type {string} */ name) => `${format.count(stats[name])} since opening`;
  const refused = recent.peak("rejected_writes").at(-1) ? `refused ${rate("rejected_writes")}` : "";
  const late = recent.rate("expired_keys_active").at(-1) ? `${format.milliseconds(stats.expire_lag_ms)} late` : "";
  return [
    ...limitTiles(stats),
    hitRatioTile(stats, recent),
    tile("Calls", rate("reads", "writes", "deletes", "rejected_writes"), `writes ${rate("writes")}`, refused),
    tile("Evictions", rate("evicted_keys"), sinceOpening("evicted_keys")),
    tile("Expirations", rate("expired_keys"), sinceOpening("expired_keys"), late),
  ];
}

/** From the kernel's limit down to the entries, each inside the one above, on one scale. @param {CacheReport["stats"]} stats */
function context(stats) {
  /** @type {[string, number, string][]} */
  const sizes = [
    ["cgroup limit", stats.cgroup_limit, "muted"],
    ["Whole process", stats.process_rss, "grey"],
    ["This cache", stats.used_memory_rss, "sky"],
    ["Its jemalloc arena", sumOf(stats, ARENA), "sky"],
    ["Segments, large entries", sumOf(stats, HEAP), "sky"],
    ["Entries", sumOf(stats, ENTRIES), "blue"],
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
  write(find("#about"), policy);
  fill(find("#diagnosis"), diagnosis.map(findingItem));
  fill(find("#tiles"), tiles(stats, timeline.last(RECENT_SECONDS)));
  fill(find("#context"), context(stats));
  const rows = timeline.figures.filter(({ name }) => name in stats).map((f) => figureRow(f, stats[f.name]));
  fill(find("#figures tbody"), rows);
}
