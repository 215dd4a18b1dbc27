// Which charts the page has, and what each one shows.

import { Chart } from "./chart.js";
import { element, find } from "./dom.js";
import * as format from "./format.js";

/** @import { ChartSpec, Series } from "./chart.js" */
/** @import { Timeline } from "./timeline.js" */

/** The parts of resident memory, from the foot of the stack up: data, its bookkeeping, then waste. */
const PARTS = new Map([
  ["payload", { label: "Keys and values", colour: "blue" }],
  ["headers", { label: "Headers", colour: "sky" }],
  ["index", { label: "Index", colour: "teal" }],
  ["policy", { label: "Policy state", colour: "green" }],
  ["held", { label: "Held by callers", colour: "violet" }],
  ["buffers", { label: "Buffers", colour: "pink" }],
  ["metadata", { label: "Allocator metadata", colour: "grey" }],
  ["rounding", { label: "Size-class rounding", colour: "yellow" }],
  ["slab_slack", { label: "Slab slack", colour: "orange" }],
  ["dirty", { label: "Dirty pages", colour: "red" }],
]);
const PART_PREFIX = "mem_";
const PALETTE = ["blue", "orange", "teal", "violet", "red", "green", "pink", "yellow", "sky", "grey"];

/** Any other section, such as a near cache's, gets charts made from its figures' descriptions. */
const LAID_OUT_SECTIONS = ["keyspace", "stats", "memory", "breakdown", "jemalloc", "process"];
/** @type {Record<string, string>} */
const SECTION_TITLES = { near: "Near cache", persistence: "Append-only log" };

/** @type {(name: string, label: string, colour?: string, style?: Series["style"]) => Series} */
const gauge = (name, label, colour, style = "line") => ({ label, colour, style, read: (t) => t.gauge(name) });

/** @type {(name: string, label: string, colour?: string, style?: Series["style"]) => Series} */
const rate = (name, label, colour, style = "line") => ({ label, colour, style, read: (t) => t.rate(name) });

/** A limit of 0 is no limit. @type {(name: string, label: string, colour: string) => Series} */
const limit = (name, label, colour) => ({
  label,
  colour,
  style: "dashed",
  read: (t) => t.gauge(name).map((value) => value || null),
});

/**
 * A line far above the cache would flatten the stack. The bars under the chart show it instead.
 * @param {Values} values
 * @param {Timeline} timeline
 */
function nearTheCache(values, timeline) {
  const highest = (/** @type {Values} */ series) => Math.max(...series.map(Number));
  return highest(values) <= 1.6 * highest([...timeline.gauge("used_memory_rss"), ...timeline.gauge("maxmemory")]);
}

/** @param {Figure[]} figures @returns {ChartSpec} */
function memory(figures) {
  const order = [...PARTS.keys()];
  const parts = figures
    .filter(({ section }) => section === "breakdown")
    .map(({ name, help }) => ({ name, help, part: name.replace(PART_PREFIX, "") }))
    .sort((a, b) => order.indexOf(a.part) - order.indexOf(b.part))
    .map(({ name, help, part }) => {
      const { label, colour } = PARTS.get(part) ?? { label: format.words(part), colour: "grey" };
      return { ...gauge(name, label, colour, "stacked"), help };
    });
  return {
    unit: "bytes",
    series: [
      ...parts,
      gauge("used_memory_rss", "Resident", undefined, "total"),
      limit("maxmemory", "Limit", "text"),
      { ...gauge("process_rss", "Whole process", "muted"), fits: nearTheCache },
      { ...limit("cgroup_limit", "cgroup limit", "critical"), fits: nearTheCache },
    ],
  };
}

/** @type {ChartSpec} */
const JEMALLOC = {
  unit: "bytes",
  series: [
    { ...gauge("allocator_allocated", "Allocated", "blue", "area"), note: "blocks in use" },
    { ...gauge("allocator_active", "Active", "orange"), note: "pages that hold those blocks" },
    { ...gauge("allocator_dirty", "Dirty", "red"), note: "free, not yet returned" },
    { ...gauge("allocator_metadata", "Metadata", "grey"), note: "jemalloc's own records" },
    { ...gauge("allocator_resident", "Resident", "teal"), note: "in RAM" },
    { ...gauge("allocator_mapped", "Mapped", undefined, "unplotted"), note: "in RAM or ready to be" },
    { ...gauge("allocator_retained", "Retained", undefined, "unplotted"), note: "address space only, no RAM" },
  ],
};

/** @type {Record<string, ChartSpec>} */
const ACTIVITY = {
  "Hit ratio": {
    unit: "ratio",
    series: [{ label: "Hits of all reads", colour: "teal", style: "area", read: (t) => t.hitRatio() }],
  },
  Calls: {
    unit: "count",
    perSecond: true,
    series: [
      { label: "Reads", colour: "blue", style: "area", read: (t) => t.rate("keyspace_hits", "keyspace_misses") },
      rate("writes", "Writes", "orange"),
      rate("deletes", "Deletes", "grey"),
    ],
  },
  Keys: { unit: "count", series: [gauge("keys", "All", "blue", "area"), gauge("expires", "With a TTL", "violet")] },
  "Evictions and expirations": {
    unit: "count",
    perSecond: true,
    series: [
      rate("evicted_keys", "Evicted", "orange", "area"),
      rate("expired_keys", "Expired", "violet"),
      rate("rejected_writes", "Refused", "red"),
    ],
  },
  "How late expiry runs": { unit: "milliseconds", series: [gauge("expire_lag_ms", "Behind by", "violet", "area")] },
  Compaction: { unit: "bytes", perSecond: true, series: [rate("compacted_bytes", "Moved", "teal", "area")] },
};

/** A feature that is off has only zeros. @type {(timeline: Timeline, section: string) => boolean} */
const inUse = (timeline, section) =>
  timeline.figures.some((figure) => figure.section === section && timeline.gauge(figure.name).some(Boolean));

/** One chart for the figures of a section that share a kind and a unit. @param {Figure[]} figures */
function otherSections(figures) {
  /** @type {Map<string, ChartSpec>} */
  const specs = new Map();
  for (const { name, section, kind, unit, help } of figures) {
    if (LAID_OUT_SECTIONS.includes(section)) continue;
    const perSecond = kind === "counter";
    const title = `${SECTION_TITLES[section] ?? format.words(section)}: ${unit === "count" ? (perSecond ? "events" : "counts") : unit}${perSecond ? " a second" : ""}`;
    const spec = specs.get(title) ?? { unit, perSecond, series: [], isInUse: (t) => inUse(t, section) };
    const label = format.words(name.replace(new RegExp(`^(${section}|aof)_`), ""));
    spec.series.push({
      ...(perSecond ? rate : gauge)(name, label, PALETTE[spec.series.length % PALETTE.length]),
      help,
    });
    specs.set(title, spec);
  }
  return specs;
}

/** @param {Figure[]} figures */
export function createCharts(figures) {
  const grid = find("#activity");
  grid.replaceChildren();
  const small = [...Object.entries(ACTIVITY), ...otherSections(figures)].map(([title, spec]) => {
    const plot = element("div", { className: "plot" });
    const legend = element("table", { className: "legend" }, element("tbody"));
    const card = element("section", { className: "card" }, element("h2", {}, title), plot, legend);
    return new Chart(grid.appendChild(card), spec);
  });
  return [new Chart(find("#memory"), memory(figures)), new Chart(find("#jemalloc"), JEMALLOC), ...small];
}
