//! What each policy chooses.

use std::time::Duration;

use fastrand::Rng;
use kvcache::{Cache, Error, ExpireIf, Policy};

use crate::support::*;

fn touch_all(cache: &Cache, ids: impl IntoIterator<Item = usize>) -> usize {
    ids.into_iter().filter(|&id| cache.touch(key(id)).unwrap()).count()
}

#[test]
fn maxkeys_is_exact_with_one_eviction_for_each_insert() {
    let (cache, clock) = manual("maxkeys 1000");
    for id in 0..5000 {
        fill(&cache, [id, id], 10);
        assert_eq!((cache.len(), stat(&cache, "evicted_keys")), (1000.min(id + 1), id.saturating_sub(999)));
    }
    assert_eq!((cache.rename(key(4999), "renamed"), stat(&cache, "evicted_keys")), (Ok(true), 4000));
    cache.config_set("maxkeys", "10").unwrap();
    settle(&cache, &clock);
    assert_eq!(cache.len(), 10);
    cache.config_set("maxmemory-policy", "noeviction").unwrap();
    assert_eq!(cache.set("more", "", None), Err(Error::Full { limit: "maxkeys", policy: Policy::NoEviction }));
}

#[test]
fn sampled_lru_mostly_chooses_what_exact_lru_would() {
    const KEYS: usize = 20_000;
    for (samples, least_percent) in [(5, 88), (10, 96)] {
        let (cache, _) = manual(&format!("maxkeys {KEYS}; maxmemory-policy allkeys-lru; maxmemory-samples {samples}"));
        let mut order: Vec<_> = (0..KEYS).collect();
        fill(&cache, 0..KEYS, 10);
        Rng::with_seed(1).shuffle(&mut order);
        touch_all(&cache, order.iter().copied());
        fill(&cache, KEYS..KEYS * 3 / 2, 10);
        let agreed = KEYS / 2 - count_present(&cache, order[..KEYS / 2].iter().copied());
        assert!(agreed * 100 >= KEYS / 2 * least_percent, "{agreed} of {} with {samples} samples", KEYS / 2);
    }
}

#[test]
fn the_lru_clock_outlives_its_24_bits_without_making_old_keys_new() {
    for has_ticks in [true, false] {
        let (cache, _) = manual("maxkeys 200; maxmemory-policy allkeys-lru; maxmemory-samples 64");
        fill(&cache, 0..200, 10);
        // Each touch is a tick in so small a cache: the last ones come just as the stamps wrap.
        for _ in 0..16 {
            touch_all(&cache, std::iter::repeat_n(199, (1 << 20) - 20));
            has_ticks.then(|| cache.tick(HOUR).unwrap());
        }
        touch_all(&cache, 100..200);
        touch_all(&cache, std::iter::repeat_n(199, 500));
        fill(&cache, 200..280, 10);
        assert_eq!(count_present(&cache, 100..280), 180);
    }
}

#[test]
fn lrm_counts_writes_and_ttl_changes_but_not_reads() {
    let (cache, _) = manual("maxkeys 3000; maxmemory-policy allkeys-lrm; maxmemory-samples 20");
    fill(&cache, 0..3000, 10);
    fill(&cache, 0..1000, 10);
    (1000..2000).for_each(|id| _ = cache.expire(key(id), HOUR, ExpireIf::ALWAYS).unwrap());
    touch_all(&cache, 2000..3000);
    fill(&cache, 3000..3800, 10);
    assert_eq!(count_present(&cache, 0..2000), 2000);
}

#[test]
fn the_lfu_counter_grows_as_in_redis_table() {
    let table = [(0, [104, 255, 255, 255]), (1, [18, 49, 255, 255]), (10, [10, 18, 142, 255]), (100, [8, 11, 49, 143])];
    for (factor, counters) in table {
        let (cache, _) = manual(&format!("maxmemory-policy allkeys-lfu; lfu-log-factor {factor}"));
        for (hits, expected) in [100, 1000, 100_000, 1_000_000].into_iter().zip(counters) {
            let counter = |id: usize| {
                cache.delete(key(id)).unwrap();
                fill(&cache, [id], 1);
                touch_all(&cache, std::iter::repeat_n(id, hits - 1));
                f64::from(cache.frequency(key(id)).unwrap().unwrap())
            };
            let (mean, expected) = ((0..5).map(counter).sum::<f64>() / 5.0, f64::from(expected));
            assert!((mean - expected).abs() <= 2.0 + expected * 0.1, "{mean} after {hits} hits at factor {factor}");
        }
    }
}

