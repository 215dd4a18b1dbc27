// Which charts the page has, and what each one shows.

import { Chart } from "./chart.js";
import { element, find } from "./dom.js";
import * as format from "./format.js";
import { PARTS, WASTE } from "./parts.js";

/** @import { ChartSpec, Series } from "./chart.js" */
/** @import { Timeline } from "./timeline.js" */

const PALETTE = ["blue", "orange", "teal", "violet", "red", "green", "pink", "yellow", "sky", "grey"];

/** Any other section, such as a near cache's, gets charts made from its figures' descriptions. */
const LAID_OUT_SECTIONS = ["keyspace", "stats", "memory", "breakdown", "jemalloc", "process", "peak"];
/** @type {Record<string, string>} */
const SECTION_TITLES = { near: "Near cache", persistence: "Append-only log" };

/** @type {(name: string, label: string, colour?: string, style?: Series["style"]) => Series} */
const gauge = (name, label, colour, style = "line") => ({ label, colour, style, read: (t) => t.gauge(name) });

/** @type {(name: string, label: string, colour?: string, style?: Series["style"]) => Series} */
const rate = (name, label, colour, style = "line") => ({ label, colour, style, read: (t) => t.rate(name) });

/** @type {(name: string, label: string, colour?: string, style?: Series["style"]) => Series} */
const peak = (name, label, colour, style = "line") => ({ label, colour, style, read: (t) => t.peak(name) });

/** A limit of 0 is no limit. @type {(name: string, label: string, colour: string) => Series} */
const limit = (name, label, colour) => ({
  label,
  colour,
  style: "dashed",
  read: (t) => t.gauge(name).map((value) => value || null),
});

/**
 * A line far above these figures would flatten them, so it is left to the legend.
 * @type {(...names: string[]) => Series["fits"]}
 */
function near(...names) {
  const highest = (/** @type {Values} */ series) => Math.max(...series.map(Number));
  return (values, timeline) => highest(values) <= 1.6 * highest(names.flatMap((name) => timeline.gauge(name)));
}

/** @param {Figure[]} figures @returns {ChartSpec} */
function memory(figures) {
  const order = [...PARTS.keys()];
  const parts = figures
    .filter(({ section }) => section === "breakdown")
    .sort((a, b) => order.indexOf(a.name) - order.indexOf(b.name))
    .map(({ name, help }) => ({ ...gauge(name, format.words(name), "grey", "stacked"), ...PARTS.get(name), help }));
  const helpOf = (/** @type {string} */ name) => figures.find((figure) => figure.name === name)?.help;
  const fits = near("used_memory_rss", "maxmemory");
  return {
    unit: "bytes",
    series: [
      ...parts,
      { ...gauge("used_memory_rss", "Resident", undefined, "total"), help: helpOf("used_memory_rss") },
      { label: "All waste", style: "total", read: (t) => t.gauge(...WASTE), help: "Rounding, holes and free pages." },
      {
        ...gauge("compression_saved_bytes", "Saved by compression", undefined, "unplotted"),
        help: "What the compressed values would take beyond this, if they were stored as they were written.",
      },
      { ...limit("maxmemory", "Limit", "text"), help: helpOf("maxmemory") },
      { ...gauge("process_rss", "Whole process", "muted"), fits, help: helpOf("process_rss") },
      { ...limit("cgroup_limit", "cgroup limit", "critical"), fits, help: helpOf("cgroup_limit") },
    ],
  };
}

/** @type {ChartSpec} */
const JEMALLOC = {
  unit: "bytes",
  series: [
    { ...gauge("allocator_allocated", "Allocated", "blue", "area"), note: "segments and large entries" },
    { ...gauge("allocator_active", "Active", "orange"), note: "the pages of those" },
    { ...gauge("allocator_dirty", "Dirty", "red"), note: "free pages, not yet returned" },
    { ...gauge("allocator_metadata", "Metadata", "grey"), note: "jemalloc's own records" },
    { ...gauge("allocator_resident", "Resident", "teal"), note: "in RAM, at the most" },
    { ...gauge("allocator_mapped", "Mapped", undefined, "unplotted"), note: "in RAM or ready to be" },
    { ...gauge("allocator_retained", "Retained", undefined, "unplotted"), note: "address space only, no RAM" },
  ],
};

/** @type {Record<string, ChartSpec>} */
const ACTIVITY = {
  "Hit ratio": {
    unit: "ratio",
    series: [
      {
        label: "Hits of all reads",
        colour: "teal",
        style: "area",
        read: (t) => t.hitRatios().map(({ ratio }) => ratio),
      },
    ],
  },
  Calls: {
    unit: "count",
    perSecond: true,
    series: [
      peak("reads", "Reads", "blue", "area"),
      peak("writes", "Writes", "orange"),
      peak("deletes", "Deletes", "grey"),
      peak("rejected_writes", "Refused", "red", "dashed"),
    ],
  },
  Keys: {
    unit: "count",
    series: [
      gauge("keys", "All", "blue", "area"),
      gauge("expires", "With a TTL", "violet"),
      { ...limit("maxkeys", "Limit", "text"), fits: near("keys") },
    ],
  },
  "Evictions and expirations": {
    unit: "count",
    perSecond: true,
    series: [peak("evicted_keys", "Evicted", "orange", "area"), peak("expired_keys", "Expired", "violet")],
  },
  "How late expiry runs": { unit: "milliseconds", series: [gauge("expire_lag_ms", "Behind by", "violet", "area")] },
  Compaction: { unit: "bytes", perSecond: true, series: [peak("compacted_bytes", "Moved", "teal", "area")] },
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
