// A cache's history, and the series that charts read from it.

/** A chart has no use for more points than this, and rates over short steps are noise at a day's scale. */
const POINTS = 300;

export class Timeline {
  /**
   * @param {Figure[]} figures
   * @param {number[][]} rows Oldest first, as in history.json.
   */
  constructor(figures, rows) {
    this.figures = figures;
    this.rows = rows;
    /** Unix seconds. */
    this.times = rows.map((row) => row[0] / 1000);
  }

  /** The last `seconds`, evenly thinned. @param {number} seconds */
  last(seconds) {
    const end = this.times.at(-1) ?? 0;
    const stepOf = (/** @type {number} */ time) => Math.floor((time * POINTS) / seconds);
    const thin = (this.times[0] ?? end) < end - POINTS && seconds > POINTS;
    const rows = this.rows.filter((_, i) => {
      const time = this.times[i];
      return time >= end - seconds && (!thin || stepOf(time) !== stepOf(this.times[i + 1] ?? Infinity));
    });
    return new Timeline(this.figures, rows);
  }

  /**
   * The newest sample may be a second old. With the current gauges in it, legends agree with the rest of the page.
   * @param {CacheReport["stats"]} stats
   */
  endingIn(stats) {
    const [time, ...values] = this.rows[this.rows.length - 1];
    const newest = this.figures.map(({ name, kind }, i) => (kind === "gauge" ? stats[name] : values[i]));
    return new Timeline(this.figures, this.rows.with(-1, [time, ...newest]));
  }

  /** @param {string} name @returns {Values} */
  gauge(name) {
    const column = 1 + this.figures.findIndex((figure) => figure.name === name);
    return this.rows.map((row) => (column ? row[column] : null));
  }

  /** How fast the sum of some counters grows, per second. @param {string[]} names @returns {Values} */
  rate(...names) {
    const counters = names.map((name) => this.gauge(name));
    const totals = this.rows.map((_, i) => counters.reduce((sum, counter) => sum + (counter[i] ?? 0), 0));
    return totals.map((total, i) =>
      i > 0 && total >= totals[i - 1] ? (total - totals[i - 1]) / (this.times[i] - this.times[i - 1]) : null,
    );
  }

  /** Null where nothing was read. @returns {Values} */
  hitRatio() {
    const hits = this.rate("keyspace_hits");
    return this.rate("keyspace_hits", "keyspace_misses").map((reads, i) => (reads ? (hits[i] ?? 0) / reads : null));
  }
}
