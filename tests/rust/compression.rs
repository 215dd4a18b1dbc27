//! Compressing cold values: more of them fit, and no call can tell.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::thread;

use fastrand::Rng;
use kvcache::{Cache, Condition, Error, Expiry, Policy, Update};
use tempfile::tempdir;

use crate::support::resident::{Meter, in_own_process};
use crate::support::*;

/// A JSON record that shrinks about threefold with a dictionary of its own `family`, and by a third without.
/// Its size has a heavy tail.
fn record(family: u64, id: usize) -> Vec<u8> {
    let word = |seed: u64| -> String {
        let mut random = Rng::with_seed(family << 32 | seed);
        (0..random.usize(6..14)).map(|_| random.lowercase()).collect()
    };
    let mut random = Rng::with_seed(id as u64);
    let fields = (8.0 / random.f64().powf(0.6)).min(3000.0) as u64;
    let field = |number| format!("\"{}\":\"{} {}\"", word(number % 40), word(100 + random.u64(..150)), random.u8(..));
    format!("{{{}}}", (0..fields).map(field).collect::<Vec<_>>().join(",")).into_bytes()
}

fn noise(id: usize) -> Vec<u8> {
    let (mut value, mut random) = (record(0, id), Rng::with_seed(id as u64));
    random.fill(&mut value);
    value
}

fn compressing(config: &str) -> (Cache, kvcache::ManualClock) {
    manual(&format!("maxmemory 8mb; compression yes; {config}"))
}

/// Writes records from id `first` on until one is refused or evicted, and returns how many there were before.
fn fill_up(cache: &Cache, first: usize, value: impl Fn(usize) -> Vec<u8>) -> usize {
    let fits = |&id: &usize| cache.set(key(id), value(id), None).is_ok() && stat(cache, "evicted_keys") == 0;
    (first..).take_while(fits).count()
}

#[test]
fn twice_the_values_fit_under_every_policy_before_one_is_lost() {
    let plain = fill_up(&manual("maxmemory 8mb").0, 0, |id| record(1, id));
    for policy in
        [Policy::AllKeysAdaptive, Policy::AllKeysLru, Policy::AllKeysLfu, Policy::VolatileTtl, Policy::NoEviction]
    {
        let (cache, _) = compressing(&format!("maxmemory-policy {policy}"));
        let count = fill_up(&cache, 0, |id| record(1, id));
        assert!(count > 2 * plain, "{count} and {plain} under {policy}: {:?}", cache.stats().unwrap().compression);
        let intact = (0..count).filter(|&id| cache.get(key(id)).unwrap().as_deref() == Some(&record(1, id)));
        assert!(intact.count() + stat(&cache, "evicted_keys") >= count);
        assert!(stat(&cache, "compression_ratio_perc") > 250 && stat(&cache, "compressed_keys_perc") > 80);
        cache.validate().unwrap();
    }
}

#[test]
fn reading_each_value_back_does_not_keep_it_from_being_compressed() {
    let (cache, _) = compressing("");
    for id in 0..22_000 {
        cache.set(key(id), record(1, id), None).and_then(|()| cache.get(key(id))).unwrap().unwrap();
    }
    assert!(stat(&cache, "evicted_keys") == 0 && stat(&cache, "compressed_keys_perc") > 50);
}

