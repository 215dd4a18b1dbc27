//! Entries of every size in one packed heap: held values, large writes, many threads, and alignment.

use std::collections::VecDeque;
use std::sync::Barrier;
use std::thread;

use fastrand::Rng;
use kvcache::{Cache, Error, Policy};

use crate::support::*;

static ZEROS: [u8; 22 * MIB] = [0; _];

fn log_normal(random: &mut Rng, median: f64, sigma: f64, most: usize) -> usize {
    let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
    ((median * (sigma * normal).exp()) as usize).min(most)
}

fn full_of_small_values(config: &str) -> Cache {
    let (cache, _) = manual(config);
    fill(&cache, 0..400_000, 200);
    cache
}

fn together(threads: usize, work: impl Fn(usize) + Sync) {
    let (start, work) = (&Barrier::new(threads), &work);
    let small_stack = || thread::Builder::new().stack_size(256 * KIB);
    thread::scope(|scope| {
        for number in 0..threads {
            small_stack().spawn_scoped(scope, move || (start.wait(), work(number))).unwrap();
        }
    });
}

#[test]
fn a_large_write_among_held_values_costs_about_its_own_size() {
    for policy in ["allkeys-adaptive", "allkeys-lru"] {
        let cache = full_of_small_values(&format!("maxmemory-policy {policy}"));
        let held: Vec<_> = (0..400_000).step_by(100).filter_map(|id| cache.get_owned(key(id)).unwrap()).collect();
        let keys = cache.len();
        cache.set("large", &ZEROS[..20_000_000], None).unwrap();
        let lost = (keys - cache.len()) * 240;
        assert!(lost < 28_000_000, "{lost} bytes of entries made way under {policy}");
        // Nor do small writes then have to do more for their room.
        let moved = stat(&cache, "compacted_keys");
        fill(&cache, 1 << 20..(1 << 20) + 50_000, 200);
        assert!(stat(&cache, "compacted_keys") - moved < 50_000 && stat(&cache, "used_memory_rss_peak") <= 64 * MIB);
        assert!(held.len() > 2000 && held.iter().all(|value| **value == [b'v'; 200]));
        cache.validate().unwrap();
    }
}

#[test]
fn held_values_in_every_page_do_not_make_large_writes_empty_the_cache() {
    let (cache, _) = manual("maxmemory 16mb");
    fill(&cache, 0..100_000, 100);
    let held: Vec<_> = (0..100_000).step_by(10).filter_map(|id| cache.get_owned(key(id)).unwrap()).collect();
    let refusal = (0..20).find_map(|id| cache.set(key(1 << 20 | id), &ZEROS[..100 * KIB], None).err());
    assert!(matches!(refusal, None | Some(Error::MemoryHeld { .. })) && cache.len() > 60_000, "{refusal:?}, {cache:?}");
    drop(held);
    fill(&cache, 0..100, 100 * KIB);
}

#[test]
fn large_writes_at_once_leave_as_many_keys_as_in_turn() {
    let write = |cache: &Cache, id| cache.set(key(1 << 30 | id), &ZEROS[..12_000_000], None).unwrap();
    let (in_turn, at_once) = (full_of_small_values(""), full_of_small_values(""));
    (0..8).for_each(|id| write(&in_turn, id));
    together(8, |id| write(&at_once, id));
    assert!(in_turn.len() > 20_000 && at_once.len() > in_turn.len() * 3 / 4, "{at_once:?} and {in_turn:?}");
}

#[test]
fn no_large_write_of_many_at_once_is_refused() {
    let (cache, _) = manual("");
    together(64, |thread| (0..3).for_each(|id| cache.set(key(thread << 8 | id), &ZEROS[..8_000_000], None).unwrap()));
    cache.validate().unwrap();
}

#[test]
fn many_writers_of_heavy_tailed_sizes_keep_as_much_as_one() {
    for (limit, threads) in [(8 * MIB, 128), (64 * MIB, 1000)] {
        let mean_payload = |writers: usize| {
            let (cache, _) = manual(&format!("maxmemory {limit}"));
            // The cache leaves room for jemalloc's state of each thread that has written, however little.
            let all_have_written = Barrier::new(threads);
            together(threads, |thread| {
                cache.set(key(thread), &ZEROS[..64 * KIB], None).unwrap();
                all_have_written.wait();
            });
            let sums = std::sync::Mutex::new((0, 0));
            together(writers, |thread| {
                let mut random = Rng::with_seed(thread as u64);
                // A few values are much of a small cache, so its mean needs more turnovers.
                for id in 0..64 * MIB / 800 / writers {
                    let len = log_normal(&mut random, 200.0, 2.5, limit / 3);
                    cache.set(key(thread << 32 | id), &ZEROS[..len], None).unwrap();
                    if id % 64 == 63 && stat(&cache, "evicted_keys") > 0 {
                        let (sum, samples) = &mut *sums.lock().unwrap();
                        (*sum, *samples) = (*sum + stat(&cache, "mem_payload"), *samples + 1);
                    }
                }
            });
            cache.validate().unwrap();
            let (sum, samples) = sums.into_inner().unwrap();
            sum / samples
        };
        let (one, many) = (mean_payload(1), mean_payload(threads));
        assert!(many > limit * 5 / 8 && many > one * 9 / 10, "{many} bytes with {threads} threads, and {one} with one");
    }
}

