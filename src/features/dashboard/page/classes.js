// The sortable table of entries by size. With its last two rows, it accounts for all of the waste.

import { bar, element, fill, find, write } from "./dom.js";
import * as format from "./format.js";
import { WASTE, sumOf } from "./parts.js";

/** In bytes, but for `entries`. @typedef {{ upTo: number, entries: number, data: number, rounding: number, wasted: number }} Row */

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => number} read
 * @property {(value: number) => (Node | string)[] | string} show
 */

/** @type {Column[]} */
const COLUMNS = [
  { title: "Up to", read: (row) => row.upTo, show: format.bytes },
  { title: "Entries", read: (row) => row.entries, show: format.exact },
  { title: "Data", read: (row) => row.data, show: format.bytes },
  { title: "Rounding", read: (row) => row.rounding, show: format.bytes },
  { title: "Wasted", read: (row) => row.wasted, show: format.bytes },
  {
    title: "Use",
    read: (row) => row.data / (row.data + row.wasted || 1),
    show: (share) => [bar(share, "blue"), element("span", {}, format.percent(share))],
  },
];

/** @type {(sizeClass: SizeClass) => Row} */
const rowOf = ({ up_to, blocks, used_bytes, rounding_bytes, wasted_bytes }) => ({
  upTo: up_to,
  entries: blocks,
  data: used_bytes - rounding_bytes,
  rounding: rounding_bytes,
  wasted: rounding_bytes + wasted_bytes,
});

/** A `title` takes the place of the size. @type {(row: Row, title?: string) => HTMLElement} */
function tableRow(row, title) {
  const cells = COLUMNS.map(({ read, show }) => element("td", {}, ...[show(read(row))].flat()));
  return element("tr", {}, ...(title ? cells.with(0, element("th", { scope: "row" }, title)) : cells));
}

/** Sharing out the holes leaves a few bytes over, which are not worth a row. @param {number} wasted */
function sizelessRow(wasted) {
  const cells = COLUMNS.slice(1).map(({ title }) => element("td", {}, title === "Wasted" ? format.bytes(wasted) : ""));
  return element("tr", { hidden: wasted < 1024 }, element("th", { scope: "row" }, "No size"), ...cells);
}

export class ClassTable {
  /** @type {Row[]} */
  #rows = [];
  #sortedBy = COLUMNS[2];
  #descending = true;

  /** @param {HTMLElement} card */
  constructor(card) {
    this.card = card;
    this.headings = COLUMNS.map((column) => {
      const button = element("button", { onclick: () => this.#sort(column) }, column.title);
      return element("th", { scope: "col" }, button);
    });
    find("thead tr", card).append(...this.headings);
  }

  /** @param {Column} column */
  #sort(column) {
    this.#descending = column !== this.#sortedBy || !this.#descending;
    this.#sortedBy = column;
    this.#drawRows();
  }

  /** @param {CacheReport} cache */
  draw({ size_classes: classes, stats }) {
    this.#rows = classes.map(rowOf);
    this.#drawRows();
    const sum = (/** @type {keyof Row} */ key) => this.#rows.reduce((sum, row) => sum + row[key], 0);
    const wasted = Math.max(sumOf(stats, WASTE), sum("wasted"));
    const all = { upTo: 0, entries: sum("entries"), data: sum("data"), rounding: sum("rounding"), wasted };
    fill(find("tfoot", this.card), [sizelessRow(wasted - sum("wasted")), tableRow(all, "All")]);
    write(find(".note", this.card), `${format.bytes(wasted)} wasted`);
  }

  #drawRows() {
    const direction = this.#descending ? "descending" : "ascending";
    COLUMNS.forEach((column, i) => (this.headings[i].ariaSort = column === this.#sortedBy ? direction : null));

    const { read } = this.#sortedBy;
    const rows = this.#rows
      .toSorted((a, b) => (this.#descending ? read(b) - read(a) : read(a) - read(b)))
      .map((row) => tableRow(row));
    fill(find("tbody", this.card), rows);
  }
}
