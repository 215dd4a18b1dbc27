//! What `compression yes` gains and costs, on real values.

use std::fs;
use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rand::distr::Distribution;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use crate::harness::{MIB, Table, best_rate, isolate, show_rate, show_ratio};
use crate::options::Options;
use crate::subjects::kvcache::Kvcache;
use crate::subjects::{Budget, Cache, Goal, Setup, Subject};
use crate::workload::zipf_ids;

const KEY_LEN: usize = 20;
const SKEW: f64 = 0.9;
/// All keys and values would take this many times the limit.
const TIMES_LIMIT: usize = 16;
const HOT_KEYS: usize = 2000;
const ON: &str = "compression yes";

struct Values {
    all: Vec<Vec<u8>>,
    longest: usize,
    mean_payload: usize,
}

/// What a cache has come to under look-aside traffic.
#[derive(serde::Serialize, serde::Deserialize)]
struct Outcome {
    miss_ratio: f64,
    entries: usize,
    /// Millions of requests a second.
    rate: f64,
}

pub fn run(options: &Options) -> Result<()> {
    let values = Values::read(options.values.as_deref())?;
    for limit in [16 * MIB, 64 * MIB].into_iter().filter(|limit| options.wants(&format!("{}mb", limit / MIB))) {
        compare_misses(options, &values, limit)?;
    }
    if options.wants("speed") {
        compare_speed(options, &values)?;
    }
    Ok(())
}

fn key(id: u32) -> [u8; KEY_LEN] {
    let mut key = *b"package:........:v12";
    key[8..12].copy_from_slice(&id.to_le_bytes());
    key
}

impl Values {
    /// One value a line or, without a file, the records of Debian's package index.
    fn read(path: Option<&Path>) -> Result<Self> {
        let output = |command: &mut Command| {
            let output = command.output().with_context(|| format!("cannot run {command:?}; give --values"))?;
            anyhow::Ok(output.stdout)
        };
        let (bytes, separator) = match path {
            Some(path) if path.extension().is_some_and(|it| it == "xz") => {
                (output(Command::new("xz").arg("-dc").arg(path))?, "\n")
            }
            Some(path) => (fs::read(path).with_context(|| path.display().to_string())?, "\n"),
            None => (output(Command::new("apt-cache").arg("dumpavail"))?, "\n\n"),
        };
        let text = String::from_utf8_lossy(&bytes);
        let all: Vec<_> = text.split(separator).filter(|it| !it.is_empty()).map(|it| it.as_bytes().to_vec()).collect();
        ensure!(all.len() >= 1000, "there are only {} values; give --values", all.len());
        let longest = all.iter().map(Vec::len).max().unwrap_or(0);
        Ok(Self { longest, mean_payload: KEY_LEN + all.iter().map(Vec::len).sum::<usize>() / all.len(), all })
    }

    /// Keys share values. A dictionary is under 1% of them, so it gains little by that.
    fn of(&self, id: u32) -> &[u8] {
        &self.all[id as usize * 7919 % self.all.len()]
    }

    /// Reads each key and stores it if it is missing. Returns the misses.
    fn look_aside(&self, cache: &dyn Cache, ids: &[u32]) -> Result<usize> {
        let (mut buffer, mut misses) = (vec![0; self.longest], 0);
        for &id in ids {
            match cache.get(&key(id), &mut buffer)? {
                Some(value) => ensure!(value == self.of(id), "key {id} has the wrong value"),
                None => cache.set(&key(id), self.of(id)).map(|()| misses += 1)?,
            }
        }
        Ok(misses)
    }
}

