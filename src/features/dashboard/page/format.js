// Numbers as people read them.

/** @typedef {(value: number) => string} Format */

const NO_VALUE = "–";
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const grouped = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

/** @type {Format} */
export function bytes(value) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = Math.max(0, Math.floor(Math.log2(value) / 10));
  const scaled = value / 1024 ** power;
  return `${(scaled < 1000 ? threeDigits : grouped).format(scaled)} ${units[power]}`;
}

/** @type {Format} */
export const count = (value) => compact.format(value);

/** @type {Format} */
export const exact = (value) => grouped.format(value);

/** @type {Format} */
export const percent = (ratio) => `${Number((ratio * 100).toFixed(1))}%`;

/** @type {Format} */
export function milliseconds(value) {
  if (value < 1000) return `${threeDigits.format(value)} ms`;
  if (value < 120e3) return `${threeDigits.format(value / 1e3)} s`;
  if (value < 7200e3) return `${Math.round(value / 60e3)} min`;
  if (value < 172800e3) return `${Math.round(value / 3600e3)} h`;
  return `${Math.round(value / 86400e3)} days`;
}

/** @type {Record<Unit, Format>} */
export const byUnit = { bytes, count, milliseconds, ratio: percent };

/** @type {(format: Format) => Format} */
export const perSecond = (format) => (value) => `${format(value)}/s`;

/** @type {(format: Format, value: number | null | undefined) => string} */
export const orDash = (format, value) =>
  typeof value === "number" && Number.isFinite(value) ? format(value) : NO_VALUE;

/** @type {(unixSeconds: number, withSeconds?: boolean) => string} */
export const clock = (unixSeconds, withSeconds = true) =>
  new Date(unixSeconds * 1000).toTimeString().slice(0, withSeconds ? 8 : 5);

/** "round_trips" becomes "Round trips". @type {(name: string) => string} */
export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");