#[test]
fn the_lfu_counter_decays_survives_an_overwrite_and_decides_eviction() {
    let (cache, clock) = manual("maxkeys 1000; maxmemory-policy allkeys-lfu; lfu-log-factor 0; lfu-decay-time 2");
    fill(&cache, 0..1000, 1);
    (0..20).for_each(|_| _ = touch_all(&cache, 0..100));
    fill(&cache, [0], 2);
    assert_eq!(cache.frequency(key(0)), Ok(Some(26)));
    clock.advance(Duration::from_secs(7 * 60));
    assert_eq!(cache.frequency(key(0)), Ok(Some(23)));
    assert_eq!((cache.rename(key(0), key(1)), cache.frequency(key(1))), (Ok(true), Ok(Some(5))));
    fill(&cache, 1000..10_000, 1);
    assert_eq!(count_present(&cache, 2..100), 98);
    assert!(matches!(cache.idle_time(key(2)), Err(Error::NotTracked { .. })));
}

#[test]
fn idle_time_is_close_over_a_day() {
    let (cache, clock) = manual("maxmemory-policy allkeys-lru");
    for id in 0..8640 {
        fill(&cache, [id], 1);
        clock.advance(Duration::from_secs(10));
    }
    for id in (0..8640).step_by(7) {
        let (idle, exact) = (cache.idle_time(key(id)).unwrap().unwrap().as_secs() as usize, 10 * (8640 - id));
        assert!(idle.abs_diff(exact) <= exact / 8, "{idle} s, not {exact}");
    }
    assert_eq!((cache.touch(key(0)), cache.idle_time(key(0))), (Ok(true), Ok(Some(Duration::ZERO))));
    assert!(matches!(cache.frequency(key(0)), Err(Error::NotTracked { .. })));
}

#[test]
fn volatile_policies_find_rare_ttls_and_refuse_when_there_are_none() {
    for &policy in Policy::ALL.iter().filter(|policy| policy.is_volatile()) {
        let (cache, _) = manual(&format!("maxkeys 200000; maxmemory-policy {policy}"));
        (0..200_000).for_each(|id| cache.set(key(id), "", (id % 10_000 == 0).then_some(HOUR)).unwrap());
        fill(&cache, 200_000..200_020, 0);
        assert_eq!((count_present(&cache, (0..200_000).step_by(10_000)), stat(&cache, "evicted_keys")), (0, 20));
        let refusal = cache.set("one more", "", HOUR).unwrap_err();
        assert_eq!(refusal.to_string(), format!("the cache is at maxkeys, and no key has a TTL for {policy} to evict"));
    }
}

#[test]
fn volatile_ttl_takes_the_soonest_deadlines() {
    let (cache, _) = manual("maxkeys 5000; maxmemory-policy volatile-ttl");
    (0..5000).for_each(|id| cache.set(key(id), "", HOUR + ms(id as u64)).unwrap());
    fill(&cache, 5000..6000, 0);
    assert!(count_present(&cache, 0..2000) < 1050);
}

#[test]
fn random_eviction_takes_old_and_new_alike() {
    let (cache, _) = manual("maxkeys 10000; maxmemory-policy allkeys-random");
    fill(&cache, 0..12_000, 0);
    assert!(count_present(&cache, 0..5000).abs_diff(count_present(&cache, 5000..10_000)) < 150);
}

#[test]
fn after_any_change_of_policy_the_new_one_keeps_what_is_used_from_then_on() {
    let keeps_hot_keys =
        [Policy::AllKeysAdaptive, Policy::AllKeysLru, Policy::AllKeysLfu, Policy::VolatileLru, Policy::VolatileLfu];
    for &before in Policy::ALL {
        for &after in Policy::ALL.iter().filter(|&&after| after != before) {
            let (cache, _) = manual(&format!("maxkeys 2000; maxmemory-policy {before}; lfu-log-factor 0"));
            let write = |id: usize| cache.set(key(id), "", HOUR);
            (0..2000).for_each(|id| write(id).unwrap());
            (0..3).for_each(|_| _ = touch_all(&cache, 1800..2000));
            cache.config_set("maxmemory-policy", after.name()).unwrap();
            for id in 2000..4000 {
                touch_all(&cache, (0..200).filter(|_| id % 200 == 0));
                assert_eq!(write(id).is_ok(), after != Policy::NoEviction);
            }
            assert_eq!(cache.len(), 2000);
            let hot = count_present(&cache, 0..200);
            assert!(!keeps_hot_keys.contains(&after) || hot >= 195, "{hot} hot keys after {before} to {after}");
        }
    }
}

