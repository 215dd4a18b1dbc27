// A cache's history, and the series that charts read from it.

import * as format from "./format.js";

/** The host samples each second. So long without a sample, and it was not running. */
const GAP_MS = 4000;
/** A point of the hit ratio reaches back for this many reads, but no further than the window. */
const RATIO_READS = 20;
const RATIO_WINDOW_SECONDS = 60;

/** Something that happened to the host, with a word for the chart. @typedef {{ time: number, word: string, sentence: string }} Mark */

export class Timeline {
  /**
   * @param {Figure[]} figures
   * @param {number[][]} rows Oldest first, as in history.json. A row with nothing but its time is a gap.
   * @param {Mark[]} marks
   */
  constructor(figures, rows, marks = []) {
    this.figures = figures;
    this.rows = rows;
    this.marks = marks;
    /** Unix seconds. */
    this.times = rows.map((row) => row[0] / 1000);
  }

  /**
   * The lives of a cache one after another, with gaps between them and where the host was stopped.
   * @param {HistoryPage[]} lives Oldest first, all with the same figures.
   */
  static of(lives) {
    const { figures } = lives[0];
    const pauseColumn = 1 + figures.findIndex(({ name }) => name === "peak_pause_ms");
    /** @type {number[][]} */
    const rows = [];
    /** @type {Mark[]} */
    const marks = [];
    for (const life of lives) {
      const [time, at] = [life.started / 1000, format.clock(life.started / 1000)];
      if (life === lives[0]) marks.push({ time, word: "Opened", sentence: `Opened at ${at}; history begins there.` });
      else marks.push({ time, word: "Restarted", sentence: `Restarted at ${at}.` });
      for (const row of life.rows) {
        const before = rows.at(-1)?.[0] ?? row[0];
        // Among merged samples, a short pause is too narrow to draw.
        const hasPaused = row[pauseColumn] >= Math.max(GAP_MS, (row[0] - before) / 2);
        if (hasPaused) {
          const [from, length] = [before / 1000, format.milliseconds(Math.round(row[pauseColumn] / 1000) * 1000)];
          const sentence = `The host was stopped or starved for ${length} after ${format.clock(from)}.`;
          marks.push({ time: from, word: "Stopped", sentence });
        }
        if (hasPaused || (row === life.rows[0] && rows.length > 0)) rows.push([(before + row[0]) / 2]);
        rows.push(row);
      }
    }
    return new Timeline(figures, rows, marks);
  }

  /** The last `seconds`, and further back if that is where `pinned` is. @param {number} seconds */
  last(seconds, pinned = Infinity) {
    const start = Math.min((this.times.at(-1) ?? 0) - seconds, pinned);
    const rows = this.rows.filter((_, i) => this.times[i] >= start);
    const marks = this.marks.filter(({ time }) => time >= start);
    return new Timeline(this.figures, rows, marks);
  }

  /**
   * The newest sample may be a second old. With the current gauges in it, legends agree with the rest of the page.
   * @param {CacheReport["stats"]} stats
   */
  endingIn(stats) {
    const [time, ...values] = this.rows[this.rows.length - 1];
    const newest = this.figures.map(({ name, kind }, i) =>
      kind === "gauge" && name in stats ? stats[name] : values[i],
    );
    return new Timeline(this.figures, this.rows.with(-1, [time, ...newest]), this.marks);
  }

  /** The sum of some figures. @param {string[]} names @returns {Values} */
  gauge(...names) {
    const columns = names.map((name) => 1 + this.figures.findIndex((figure) => figure.name === name));
    const isKnown = columns.every(Boolean);
    return this.rows.map((row) => (isKnown && row.length > 1 ? columns.reduce((sum, i) => sum + row[i], 0) : null));
  }

  /** The mean growth of a counter, per second. @param {string} name @returns {Values} */
  rate(name) {
    return this.gauge(name).map((total, i, totals) => {
      const before = totals[i - 1] ?? null;
      if (total === null || before === null || total < before) return null;
      return (total - before) / (this.times[i] - this.times[i - 1]);
    });
  }

  /** The sum of some rates, each in its busiest second since the point before. @param {string[]} names */
  peak(...names) {
    const pauses = this.gauge("peak_pause_ms");
    // A life's first sample has no second before it, and nor has the one after a gap.
    const peaks = this.gauge(...names.map((name) => `peak_${name}`));
    return peaks.map((peak, i) => (pauses[i] && pauses[i - 1] !== null ? peak : null));
  }

  /**
   * At each point, the hit ratio of the reads that led up to it, and how long they took. A gap ends the look back.
   * @param {number} enoughReads
   */
  hitRatios(enoughReads = RATIO_READS) {
    const [hits, reads] = [this.gauge("keyspace_hits"), this.gauge("keyspace_hits", "keyspace_misses")];
    return this.times.map((time, to) => {
      let from = to;
      const growth = (/** @type {Values} */ totals) => Number(totals[to]) - Number(totals[from]);
      const isInReach = () => from === to || Math.round(time - this.times[from - 1]) <= RATIO_WINDOW_SECONDS;
      while (reads[to] !== null && typeof reads[from - 1] === "number" && growth(reads) < enoughReads && isInReach())
        from--;
      return { ratio: growth(reads) > 0 ? growth(hits) / growth(reads) : null, seconds: time - this.times[from] };
    });
  }
}
