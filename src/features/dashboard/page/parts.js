// The parts of resident memory, by the names of their figures.

/**
 * From the foot of the stack up: data, its bookkeeping, then waste.
 * @type {Map<string, { label: string, colour: string, isWaste?: boolean }>}
 */
export const PARTS = new Map([
  ["mem_payload", { label: "Keys and values", colour: "blue" }],
  ["mem_headers", { label: "Headers", colour: "sky" }],
  ["mem_index", { label: "Index", colour: "teal" }],
  ["mem_policy", { label: "Policy state", colour: "green" }],
  ["mem_held", { label: "Held by callers", colour: "violet" }],
  ["mem_buffers", { label: "Buffers", colour: "pink" }],
  ["mem_metadata", { label: "Allocator metadata", colour: "grey" }],
  ["mem_rounding", { label: "Rounding", colour: "yellow", isWaste: true }],
  ["mem_slab_slack", { label: "Holes", colour: "orange", isWaste: true }],
  ["mem_dirty", { label: "Free pages", colour: "red", isWaste: true }],
]);

export const WASTE = [...PARTS.keys()].filter((name) => PARTS.get(name)?.isWaste);

/** Each of these holds the one before it. */
export const ENTRIES = ["mem_payload", "mem_headers", "mem_rounding"];
export const HEAP = [...ENTRIES, "mem_held", "mem_slab_slack"];
export const ARENA = [...HEAP, "mem_dirty", "mem_metadata"];

/** @type {(stats: CacheReport["stats"], names: string[]) => number} */
export const sumOf = (stats, names) => names.reduce((sum, name) => sum + stats[name], 0);
