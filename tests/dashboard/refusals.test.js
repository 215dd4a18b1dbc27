// A cache that cannot evict, before, while and after it refuses writes.

import assert from "node:assert/strict";
import { test } from "node:test";
import { highest, shows, tile, visit, walk } from "./browser.js";
import { startHost } from "./support.js";

const NO_EVICTION = "maxmemory-policy noeviction; maintenance manual";

for (const cure of ["config 0 maxmemory-policy allkeys-lru", "config 0 maxmemory 32mb", "flush 0"]) {
  test(`the alarm ends with its cause: ${cure}`, async (t) => {
    const host = startHost(t);
    const { page } = await visit(t, `http://${await host.open("sessions", 0, NO_EVICTION)}/`);
    await host.run("set 0 10000 1000");
    await shows(page.locator("#diagnosis"), /^Problem\s+Writes are refused because the policy is noeviction/);
    await host.run(cure);
    await shows(page.locator("#diagnosis"), /^Healthy[^]*Note\s+Writes were refused for lack of room/);
    assert.doesNotMatch(await page.locator("#diagnosis").innerText(), /are refused|callers/);
  });
}

test("refused writes are calls", async (t) => {
  const host = startHost(t);
  const address = await host.open("sessions", 0, NO_EVICTION);
  await host.run("set 0 10000 1000");
  await host.run("pass 2");
  const { page } = await visit(t, `http://${address}/`);
  let isWriting = true;
  const writing = (async () => {
    while (isWriting) await host.run("set 0 100 1000");
  })();
  await shows(tile(page, "Calls"), /^Calls\s+([1-9][\d.]*K?\/s)\s+writes 0\/s\s+refused \1$/).finally(
    () => (isWriting = false),
  );
  await writing;
  assert.ok(highest(await walk(page, "Calls", "Refused")) >= 100);
});

test("a cache with no room for another of its large values gets a warning, well under its limit", async (t) => {
  const host = startHost(t);
  const address = await host.open("sessions", 0, NO_EVICTION);
  await host.run("set 0 5 1900000");
  await host.run("pass 70");
  const { page } = await visit(t, `http://${address}/`);
  await shows(tile(page, "Resident"), /[78]\d(\.\d)?% of 8 MiB/);
  await shows(
    page.locator("#diagnosis"),
    /^Warning\s+The cache is near its limit of 8 MiB \(room for .* more\), and will/,
  );
});

test("under maxkeys, that is the limit shown", async (t) => {
  const host = startHost(t);
  const address = await host.open("sessions", 0, `${NO_EVICTION}; maxmemory 64mb; maxkeys 1000`);
  await host.run("set 0 1100 100");
  const { page } = await visit(t, `http://${address}/`);
  await shows(tile(page, "Keys"), /100% of the limit of 1K/);
  await shows(page.locator("#diagnosis"), /100 since opening, at the limit of 1000 keys/);
  await host.run("config 0 maxmemory-policy allkeys-lru");
  await shows(page.locator("#diagnosis"), /^Healthy.*at 100% of a limit of 1000 keys/s);
  assert.doesNotMatch(await page.locator("#tiles").innerText(), /64 MiB/);
});
