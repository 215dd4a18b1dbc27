// Getting about the page by its address, the keyboard and a finger, and reading it without colour or a mouse.

import assert from "node:assert/strict";
import { test } from "node:test";
import axe from "axe-core";
import { chart, figures, shows, visit } from "./browser.js";
import { eventually, startHost } from "./support.js";

const PHONE = { viewport: { width: 340, height: 700 }, hasTouch: true, isMobile: true };

/** A healthy cache with a key more in each of 20 seconds, and one that refuses writes. */
async function startTwo(t, names = ["first", "second"]) {
  const host = startHost(t);
  const address = await host.open(names[0], 0, "maintenance manual");
  await host.open(names[1], address, "maintenance manual; maxmemory-policy noeviction; maxkeys 500");
  for (let second = 0; second < 20; second++) await Promise.all([host.run("set 0 1 100"), host.run("pass 1")]);
  await host.run("set 1 600 100");
  return { host, url: `http://${address}/` };
}

const keysInLegend = (page) =>
  page
    .locator(".card", { has: chart(page, "Keys") })
    .locator(".value")
    .first();

test("the address and the page agree, through Back and a reload", async (t) => {
  const { page } = await visit(t, (await startTwo(t)).url);
  const isAt = (hash, pressed, keys) =>
    eventually(async () => {
      assert.equal(new URL(page.url()).hash, hash);
      assert.match((await page.getByRole("button", { pressed: true }).allInnerTexts()).join(), pressed);
      assert.equal((await figures(page)).keys, keys);
    });
  await isAt("#cache=first", /^first\s*,5 min$/, 20);
  await page.getByRole("button", { name: "second" }).click();
  await page.getByRole("button", { name: "1 hour" }).click();
  await page.reload();
  await isAt("#cache=second&span=1h", /^second.*,1 hour$/, 500);
  await page.goBack();
  await isAt("#cache=second", /^second.*,5 min$/, 500);
  await page.goBack();
  await isAt("#cache=first", /^first\s*,5 min$/, 20);
});

test("a link to a cache that is not open names it, and shows no other's figures", async (t) => {
  const { url } = await startTwo(t);
  const { page } = await visit(t, url);
  for (const follow of [() => page.goto(`${url}#cache=third`), () => page.reload()]) {
    await follow();
    await shows(page.getByRole("alert"), /^No cache named “third” is open in the host\. Still trying\.$/);
    assert.equal(await page.locator("#link").innerText(), "Not open");
    assert.ok(await page.locator("main").isHidden());
  }
  await page.getByRole("button", { name: "first" }).click();
  await page.locator("main").waitFor();
});

test("the keyboard chooses a cache without losing the focus, and pins a moment", async (t) => {
  const { host, url } = await startTwo(t);
  const { page, faults } = await visit(t, `${url}#cache=second`);
  await page.keyboard.press("Tab");
  await page.keyboard.press("Enter");
  await shows(page.locator("#diagnosis"), /^Healthy/);
  assert.equal(await page.locator(":focus .name").innerText(), "first");

  for (let stops = 0; stops < 5; stops++) await page.keyboard.press("Tab");
  assert.equal(await page.locator("#memory .plot:focus").count(), 1);
  await page.keyboard.press("Home");
  await shows(keysInLegend(page), /^0$/);
  await page.keyboard.press("PageUp");
  const pinned = await keysInLegend(page).innerText();
  assert.ok(Math.abs(pinned - 10) <= 2, `${pinned} keys after ten samples`);

  await host.run("set 0 100 100");
  await eventually(async () => assert.equal((await figures(page)).keys, 120));
  assert.equal(await keysInLegend(page).innerText(), pinned);
  await shows(page.locator("#pin"), /pinned at \d\d:\d\d:\d\d/);
  await page.keyboard.press("Escape");
  await shows(keysInLegend(page), /^120$/);
  assert.deepEqual(faults, []);
});

test("a click pins a moment, which stays when the mouse has gone", async (t) => {
  const { page } = await visit(t, (await startTwo(t)).url);
  await chart(page, "Where").click({ position: { x: 200, y: 100 } });
  await page.mouse.move(0, 0);
  await shows(keysInLegend(page), /^\d$/);
  await page.getByRole("button", { name: "Back to now" }).click();
  await shows(keysInLegend(page), /^20$/);
});

test("on a phone, a drag moves the moment, meanings open with a tap, and long names stay distinct", async (t) => {
  const names = ["eu", "us"].map((end) => `${"checkout_sessions_".repeat(3)}${end}`);
  const { page, faults } = await visit(t, (await startTwo(t, names)).url, PHONE);
  const isWhole = (tab) => tab.scrollWidth <= tab.clientWidth && tab.getBoundingClientRect().right <= 340;
  for (const tab of await page.locator("#caches button").all()) assert.ok(await tab.evaluate(isWhole));
  assert.deepEqual(await page.locator("#caches .name").allInnerTexts(), names);
  assert.deepEqual(await page.locator("#caches b").allInnerTexts(), ["", "Problem"]);

  await page.locator("#memory summary").tap();
  assert.equal(await page.locator("#memory dd:visible").count(), await page.locator("#memory .legend tr").count());
  await shows(page.locator("#memory dl"), /Holes\s+Holes between the entries/);

  await chart(page, "Where").scrollIntoViewIfNeeded();
  const { x, y, height } = await chart(page, "Where").boundingBox();
  const screen = await page.context().newCDPSession(page);
  const touch = (type, ...across) =>
    screen.send("Input.dispatchTouchEvent", {
      type,
      touchPoints: across.map((to) => ({ x: x + to, y: y + height / 2 })),
    });
  await touch("touchStart", 280);
  for (const across of [240, 160, 70]) await touch("touchMove", across);
  await touch("touchEnd");
  await shows(keysInLegend(page), /^[0-3]$/);

  assert.equal(await page.locator("html").evaluate((html) => html.scrollWidth), 340);
  assert.deepEqual(faults, []);
});

for (const colorScheme of ["light", "dark"]) {
  test(`axe finds no fault, in contrast or otherwise, in each state of the ${colorScheme} page`, async (t) => {
    const { host, url } = await startTwo(t);
    const { page } = await visit(t, url, { colorScheme });
    await page.evaluate(axe.source);
    async function check(state) {
      await shows(page.locator("body"), state);
      const { violations, passes } = await page.evaluate(() => globalThis.axe.run({ runOnly: ["wcag2a", "wcag2aa"] }));
      assert.deepEqual(
        violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`)),
        [],
      );
      assert.ok(passes.find(({ id }) => id === "color-contrast").nodes.length > 100);
    }
    await page.locator("#memory summary").click();
    await chart(page, "Where").press("Home");
    await check(/Healthy/);
    await page.getByRole("button", { name: "second" }).click();
    await check(/Writes are refused/);
    await host.run("config 1 maxkeys 520");
    await check(/will refuse writes[^]*were refused/);
    await host.stop();
    await check(/The host has gone/);
  });
}
