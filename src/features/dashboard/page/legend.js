// A chart's legend: each series' value at one moment, and what the series mean.

import { element, find, write } from "./dom.js";
import * as format from "./format.js";

/** @import { ChartSpec, Series } from "./chart.js" */

/** @param {Series} series */
function legendRow({ label, style, colour, help, note, isWaste }) {
  const tag = isWaste ? [" ", element("small", {}, "waste")] : [];
  const row = element(
    "tr",
    { className: style, title: help ?? "" },
    element("th", { scope: "row" }, element("i"), label, ...tag),
    element("td", { className: "value" }),
    element("td", { className: "note" }, note ?? ""),
  );
  if (colour) row.style.setProperty("--colour", `var(--${colour})`);
  return row;
}

/** A tooltip is out of reach of a finger and of the keyboard. @param {Series[]} series */
function meanings(series) {
  const terms = series.flatMap(({ label, help }) => (help ? [element("dt", {}, label), element("dd", {}, help)] : []));
  const parts = [element("summary", {}, "What these mean"), element("dl", {}, ...terms)];
  return element("details", { className: "meanings", hidden: terms.length === 0 }, ...parts);
}

export class Legend {
  /**
   * @param {HTMLElement} card Holds a `.legend`.
   * @param {ChartSpec} spec
   * @param {number[]} order The indices of the series, from the top row down.
   */
  constructor(card, spec, order) {
    this.spec = spec;
    this.rows = spec.series.map(legendRow);
    find(".legend tbody", card).replaceChildren(...order.map((i) => this.rows[i]));
    this.meanings = card.appendChild(meanings(order.map((i) => spec.series[i])));
  }

  /** Returns the same in words. @param {Values} values One for each series. */
  show(values) {
    const { unit, perSecond, series } = this.spec;
    const show = perSecond ? format.perSecond(format.byUnit[unit]) : format.byUnit[unit];
    const whole = series.reduce((sum, { style }, i) => sum + (style === "stacked" ? (values[i] ?? 0) : 0), 0);
    const words = series.map(({ label, style }, i) => {
      const [, value, note] = this.rows[i].cells;
      write(value, format.orDash(show, values[i]));
      if (style === "stacked" || style === "total")
        write(note, format.orDash(format.percent, (values[i] ?? 0) / whole));
      return `${label} ${value.textContent}`;
    });
    return words.join(", ");
  }

  destroy() {
    this.meanings.remove();
  }
}
