// The page in headless Chromium, against a C host.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { figures, inked, visit } from "./browser.js";
import { AWKWARD_NAME, eventually, scratchDirectory, startHost } from "./support.js";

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
    await page.getByRole("button", { name: "Entries" }).click();
    const blocks = (await page.locator("#classes tbody td:nth-child(2)").allTextContents()).map((n) =>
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

  assert.deepEqual(await page.locator("#caches .name").allTextContents(), ["sessions", AWKWARD_NAME]);
  assert.match(await page.locator("#diagnosis").textContent(), /^Healthy/);
  await page.locator("#caches .critical").click();
  await page.getByText("Writes are refused because no key has a TTL under volatile-lru").waitFor();
  assert.equal(await page.title(), `${AWKWARD_NAME} · kvcache`);
  await page.getByText("Every figure").click();
  assert.equal(await page.locator("html").evaluate((html) => html.scrollWidth), 340);

  await host.run("close 1");
  await page.getByText(`No cache named “${AWKWARD_NAME}” is open in the host. These figures are from`).waitFor();
  // The cache may close between the page's two requests.
  assert.deepEqual(
    faults.filter((fault) => !fault.includes("404")),
    [],
  );
});

test("a feature's own figures get charts once it is on", async (t) => {
  const host = startHost(t);
  const dir = scratchDirectory(t);
  const { page, faults } = await visit(t, `http://${await host.open("logged", 0, `appendonly yes; dir "${dir}"`)}/`);
  await host.run("work 0 2000 600 0");
  await page.locator("#activity tr", { hasText: /Current size.*\d KiB/ }).waitFor();
  assert.equal(await page.getByRole("heading", { name: "Replication" }).count(), 0);
  assert.deepEqual(faults, []);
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
