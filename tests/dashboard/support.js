import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

/** A name that would break out of markup, a metric's label or a query, were it not kept as text. */
export const AWKWARD_NAME = `<img src=x onerror=alert(1)>"}\\n&é`;

/** Starts a program that ends with the test. Returns it, with a way to end it sooner. */
export function start(test, program, args, stdio, env = {}) {
  const child = spawn(program, args, { stdio, env: { ...process.env, ...env } });
  const exited = once(child, "exit");
  const stop = () => (child.kill("SIGKILL"), exited);
  test.after(stop);
  return { child, stop };
}

/** A directory that is removed when the test ends. */
export function scratchDirectory(test) {
  const directory = mkdtempSync(`${tmpdir()}/kvcache-page-`);
  test.after(() => rmSync(directory, { recursive: true }));
  return directory;
}

/** Starts host.c, which lists the commands. */
export function startHost(test, env) {
  assert.ok(process.env.KVCACHE_HOST, "run these tests with `make test-dashboard`");
  const { child, stop } = start(test, process.env.KVCACHE_HOST, [], ["pipe", "pipe", "inherit"], env);
  const lines = createInterface({ input: child.stdout })[Symbol.asyncIterator]();
  async function run(command) {
    child.stdin.write(`${command}\n`);
    const { value, done } = await lines.next();
    assert.ok(!done, `the host ended at: ${command}`);
    return value;
  }
  const open = (name, address, settings = "") =>
    run(`open name ${JSON.stringify(name)}; dashboard ${address}; maxmemory 8mb; ${settings}`);
  return { run, open, stop, signal: (name) => child.kill(name) };
}

/** Repeats `check` until it no longer throws. */
export async function eventually(check) {
  for (const deadline = Date.now() + 30_000; ; await sleep(100)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}