#[test]
fn no_call_can_tell_the_difference() {
    for (seed, settings) in (0..).zip(["", "value-alignment 64", "time-to-idle 3600000; maxmemory-policy allkeys-lru"])
    {
        let ((cache, clock), mut random) = (compressing(settings), Rng::with_seed(seed));
        let (model, mut held) = (Arc::new(Mutex::new(HashMap::<Vec<u8>, Vec<u8>>::new())), VecDeque::new());
        let heard = Arc::new(Mutex::new(Vec::new()));
        let sink = heard.clone();
        cache.on_removal(move |it| sink.lock().unwrap().push((it.key.to_vec(), it.value.to_vec(), it.cause))).unwrap();
        for round in 0..90_000 {
            let [id, other] = [(); 2].map(|()| random.usize(..(round + 1).min(35_000)));
            let (key, new) = (key(if round < 35_000 { round } else { id }), record(1, round));
            let mut model = model.lock().unwrap();
            let old = model.get(&key[..]).cloned();
            let mut after = old.clone();
            match if round < 35_000 { 0 } else { random.u8(..13) } {
                0 | 1 => after = cache.set(key, &new, HOUR).map(|()| Some(new)).unwrap(),
                2 => assert_eq!(cache.get(key).unwrap().as_deref(), old.as_deref()),
                3 => held.extend(cache.get_owned(key).unwrap().map(|value| (value, old.clone().unwrap()))),
                4 => {
                    let mut buffer = vec![0; 200_000];
                    assert_eq!(cache.get_into(key, &mut buffer).unwrap().map(|len| &buffer[..len]), old.as_deref());
                }
                5 => cache.get_many(&[key], |_, value| assert_eq!(value, old.as_deref())).unwrap(),
                6 => assert_eq!(cache.get_del(key).unwrap().as_deref(), after.take().as_deref()),
                7 => {
                    after.get_or_insert_default().extend(b"tail");
                    assert_eq!(Some(cache.append(key, "tail").unwrap()), after.as_ref().map(Vec::len));
                }
                8 if let Some(old) = &old => {
                    assert!(!cache.set_if(key, "x", None, Condition::Equals(&old[1..])).unwrap());
                    let (holds, was) = cache.set_get(key, &new, Expiry::Keep, Condition::Equals(old)).unwrap();
                    assert!(holds && was.as_deref() == Some(old));
                    after = Some(new);
                }
                9 if id != other && old.is_some() => {
                    assert!(cache.rename(key, crate::support::key(other)).unwrap());
                    heard.lock().unwrap().retain(|&(.., cause)| cause != kvcache::Cause::Replaced);
                    model.insert(crate::support::key(other).to_vec(), after.take().unwrap());
                }
                10 if old.is_some() => assert_eq!(cache.incr_by(key, 1), Err(Error::NotAnInteger)),
                11 => {
                    let check = |value: Option<&[u8]>| assert_eq!(value, after.take().as_deref());
                    let mut check = Some(check);
                    cache
                        .update(key, |value| Ok::<_, Error>((check.take().unwrap()(value), Update::<&str>::Delete).1))
                        .unwrap();
                }
                _ => {
                    assert_eq!(cache.peek(key).unwrap().as_deref(), old.as_deref());
                    clock.advance(ms(1));
                    cache.tick(ms(0)).unwrap();
                }
            }
            after.map(|value| model.insert(key.to_vec(), value)).unwrap_or_else(|| model.remove(&key[..]));
            for (removed, value, cause) in heard.lock().unwrap().drain(..) {
                let is_evicted = cause == kvcache::Cause::Evicted;
                assert!(Some(value) == if is_evicted { model.remove(&removed) } else { old.clone() }, "{cause:?}");
            }
            for (value, expected) in held.drain(..held.len().saturating_sub(50)) {
                let alignment = if seed == 1 { 64 } else { 1 << (value.len() | 8).trailing_zeros() };
                assert!(*value == expected && value.as_ptr().addr().is_multiple_of(alignment));
            }
        }
        let items = cache.iter().map(|item| item.map(|item| (item.key().to_vec(), item.value().to_vec())).unwrap());
        assert!(items.collect::<HashMap<_, _>>() == *model.lock().unwrap());
        assert!(stat(&cache, "decompressions") > 20_000 && stat(&cache, "evicted_keys") > 0, "{settings}");
        cache.validate().unwrap();
    }
}