fn compare_misses(options: &Options, values: &Values, limit: usize) -> Result<()> {
    let keys = (TIMES_LIMIT * limit / values.mean_payload) as u32;
    // Enough to fill the largest cache several times over.
    let ids: Vec<u32> = zipf_ids(keys, SKEW)?.sample_iter(SmallRng::seed_from_u64(1)).take(4 * keys as usize).collect();
    let (warm_up, measured) = ids.split_at(ids.len() / 4 * 3);
    let fit = |subject, bytes, settings: &str| {
        let mut options = options.clone();
        options.config += &format!("\n{settings}");
        let measure = |cache: &dyn Cache, _| {
            let started = Instant::now();
            let miss_ratio = values.look_aside(cache, measured)? as f64 / measured.len() as f64;
            let rate = measured.len() as f64 / started.elapsed().as_secs_f64() / 1e6;
            let entries = (0..keys).map(|id| cache.contains(&key(id)).map(usize::from)).sum::<Result<_>>()?;
            Ok(Outcome { miss_ratio, entries, rate })
        };
        let budget = Budget { subject, goal: Goal::Memory, bytes, mean_payload: values.mean_payload };
        budget.fit(&options, None, |cache| values.look_aside(cache, warm_up), measure)
    };
    let on = fit(Subject::Kvcache, limit, ON)?;
    let rows = [
        ("kvcache", fit(Subject::Kvcache, limit, "")?),
        ("kvcache, twice the limit", fit(Subject::Kvcache, 2 * limit, "")?),
        ("segcache", fit(Subject::Segcache, on.resident, "")?),
        ("quick_cache", fit(Subject::QuickCache, on.resident, "")?),
    ];
    let caption = format!("One thread, look-aside, Zipf {SKEW} over {TIMES_LIMIT} times the limit.");
    let header = ["Subject", "Resident MiB", "Entries", "Misses", "M requests/s"];
    let mut table = Table::new(&format!("Compression in {} MiB", limit / MIB), &caption, header);
    for (name, fitted) in [("kvcache, compression yes", on)].into_iter().chain(rows) {
        let Outcome { miss_ratio, entries, rate } = fitted.result;
        let (resident, misses) = (fitted.resident as f64 / MIB as f64, 100.0 * miss_ratio);
        table.row([
            name.into(),
            format!("{resident:.1}"),
            entries.to_string(),
            format!("{misses:.1}%"),
            show_rate(rate),
        ]);
    }
    table.print();
    Ok(())
}

fn compare_speed(options: &Options, values: &Values) -> Result<()> {
    let limit = 64 * MIB;
    let fitting = (limit / values.mean_payload) as u32;
    let mut noise = vec![0; MIB + values.longest];
    SmallRng::seed_from_u64(1).fill_bytes(&mut noise);

    let hot_reads = |cache: &Kvcache| {
        // The hot keys come first, so they have been compressed by the time that they are read.
        let mut hot: Vec<_> = (0..HOT_KEYS as u32).collect();
        values.look_aside(cache, &Vec::from_iter(0..3 * fitting))?;
        for _ in 0..30 {
            values.look_aside(cache, &hot)?;
            std::thread::sleep(Duration::from_millis(20));
        }
        // In the order in which they were stored, the processor would load each ahead of its read.
        hot.shuffle(&mut SmallRng::seed_from_u64(2));
        best_rate(options, 1, || {
            let (mut buffer, hot) = (vec![0; values.longest], &hot);
            move || {
                hot.iter()
                    .try_for_each(|&id| cache.get(&key(id), &mut buffer).map(|it| _ = black_box(it)))
                    .map(|()| HOT_KEYS)
            }
        })
    };
    let writes = |cache: &Kvcache, is_random: bool| {
        let next = std::sync::atomic::AtomicU32::new(0);
        let write = |count| {
            let first = next.fetch_add(count, std::sync::atomic::Ordering::Relaxed);
            let value =
                |id| if is_random { &noise[id as usize * 64 % MIB..][..values.of(id).len()] } else { values.of(id) };
            (first..first + count).try_for_each(|id| cache.set(&key(id), value(id))).map(|()| count as usize)
        };
        write(10 * fitting)?;
        best_rate(options, 1, || || write(256))
    };
    type Measure<'m> = &'m dyn Fn(&Kvcache) -> Result<f64>;
    let cells: [(_, Measure<'_>); 3] = [
        ("Reads of 2,000 hot keys", &hot_reads),
        ("Writes of random bytes", &|cache| writes(cache, true)),
        ("A flood of writes that compress", &|cache| writes(cache, false)),
    ];
    let caption = "Millions of calls a second, on one thread, in a full cache of 64 MiB.";
    let mut table = Table::new("Compression: speed", caption, ["", "Off", "On", "On ÷ off"]);
    for (name, cell) in cells {
        let rate = |settings| {
            isolate(|| cell(&Kvcache::open(options, Setup::for_speed(limit, values.mean_payload), settings)?))
        };
        // In turns, so that both meet the same noise.
        let (mut off, mut on) = (0.0_f64, 0.0_f64);
        for _ in 0..2 + options.repeat.get() {
            (off, on) = (off.max(rate("")?), on.max(rate(ON)?));
        }
        table.row([name.into(), show_rate(off), show_rate(on), show_ratio(Some(on / off))]);
    }
    table.print();
    Ok(())
}
