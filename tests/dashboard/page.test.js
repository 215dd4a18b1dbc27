// The page in headless Chromium, against a C host.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { after, test } from "node:test";
import { chromium } from "playwright-core";
import { AWKWARD_NAME, eventually, startHost } from "./support.js";

const executablePath = process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
const browser = await chromium.launch({ executablePath });
after(() => browser.close());

/** Opens a page. `faults` collects its errors, dialogs, and requests to anywhere but `url`. */
async function visit(t, url, options = {}) {
  const page = await browser.newPage(options);
  t.after(() => page.close());
  const faults = [];
  page.on("console", (message) => ["error", "warning"].includes(message.type()) && faults.push(message.text()));
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(`request: ${request.url()}`));
  await page.goto(url);
  await page.locator("main").waitFor();
  return { page, faults };
}

/** Every figure that the page lists, by name. */
async function figures(page) {
  const rows = await page
    .locator("#figures tr")
    .evaluateAll((rows) => rows.map(({ cells }) => [cells[0].textContent, cells[1].textContent]));
  return Object.fromEntries(rows.map(([name, value]) => [name, Number(value.replaceAll(",", ""))]));
}

/** For each chart, the share of its pixels that have a series' colour. Axes and grid are grey. */
const inked = (page) =>
  page.locator("canvas:visible").evaluateAll((canvases) =>
    canvases.map((canvas) => {
      const copy = new globalThis.OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
      copy.drawImage(canvas, 0, 0);
      const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
      let coloured = 0;
      for (let i = 0; i < data.length; i += 4) {
        const [r, g, b, alpha] = data.subarray(i, i + 4);
        if (alpha > 100 && Math.max(r, g, b) - Math.min(r, g, b) > 60) coloured++;
      }
      return coloured / (data.length / 4);
    }),
  );

test("charts draw from history, and figures move and agree with kvcache_stat", async (t) => {
  const host = startHost(t);
  const url = `http://${await host.open("sessions", 0, "maintenance manual")}/`;
  await eventually(async () => {
    await host.run("work 0 20000 600 600000");
    assert.ok((await (await fetch(`${url}history.json`)).json()).rows.length >= 4);
  });
  const { page, faults } = await visit(t, url);

  await page.waitForFunction(() => globalThis.document.querySelector("#memory canvas").width > 300);
  const charts = await inked(page);
  assert.equal(charts.length, 8);
  assert.ok(charts[0] > 0.3 && charts.every((share) => share > 0), `coloured shares: ${charts}`);

  const before = await figures(page);
  await host.run("work 0 12345 600 600000");
  await eventually(async () => assert.equal((await figures(page)).writes, before.writes + 12345));
  const { process_rss, cgroup_limit, avg_ttl, ...shown } = await figures(page);
  for (const [name, value] of Object.entries(shown)) {
    assert.equal(value, Number(await host.run(`stat 0 ${name}`)), name);
  }
  const parts = Object.entries(shown).filter(([name]) => name.startsWith("mem_"));
  assert.equal(
    parts.reduce((sum, [, bytes]) => sum + bytes, 0),
    shown.used_memory_rss,
  );
  assert.equal(await page.locator("#memory .stacked").count(), parts.length);
  assert.ok(process_rss > shown.used_memory_rss && cgroup_limit >= 0 && avg_ttl > 0);
  assert.match(await page.locator("#tiles").textContent(), /% of 8 MiB.*75% since opening/);
  assert.match(await page.locator("#jemalloc tr", { hasText: "Retained" }).textContent(), /address space only/);

  for (const direction of [-1, 1]) {
    await page.getByRole("button", { name: "Blocks" }).click();
    const blocks = (await page.locator("#classes td:nth-child(2)").allTextContents()).map((n) =>
      Number(n.replace(",", "")),
    );
    assert.ok(new Set(blocks).size > 5);
    assert.deepEqual(
      blocks,
      [...blocks].sort((a, b) => direction * (a - b)),
    );
  }
  await page.getByRole("button", { name: "1 day" }).click();
  assert.ok((await inked(page))[0] > 0.3);

  const [report] = await Promise.all([page.waitForEvent("popup"), page.getByText("Full report").click()]);
  assert.match(await report.locator("pre").textContent(), /Begin jemalloc statistics/);
  assert.deepEqual(faults, []);
});

test("caches share a narrow, dark page; names stay text; the diagnosis gives the cause", async (t) => {
  const host = startHost(t);
  const address = await host.open("sessions", 0);
  await host.open(AWKWARD_NAME, address, "maxmemory-policy volatile-lru");
  await host.run("work 1 50000 600 0");
  const { page, faults } = await visit(t, `http://${address}/`, {
    colorScheme: "dark",
    viewport: { width: 340, height: 700 },
  });

  assert.deepEqual(await page.locator("#caches button").allTextContents(), ["sessions", AWKWARD_NAME]);
  assert.match(await page.locator("#diagnosis").textContent(), /^Healthy/);
  await page.locator("#caches .critical").click();
  await page.getByText("Writes are refused because no key has a TTL under volatile-lru").waitFor();
  assert.equal(await page.title(), `${AWKWARD_NAME} · kvcache`);
  await page.getByText("Every figure").click();
  assert.equal(await page.locator("html").evaluate((html) => html.scrollWidth), 340);

  await host.run("close 1");
  await page.getByText("This cache is not open in the host").waitFor();
  // The cache may close between the page's two requests.
  assert.deepEqual(
    faults.filter((fault) => !fault.includes("404")),
    [],
  );
});

test("a feature's own figures get charts once it is on", async (t) => {
  const dir = mkdtempSync(`${tmpdir()}/kvcache-page-`);
  const host = startHost(t);
  t.after(() => rmSync(dir, { recursive: true }));
  const { page, faults } = await visit(t, `http://${await host.open("logged", 0, `appendonly yes; dir "${dir}"`)}/`);
  await host.run("work 0 2000 600 0");
  await page.locator("#activity tr", { hasText: /Current size.*\d KiB/ }).waitFor();
  assert.equal(await page.getByRole("heading", { name: "Replication" }).count(), 0);
  assert.deepEqual(faults, []);
});

test("the page says when the host has gone, and follows it when it is back", async (t) => {
  const first = startHost(t);
  const address = await first.open("sessions", 0);
  await first.run("work 0 100 100 0");
  const { page } = await visit(t, `http://${address}/`);
  await first.stop();
  await page.getByText("The host has gone").waitFor();
  assert.equal((await figures(page)).keys, 100);

  await startHost(t).open("sessions", address);
  await page.locator("#gone").waitFor({ state: "hidden" });
  assert.equal((await figures(page)).keys, 0);
});

test("a host's own server can mount the page under a prefix", async (t) => {
  const host = startHost(t);
  await host.open("sessions", "off");
  await host.run("work 0 777 100 0");
  const server = createServer(async (request, response) => {
    const [status, type, body] = (await host.run(`respond ${request.url.replace("/debug/cache", "")}`)).split("|");
    response.writeHead(Number(status), { "Content-Type": type }).end(Buffer.from(body, "hex"));
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close());

  const { page, faults } = await visit(t, `http://127.0.0.1:${server.address().port}/debug/cache/`);
  assert.equal((await figures(page)).keys, 777);
  assert.deepEqual(faults, []);
  await page.close();
});
