//! The near cache: its hits beside a plain cache's, Zipf traffic beside the `redis` crate alone,
//! and how long a write elsewhere takes to arrive.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use redis::{Client, Connection};

use crate::harness::{GIB, MIB, Table, best_rate, show_rate, show_ratio};
use crate::options::Options;
use crate::subjects::kvcache::Kvcache;
use crate::subjects::valkey::{self, Valkey};
use crate::subjects::{BATCH_LEN, Cache, TTL};
use crate::workload::{BLOCK_LEN, Block, Dataset, Pattern, Shape, Traffic, draw_zipf};

const CELLS: [&str; 3] = ["hits", "zipf", "invalidation"];
/// Fewer than the million keys that a server tracks by default.
const KEYS: u32 = 500_000;
const SKEW: f64 = 0.99;
/// Local limits that hold all of the keys, and about a quarter of them.
const ROOMY: usize = 128 * MIB;
const TIGHT: usize = 16 * MIB;
/// The local limit, and one write in how many requests.
const ZIPF_ROWS: [(usize, usize); 4] = [(ROOMY, 1000), (ROOMY, 100), (ROOMY, 10), (TIGHT, 100)];
const WRITES_ELSEWHERE: usize = 5000;

pub fn run(options: &Options) -> Result<()> {
    if !valkey::is_installed() {
        eprintln!("near: left out, because valkey-server is not on the PATH");
        return Ok(());
    }
    options.require_any(CELLS)?;
    let on_server = Dataset::usual(KEYS, GIB);
    let server = Valkey::open(on_server.setup())?;
    on_server.fill(&server)?;
    let cells = CELLS.into_iter().zip([hits, zipf, invalidation]);
    cells.filter(|(name, _)| options.wants(name)).try_for_each(|(_, measure)| measure(options, &server.url()?))
}

/// A near cache that has read each of the dataset's keys.
fn warm(options: &Options, url: &str, dataset: Dataset) -> Result<Kvcache> {
    let near = Kvcache::open_near(options, url, dataset.limit)?;
    read_all(&near, 0..dataset.entries).map(|()| near)
}

fn read_all(near: &Kvcache, ids: impl Iterator<Item = u32>) -> Result<()> {
    let mut buffer = [0; BATCH_LEN * Shape::USUAL.max_value_len];
    Block::new(Shape::USUAL).stream(ids, |block| {
        ensure!(near.read_batched(block, &mut buffer)? == 0, "the server has lost keys");
        Ok(())
    })
}

fn hits(options: &Options, url: &str) -> Result<()> {
    let header = ["Cell", "near cache", "plain cache", "÷ plain"];
    let mut table = Table::new("Near cache: local hits", "Millions of keys a second.", header);
    for (size, dataset) in [("small", Dataset::SMALL), ("large", Dataset::usual(KEYS, ROOMY))] {
        let (near, plain) = (warm(options, url, dataset)?, Kvcache::open(options, dataset.setup(), "")?);
        dataset.fill(&plain)?;
        for (pattern, threads) in [(Pattern::Get, 1), (Pattern::Get, 2), (Pattern::Batch, 1)] {
            let traffic = Traffic::new(pattern, dataset)?;
            let own = traffic.measure(options, &near, threads)?.rate;
            let base = traffic.measure(options, &plain, threads)?.rate;
            table.row([format!("{size}-{}-{threads}", pattern.name()), show_rate(own), show_rate(base)]);
            table.and([show_ratio(Some(own / base))]);
        }
    }
    table.print();
    Ok(())
}

fn zipf(options: &Options, url: &str) -> Result<()> {
    let caption = "Thousands of requests a second from one thread: Zipf 0.99 over 500,000 keys, server on loopback.";
    let header = ["Local limit, writes", "Hits", "near cache", "redis crate", "÷ redis crate"];
    let mut table = Table::new("Near cache: Zipf traffic", caption, header);
    let draws = draw_zipf(KEYS, SKEW)?;
    let direct = Direct(Mutex::new(Client::open(url)?.get_connection()?));
    let (roomy, tight) = (warm(options, url, Dataset::usual(KEYS, ROOMY))?, Kvcache::open_near(options, url, TIGHT)?);
    // A cache too small for all the keys holds those that it chose itself.
    let (warm_up, timed) = draws.split_at(draws.len() / 2);
    read_all(&tight, warm_up.iter().copied())?;
    for (limit, period) in ZIPF_ROWS {
        let near = if limit == ROOMY { &roomy } else { &tight };
        let counts = || anyhow::Ok((near.stat(c"keyspace_hits")? as f64, near.stat(c"near_fetches")? as f64));
        let (before, own, after) = (counts()?, zipf_rate(options, near, timed, period)?, counts()?);
        let (hits, fetches, base) =
            (after.0 - before.0, after.1 - before.1, zipf_rate(options, &direct, timed, period)?);
        table.row([format!("{} MiB, 1 in {period}", limit / MIB), format!("{:.1}%", 100.0 * hits / (hits + fetches))]);
        table.and([show_rate(own), show_rate(base), show_ratio(Some(own / base))]);
    }
    table.print();
    Ok(())
}

