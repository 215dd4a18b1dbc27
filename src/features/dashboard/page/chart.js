// One chart, with marks for what happened to the host and a line at the chosen moment.

import { element, find, write } from "./dom.js";
import * as format from "./format.js";
import { Legend } from "./legend.js";
import { moment, nearest, steerFrom } from "./moment.js";

/** @import { Mark, Timeline } from "./timeline.js" */

/**
 * @typedef {object} Series
 * @property {string} label
 * @property {(timeline: Timeline) => Values} read
 * @property {"stacked" | "area" | "line" | "dashed" | "total" | "unplotted"} style The last two are in the legend only.
 * @property {string} [colour] The name of a colour in style.css.
 * @property {string} [help] What it means.
 * @property {boolean} [isWaste]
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

const FONT_PIXELS = 11;
const FONT_FAMILY = "Inter, system-ui, sans-serif";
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
  /** @type {Mark[]} */
  #marks = [];

  /**
   * @param {HTMLElement} card Holds a `.plot` and a `.legend`.
   * @param {ChartSpec} spec
   */
  constructor(card, spec) {
    this.card = card;
    this.spec = spec;
    const stacked = spec.series.filter(({ style }) => style === "stacked").length;
    // The tallest running total is painted first, and each lower one covers its foot.
    const indices = [...spec.series.keys()];
    this.paintOrder = [...indices.slice(0, stacked).reverse(), ...indices.slice(stacked)];
    this.legend = new Legend(card, spec, this.paintOrder);

    const box = find(".plot", card);
    const ariaLabel = `${find("h2", card).firstChild?.textContent}: the moment shown`;
    this.box = Object.assign(box, { role: "slider", tabIndex: 0, ariaLabel });
    this.plot = new uPlot(this.#options(), [[]], box);
    this.line = this.plot.over.appendChild(element("div", { className: "moment-line" }));
    this.clock = box.appendChild(element("span", { className: "moment note" }));
    const timeAt = (/** @type {number} */ x) =>
      this.plot.posToVal(x - this.plot.over.getBoundingClientRect().left, "x");
    steerFrom(box, () => this.#times, timeAt);
    this.resizer = new ResizeObserver(() => this.plot.setSize({ width: box.clientWidth, height: box.clientHeight }));
    this.resizer.observe(box);
  }

  #now() {
    return this.#times.at(-1) ?? 0;
  }

  /** @returns {uPlot.Options} */
  #options() {
    const { unit, series } = this.spec;
    const axis = { stroke: () => colour("muted"), font: `${FONT_PIXELS}px ${FONT_FAMILY}`, ticks: { show: false } };
    return {
      width: 300,
      height: 130,
      padding: [16, 18, 0, 0],
      legend: { show: false },
      cursor: { show: false },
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
      hooks: { draw: [() => this.#drawMarks(), () => this.showMoment()] },
    };
  }

  /** @param {Timeline} timeline */
  draw(timeline) {
    this.card.hidden = this.spec.isInUse?.(timeline) === false;
    this.#times = timeline.times;
    this.#marks = timeline.marks.filter(({ time }) => time > timeline.times[0]);
    this.#values = this.spec.series.map((series) => series.read(timeline));
    const floor = timeline.times.map(() => 0);
    const plotted = this.spec.series.map(({ style, fits }, i) => {
      const values = this.#values[i];
      if (style === "stacked") return values.map((value, at) => (value === null ? null : (floor[at] += value)));
      return !fits || fits(values, timeline) ? values : values.map(() => null);
    });
    this.plot.setData([timeline.times, ...this.paintOrder.map((i) => plotted[i])]);
  }

  #drawMarks() {
    const { ctx, bbox } = this.plot;
    const scale = devicePixelRatio;
    ctx.save();
    Object.assign(ctx, { font: `${FONT_PIXELS * scale}px ${FONT_FAMILY}`, textAlign: "left", textBaseline: "bottom" });
    ctx.fillStyle = colour("muted");
    // From the right, so that where words would overlap the latest is written.
    let taken = bbox.left + bbox.width;
    for (const { time, word } of this.#marks.toReversed()) {
      const [x, width] = [this.plot.valToPos(time, "x", true), ctx.measureText(word).width];
      const left = Math.min(x, bbox.left + bbox.width - width);
      ctx.fillRect(x, bbox.top, scale, bbox.height);
      if (left + width > taken) continue;
      ctx.fillText(word, left, bbox.top - 2 * scale);
      taken = left - 4 * scale;
    }
    ctx.restore();
  }

  showMoment() {
    const [times, chosen] = [this.#times, moment.pointed ?? moment.pinned];
    // A moment that was pinned in another cache may be from before this one opened.
    const at = chosen === undefined ? times.length - 1 : chosen < times[0] ? -1 : nearest(times, chosen);
    const words = this.legend.show(this.#values.map((series) => series[at] ?? null));
    const clock = chosen === undefined ? "" : format.clock(times[at] ?? chosen);
    write(this.clock, clock);
    this.line.hidden = !clock || at < 0;
    this.line.style.left = `${this.plot.valToPos(times[at], "x")}px`;
    Object.assign(this.box, {
      ariaValueMin: times[0] ?? 0,
      ariaValueMax: this.#now(),
      ariaValueNow: times[Math.max(at, 0)] ?? 0,
      ariaValueText: clock ? `${clock}: ${words}` : "Now",
    });
  }

  destroy() {
    this.resizer.disconnect();
    this.plot.destroy();
    this.legend.destroy();
    this.clock.remove();
  }
}
