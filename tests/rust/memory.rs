//! `maxmemory` against the kernel's figure for the process.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use fastrand::Rng;
use kvcache::{Cache, Error, FIGURES, Section};

use crate::support::resident::{Meter, NOISE, in_own_process, process_status};
use crate::support::*;

const LIMIT: usize = 64 * MIB;

/// Values are cut from this, which is never written, so they add nothing to resident memory.
static ZEROS: [u8; 65 * MIB] = [0; _];

/// Writes new keys from `*next` on, with `bytes` of values in all.
fn write(cache: &Cache, next: &mut usize, bytes: usize, mut len: impl FnMut(usize) -> usize) {
    let mut written = 0;
    while written < bytes {
        let len = len(*next);
        cache.set(key(*next), &ZEROS[..len], HOUR).unwrap();
        (*next, written) = (*next + 1, written + len + 20);
    }
}

#[test]
fn the_limit_holds_and_is_used_while_sizes_shift_and_hot_keys_survive() {
    in_own_process(|| {
        let meter = Meter::start();
        let ((cache, _), mut next) = (manual(""), 0);
        meter.assert_within(LIMIT, || {
            write(&cache, &mut next, 2 * LIMIT, |_| 100);
            let hot: Vec<u32> = (next - 300_000..next).step_by(10).map(|id| id as u32).collect();
            let read = |id: u32| cache.touch(key(id as usize)).unwrap();
            let found = hot.iter().filter(|&&id| read(id)).count();
            for len in [400, 1500, 6000, 100] {
                write(&cache, &mut next, 2 * LIMIT, |id| {
                    read(hot[id % hot.len()]);
                    len
                });
                assert!(meter.now() >= LIMIT * 95 / 100, "{} bytes resident after {len}", meter.now());
                assert!(stat(&cache, "mem_payload") >= LIMIT * 64 / 100, "after {len}: {:?}", cache.stats());
                let survivors = count_present(&cache, hot.iter().map(|&id| id as usize));
                assert!(len != 400 || survivors * 10 >= found * 9, "{survivors} of {found} hot keys survived");
            }
        });
    });
}

#[test]
fn an_index_that_grows_in_a_full_cache_costs_each_write_few_evictions() {
    in_own_process(|| {
        let meter = Meter::start();
        let ((cache, _), mut next) = (manual("maxmemory 16mb"), 0);
        meter.assert_within(16 * MIB, || {
            for len in [1000, 100, 0] {
                let mut evicted = stat(&cache, "evicted_keys");
                write(&cache, &mut next, 20 * MIB, |_| {
                    let before = std::mem::replace(&mut evicted, stat(&cache, "evicted_keys"));
                    assert!(evicted - before <= 64, "one write of {len} bytes evicted {}", evicted - before);
                    len
                });
            }
        });
    });
}

#[test]
fn the_index_shrinks_when_few_large_values_replace_many_small_ones() {
    let ((cache, _), mut next) = (manual("maxmemory-policy allkeys-lru"), 0);
    write(&cache, &mut next, LIMIT, |_| 100);
    let index = stat(&cache, "mem_index");
    write(&cache, &mut next, 2 * LIMIT, |_| 6000);
    assert!(stat(&cache, "mem_index") < index / 8, "from {index} to {}", stat(&cache, "mem_index"));
}

#[test]
fn a_parked_reader_holds_back_only_its_own_value() {
    in_own_process(|| {
        let meter = Meter::start();
        let cache = Cache::open("").unwrap();
        cache.set("parked", [7; 1000], None).unwrap();
        let parked = cache.get("parked").unwrap().unwrap();
        cache.delete("parked").unwrap();
        meter.assert_within(LIMIT, || {
            thread::scope(|scope| {
                for writer in 0..16 {
                    let cache = &cache;
                    scope.spawn(move || {
                        for len in [50, 900, 20_000] {
                            write(cache, &mut (writer << 40 | len << 20), LIMIT / 12, |id| len + id % 64);
                        }
                    });
                }
            });
        });
        assert_eq!(*parked, [7; 1000]);
    });
}

