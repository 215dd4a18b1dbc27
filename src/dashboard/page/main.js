// Polls the host once a second and hands what it says to the panels.

import { ClassTable } from "./classes.js";
import { element, fill, find } from "./dom.js";
import * as format from "./format.js";
import { createCharts } from "./panels.js";
import { drawSummary } from "./summary.js";
import { Timeline } from "./timeline.js";

const POLL_MS = 1000;
const PATIENCE_MS = 4000;
/** The host thins old samples. Taking its whole history again keeps a page that stays open as small. */
const ROWS_BEFORE_RELOAD = 1200;

const classTable = new ClassTable(find("#classes"));
let spanSeconds = 300;
/** @type {import("./chart.js").Chart[]} */
let charts = [];
/** What is on the page. @type {{ cache: CacheReport, started: number, timeline: Timeline } | undefined} */
let shown;
/** When the host last answered, in Unix seconds. */
let lastHeard = 0;

/** The chosen cache is in the address, so that it survives a reload and can be linked to. */
const chosenName = () => new URLSearchParams(location.hash.slice(1)).get("cache");

/** @param {string} address */
async function fetchJson(address) {
  const response = await fetch(address, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(`${address}: status ${response.status}`);
  return response.json();
}

/**
 * Fetches the samples that the page lacks.
 * @param {string} cache
 * @param {typeof shown} known
 * @returns {Promise<{ started: number, timeline: Timeline }>}
 */
async function fetchHistory(cache, known) {
  const rows =
    known?.cache.name === cache && known.timeline.rows.length < ROWS_BEFORE_RELOAD ? known.timeline.rows : [];
  const after = String(rows.at(-1)?.[0] ?? 0);
  /** @type {HistoryPage} */
  const page = await fetchJson(`history.json?${new URLSearchParams({ cache, after })}`);
  const reopened = rows.length > 0 && page.started !== known?.started;
  if (reopened) return fetchHistory(cache, undefined);
  return { started: page.started, timeline: new Timeline(page.figures, [...rows, ...page.rows]) };
}

/** @param {string} [trouble] Why the figures are stale, if they are. */
function showLink(trouble) {
  Object.assign(
    find("#link"),
    trouble ? { className: "critical", textContent: "Offline" } : { className: "ok", textContent: "Live" },
  );
  const since = lastHeard ? ` These figures are from ${format.clock(lastHeard)}.` : "";
  Object.assign(find("#gone"), { hidden: !trouble, textContent: trouble ? `${trouble}${since} Still trying.` : "" });
  document.title = [trouble && "Offline", shown?.cache.name, "kvcache"].filter(Boolean).join(" · ");
}

/** @param {Report} report @param {string | undefined} current */
function drawHeader(report, current) {
  const tabs = report.caches.map(({ name, diagnosis }) => {
    const onclick = () => (location.hash = String(new URLSearchParams({ cache: name })));
    const ariaPressed = String(name === current);
    return element("button", { className: diagnosis[0].severity, title: name, ariaPressed, onclick }, name);
  });
  fill(find("#caches"), tabs);
  find("#host").textContent = `kvcache ${report.version} in process ${report.pid}`;
}

function drawCharts() {
  const timeline = shown?.timeline.last(spanSeconds).endingIn(shown.cache.stats);
  if (timeline) charts.forEach((chart) => chart.draw(timeline));
}

async function refresh() {
  /** @type {Report} */
  let report;
  let next;
  try {
    report = await fetchJson("stats.json");
    const wanted = chosenName() ?? shown?.cache.name;
    const cache = report.caches.find(({ name }) => wanted === undefined || name === wanted);
    next = cache && { cache, ...(await fetchHistory(cache.name, shown)) };
  } catch {
    return showLink("The host has gone, or is not answering.");
  }
  drawHeader(report, next?.cache.name);
  if (!next) return showLink("This cache is not open in the host.");

  find("main").hidden = false;
  if (JSON.stringify(next.timeline.figures) !== JSON.stringify(shown?.timeline.figures)) {
    charts.forEach((chart) => chart.destroy());
    charts = createCharts(next.timeline.figures);
  }
  shown = next;
  lastHeard = Date.now() / 1000;
  showLink();
  drawSummary(shown.cache, shown.timeline);
  drawCharts();
  classTable.draw(shown.cache);
}

const spanButtons = document.querySelectorAll("#spans button");
for (const button of spanButtons) {
  button.addEventListener("click", () => {
    spanSeconds = Number(button.getAttribute("data-seconds"));
    spanButtons.forEach((other) => (other.ariaPressed = String(other === button)));
    drawCharts();
  });
}
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", drawCharts);

// One loop does all the fetching, so that answers cannot arrive out of order.
let wake = () => {};
addEventListener("hashchange", () => wake());
document.addEventListener("visibilitychange", () => wake());
for (;;) {
  const pause = new Promise((resolve) => {
    wake = () => resolve(undefined);
    setTimeout(resolve, POLL_MS);
  });
  if (!document.hidden || !shown) await refresh().catch(reportError);
  await pause;
}
