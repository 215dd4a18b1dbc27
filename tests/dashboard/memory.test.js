// What the page and the metrics say of memory: the heap's waste, and the cgroup around the process.

import assert from "node:assert/strict";
import { mkdirSync, renameSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { figures, shows, visit } from "./browser.js";
import { scratchDirectory, startHost } from "./support.js";

const MIB = 1 << 20;

const cells = (row) => row.locator("th, td").allInnerTexts();

test("waste is labelled and added up, and the table by size counts all of it", async (t) => {
  const host = startHost(t);
  const address = await host.open("sessions", 0, "maxmemory 128mb; maintenance manual; value-alignment 64");
  await host.run("set 0 10000 4100");
  await host.run("set 0 100 70000");
  const { page, faults } = await visit(t, `http://${address}/`);
  const stats = await figures(page);
  const waste = stats.mem_rounding + stats.mem_slab_slack + stats.mem_dirty;
  const inMib = (bytes) => `${Number((bytes / MIB).toPrecision(3))} MiB`;

  const labelled = await page.locator("#memory th:has(small)").allInnerTexts();
  assert.deepEqual(labelled, ["Free pages waste", "Holes waste", "Rounding waste"]);
  assert.equal((await cells(page.locator("#memory tr", { hasText: "All waste" })))[1], inMib(waste));
  assert.equal((await cells(page.locator("#classes tfoot tr").last()))[4], inMib(waste));

  // With this alignment, the 24 bytes of a header and a key take 64, and the value is rounded up too.
  const [upTo, entries, data, rounding, wasted, use] = await cells(page.locator("#classes tbody tr").first());
  assert.deepEqual([upTo, entries, data], ["6 KiB", "10,000", inMib(10000 * 4124)]);
  const [small, large] = (await (await fetch(`http://${address}/stats.json`)).json()).caches[0].size_classes;
  assert.ok(small.rounding_bytes >= 10000 * 44 && small.rounding_bytes + large.rounding_bytes === stats.mem_rounding);
  assert.match(rounding, /^\d+ KiB$/);
  assert.equal(wasted, inMib(small.rounding_bytes + stats.mem_slab_slack));
  assert.ok(parseFloat(use) < 99, use);

  const layers = await page.locator("#context .bar span").evaluateAll((bars) => bars.map((bar) => bar.offsetWidth));
  const inside = layers.slice(1);
  assert.deepEqual(
    inside,
    inside.toSorted((a, b) => b - a),
  );
  assert.ok(inside.length === 5 && inside.at(-1) > 0);
  assert.doesNotMatch(await page.locator("main").innerText(), /slab|size.class/i);
  assert.deepEqual(faults, []);
});

test("a class's series stays the same while its mean size moves", async (t) => {
  const host = startHost(t);
  const address = await host.open("sessions", 0);
  for (const len of [1010, 1400]) {
    await host.run(`set 0 100 ${len}`);
    const text = await (await fetch(`http://${address}/metrics`)).text();
    assert.deepEqual(text.match(/(?<=^kvcache_size_class_.*size=")\d+/gm), ["1536", "1536", "1536"]);
    assert.doesNotMatch(text.match(/^# HELP \w+ (.*)/gm).join(), /slab/);
  }
});

for (const [version, groups, mount, file, none] of [
  ["v1", "4:memory:/app", "cgroup cgroup rw,memory", "memory.limit_in_bytes", "9223372036854771712"],
  ["v2", "0::/app", "cgroup2 cgroup2 rw", "memory.max", "max"],
]) {
  test(`the bar and the diagnosis follow the limit of a cgroup ${version}`, async (t) => {
    const dir = scratchDirectory(t);
    mkdirSync(`${dir}/app`);
    writeFileSync(`${dir}/cgroup`, `${groups}\n`);
    writeFileSync(`${dir}/mountinfo`, `30 24 0:26 / ${dir} rw - ${mount}\n`);
    function limit(text) {
      writeFileSync(`${dir}/next`, `${text}\n`);
      renameSync(`${dir}/next`, `${dir}/app/${file}`);
    }
    limit(none);
    const host = startHost(t, { MADE_UP_PROC: dir });
    const address = await host.open("sessions", 0, "maxmemory 256mb");
    await host.run("set 0 20000 4000");
    const { page, faults } = await visit(t, `http://${address}/`);
    const [bars, diagnosis] = [page.locator("#context"), page.locator("#diagnosis")];
    const share = async (n) =>
      parseFloat(
        await bars
          .locator(".bar span")
          .nth(n)
          .evaluate((bar) => bar.style.width),
      );
    await shows(bars, /cgroup limit\s+none/);

    limit(512 * MIB);
    await shows(bars, /cgroup limit\s+512 MiB/);
    const { process_rss } = await figures(page);
    assert.equal(await share(0), 100);
    assert.ok(Math.abs((await share(1)) - (100 * process_rss) / (512 * MIB)) < 1);
    await shows(diagnosis, /^Healthy/);

    limit(200 * MIB);
    await shows(
      diagnosis,
      /^Warning\s+The cache may grow to 256 MiB, but its cgroup's 200 MiB leaves it only 1\d\d MiB/,
    );
    limit(process_rss);
    await shows(diagnosis, /^Problem\s+The process has [\d.]+ MiB resident of its cgroup's/);
    limit(none);
    await shows(diagnosis, /^Healthy/);
    assert.deepEqual(faults, []);
  });
}

test("compression's saving is shown, and it and loads get charts once they are in use", async (t) => {
  const host = startHost(t);
  const address = await host.open("sessions", 0, "maxmemory 8mb; compression yes");
  const { page, faults } = await visit(t, `http://${address}/`);
  const chart = (title) => page.locator("#activity .card", { hasText: title }).first();
  await figures(page);
  assert.ok(!(await chart("Compression: bytes").isVisible()) && !(await chart("Loads: events").isVisible()));

  await host.run("set 0 20000 1000");
  await host.run("load 0 10");
  await chart("Compression: bytes").waitFor();
  await chart("Loads: events").waitFor();
  await page.locator("#memory tr", { hasText: /Saved by compression\s*1\d(\.\d)? MiB/ }).waitFor();
  assert.deepEqual(faults, []);
});