#[test]
fn a_large_value_fits_a_full_cache_and_an_oversized_one_evicts_nothing() {
    in_own_process(|| {
        let meter = Meter::start();
        let (cache, _) = manual("");
        meter.assert_within(LIMIT, || {
            write(&cache, &mut 0, LIMIT, |_| 100);
            let keys = cache.len();
            for len in [16 * MIB, LIMIT / 3, LIMIT / 3] {
                cache.set("large", &ZEROS[..len], None).unwrap();
                assert_eq!(cache.get("large").unwrap().unwrap().len(), len);
                assert!(cache.len() > keys / 5, "{} of {keys} keys are left", cache.len());
            }
            let keys = cache.len();
            for len in [LIMIT / 3 + 1, 65 * MIB] {
                assert_eq!(cache.set("large", &ZEROS[..len], None), Err(Error::ValueTooLarge { len, max: LIMIT / 3 }));
            }
            assert_eq!(cache.len(), keys);
        });
    });
}

#[test]
fn when_callers_hold_every_value_a_write_fails_and_says_so() {
    for len in [100, 100 * KIB] {
        let (cache, _) = manual("maxmemory 8mb");
        let mut held = Vec::new();
        let refusal = (0..).find_map(|id| {
            let written = cache.set(key(id), &ZEROS[..len], None);
            held.extend(cache.get_owned(key(id)).unwrap());
            written.err()
        });
        assert!(matches!(refusal, Some(Error::MemoryHeld { bytes }) if bytes > 4 * MIB), "{refusal:?}");
        assert_eq!(count_present(&cache, 0..held.len()), held.len());

        (0..held.len()).for_each(|id| assert!(cache.delete(key(id)).unwrap()));
        cache.tick(HOUR).unwrap();
        assert!(stat(&cache, "mem_held") >= held.len() * len && stat(&cache, "used_memory_rss") <= 8 * MIB);
        assert!(matches!(cache.set("more", &ZEROS[..MIB], None), Err(Error::MemoryHeld { .. })));
        drop(held);
        cache.set("more", &ZEROS[..MIB], None).unwrap();
    }
}

#[test]
fn the_entry_count_recovers_after_a_spell_of_large_values() {
    let ((cache, _), mut next) = (manual(""), 0);
    let counts = [64, 64 * KIB, 64].map(|len| {
        write(&cache, &mut next, 2 * LIMIT, |_| len);
        cache.len()
    });
    assert!(counts[2] * 10 >= counts[0] * 9, "{counts:?}");
}

#[test]
fn memory_comes_back_after_a_flush_and_after_deletes() {
    in_own_process(|| {
        let meter = Meter::start();
        let (cache, mut next) = (Cache::open("maxmemory 128mb").unwrap(), 0);
        write(&cache, &mut next, 64 * MIB, |_| 28);
        cache.flush().unwrap();
        assert!(cache.is_empty());
        eventually(|| meter.now() < 3 * MIB / 2);

        let first = next;
        write(&cache, &mut next, 64 * MIB, |_| 200);
        (first..next).filter(|id| id % 10 != 0).for_each(|id| assert!(cache.delete(key(id)).unwrap()));
        eventually(|| meter.now() < 12 * MIB);
        assert_eq!(count_present(&cache, first..next), cache.len());
    });
}

#[test]
fn ten_thousand_caches_leave_nothing_behind() {
    in_own_process(|| {
        let use_one = |round: usize| {
            let cache = Cache::open(if round.is_multiple_of(10) { "" } else { "maintenance manual" }).unwrap();
            fill(&cache, 0..20, round % 3000);
        };
        use_one(0);
        let (meter, addresses) = (Meter::start(), process_status("VmSize"));
        (0..10_000).for_each(use_one);
        assert!(meter.now() < NOISE, "{} bytes were left", meter.now());
        assert!(process_status("VmSize") < addresses + 256 * KIB);
    });
}