/// Misses of a look-aside cache of 2,000 keys under the adaptive policy, and under LRU.
fn misses(requests: impl Iterator<Item = usize> + Clone) -> [usize; 2] {
    ["allkeys-adaptive", "allkeys-lru"].map(|policy| {
        let (cache, _) = manual(&format!("maxkeys 2000; maxmemory-policy {policy}"));
        requests.clone().filter(|&id| !cache.touch(key(id)).unwrap()).map(|id| fill(&cache, [id], 1)).count()
    })
}

#[test]
fn the_adaptive_policy_resists_loops_and_scans() {
    let [adaptive, lru] = misses((0..3000).cycle().take(300_000));
    assert!(adaptive < 150_000 && lru > 280_000, "loop: {adaptive} and {lru}");
    // One request in four is for a thousand keys that LRU just fails to keep.
    let [adaptive, lru] = misses((0..400_000).map(|at| if at % 4 == 0 { at / 4 % 1000 } else { 1000 + at }));
    assert!(adaptive < 310_000 && lru > 390_000, "scan: {adaptive} and {lru}");
}

#[test]
fn the_adaptive_policy_soon_gives_nearly_all_of_a_small_cache_to_a_loop() {
    // At best each pass but the first hits 2,000 times.
    let [adaptive, _] = misses((0..8000).cycle().take(21 * 8000));
    let share_of_best = (21 * 8000 - adaptive) as f64 / (20.0 * 2000.0);
    assert!(share_of_best > 0.86, "{share_of_best}");
}

#[test]
fn the_adaptive_policy_follows_a_working_set_that_moves_after_long_steady_traffic() {
    let mut random = Rng::with_seed(1);
    let mut requests: Vec<_> = (0..300_000).map(|_| 20_000_f64.powf(random.f64()) as usize).collect();
    let before = misses(requests.iter().copied());
    requests.extend((0..4 * 32_000).map(|at| 20_000 + at / 32_000 * 1600 + random.usize(..1600)));
    let after = misses(requests.iter().copied());
    let [adaptive, lru] = [0, 1].map(|policy| after[policy] - before[policy]);
    assert!(adaptive * 100 <= lru * 125, "{adaptive} and {lru}");
}

#[test]
fn the_adaptive_policy_lets_go_of_small_entries_that_nobody_reads() {
    let (cache, _) = manual("maxmemory 8mb");
    let (small, hot) = (0..40_000, (0..40_000).step_by(10));
    fill(&cache, small.clone(), 100);
    for round in 0..64 {
        touch_all(&cache, hot.clone());
        fill(&cache, 40_000 + round * 250..40_000 + (round + 1) * 250, 1500);
    }
    let (all, hot) = (count_present(&cache, small), count_present(&cache, hot));
    assert!(hot > 3900 && all - hot < 400, "{hot} hot keys among {all}");
}

#[test]
fn the_adaptive_policy_prefers_small_entries_that_are_as_popular() {
    let (cache, _) = manual("maxmemory 4mb");
    let mut random = Rng::with_seed(1);
    for id in std::iter::repeat_with(|| random.usize(..10_000)).take(200_000) {
        if !cache.touch(key(id)).unwrap() {
            fill(&cache, [id], if id < 5000 { 50 } else { 5000 });
        }
    }
    assert!(count_present(&cache, 0..5000) > 4 * count_present(&cache, 5000..10_000));
}

#[test]
fn a_victim_is_found_when_every_draw_is_won_by_an_entry_that_has_to_stay() {
    let (volatile, zeros) = ("maxmemory-policy volatile-ttl", vec![0; 2_700_000]);
    let policies =
        [String::new(), format!("{volatile}; maxmemory-eviction-pool 0"), format!("{volatile}; maxmemory-samples 64")];
    for (policy, seed) in policies.iter().flat_map(|policy| (1..13).map(move |seed| (policy, seed))) {
        for is_held in [false, true] {
            let (cache, _) = manual(&format!("maxmemory 8mb; hash-seed {seed}; {policy}"));
            cache.set("first", &zeros, HOUR).unwrap();
            cache.set("second", &zeros[100_000..], 2 * HOUR).unwrap();
            cache.set("tiny", "0123456789", 3 * HOUR).unwrap();
            let _held = is_held.then(|| cache.get_owned("first").unwrap());
            let result = cache.set(if is_held { "third" } else { "first" }, &zeros, HOUR);
            assert_eq!(result, Ok(()), "seed {seed}, held {is_held}, {policy}");
            assert!(!cache.exists("second").unwrap());
        }
    }
}
