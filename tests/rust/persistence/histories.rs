//! Whatever happened to a cache, and however full it is, closing and opening gives the same keys.

use std::collections::VecDeque;
use std::path::Path;

use fastrand::Rng;
use kvcache::{Cache, Error, ExpireIf, Expiry, ManualClock};
use tempfile::tempdir;

use super::{Contents, assert_same, contents, on, rebooted};
use crate::support::{HOUR, MIB, fill, key, ms, stat};

const FILES: [&str; 4] = [
    "dbfilename dump.rdb",
    "appendonly yes",
    "appendonly yes; appendfsync no; auto-aof-rewrite-min-size 256kb",
    "appendonly yes; dbfilename dump.rdb; save 1 100",
];
const POLICIES: [&str; 4] = ["noeviction", "allkeys-adaptive", "allkeys-lru", "volatile-ttl"];

/// Each tenfold of length is a quarter as likely as the one before.
fn heavy_tailed(random: &mut Rng, most: usize) -> usize {
    ((20.0 / random.f64().powf(1.66)) as usize - 20).min(most)
}

/// Runs random commands until about `bytes` have been written. Some values stay held for a while.
fn live_through(cache: &Cache, clock: &ManualClock, random: &mut Rng, bytes: usize, largest: usize) {
    let (mut written, mut held, keys) = (0, VecDeque::new(), bytes / 300 + 1);
    while written < bytes {
        // A few keys get most of the appends and overwrites.
        let [key, other] =
            [(); 2].map(|()| if random.u8(..4) == 0 { random.usize(..8) } else { random.usize(..keys) }.to_string());
        let mut value = vec![0; heavy_tailed(random, largest)];
        random.fill(&mut value);
        written += value.len() + 50;
        let ttl = if random.bool() { ms(random.u64(1..3000)) } else { HOUR };
        let result = match random.u32(..10_000) {
            0 => cache.flush(),
            1..4 if stat(cache, "aof_enabled") == 1 => cache.start_log_rewrite(),
            1..6000 => cache.set(key, value, random.choice([Expiry::Never, Expiry::Keep, Expiry::After(ttl)]).unwrap()),
            6000..7500 => cache.append(key, value).map(drop),
            7500..8200 => cache.delete(key).map(drop),
            8200..8600 => cache.rename(key, other).map(drop),
            8600..9000 => cache.expire(key, ttl, ExpireIf::ALWAYS).map(drop),
            9000..9300 => cache.persist(key).map(drop),
            9300..9900 => cache.get(key).map(|value| held.extend(value)),
            _ => {
                clock.advance(ms(100));
                cache.tick(ms(1)).map(drop)
            }
        };
        held.drain(..held.len().saturating_sub(8));
        let is_refusal =
            |error: &_| matches!(error, Error::Full { .. } | Error::MemoryHeld { .. } | Error::ValueTooLarge { .. });
        assert!(result.as_ref().err().is_none_or(is_refusal), "{result:?}");
    }
}

/// Three lives of one cache.
fn check_history(seed: u64, directory: &Path) {
    let (mut random, mut clock, mut expected) = (Rng::with_seed(seed), ManualClock::new(), Contents::new());
    let (files, policy) = (FILES[seed as usize % 4], POLICIES[seed as usize / 4 % 4]);
    let limit = random.usize(1..=4) * MIB;
    eprintln!("seed {seed}: maxmemory {limit}; maxmemory-policy {policy}; {files}");
    for life in 0..=3 {
        let builder = on(&clock, files).set("dir", directory.display()).set("maxmemory-policy", policy);
        let cache = builder.maxmemory(limit).set("hash-seed", 1 + 4 * seed + life).build().unwrap();
        assert_same(&contents(&cache), &expected);
        cache.validate().unwrap();
        if life < 3 {
            let bytes = limit * random.choice([1, 5, 10, 30]).unwrap() / 10;
            live_through(&cache, &clock, &mut random, bytes, limit / 3);
            expected = contents(&cache);
            drop(cache);
            clock = rebooted(&clock, ms(0));
        }
    }
}

#[test]
fn random_histories_at_any_fullness_come_back_whole_under_the_same_settings() {
    (0..48).for_each(|seed| check_history(seed, tempdir().unwrap().path()));
}

#[test]
fn a_full_cache_with_one_large_value_comes_back_whole() {
    for (files, policy) in FILES[..2].iter().flat_map(|files| POLICIES[..2].iter().map(move |policy| (files, policy))) {
        let (directory, clock) = (tempdir().unwrap(), ManualClock::new());
        let open = || {
            on(&clock, files).set("dir", directory.path().display()).set("maxmemory-policy", policy).build().unwrap()
        };
        let cache = open();
        fill(&cache, 0..27_000, 1000);
        fill(&cache, [1 << 20], 20_000_000);
        let _ = (27_000..50_000).try_for_each(|id| cache.set(key(id), [0; 1000], None));
        let keys = cache.len();
        drop(cache);
        assert_eq!(open().len(), keys, "{files}, {policy}");
    }
}

#[test]
fn a_log_whose_past_is_larger_than_the_limit_gives_back_all_that_is_left() {
    for policy in &POLICIES[..2] {
        let (directory, clock) = (tempdir().unwrap(), ManualClock::new());
        let builder = || on(&clock, FILES[1]).set("dir", directory.path().display()).set("maxmemory-policy", policy);
        let cache = builder().build().unwrap();
        live_through(&cache, &clock, &mut Rng::with_seed(1), 20 * MIB, 100_000);
        let unwanted: Vec<_> = contents(&cache).into_keys().filter(|key| !key.ends_with(b"00")).collect();
        unwanted.iter().for_each(|key| _ = cache.delete(key).unwrap());
        let expected = contents(&cache);
        drop(cache);
        assert_same(&contents(&builder().maxmemory(6 * MIB).build().unwrap()), &expected);
    }
}