#[test]
fn memory_follows_a_lower_limit_in_small_steps_and_a_higher_one_too() {
    in_own_process(|| {
        let meter = Meter::start();
        let ((cache, clock), mut next) = (manual("maxmemory 128mb"), 0);
        write(&cache, &mut next, 128 * MIB, |_| 100);

        // Writes alone bring it down, and none of them does much of the work.
        cache.config_set("maxmemory", "64mb").unwrap();
        let mut evicted = stat(&cache, "evicted_keys");
        meter.assert_within(128 * MIB, || {
            write(&cache, &mut next, 80 * MIB, |_| {
                let before = std::mem::replace(&mut evicted, stat(&cache, "evicted_keys"));
                assert!(evicted - before <= 64, "one write evicted {}", evicted - before);
                100
            });
        });
        meter.assert_within(64 * MIB, || write(&cache, &mut next, 8 * MIB, |_| 100));

        // One of the old segments is half of this limit.
        cache.config_set("maxmemory", "2mb").unwrap();
        settle(&cache, &clock);
        assert!(meter.now() <= 2 * MIB + NOISE && stat(&cache, "used_memory_rss") <= 2 * MIB, "{:?}", cache.stats());
        assert!(cache.len() > 5000, "{:?}", cache.stats());

        cache.config_set("maxmemory", "32mb").unwrap();
        meter.assert_within(32 * MIB, || write(&cache, &mut next, 40 * MIB, |_| 100));
        assert!(meter.now() > 30 * MIB);
    });
}

#[test]
fn no_write_is_refused_at_any_limit_with_sizes_of_every_kind() {
    for (limit, threads) in [(MIB, 1), (MIB, 8), (8 * MIB, 16), (32 * MIB, 4)] {
        let (cache, _) = manual(&format!("maxmemory {limit}"));
        let start = Barrier::new(threads);
        let churn = |seed: usize| {
            let mut random = Rng::with_seed(seed as u64);
            start.wait();
            for _ in 0..6000 / threads {
                let len = (10.0 * (limit as f64 / 30.0).powf(random.f64().powi(3))) as usize;
                let key = key(random.usize(..2000));
                match random.u8(..10) {
                    0 => _ = cache.delete(key).unwrap(),
                    1 => assert!(matches!(cache.append(key, &ZEROS[..len]), Ok(_) | Err(Error::ValueTooLarge { .. }))),
                    _ => cache.set(key, &ZEROS[..len], None).unwrap(),
                }
            }
        };
        thread::scope(|scope| (0..threads).for_each(|seed| _ = scope.spawn(move || churn(seed))));
        assert!(stat(&cache, "used_memory_rss_peak") <= limit, "{:?}", cache.stats());
    }
}

#[test]
fn an_empty_cache_is_cheap_whatever_its_limit() {
    in_own_process(|| {
        let meter = Meter::start();
        let caches = ["1mb", "500gb", "0", "70%"].map(|limit| {
            let before = meter.now();
            let cache = Cache::open(&format!("maxmemory {limit}")).unwrap();
            cache.set("a", "b", HOUR).unwrap();
            assert!(meter.now() - before < MIB && stat(&cache, "used_memory_rss") < MIB, "{limit}");
            cache
        });
        drop(caches);
    });
}

#[test]
fn the_breakdown_adds_up_to_what_the_kernel_counts_for_two_caches() {
    in_own_process(|| {
        let meter = Meter::start();
        let caches = ["maxmemory 48mb", "maxmemory 16mb; maxmemory-policy allkeys-lru"].map(|config| manual(config).0);
        let mut total = 0;
        for cache in &caches {
            write(cache, &mut 0, LIMIT, |id| id % 700);
            let stats = cache.stats().unwrap();
            let parts = FIGURES.iter().filter(|figure| figure.section == Section::Breakdown);
            assert_eq!(parts.map(|part| part.value(&stats)).sum::<u64>(), stats.used_memory_rss);
            assert_eq!(stats.breakdown.headers, 16 * stats.keys);
            let in_classes: u64 =
                stats.size_classes.iter().map(|class| class.used_bytes() + class.wasted_bytes()).sum();
            assert!(stats.jemalloc.active - in_classes <= 64, "{stats:?}");
            assert_eq!(stats.size_classes.iter().map(|class| class.used).sum::<u64>(), stats.keys);
            total += stats.used_memory_rss as usize;
        }
        assert!(meter.now().abs_diff(total) < NOISE, "the kernel says {}, the caches {total}", meter.now());
    });
}