#[test]
fn hot_values_become_plain_again_and_stay_so() {
    let (cache, clock) = compressing("");
    (0..22_000).for_each(|id| cache.set(key(id), record(1, id), None).unwrap());
    let read_hot = || (0..300).for_each(|id| assert!(cache.get(key(id * 7)).unwrap().is_some()));
    for _ in 0..12 {
        read_hot();
        settle(&cache, &clock);
    }
    let decompressions = stat(&cache, "decompressions");
    for id in 22_000..24_000 {
        cache.set(key(id), record(1, id), None).unwrap();
        (id % 10 == 0).then(read_hot);
    }
    assert!(stat(&cache, "decompressions") - decompressions < 300 && stat(&cache, "expansions") > 200);
    assert_eq!(stat(&cache, "evicted_keys"), 0);
}

#[test]
fn dictionaries_follow_the_values_are_few_and_go_with_a_flush() {
    let (cache, clock) = compressing("maxmemory-policy allkeys-lru");
    for (family, id) in (1..=12).flat_map(|family| (0..25_000).map(move |id| (family, id))) {
        let kept = |family| key((family as usize) << 20);
        cache.set(key((family as usize) << 20 | id), record(family, id), None).unwrap();
        if id % 500 == 0 {
            // One key of each family outlives the rest.
            (1..=family).for_each(|family| _ = cache.touch(kept(family)).unwrap());
            settle(&cache, &clock);
        }
    }
    assert!(stat(&cache, "compression_ratio_perc") > 230 && stat(&cache, "compression_dictionaries") <= 5);
    cache.validate().unwrap();
    cache.flush().unwrap();
    settle(&cache, &clock);
    assert_eq!(
        ["compression_dictionaries", "compressed_keys", "compressed_bytes"].map(|name| stat(&cache, name)),
        [0; 3]
    );
}

#[test]
fn what_does_not_compress_is_left_alone_and_does_not_hide_what_does() {
    let (cache, _) = compressing("");
    (0..60_000).for_each(|id| cache.set(key(id), noise(id), None).unwrap());
    assert!(stat(&cache, "compressions") < 100 && stat(&cache, "compressed_keys") == 0);
    let before = cache.len();
    (0..60_000).for_each(|id| {
        cache.set(key(1 << 20 | id), if id % 4 == 0 { noise(id) } else { record(1, id) }, None).unwrap()
    });
    assert!(cache.len() > before * 3 / 2, "{cache:?} after {before}");
}

#[test]
fn a_flood_of_writes_evicts_instead_until_reads_or_time_have_earned_more() {
    let (cache, clock) = compressing("");
    let values: Vec<_> = (0..5000).map(|id| record(1, id)).collect();
    let flood = |ids: std::ops::Range<usize>| {
        let before = stat(&cache, "compressions");
        ids.for_each(|id| cache.set(key(id), &values[id % values.len()], None).unwrap());
        stat(&cache, "compressions") - before
    };
    assert!((30_000..100_000).contains(&flood(0..200_000)));
    assert_eq!(flood(200_000..210_000), 0);
    (0..3000).for_each(|_| assert!(cache.touch(key(209_999)).unwrap()));
    assert!(flood(210_000..220_000) > 300);
    clock.advance(ms(1000));
    assert!(flood(220_000..230_000) > 5000);
}

#[test]
fn the_limit_holds_with_threads_and_held_copies() {
    in_own_process(|| {
        // zstd's code is paged in by its first use.
        fill_up(&compressing("").0, 0, |id| record(1, id));
        let (values, meter): (Vec<_>, _) = ((0..4000).map(|id| record(id as u64 / 2000, id)).collect(), Meter::start());
        let cache = Cache::open("maxmemory 16mb; compression yes").unwrap();
        let work = |thread: u64| {
            let (mut random, mut held) = (Rng::with_seed(thread), VecDeque::new());
            for round in 0..60_000 {
                let id = (random.f64().powi(3) * 200_000.0) as usize;
                let value = &values[id % 2000 + round / 30_000 * 2000];
                match cache.get_owned(key(id)).unwrap() {
                    Some(found) => held.push_back(found),
                    None => cache.set(key(id), value, None).unwrap(),
                }
                held.drain(..held.len().saturating_sub(300));
                (round % 50 == 0).then(|| cache.delete(key(id)).unwrap());
            }
        };
        meter
            .assert_within(16 * MIB, || thread::scope(|scope| (0..4).for_each(|it| _ = scope.spawn(move || work(it)))));
        assert!(stat(&cache, "compressed_keys_perc") > 50 && stat(&cache, "used_memory_rss_peak") <= 16 * MIB);
        cache.validate().unwrap();
    });
}