#[test]
fn the_heap_stays_sound_and_full_under_every_policy_and_mix_of_sizes() {
    let policies = [Policy::AllKeysAdaptive, Policy::AllKeysLru, Policy::VolatileTtl, Policy::NoEviction];
    for (seed, (policy, alignment)) in (0..).zip(policies.into_iter().flat_map(|policy| [(policy, 0), (policy, 64)])) {
        let (cache, clock) = manual(&format!("maxmemory 6mb; maxmemory-policy {policy}; value-alignment {alignment}"));
        (seed % 3 == 0).then(|| cache.on_removal(|_| {}).unwrap());
        let (mut random, mut held) = (Rng::with_seed(seed), VecDeque::new());
        for (median, sigma) in [(40.0, 0.8), (13_100.0, 0.0), (200.0, 2.0), (3000.0, 1.0), (10.0, 0.1)] {
            let keys = (24 * MIB as u64 / (median as u64 + 100)) as usize;
            for _ in 0..keys {
                let (key, len) = (key(random.usize(..keys)), log_normal(&mut random, median, sigma, MIB));
                let result = match random.u8(..20) {
                    0..3 => cache.delete(key).map(drop),
                    3 => cache.append(key, &ZEROS[..len / 8]).map(drop),
                    4 => cache.get_owned(key).map(|value| held.extend(value)),
                    _ => cache.set(key, &ZEROS[..len], HOUR),
                };
                held.drain(..held.len().saturating_sub(20));
                let is_expected = policy == Policy::NoEviction && matches!(result, Err(Error::Full { .. }));
                assert!(result.is_ok() || is_expected, "{result:?} under {policy} at {median}");
            }
            cache.validate().unwrap();
            let stats = cache.stats().unwrap();
            let in_entries = stats.breakdown.payload + stats.breakdown.headers + stats.breakdown.rounding;
            assert!(in_entries > 6 * MIB as u64 * 6 / 10, "under {policy} at {median}: {stats:?}");
            assert!(stats.used_memory_rss_peak <= 6 * MIB as u64);
            (policy == Policy::NoEviction).then(|| cache.flush().unwrap());
        }
        held.clear();
        cache.flush().unwrap();
        settle(&cache, &clock);
        assert_eq!((stat(&cache, "allocator_allocated"), cache.validate()), (0, Ok(())));
    }
}

#[test]
fn noeviction_takes_writes_again_in_holes_too_short_for_any_entry() {
    let (cache, _) = manual("maxmemory 8mb; maxmemory-policy noeviction");
    let pairs = (0..).take_while(|id| {
        cache.set(key(2 * id), [1; 1000], None).and(cache.set(key(2 * id + 1), [2; 60], None)).is_ok()
    });
    let pairs = pairs.count();
    (0..pairs).for_each(|id| assert!(cache.delete(key(2 * id + 1)).unwrap()));
    let written = (1 << 20..).take_while(|&id| cache.set(key(id), [3; 500], None).is_ok()).count();
    assert!(written * 536 > pairs * 96 * 2 / 3, "{written} values in the room of {pairs} short ones");
    assert!((0..pairs).all(|id| cache.get(key(2 * id)).unwrap().as_deref() == Some(&[1; 1000])));
}

#[test]
fn a_value_can_be_read_in_place_as_a_struct() {
    for setting in [0, 16, 32, 64] {
        let (cache, _) = manual(&format!("maxmemory 2mb; value-alignment {setting}"));
        let assert_aligned = |value: &[u8]| {
            let alignment = if setting == 0 { 1 << (value.len() | 8).trailing_zeros() } else { setting };
            assert!(value.as_ptr().addr().is_multiple_of(alignment), "{} bytes with {setting}", value.len());
        };
        let mut random = Rng::with_seed(setting as u64);
        for id in 0..30_000 {
            let (key, len) =
                (format!("vec:{}", random.usize(..1 << (id % 40))), log_normal(&mut random, 48.0, 2.0, 200_000));
            match id % 3 {
                0 => {
                    let check = |place: &mut [u8]| {
                        assert_aligned(place);
                        Ok::<_, Error>(())
                    };
                    cache.set_in_place(&key, len, None, check).unwrap()
                }
                1 => cache.set(&key, &ZEROS[..len], None).unwrap(),
                _ => _ = cache.append(&key, &ZEROS[..len / 16]).unwrap(),
            }
            assert_aligned(&cache.get(&key).unwrap().unwrap());
        }
        assert!(stat(&cache, "evicted_keys") > 0);
        cache.validate().unwrap();
    }
    let refusal = Cache::open("value-alignment 24").unwrap_err().to_string();
    assert!(refusal.contains("0, 16, 32 or 64"), "{refusal}");
}

#[test]
fn a_run_of_appends_costs_its_own_bytes_and_leaves_held_values_as_they_were() {
    let cache = full_of_small_values("");
    cache.set("log", &ZEROS[..16 * MIB], None).and_then(|()| cache.append("log", "a")).unwrap();
    let (borrowed, owned) = (cache.get("log").unwrap().unwrap(), cache.get_owned("log").unwrap().unwrap());
    let evicted = stat(&cache, "evicted_keys");
    (0..10_000).for_each(|_| _ = cache.append("log", [b'b'; 100]).unwrap());
    assert!(stat(&cache, "evicted_keys") - evicted < 1000);
    assert_eq!([borrowed.len(), owned.len()], [16 * MIB + 1; 2]);
    let value = cache.get("log").unwrap().unwrap();
    assert!(value.len() == 16 * MIB + 1_000_001 && value[16 * MIB] == b'a' && value.ends_with(&[b'b'; 1_000_000]));
    cache.validate().unwrap();
}
