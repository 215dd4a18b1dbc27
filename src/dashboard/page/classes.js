// The sortable table of jemalloc's size classes.

import { bar, element, fill, find } from "./dom.js";
import * as format from "./format.js";

/**
 * @typedef {object} Column
 * @property {string} title
 * @property {string} help
 * @property {(sizeClass: SizeClass) => number} read
 * @property {(value: number) => (Node | string)[] | string} show
 */

/** @type {Column[]} */
const COLUMNS = [
  { title: "Size", help: "Each allocation is rounded up to a class's size", read: (c) => c.size, show: format.bytes },
  { title: "Blocks", help: "Allocations of this size", read: (c) => c.blocks, show: format.exact },
  { title: "Used", help: "Bytes in those allocations", read: (c) => c.used_bytes, show: format.bytes },
  { title: "Wasted", help: "Free slots in this class's slabs", read: (c) => c.wasted_bytes, show: format.bytes },
  {
    title: "Use",
    help: "The share of this class's pages that is in use",
    read: (c) => c.used_bytes / (c.used_bytes + c.wasted_bytes || 1),
    show: (share) => [bar(share, "blue"), element("span", {}, format.percent(share))],
  },
];

export class ClassTable {
  /** @type {SizeClass[]} */
  #classes = [];
  #sortedBy = COLUMNS[2];
  #descending = true;

  /** @param {HTMLElement} card */
  constructor(card) {
    this.card = card;
    this.headings = COLUMNS.map((column) => {
      const button = element("button", { title: column.help, onclick: () => this.#sort(column) }, column.title);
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
    this.#classes = classes;
    this.#drawRows();
    const total = (/** @type {Column["read"]} */ read) => classes.reduce((sum, c) => sum + read(c), 0);
    const large = stats.allocator_allocated - total((c) => c.used_bytes);
    const wasted = `${format.bytes(total((c) => c.wasted_bytes))} wasted`;
    find(".note", this.card).textContent = large > 0 ? `${wasted}; ${format.bytes(large)} is outside them` : wasted;
  }

  #drawRows() {
    const direction = this.#descending ? "descending" : "ascending";
    COLUMNS.forEach((column, i) => (this.headings[i].ariaSort = column === this.#sortedBy ? direction : null));

    const { read } = this.#sortedBy;
    const rows = this.#classes
      .toSorted((a, b) => (this.#descending ? read(b) - read(a) : read(a) - read(b)))
      .map((sizeClass) => COLUMNS.map((column) => element("td", {}, ...[column.show(column.read(sizeClass))].flat())))
      .map((cells) => element("tr", {}, ...cells));
    fill(find("tbody", this.card), rows);
  }
}