#[test]
fn held_copies_count_towards_the_limit() {
    let (cache, _) = compressing("maxmemory-policy noeviction");
    let (count, mut held) = (fill_up(&cache, 0, |id| record(1, id)), Vec::new());
    let refusal = (0..count).find_map(|id| cache.get_owned(key(id)).map(|value| held.push(value)).err());
    assert!(matches!(refusal, Some(Error::MemoryHeld { .. })) && stat(&cache, "used_memory_rss") <= 8 * MIB);
    // A read into the caller's buffer needs no room, and neither does a GETDEL lose the key for lack of it.
    assert_eq!(cache.get_into(key(0), &mut [0; 100_000]), Ok(Some(record(1, 0).len())));
    assert!(cache.get_del(key(held.len())).is_ok() || cache.exists(key(held.len())).unwrap());
    held.clear();
    assert!(cache.get_owned(key(1)).unwrap().is_some());
}

#[test]
fn a_cache_that_is_full_of_compressed_values_reopens_whole() {
    for (files, policy) in ["dbfilename dump.rdb", "appendonly yes"]
        .into_iter()
        .flat_map(|it| [(it, "noeviction"), (it, "allkeys-adaptive")])
    {
        for families in [1, 4] {
            let directory = tempdir().unwrap();
            let settings = format!("dir {}; {files}; maxmemory-policy {policy}", directory.path().display());
            let (cache, clock) = compressing(&settings);
            // Each family gets a dictionary of its own, which the file does not have.
            let value = |id: usize| record(if id < 12_000 { 0 } else { (id / 4000 - 2).min(families - 1) as u64 }, id);
            for id in 0..45_000 {
                let _ = cache.set(key(id), value(id), None);
                (id % 1000 == 0).then(|| settle(&cache, &clock));
            }
            let ids: Vec<_> = (0..45_000).filter(|&id| cache.exists(key(id)).unwrap()).collect();
            assert!(
                ids.len() < 45_000 && stat(&cache, "compressed_keys_perc") > 80,
                "{:?}",
                cache.stats().unwrap().compression
            );
            drop(cache);
            let (cache, _) = compressing(&settings);
            assert_eq!(cache.len(), ids.len(), "{files}, {policy}, {families}");
            assert!(ids.into_iter().all(|id| cache.peek(key(id)).unwrap().as_deref() == Some(&value(id))));
            cache.validate().unwrap();
        }
    }
}

#[test]
fn long_and_repetitive_values_are_compressed_too() {
    let (cache, _) = compressing("maxmemory 64mb; maxmemory-policy noeviction");
    let page = |id: usize| {
        if id.is_multiple_of(2) { vec![0; 200_000] } else { record(1, id).repeat(1000)[..100_000].to_vec() }
    };
    (0..1500).for_each(|id| cache.set(key(id), page(id), None).unwrap());
    assert!((0..1500).all(|id| cache.get(key(id)).unwrap().as_deref() == Some(&page(id))));
    cache.validate().unwrap();
}

#[test]
fn a_limit_that_is_too_small_is_refused_with_the_reason() {
    let refusal = Cache::open("maxmemory 2mb; compression yes").unwrap_err().to_string();
    assert!(refusal.contains("compression") && refusal.contains("at least 4mb"), "{refusal}");
    let cache = Cache::open("maxmemory 4mb; compression yes").unwrap();
    assert!(cache.config_set("maxmemory", "3mb").unwrap_err().to_string().contains("at least 4mb"));
}
