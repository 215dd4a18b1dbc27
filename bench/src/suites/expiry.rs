//! How soon dead keys are freed, what they cost writers, and how exact LRU is.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use rand::SeedableRng;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;

use crate::harness::{GIB, Table, best_rate, isolate};
use crate::options::Options;
use crate::subjects::kvcache::{Handle, Kvcache, NO_TTL, Status};
use crate::subjects::{Cache, Setup};
use crate::workload::{BLOCK_LEN, Block, Dataset, Shape};

/// A figure, and what else the run showed.
type Outcome = Result<(f64, String)>;

struct Row {
    cell: &'static str,
    about: &'static str,
    measure: fn(&Options) -> Outcome,
}

const ROWS: [Row; 5] = [
    Row {
        cell: "due-few",
        about: "Seconds to free 99% of 100,000 keys due among 2 million",
        measure: |options| free_due_keys(options, 100_000, 2_000_000, false),
    },
    Row {
        cell: "due-all",
        about: "Seconds to free 99% of 1 million keys with one deadline",
        measure: |options| free_due_keys(options, 1_000_000, 100_000, true),
    },
    Row { cell: "dying", about: "Write speed when every key dies by TTL ÷ without TTLs", measure: write_dying_keys },
    Row {
        cell: "lru-5",
        about: "Victims that exact LRU would choose too, 5 samples",
        measure: |options| least_lru_accuracy(options, 5),
    },
    Row {
        cell: "lru-10",
        about: "Victims that exact LRU would choose too, 10 samples",
        measure: |options| least_lru_accuracy(options, 10),
    },
];

/// How long to wait for dead keys to go.
const PATIENCE: Duration = Duration::from_secs(5);
/// Short enough that keys die before the cache fills.
const DYING_TTL_MS: i64 = 20;

pub fn run(options: &Options) -> Result<()> {
    options.require_any(ROWS.iter().map(|row| row.cell))?;
    let header = ["Cell", "Figure", "kvcache", "Note"];
    let mut table = Table::new("Expiry and eviction", "kvcache alone. No dead key is ever read.", header);
    for row in ROWS.iter().filter(|row| options.wants(row.cell)) {
        let (figure, note) = isolate(|| (row.measure)(options)).context(row.cell)?;
        table.row([row.cell, row.about]).and([format!("{figure:.3}"), note]);
    }
    table.print();
    Ok(())
}

/// Seconds from the deadline of `due` keys, scattered among `live` ones, until 99% are freed.
fn free_due_keys(options: &Options, due: u32, live: u32, with_reads: bool) -> Outcome {
    let dataset = Dataset::usual(live + due, GIB);
    let cache = Kvcache::open(options, dataset.setup(), "")?;
    let start = Instant::now();
    dataset.fill(&cache)?;
    // Setting the deadlines takes less time than writing those keys did.
    let lead = start.elapsed() * 2 * due / dataset.entries + Duration::from_millis(200);

    // Exactly `due` ids, evenly spread.
    let is_due = |id: &u32| u64::from(*id) * u64::from(due) % u64::from(dataset.entries) < u64::from(due);
    let deadline = Instant::now() + lead;
    expire_at(&cache, (0..dataset.entries).filter(is_due), SystemTime::now() + lead)?;
    ensure!(Instant::now() < deadline, "the deadline passed before every key had it");
    thread::sleep(deadline - Instant::now());

    let done = AtomicBool::new(!with_reads);
    let live_ids = (0..dataset.entries).filter(|id| !is_due(id));
    thread::scope(|scope| {
        let reader = scope.spawn(|| read_until(&cache, live_ids, &done));
        let held = wait_for_keys(&cache, (live + due / 100).into(), deadline + PATIENCE);
        let seconds = deadline.elapsed().as_secs_f64();
        done.store(true, Relaxed);
        let reads = reader.join().expect("the reader does not panic")?;
        let note = match held?.saturating_sub(live.into()) {
            dead if dead > (due / 100).into() => format!("gave up with {dead} still held"),
            _ if with_reads => format!("{:.1} million reads a second meanwhile", reads as f64 / seconds / 1e6),
            _ => String::new(),
        };
        Ok((seconds, note))
    })
}

fn expire_at(cache: &Kvcache, ids: impl Iterator<Item = u32>, deadline: SystemTime) -> Result<()> {
    type Pexpireat = unsafe extern "C" fn(Handle, *const u8, usize, i64, u32) -> Status;
    // SAFETY: the signature is the header's.
    let pexpireat: Pexpireat = unsafe { cache.function("pexpireat") }?;
    let unix_ms = deadline.duration_since(UNIX_EPOCH)?.as_millis() as i64;
    Block::new(Shape::USUAL).stream(ids, |block| {
        for key in block.requests().map(|request| request.key) {
            // SAFETY: the handle is open, and the pointer comes with its slice's length.
            let status = unsafe { pexpireat(cache.handle(), key.as_ptr(), key.len(), unix_ms, 0) };
            ensure!(cache.check(status)?, "a key that fits was lost");
        }
        Ok(())
    })
}