/// Thousands of requests a second, of which every `period`th is a write.
fn zipf_rate(options: &Options, cache: &dyn Cache, draws: &[u32], period: usize) -> Result<f64> {
    // Each run has draws of its own, or it would find the last one's misses cached.
    let runs = AtomicUsize::new(0);
    let prepare = || {
        let run = runs.fetch_add(1, Relaxed);
        let mut ids = draws.iter().copied().cycle().skip(run * draws.len() / options.runs.get());
        let (mut block, mut buffer, mut turn) = (Block::new(Shape::USUAL), [0; Shape::USUAL.max_value_len], 0);
        move || {
            block.load(ids.by_ref());
            for request in block.requests() {
                turn = (turn + 1) % period;
                match turn {
                    0 => cache.set(request.key, request.value)?,
                    _ => request.check(cache.get(request.key, &mut buffer)?.context("the server has lost a key")?)?,
                }
            }
            Ok(BLOCK_LEN)
        }
    };
    Ok(1000.0 * best_rate(options, 1, prepare)?)
}

fn invalidation(options: &Options, url: &str) -> Result<()> {
    let (near, mut writer) = (Kvcache::open_near(options, url, 64 * MIB)?, Client::open(url)?.get_connection()?);
    let (mut dropped, mut read) = (Vec::new(), Vec::new());
    for round in 0..=WRITES_ELSEWHERE {
        let (value, mut buffer) = (round.to_le_bytes(), [0; 8]);
        let write = redis::cmd("SET").arg("probe").arg(&value[..]).get_packed_command();
        let start = Instant::now();
        writer.send_packed_command(&write)?;
        // The read that brings the new value began just after the last hit on the old one.
        let mut began = start.elapsed();
        while near.get(b"probe", &mut buffer)? != Some(&value) {
            began = start.elapsed();
            ensure!(began < Duration::from_secs(5), "a stale copy was served for seconds");
        }
        read.push(start.elapsed());
        dropped.push(began);
        writer.recv_response()?;
        // Its reply may have been overtaken, and the next round needs a copy to invalidate.
        near.get(b"probe", &mut buffer)?;
    }
    let caption = "Microseconds from when another client sends a write, over 5,000 writes, server on loopback.";
    let mut table = Table::new("Near cache: invalidation", caption, ["Until", "median", "p99", "slowest"]);
    for (name, times) in [("the copy is dropped", &mut dropped[1..]), ("the new value is read", &mut read[1..])] {
        times.sort_unstable();
        let at = |quantile: f64| times[((times.len() - 1) as f64 * quantile) as usize].as_secs_f64() * 1e6;
        table.row([name]).and([0.5, 0.99, 1.0].map(at).map(show_rate));
    }
    table.print();
    Ok(())
}

/// The `redis` crate's blocking connection, which is its fastest for one thread.
struct Direct(Mutex<Connection>);

impl Direct {
    fn query<T: redis::FromRedisValue>(&self, command: &redis::Cmd) -> Result<T> {
        Ok(command.query(&mut *self.0.lock().map_err(|_| anyhow!("a request has panicked"))?)?)
    }
}

impl Cache for Direct {
    fn set(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.query(redis::cmd("SET").arg(key).arg(value).arg("EX").arg(TTL.as_secs()))
    }

    fn get<'b>(&self, key: &[u8], buffer: &'b mut [u8]) -> Result<Option<&'b [u8]>> {
        let value: Option<Vec<u8>> = self.query(redis::cmd("GET").arg(key))?;
        Ok(value.map(|value| crate::subjects::copy_out(&value, buffer)))
    }

    fn contains(&self, key: &[u8]) -> Result<bool> {
        self.query(redis::cmd("EXISTS").arg(key))
    }
}
