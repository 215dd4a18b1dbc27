// One chart and its legend. The legend shows the newest values, or those under the pointer.

import { element, find } from "./dom.js";
import * as format from "./format.js";

/** @import { Timeline } from "./timeline.js" */

/**
 * @typedef {object} Series
 * @property {string} label
 * @property {(timeline: Timeline) => Values} read
 * @property {"stacked" | "area" | "line" | "dashed" | "total" | "unplotted"} style The last two are in the legend only.
 * @property {string} [colour] The name of a colour in style.css.
 * @property {string} [help] Shown on hover.
 * @property {string} [note] Shown beside the value.
 * @property {(values: Values, timeline: Timeline) => boolean} [fits] False keeps the series off the plot.
 */

/**
 * @typedef {object} ChartSpec
 * @property {Unit} unit
 * @property {Series[]} series Stacked series come first, the lowest first.
 * @property {boolean} [perSecond]
 * @property {(timeline: Timeline) => boolean} [isInUse] False hides the whole card.
 */

const AXIS_FONT = "11px Inter, system-ui, sans-serif";
const SHORTEST_SPAN_SECONDS = 3;
const BINARY_STEPS = Array.from({ length: 60 }, (_, power) => 2 ** power);
const TIME_STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];

/** Read at each draw, so that charts follow a change of colour scheme. @param {string} name */
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** @param {Series} series @returns {uPlot.Series} */
function pen({ style, colour: name = "grey" }) {
  return {
    show: style !== "total" && style !== "unplotted",
    stroke: () => colour(name),
    fill: style === "stacked" ? () => colour(name) : style === "area" ? () => `${colour(name)}22` : undefined,
    width: style === "stacked" ? 0 : 1.5,
    dash: style === "dashed" ? [5 * devicePixelRatio, 4 * devicePixelRatio] : undefined,
    points: { show: false },
  };
}

export class Chart {
  /** What each series read, before stacking. @type {Values[]} */
  #values = [];
  /** @type {number[]} */
  #times = [];

  /**
   * @param {HTMLElement} card Holds a `.plot` and a `.legend`.
   * @param {ChartSpec} spec
   */
  constructor(card, spec) {
    this.card = card;
    this.spec = spec;
    this.stacked = spec.series.filter(({ style }) => style === "stacked").length;
    // The tallest running total is painted first, and each lower one covers its foot.
    const indices = [...spec.series.keys()];
    this.paintOrder = [...indices.slice(0, this.stacked).reverse(), ...indices.slice(this.stacked)];

    this.legend = spec.series.map((series) => {
      const value = element("td", { className: "value" });
      const note = element("td", { className: "note" }, series.note ?? "");
      const label = element("th", { scope: "row" }, element("i"), series.label);
      const row = element("tr", { className: series.style, title: series.help ?? "" }, label, value, note);
      if (series.colour) row.style.setProperty("--colour", `var(--${series.colour})`);
      return { row, value, note };
    });
    find(".legend tbody", card).replaceChildren(...this.paintOrder.map((i) => this.legend[i].row));

    const box = find(".plot", card);
    this.moment = element("span", { className: "moment note" });
    this.plot = new uPlot(this.#options(), [[]], box);
    box.append(this.moment);
    this.resizer = new ResizeObserver(() => this.plot.setSize({ width: box.clientWidth, height: box.clientHeight }));
    this.resizer.observe(box);
  }

  #now() {
    return this.#times.at(-1) ?? 0;
  }

  /** @returns {uPlot.Options} */
  #options() {
    const { unit, series } = this.spec;
    const axis = { stroke: () => colour("muted"), font: AXIS_FONT, ticks: { show: false } };
    return {
      width: 300,
      height: 130,
      padding: [10, 18, 0, 0],
      legend: { show: false },
      cursor: { y: false, points: { show: false }, drag: { x: false }, sync: { key: "page" } },
      scales: {
        x: { range: () => [Math.min(this.#times[0] ?? 0, this.#now() - SHORTEST_SPAN_SECONDS), this.#now()] },
        y: { range: (_, _min, max) => [0, unit === "ratio" ? 1 : Math.max(max * 1.06, 4)] },
      },
      axes: [
        {
          ...axis,
          size: 24,
          space: 72,
          incrs: TIME_STEPS,
          grid: { show: false },
          values: (_, ticks, _axis, _space, step) => ticks.map((time) => format.clock(time, step < 60)),
        },
        {
          ...axis,
          size: 58,
          space: 24,
          grid: { stroke: () => colour("grid"), width: 1 },
          ...(unit === "bytes" && { incrs: BINARY_STEPS }),
          values: (_, ticks) => ticks.map(format.byUnit[unit]),
        },
      ],
      series: [{}, ...this.paintOrder.map((i) => pen(series[i]))],
      hooks: { setCursor: [(plot) => this.#showValues(plot.cursor.idx)] },
    };
  }

  /** @param {Timeline} timeline */
  draw(timeline) {
    this.card.hidden = this.spec.isInUse?.(timeline) === false;
    this.#times = timeline.times;
    this.#values = this.spec.series.map((series) => series.read(timeline));
    const floor = timeline.times.map(() => 0);
    const plotted = this.spec.series.map(({ style, fits }, i) => {
      const values = this.#values[i];
      if (style === "stacked") return values.map((value, at) => (floor[at] += value ?? 0));
      return !fits || fits(values, timeline) ? values : values.map(() => null);
    });
    this.plot.setData([timeline.times, ...this.paintOrder.map((i) => plotted[i])]);
    this.#showValues(this.plot.cursor.idx);
  }

  /** @param {number | null | undefined} pointedAt */
  #showValues(pointedAt) {
    const at = pointedAt ?? this.#times.length - 1;
    this.moment.textContent = pointedAt == null || !this.#times[at] ? "" : format.clock(this.#times[at]);
    const plain = format.byUnit[this.spec.unit];
    const show = this.spec.perSecond ? format.perSecond(plain) : plain;
    const values = this.#values.map((series) => series[at]);
    const total = values.slice(0, this.stacked).reduce((/** @type {number} */ sum, value) => sum + (value ?? 0), 0);
    values.forEach((value, i) => {
      this.legend[i].value.textContent = format.orDash(show, value);
      if (i < this.stacked) this.legend[i].note.textContent = format.orDash(format.percent, (value ?? 0) / total);
    });
  }

  destroy() {
    this.resizer.disconnect();
    this.plot.destroy();
    this.moment.remove();
  }
}