/// Waits until the cache holds at most `goal` keys, or gives up. Returns how many it holds.
fn wait_for_keys(cache: &Kvcache, goal: u64, give_up: Instant) -> Result<u64> {
    loop {
        let keys = cache.stat(c"keys")?;
        if keys <= goal || Instant::now() > give_up {
            return Ok(keys);
        }
        thread::sleep(Duration::from_millis(1));
    }
}

/// Reads `ids` round and round, and returns how many reads that was.
fn read_until(cache: &Kvcache, ids: impl Iterator<Item = u32> + Clone, done: &AtomicBool) -> Result<usize> {
    let (mut ids, mut block) = (ids.cycle(), Block::new(Shape::USUAL));
    let mut buffer = [0; Shape::USUAL.max_value_len];
    let mut reads = 0;
    while !done.load(Relaxed) && block.load(ids.by_ref()) {
        ensure!(cache.read(&block, &mut buffer)? == 0, "a live key was lost");
        reads += block.len();
    }
    Ok(reads)
}

fn write_dying_keys(options: &Options) -> Outcome {
    let (dying, expired) = write_new_keys(options, DYING_TTL_MS)?;
    let (lasting, _) = write_new_keys(options, NO_TTL)?;
    let note = format!("{dying:.1} against {lasting:.1} million a second; {:.0}% expired", 100.0 * expired);
    Ok((dying / lasting, note))
}

/// The steady rate of writes, and the share of the keys gone that expired.
fn write_new_keys(options: &Options, ttl_ms: i64) -> Result<(f64, f64)> {
    let dataset = Dataset::FULL;
    let cache = Kvcache::open(options, dataset.setup(), "")?;
    let write =
        |block: &Block| block.requests().try_for_each(|request| cache.set_for(request.key, request.value, ttl_ms));
    Block::new(dataset.shape).stream(0..dataset.entries, write)?;
    let next_id = AtomicU32::new(dataset.entries);
    let rate = best_rate(options, 1, || {
        let (mut block, next_id) = (Block::new(dataset.shape), &next_id);
        move || {
            block.load(next_id.fetch_add(BLOCK_LEN as u32, Relaxed)..);
            write(&block).map(|()| BLOCK_LEN)
        }
    })?;
    let (expired, evicted) = (cache.stat(c"expired_keys")?, cache.stat(c"evicted_keys")?);
    Ok((rate, expired as f64 / (expired + evicted).max(1) as f64))
}

/// The least accuracy of three runs that take from milliseconds to seconds.
fn least_lru_accuracy(options: &Options, samples: u32) -> Outcome {
    let quick = lru_accuracy(options, samples, 10_000, Duration::ZERO)?;
    let large = lru_accuracy(options, samples, 1_000_000, Duration::ZERO)?;
    let slow = lru_accuracy(options, samples, 10_000, Duration::from_millis(30))?;
    let note = format!("10,000 keys {quick:.3}, slowly {slow:.3}; a million {large:.3}");
    Ok((quick.min(large).min(slow), note))
}

/// Fills a cache, reads every key in a shuffled order, and adds half as many
/// again. Exact LRU would evict the first half of that order.
fn lru_accuracy(options: &Options, samples: u32, keys: u32, pause: Duration) -> Result<f64> {
    let settings = format!("maxmemory-policy allkeys-lru; maxmemory-samples {samples}");
    let cache = Kvcache::open(options, Setup::Entries(keys as usize), &settings)?;
    let mut block = Block::new(Shape::USUAL);
    let mut buffer = [0; Shape::USUAL.max_value_len];
    let mut order: Vec<u32> = (0..keys).collect();
    order.shuffle(&mut SmallRng::seed_from_u64(2));

    block.stream(0..keys, |block| cache.write(block))?;
    block.stream(order.iter().copied(), |block| {
        thread::sleep(pause);
        ensure!(cache.read(block, &mut buffer)? == 0, "a key that fits was lost");
        Ok(())
    })?;
    let victims = keys / 2;
    block.stream(keys..keys + victims, |block| cache.write(block))?;

    let mut agreed = 0;
    let oldest = order[..victims as usize].iter().copied();
    block.stream(oldest, |block| cache.probe(block, &mut |_, held| agreed += u32::from(!held)))?;
    let evicted = cache.stat(c"evicted_keys")?;
    ensure!(evicted == u64::from(victims), "{victims} inserts evicted {evicted} keys");
    Ok(f64::from(agreed) / f64::from(victims))
}
