// Opening the page in headless Chromium, and reading it as a person would.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after } from "node:test";
import { chromium } from "playwright-core";
import { eventually } from "./support.js";

const executablePath = process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
const browser = await chromium.launch({ executablePath });
after(() => browser.close());

/** Opens a page. `faults` collects its errors, dialogs, and requests to anywhere but `url`. */
export async function visit(t, url, options = {}) {
  const page = await browser.newPage(options);
  t.after(() => page.close());
  const faults = [];
  page.on("console", (message) => ["error", "warning"].includes(message.type()) && faults.push(message.text()));
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`));
  page.on(
    "request",
    (request) => request.url().startsWith(url.split("#")[0]) || faults.push(`request: ${request.url()}`),
  );
  await page.goto(url);
  await page.locator("#link:not(:text-is('Connecting'))").waitFor();
  return { page, faults };
}

/** Every figure that the page lists, by name. */
export async function figures(page) {
  const rows = await page
    .locator("#figures tr")
    .evaluateAll((rows) => rows.map(({ cells }) => [cells[0].textContent, cells[1].textContent]));
  return Object.fromEntries(rows.map(([name, value]) => [name, Number(value.replaceAll(",", ""))]));
}

/** For each chart, the share of its pixels that have a series' colour. Axes and grid are grey. */
export const inked = (page) =>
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

/** Waits until the text that can be seen matches. */
export const shows = (locator, pattern) => eventually(async () => assert.match(await locator.innerText(), pattern));

export const tile = (page, title) => page.locator("#tiles .card", { has: page.getByText(title, { exact: true }) });

export const chart = (page, title) => page.getByRole("slider", { name: title });

/** What a chart says of one series at each of its moments, oldest first. A gap is NaN. */
export async function walk(page, title, label) {
  const moments = await chart(page, title).evaluate((box) => {
    const press = (key) => box.dispatchEvent(new globalThis.KeyboardEvent("keydown", { key, bubbles: true }));
    const moments = [];
    for (press("Home"); box.ariaValueNow !== moments.at(-1)?.time; press("ArrowRight")) {
      moments.push({ time: box.ariaValueNow, text: box.ariaValueText });
    }
    press("Escape");
    return moments;
  });
  return moments.map(({ time, text }) => {
    const [, number, thousands] = text.match(`${label} ([\\d.]+|–)(K?)`);
    return { time: Number(time), value: Number(number) * (thousands ? 1000 : 1) };
  });
}

export const highest = (moments) => Math.max(...moments.map(({ value }) => value || 0));