#[test]
fn without_address_space_opening_fails_clearly() {
    in_own_process(|| {
        let bytes = ((process_status("VmSize") << 10) + 512 * MIB) as libc::rlim_t;
        // SAFETY: the limit is a plain struct, and this process runs nothing else.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: bytes, rlim_max: bytes }) }, 0);
        assert!(matches!(Cache::open("maxmemory 1gb"), Err(Error::AddressSpace { .. })));
        let (cache, _) = manual("maxmemory 16mb");
        write(&cache, &mut 0, 32 * MIB, |_| 100);
        assert!(matches!(cache.config_set("maxmemory", "1gb"), Err(Error::AddressSpace { .. })));

        // With no limit the addresses run out, and the allocation that fails changes nothing.
        cache.config_set("maxmemory", "0").unwrap();
        cache.config_set("maxmemory-policy", "noeviction").unwrap();
        cache.set("kept", "old", None).unwrap();
        let failure = (0..).find_map(|id| cache.set(key(id), &ZEROS[..4 * MIB], None).err());
        assert_eq!(failure, Some(Error::AllocationFailed("an entry")));
        assert_eq!(cache.set("kept", &ZEROS[..60 * MIB], None).err(), failure);
        assert_eq!(&*cache.get("kept").unwrap().unwrap(), b"old");
    });
}

#[test]
fn a_large_write_among_small_writers_evicts_about_its_own_size() {
    for has_listener in [false, true] {
        let (cache, is_done) = (manual("maxmemory 32mb").0, AtomicBool::new(false));
        has_listener.then(|| cache.on_removal(|_| {}).unwrap());
        fill(&cache, 0..500_000, 40);
        let full = cache.len();
        let fewest = thread::scope(|scope| {
            for writer in 1..3 {
                let (cache, is_done) = (&cache, &is_done);
                scope.spawn(move || fill(cache, (writer << 40..).take_while(|_| !is_done.load(Relaxed)), 40));
            }
            let keys_left = (1..4).map(|round| {
                let keys = cache.set("large", &ZEROS[..4 * MIB], None).map(|()| cache.len());
                cache.delete("large").unwrap();
                fill(&cache, round << 20..(round << 20) + 80_000, 40);
                keys.unwrap_or(0)
            });
            let fewest = keys_left.min().unwrap();
            is_done.store(true, Relaxed);
            fewest
        });
        assert!(fewest > full * 3 / 4, "{fewest} of {full} keys were left");
    }
}

#[test]
fn nothing_is_evicted_from_a_cache_that_was_full_and_has_emptied() {
    for extra in 0..16 {
        let (cache, clock) = manual("maxmemory 4mb");
        write(&cache, &mut 0, 6 * MIB + extra * 620, |_| 600);
        // On another thread, so that this one's lane last saw a full cache.
        thread::scope(|scope| _ = scope.spawn(|| (clock.advance(2 * HOUR), settle(&cache, &clock))));
        let evicted = stat(&cache, "evicted_keys");
        [1, 1500, 3000].into_iter().for_each(|len| fill(&cache, [len], len));
        assert_eq!((cache.len(), stat(&cache, "evicted_keys")), (3, evicted));
    }
}

#[test]
fn one_largest_value_can_be_renamed_onto_another() {
    let (cache, _) = manual("maxmemory 12mb");
    cache.set("from", vec![1; 4 * MIB], None).and_then(|()| cache.set("to", &ZEROS[..4 * MIB], None)).unwrap();
    assert_eq!(cache.rename("from", "to"), Ok(true));
    assert_eq!(cache.get("to").unwrap().unwrap()[0], 1);
}

#[cfg(not(feature = "compression"))]
#[test]
fn compression_is_refused_in_a_build_without_it() {
    let refusal = Cache::open("compression yes").unwrap_err().to_string();
    assert!(refusal.contains("without the Cargo feature `compression`"), "{refusal}");
}
