// Polls the host once a second and hands what it says to the panels.

import { chosenName, chosenSpan, settleOn } from "./address.js";
import { ClassTable } from "./classes.js";
import { find, write } from "./dom.js";
import * as format from "./format.js";
import { drawCaches, drawChoices, drawLink } from "./header.js";
import { changes, moment } from "./moment.js";
import { createCharts } from "./panels.js";
import { drawSummary } from "./summary.js";
import { Timeline } from "./timeline.js";

/** Why there are no live figures: in a word, and in full. @typedef {{ state: string, sentence: string }} Trouble */

const POLL_MS = 1000;
const PATIENCE_MS = 4000;
/** The host thins old samples. Taking its whole history again keeps a page that stays open as small. */
const ROWS_BEFORE_RELOAD = 1200;
/** A host that restarts has lost its history, so the page keeps what it had of so many earlier lives. */
const EARLIER_LIVES = 4;
/** More marks than this are in the charts only. */
const MARKS_IN_WORDS = 4;

const classTable = new ClassTable(find("#classes"));
/** @type {import("./chart.js").Chart[]} */
let charts = [];
/**
 * What is on the page, and when the host said it, in Unix seconds.
 * @type {{ cache: CacheReport, lives: HistoryPage[], timeline: Timeline, heard: number } | undefined}
 */
let shown;

/** @type {(a: { figures: Figure[] }, b?: { figures: Figure[] }) => boolean} */
const haveSameFigures = (a, b) => JSON.stringify(a.figures) === JSON.stringify(b?.figures);

/** @param {string} address */
async function fetchJson(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(`${address}: status ${response.status}`);
  return response.json();
}

/**
 * Fetches the samples that the page lacks.
 * @param {string} cache
 * @param {HistoryPage[]} lives What the page has of the caches that have had this name, oldest first.
 */
async function fetchHistory(cache, lives) {
  const known = lives.at(-1);
  const rows = known && known.rows.length < ROWS_BEFORE_RELOAD ? known.rows : [];
  const fetchAfter = (after = 0) => fetchJson(`history.json?${new URLSearchParams({ cache, after: String(after) })}`);
  /** @type {HistoryPage} */
  const page = await fetchAfter(rows.at(-1)?.[0]);
  if (page.started === known?.started) return lives.with(-1, { ...page, rows: [...rows, ...page.rows] });

  /** @type {HistoryPage} */
  const life = rows.length > 0 ? await fetchAfter() : page;
  const isEarlier = (/** @type {HistoryPage} */ old) => old.rows.every(([time]) => time < life.started);
  return [...lives.filter((old) => haveSameFigures(old, life) && isEarlier(old)).slice(-EARLIER_LIVES), life];
}

/** The last figures stay in view only if they are the chosen cache's. @param {Trouble} trouble */
function showTrouble({ state, sentence }) {
  const stale = shown?.cache.name === chosenName() ? shown : undefined;
  find("main").hidden = !stale;
  const since = stale ? ` These figures are from ${format.clock(stale.heard)}.` : "";
  drawLink({ state, sentence: `${sentence}${since} Still trying.` });
}

function drawCharts() {
  const timeline = shown?.timeline.last(chosenSpan().seconds, moment.pinned).endingIn(shown.cache.stats);
  if (!timeline) return;
  charts.forEach((chart) => chart.draw(timeline));
  const sentences = timeline.marks.slice(-MARKS_IN_WORDS).map(({ sentence }) => sentence);
  write(find("#marks"), sentences.join(" "));
}

/** @param {CacheReport} cache @param {HistoryPage[]} lives */
function show(cache, lives) {
  const timeline = Timeline.of(lives);
  find("main").hidden = false;
  if (!haveSameFigures(timeline, shown?.timeline)) {
    charts.forEach((chart) => chart.destroy());
    charts = createCharts(timeline.figures);
  }
  shown = { cache, lives, timeline, heard: Date.now() / 1000 };
  drawLink();
  drawSummary(cache, timeline);
  drawCharts();
  classTable.draw(cache);
}

async function refresh() {
  let cache, lives;
  try {
    /** @type {Report} */
    const report = await fetchJson("stats.json");
    if (chosenName() === null && report.caches.length > 0) settleOn(report.caches[0].name);
    drawCaches(report);
    cache = report.caches.find(({ name }) => name === chosenName());
    lives = cache && (await fetchHistory(cache.name, shown?.cache.name === cache.name ? shown.lives : []));
  } catch {
    return showTrouble({ state: "Offline", sentence: "The host has gone, or is not answering." });
  }
  if (cache && lives) return show(cache, lives);
  const named = chosenName() === null ? "" : ` named “${chosenName()}”`;
  showTrouble({ state: "Not open", sentence: `No cache${named} is open in the host.` });
}

drawChoices();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);
changes.addEventListener("change", () => charts.forEach((chart) => chart.showMoment()));

// One loop does all the fetching, so that answers cannot arrive out of order.
let wake = () => {};
addEventListener("hashchange", () => {
  drawChoices();
  drawCharts();
  wake();
});
document.addEventListener("visibilitychange", () => wake());
for (;;) {
  const pause = new Promise((resolve) => {
    wake = () => resolve(undefined);
    setTimeout(resolve, POLL_MS);
  });
  if (!document.hidden || !shown) await refresh().catch(reportError);
  await pause;
}
