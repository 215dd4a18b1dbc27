// The documents that the host serves. For the type checker only; never sent to a browser.

type Unit = "bytes" | "count" | "milliseconds" | "ratio";
type Severity = "ok" | "notice" | "warning" | "critical";

interface Figure {
  name: string;
  section: string;
  kind: "counter" | "gauge";
  unit: Unit;
  help: string;
}

interface Finding {
  id: string;
  severity: Severity;
  summary: string;
  advice: string;
}

interface SizeClass {
  up_to: number;
  size: number;
  blocks: number;
  slabs: number;
  payload_bytes: number;
  rounding_bytes: number;
  used_bytes: number;
  wasted_bytes: number;
}

interface CacheReport {
  name: string;
  policy: string;
  stats: Record<string, number>;
  size_classes: SizeClass[];
  diagnosis: Finding[];
}

/** stats.json */
interface Report {
  version: string;
  pid: number;
  caches: CacheReport[];
}

/** history.json: each row is a Unix time in milliseconds, then one value for each figure. */
interface HistoryPage {
  started: number;
  figures: Figure[];
  rows: number[][];
}

/** One value for each moment shown; null where there is none. */
type Values = (number | null)[];
