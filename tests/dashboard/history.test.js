// Rates, peaks and gaps over time, mostly on the host's fast clock.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { chart, figures, highest, shows, tile, visit, walk } from "./browser.js";
import { eventually, scratchDirectory, startHost } from "./support.js";

/** A thread that sleeps until a time on the fast clock would oversleep. */
const MANUAL = "maintenance manual";

/** Runs a command in each of so many seconds. */
async function eachSecond(host, seconds, command) {
  for (let second = 0; second < seconds; second++) await Promise.all([host.run(command), host.run("pass 1")]);
}

/** How far down a chart its first coloured pixel is, from 0 to 1. */
const topOfInk = (page, title) =>
  chart(page, title)
    .locator("canvas")
    .evaluate((canvas) => {
      const copy = new globalThis.OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
      copy.drawImage(canvas, 0, 0);
      const { data } = copy.getImageData(0, 0, canvas.width, canvas.height);
      return data.findIndex((red, i) => i % 4 === 0 && data[i + 3] > 60 && red - data[i + 2] > 100) / data.length;
    });

for (const settings of ['dbfilename dump.rdb; save "3600 1"', "appendonly yes"]) {
  test(`restored keys are not writes: ${settings}`, async (t) => {
    const host = startHost(t);
    const files = `maxmemory 64mb; ${settings}; dir "${scratchDirectory(t)}"`;
    await host.open("sessions", "off", files);
    await host.run("set 0 50000 10");
    await host.run("delete 0 5000");
    await host.run("close 0");

    const { page } = await visit(t, `http://${await host.open("sessions", 0, files)}/`);
    await host.run("set 1 200 10");
    await eventually(async () => assert.ok(highest(await walk(page, "Calls", "Writes")) > 0));
    assert.ok(highest(await walk(page, "Calls", "Writes")) <= 400);
    const { keys, writes, deletes, restored_changes } = await figures(page);
    assert.deepEqual({ keys, writes, deletes }, { keys: 45200, writes: 200, deletes: 0 });
    assert.ok(restored_changes >= 45000);
  });
}

test("the hit ratio of rare reads is steady, over a stated window", async (t) => {
  const host = startHost(t);
  const address = await host.open("sessions", 0, MANUAL);
  await host.run("set 0 1 10");
  for (let read = 1; read <= 45; read++) {
    await host.run(read % 5 ? "read 0 1 0" : "read 0 0 1");
    await host.run("pass 3");
  }
  const { page } = await visit(t, `http://${address}/`);
  await shows(tile(page, "Hit ratio"), /^Hit ratio\s+(7[5-9]|8[0-4])(\.\d)?%\s+in the last 60 s/);
  const ratios = (await walk(page, "Hit ratio", "Hits of all reads")).slice(60, 135).map(({ value }) => value);
  assert.ok(ratios.length === 75 && ratios.every((ratio) => ratio >= 75 && ratio <= 85), `${ratios}`);
});

test("a burst of six seconds keeps its height through a day of history", async (t) => {
  const host = startHost(t);
  const address = await host.open("sessions", 0, `maxmemory 16mb; ${MANUAL}`);
  await host.run("pass 7200");
  await eachSecond(host, 6, "set 0 2000 500");
  const resident = Number(await host.run("stat 0 used_memory_rss"));
  await eachSecond(host, 12, "delete 0 1000");

  for (const [seconds, span] of [
    [90, "1h"],
    [0, "1d"],
    [1800, "1h"],
    [80_000, "1d"],
  ]) {
    await host.run(`pass ${seconds}`);
    const { page, faults } = await visit(t, `http://${address}/#span=${span}`);
    const writes = await walk(page, "Calls", "Writes");
    assert.ok(Math.abs(highest(writes) - 2000) < 200, `${highest(writes)} a second, under ${span}`);
    assert.equal(highest(await walk(page, "Keys", "All")), 12000);
    assert.ok(highest(await walk(page, "Where", "Resident")) >= (0.99 * resident) / 2 ** 20);
    const top = await topOfInk(page, "Calls");
    assert.ok(top > 0 && top < 0.25, `the writes reach ${top} from the top`);
    assert.ok(
      writes.slice(1).every(({ value }) => value >= 0),
      "merged samples are no gap",
    );
    if (seconds === 80_000) assert.ok(writes.length <= 624 && writes.at(-1).time - writes[0].time > 86_400 - 600);
    assert.deepEqual(faults, []);
    await page.close();
  }
});

test("a host that was stopped leaves a gap, and one that restarted a mark", async (t) => {
  const host = startHost(t);
  const address = await host.open("sessions", 0);
  await host.run("set 0 100 100");
  const { page } = await visit(t, `http://${address}/`);
  await shows(page.locator("#marks"), /^Opened at [\d:]+; history begins there\.$/);
  await eventually(async () => assert.equal(highest(await walk(page, "Keys", "All")), 100));
  await sleep(1500);

  host.signal("SIGSTOP");
  await sleep(5000);
  host.signal("SIGCONT");
  await shows(page.locator("#marks"), /stopped or starved for \d+ s after/);
  const keys = async () => (await walk(page, "Keys", "All")).map(({ value }) => value).join(" ");
  assert.match(await keys(), /100 NaN 100/);
  assert.match((await walk(page, "Calls", "Reads")).map(({ value }) => value).join(" "), /0 NaN NaN/);

  await host.stop();
  await page.getByText("The host has gone").waitFor();
  assert.equal((await figures(page)).keys, 100);
  await startHost(t).open("sessions", address);
  await shows(page.locator("#marks"), /Restarted at/);
  assert.ok(await page.locator("#gone").isHidden());
  assert.equal((await figures(page)).keys, 0);
  assert.match(await keys(), /100 NaN 0/);
});
