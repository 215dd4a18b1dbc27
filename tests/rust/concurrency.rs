//! Many threads on one cache, with values that check themselves.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, thread};

use fastrand::Rng;
use kvcache::Cache;

use crate::support::resident::in_own_process;
use crate::support::sealed::{check, sealed};
use crate::support::*;

fn in_threads(threads: usize, work: impl Fn(usize) + Sync) {
    thread::scope(|scope| {
        let work = &work;
        (0..threads).for_each(|number| _ = scope.spawn(move || work(number)));
    });
}

#[test]
fn lasting_keys_are_never_missed_while_the_index_is_rebuilt_around_them() {
    let (cache, is_done) = (Cache::open("").unwrap(), AtomicBool::new(false));
    let rewrite =
        |id: usize, random: &mut Rng| cache.set(key(id), sealed(id, random.usize(1..=40), random), None).unwrap();
    (0..500).for_each(|id| rewrite(id, &mut Rng::with_seed(0)));
    in_threads(4, |number| {
        let mut random = Rng::with_seed(number as u64);
        if number == 0 {
            for _ in 0..8 {
                fill(&cache, 1000..100_000, 100);
                (1000..100_000).for_each(|id| assert!(cache.delete(key(id)).unwrap()));
            }
            is_done.store(true, Relaxed);
        }
        while !is_done.load(Relaxed) {
            let id = random.usize(..484);
            check(id, &cache.get(key(id)).unwrap().unwrap());
            let batch: [_; 16] = std::array::from_fn(|at| key(id + at));
            cache.get_many(&batch, |at, value| check(id + at, value.unwrap())).unwrap();
            rewrite(id, &mut random);
        }
    });
}

#[test]
fn one_hot_key_and_more_threads_than_cores_lose_no_update() {
    let (cache, _) = manual("");
    in_threads(32, |_| {
        let mut last = 0;
        for _ in 0..5000 {
            let count = cache.incr_by("hot", 1).unwrap();
            let read: i64 = str::from_utf8(&cache.get("hot").unwrap().unwrap()).unwrap().parse().unwrap();
            assert!(last < count && count <= read);
            last = read;
        }
    });
    assert_eq!(cache.incr_by("hot", 0), Ok(160_000));
}

#[test]
fn reads_go_on_while_a_writer_is_stalled_and_do_no_housekeeping() {
    /// Stalls whoever asks the time next, which a write does while it holds the key's lock.
    struct Trap(std::sync::Arc<[AtomicBool; 2]>);
    impl kvcache::Clock for Trap {
        fn monotonic_ms(&self) -> u64 {
            let [is_set, has_sprung] = &*self.0;
            if is_set.swap(false, Relaxed) {
                has_sprung.store(true, Relaxed);
                eventually(|| !has_sprung.load(Relaxed));
            }
            0
        }

        fn unix_ms(&self) -> i64 {
            0
        }
    }
    let trap = std::sync::Arc::new([AtomicBool::new(false), AtomicBool::new(false)]);
    let cache = Cache::builder().config("maintenance manual").clock(Trap(trap.clone())).build().unwrap();
    fill(&cache, 0..200_000, 100);
    cache.set("hot", "old", HOUR).unwrap();
    cache.config_set("maxmemory", "1mb").unwrap();
    while !cache.exists("hot").unwrap() {
        cache.set("hot", "old", HOUR).unwrap();
    }
    let evicted = stat(&cache, "evicted_keys");
    trap[0].store(true, Relaxed);
    thread::scope(|scope| {
        scope.spawn(|| cache.delete("hot").unwrap());
        eventually(|| trap[1].load(Relaxed));
        in_threads(32, |_| (0..10_000).for_each(|_| assert_eq!(&*cache.get("hot").unwrap().unwrap(), b"old")));
        assert_eq!(stat(&cache, "evicted_keys"), evicted);
        trap[1].store(false, Relaxed);
    });
}

#[test]
fn maxkeys_holds_under_many_writers() {
    let (cache, _) = manual("maxkeys 100");
    in_threads(8, |number| {
        for id in 0..20_000 {
            fill(&cache, [number << 20 | id], 10);
            assert!(cache.len() <= 100);
        }
    });
    assert_eq!((cache.len(), stat(&cache, "evicted_keys")), (100, 160_000 - 100));
}

#[test]
fn the_maintenance_thread_is_named_blocks_signals_and_sleeps_until_needed() {
    in_own_process(|| {
        let statuses = || {
            let tasks = fs::read_dir("/proc/self/task").unwrap();
            let statuses = tasks.filter_map(|task| fs::read_to_string(task.unwrap().path().join("status")).ok());
            statuses.filter(|status| status.starts_with("Name:\tkvcache")).collect::<Vec<_>>()
        };
        let field = |name: &str| {
            statuses()[0].lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned())).unwrap()
        };
        let (_without_thread, cache) = (manual(""), Cache::open("hz 100").unwrap());
        fill(&cache, 0..1000, 100);
        eventually(|| statuses().len() == 1);
        let blocked = u64::from_str_radix(&field("SigBlk:"), 16).unwrap();
        assert!(
            [libc::SIGINT, libc::SIGTERM, libc::SIGPIPE, libc::SIGUSR1]
                .iter()
                .all(|signal| blocked >> (signal - 1) & 1 == 1)
        );

        eventually(|| {
            let wakeups = field("voluntary_ctxt_switches:");
            thread::sleep(ms(200));
            field("voluntary_ctxt_switches:") == wakeups
        });
        cache.set("brief", "", ms(20)).unwrap();
        eventually(|| stat(&cache, "expired_keys") == 1);

        // A burst after a quiet spell wakes it once, and then only its timer does.
        cache.config_set("hz", "1").unwrap();
        let wakeups = || field("voluntary_ctxt_switches:").parse::<u64>().unwrap();
        thread::sleep(ms(2300));
        let before = wakeups();
        (0..200).for_each(|_| fill(&cache, 0..1000, 100));
        assert!(wakeups() - before < 50, "{} wake-ups", wakeups() - before);
        drop(cache);
        eventually(|| statuses().is_empty());
    });
}
