// /metrics in promtool, and the Grafana file's queries in a real Prometheus.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { test } from "node:test";
import { AWKWARD_NAME, eventually, start, startHost } from "./support.js";

const grafana = JSON.parse(readFileSync(new URL("../../grafana/kvcache.json", import.meta.url)));

async function startCaches(t) {
  const host = startHost(t);
  const address = await host.open("sessions", 0);
  await host.open(AWKWARD_NAME, address);
  await host.run("work 0 50000 600 600000");
  return { host, address };
}

/** Starts a Prometheus that scrapes `target`, and returns a way to query it. */
async function startPrometheus(t, target) {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const address = `127.0.0.1:${probe.address().port}`;
  await once(probe.close(), "close");

  const dir = mkdtempSync(`${tmpdir()}/kvcache-prometheus-`);
  const job = { job_name: "kvcache", scrape_interval: "1s", static_configs: [{ targets: [target] }] };
  writeFileSync(`${dir}/config.yml`, JSON.stringify({ scrape_configs: [job] }));
  const args = [
    `--config.file=${dir}/config.yml`,
    `--storage.tsdb.path=${dir}/data`,
    `--web.listen-address=${address}`,
  ];
  start(t, "prometheus", [...args, "--log.level=error"], "inherit");
  t.after(() => rmSync(dir, { recursive: true }));

  return async (query) => {
    const answer = await (await fetch(`http://${address}/api/v1/query?${new URLSearchParams({ query })}`)).json();
    assert.equal(answer.status, "success", `${query}: ${answer.error}`);
    return answer.data.result;
  };
}

test("promtool finds nothing wrong with /metrics", async (t) => {
  const { address } = await startCaches(t);
  const input = await (await fetch(`http://${address}/metrics`)).text();
  assert.match(input, /^kvcache_size_class_used_bytes\{/m);
  const { status, stdout, stderr } = spawnSync("promtool", ["check", "metrics"], { input });
  assert.equal(status, 0, `${stdout}${stderr}`);
});

test("Prometheus answers every query of the Grafana dashboard with data", async (t) => {
  const { host, address } = await startCaches(t);
  const query = await startPrometheus(t, address);
  await eventually(async () => {
    await host.run("work 0 1000 600 600000");
    assert.ok((await query("rate(kvcache_writes_total[1m]) > 0")).length > 0);
  });
  assert.deepEqual((await query("kvcache_info")).map(({ metric }) => metric.cache).sort(), [AWKWARD_NAME, "sessions"]);

  const variables = { instance: address, cache: "sessions", __rate_interval: "1m" };
  const expand = (text) => text.replace(/\$(\w+)/g, (_, name) => variables[name] ?? assert.fail(`no variable ${name}`));
  for (const variable of grafana.templating.list.filter(({ type }) => type === "query")) {
    const [, selector, label] = variable.query.match(/^label_values\((.+), (\w+)\)$/);
    assert.ok((await query(expand(selector))).some(({ metric }) => metric[label] === variables[variable.name]));
  }
  const targets = grafana.panels.flatMap((panel) => panel.targets);
  assert.ok(targets.length > 20);
  for (const { expr } of targets) {
    const result = await query(expand(expr));
    assert.ok(result.length > 0 && result.every(({ value }) => Number.isFinite(Number(value[1]))), expr);
  }
});
