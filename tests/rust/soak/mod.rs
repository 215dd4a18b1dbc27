//! Everything at once, from many threads, for `KVCACHE_SOAK_SECONDS`.
//!
//! Time is cut into lives of one cache, every other one with a log. Within a life, threads make
//! every call (`calls`) while others change the settings, take snapshots and keep a replica (`chores`).
//!
//! | Promise | Check |
//! |---|---|
//! | No wrong value | Every value checks itself. No thread reads an older value than it wrote. At the end of a life, the replica and the log equal the cache |
//! | No overshoot | Each millisecond, the kernel's figure for the process against the limits in force; and each cache's own figure |
//! | No leak | A flushed cache is empty. After each life, memory, threads, descriptors and addresses are back |
//! | No hang | A watchdog ends the process if any thread stops making progress |

mod calls;
mod chores;
mod watch;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{env, thread};

use kvcache::Cache;

use crate::support::alone::Holdings;
use crate::support::resident::in_own_process;
use crate::support::*;
use watch::{Tally, Watch};

const CALLERS: usize = 12;
const FIRST_LIMIT: usize = 16 * MIB;
const LARGEST_LIMIT: usize = 48 * MIB;

/// What the threads of one life share.
struct Life<'a> {
    cache: Cache,
    has_log: bool,
    directory: &'a Path,
    watch: &'a Watch,
    is_over: AtomicBool,
}

impl Life<'_> {
    fn goes_on(&self) -> bool {
        !self.is_over.load(SeqCst)
    }
}

/// Calls `visit` with each key and its value, which has been checked.
fn each_entry(cache: &Cache, mut visit: impl FnMut(&[u8], &[u8])) {
    let mut cursor = 0;
    loop {
        let page = cache.scan(cursor, None, 100).unwrap();
        for key in page.keys() {
            cache.get(key).unwrap().inspect(|value| calls::check_entry(key, value)).inspect(|value| visit(key, value));
        }
        cursor = page.cursor();
        if cursor == 0 {
            return;
        }
    }
}

/// The number of keys without a TTL and a sum over them, for each first byte of a key.
type Digest = BTreeMap<u8, (usize, u64)>;

fn digest(cache: &Cache) -> Digest {
    let mut digest = Digest::new();
    each_entry(cache, |key, value| {
        if cache.ttl(key).unwrap() == kvcache::Ttl::Never {
            let (keys, sum) = digest.entry(key[0]).or_default();
            (*keys, *sum) =
                (*keys + 1, sum.wrapping_add(BuildHasherDefault::<DefaultHasher>::new().hash_one((key, value))));
        }
    });
    digest
}

fn live(number: u64, length: Duration, watch: &Watch) {
    let (directory, has_log) = (tempfile::tempdir().unwrap(), number % 2 == 1);
    let open = |maxmemory, log: Option<&str>| {
        let builder = Cache::builder().maxmemory(maxmemory).set("dir", directory.path().display());
        let builder =
            log.into_iter().fold(builder, |builder, log| builder.set("appendonly", "yes").set("appendfilename", log));
        let settings = "appendtimeout 60000; auto-aof-rewrite-min-size 32mb; repl-backlog-size 1gb";
        let is_compressing = cfg!(feature = "compression") && number % 3 != 1;
        let builder = builder.set("compression", if is_compressing { "yes" } else { "no" });
        builder.config(settings).log(watch::complain).build().unwrap()
    };
    let pulse = watch.pulse("the life itself");
    let (mut allowance, mut last_allowance) = (watch.allow(FIRST_LIMIT), watch.allow(0));
    let (cache, is_over) = (open(FIRST_LIMIT, has_log.then_some("log")), AtomicBool::new(false));
    if number % 4 < 2 {
        cache.on_removal(|removal| calls::check_entry(removal.key, removal.value)).unwrap();
    }
    let life = &Life { cache, has_log, directory: directory.path(), watch, is_over };
    let last_state = thread::scope(|scope| {
        let allowance = &mut allowance;
        let seed = |thread: usize| fastrand::Rng::with_seed(number << 8 | thread as u64);
        let callers: [_; CALLERS] = std::array::from_fn(|at| scope.spawn(move || calls::make(life, at, seed(at))));
        let operator = scope.spawn(move || chores::operate(life, allowance, seed(CALLERS)));
        let saver = scope.spawn(move || chores::take_snapshots(life));
        let (settled, is_settled) = std::sync::mpsc::channel();
        let replica = scope.spawn(move || chores::replicate(life, number % 3 == 1, &is_settled));
        for _ in 0..100 {
            thread::sleep(length / 100);
            pulse.beat();
        }
        life.is_over.store(true, SeqCst);
        callers.into_iter().chain([saver, operator]).for_each(|thread| thread.join().unwrap());
        // From here on nothing is evicted, and a feed finds room for its backlog.
        last_allowance.set(2 * LARGEST_LIMIT);
        life.cache.config_set("maxmemory", &(2 * LARGEST_LIMIT).to_string()).unwrap();
        life.cache.config_set("maxmemory-policy", "noeviction").unwrap();
        let last_state = digest(&life.cache);
        settled.send(last_state.clone()).unwrap();
        replica.join().unwrap();
        last_state
    });

    let stats = life.cache.stats().unwrap();
    watch.count(Tally::Evictions, stats.evicted_keys);
    watch.count(Tally::Expiries, stats.expired_keys);
    watch.count(Tally::Moves, stats.compacted_keys);
    watch.count(Tally::Rewrites, stats.journal.aof_rewrites);
    if has_log {
        life.cache.sync_log().unwrap();
        let _allowance = watch.allow(2 * LARGEST_LIMIT);
        std::fs::copy(directory.path().join("log"), directory.path().join("copy")).unwrap();
        assert_eq!(digest(&open(2 * LARGEST_LIMIT, Some("copy"))), last_state, "the log differs from its cache");
    }
    life.cache.flush().unwrap();
    eventually(|| stat(&life.cache, "allocator_allocated") == 0);
    assert_eq!(["keys", "expires", "mem_payload", "held_values"].map(|name| stat(&life.cache, name)), [0; 4]);
}

#[test]
fn no_wrong_value_overshoot_leak_or_hang() {
    in_own_process(|| {
        let seconds = env::var("KVCACHE_SOAK_SECONDS").map_or(4, |seconds| seconds.parse().unwrap());
        let lives = u64::isqrt(seconds).max(2);
        let (started, mut worst_residue) = (Instant::now(), 0);
        let watch = Watch::start();
        // Arenas stay with the process, for later caches. A life has up to four open at once.
        drop([(); 4].map(|()| Cache::builder().maxmemory(LARGEST_LIMIT).build().unwrap()));
        let holdings = Holdings::now();
        for number in 0..lives {
            live(number, Duration::from_secs(seconds) / lives as u32, watch);
            eventually(|| Holdings::now().is_within(holdings));
            worst_residue = watch.assert_nothing_is_left().max(worst_residue);
        }
        eprintln!("soak: {} s, {lives} lives of a cache, {CALLERS} calling threads", started.elapsed().as_secs());
        watch.report(worst_residue);
    });
}
