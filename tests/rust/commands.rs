//! The commands' edges. Their everyday results are checked against a model, and against Valkey.

use std::collections::HashSet;
use std::time::{Duration, SystemTime};

use kvcache::{Cache, Condition, Error, ExpireIf, Expiry, MAX_KEY_LEN, Outcome, Policy, Ttl};

use crate::support::*;

fn value(cache: &Cache, key: &str) -> Option<Vec<u8>> {
    cache.get(key).unwrap().map(|value| value.to_vec())
}

#[test]
fn keys_and_values_may_be_empty_or_as_long_as_the_limits_say() {
    let (cache, _) = manual("");
    let longest = vec![b'k'; MAX_KEY_LEN];
    cache.set("", "", None).unwrap();
    cache.set(&longest, "v", None).unwrap();
    assert_eq!((cache.get_into("", &mut []), cache.get_into(&longest, &mut [0])), (Ok(Some(0)), Ok(Some(1))));

    let (too_long, refusal) =
        (vec![b'k'; MAX_KEY_LEN + 1], Some(Error::KeyTooLarge { len: MAX_KEY_LEN + 1, max: MAX_KEY_LEN }));
    assert_eq!(cache.set(&too_long, "v", None).err(), refusal);
    assert_eq!(cache.get(&too_long).err(), refusal);
    assert_eq!(cache.rename("", &too_long).err(), refusal);
    assert_eq!(cache.get_many(&[&longest, &too_long], |_, _| unreachable!()).err(), refusal);
    assert_eq!(cache.len(), 2);
}

#[test]
fn a_refused_call_leaves_the_value_and_ttl_as_they_were() {
    let (cache, _) = manual("maxmemory 2mb; maxmemory-policy noeviction");
    cache.set("k", "old", HOUR).unwrap();
    let full = (0..).find_map(|id| cache.set(key(id), [0; 200], None).err());
    assert_eq!(full, Some(Error::Full { limit: "maxmemory", policy: Policy::NoEviction }));
    let keys = cache.len();

    assert_eq!(cache.set("k", vec![0; 500 * KIB], None).err(), full);
    assert_eq!(cache.append("k", vec![0; 500 * KIB]).err(), full);
    assert_eq!(cache.set("k", "new", Duration::ZERO), Err(Error::InvalidTtl { ms: 0 }));
    assert_eq!(cache.set("k", "new", Duration::MAX), Err(Error::TimeOutOfRange));
    assert_eq!(cache.get_ex("k", SystemTime::UNIX_EPOCH).err(), Some(Error::InvalidTtl { ms: 0 }));
    assert_eq!(cache.expire("k", Duration::from_secs(1 << 40), ExpireIf::ALWAYS), Err(Error::TimeOutOfRange));
    assert!(matches!(cache.expire("k", ms(5), ExpireIf::GT | ExpireIf::LT), Err(Error::InvalidArgument(_))));
    assert_eq!(cache.incr_by("k", 1), Err(Error::NotAnInteger));
    assert_eq!(cache.get_into("k", &mut [0; 2]), Err(Error::BufferTooSmall { needed: 3, given: 2 }));
    assert_eq!(cache.set_in_place("k", 1, None, |_| Err(Error::Forked)).ok(), None);
    assert_eq!(
        (value(&cache, "k"), cache.ttl("k"), cache.len()),
        (Some(b"old".to_vec()), Ok(Ttl::Expires(HOUR)), keys)
    );

    // Deleting and changing a TTL need no memory, and what a delete frees can be used again.
    assert_eq!(cache.expire(key(0), HOUR, ExpireIf::NX), Ok(Outcome::Changed));
    // Enough keys that the tenth left over exceeds the page or two by which the index and metadata move.
    (0..1000).for_each(|id| assert!(cache.delete(key(id)).unwrap()));
    fill(&cache, 0..900, 200);
}

#[test]
fn a_write_never_makes_room_by_evicting_its_own_key() {
    let (cache, _) = manual("maxmemory 4mb; maxmemory-policy allkeys-lru");
    cache.set("log", vec![b'a'; MIB], HOUR).unwrap();
    fill(&cache, 0..2000, 1000);
    assert_eq!(cache.append("log", "b"), Ok(MIB + 1));
    assert_eq!(cache.ttl("log"), Ok(Ttl::Expires(HOUR)));
}

#[test]
fn a_value_is_there_straight_after_its_write_under_every_policy() {
    for &policy in Policy::ALL.iter().filter(|&&policy| policy != Policy::NoEviction) {
        for limit in ["maxmemory 1mb", "maxkeys 1", "maxkeys 50"] {
            let (cache, _) = manual(&format!("{limit}; maxmemory-policy {policy}"));
            for id in 0..10_000_usize {
                cache.set(key(id), id.to_le_bytes().repeat(20), HOUR).unwrap();
                assert_eq!(cache.get(key(id)).unwrap().unwrap()[..8], id.to_le_bytes(), "{policy}, {limit}");
            }
        }
    }
}

#[test]
fn a_borrowed_or_owned_value_outlives_its_key_and_an_owned_one_the_cache() {
    let (cache, clock) = manual("maxmemory 2mb");
    (0..20_u8).for_each(|id| cache.set([id], [id; 300], None).unwrap());
    let borrowed: Vec<_> = (0..20_u8).map(|id| cache.get([id]).unwrap().unwrap()).collect();
    let owned = cache.get_owned([3]).unwrap().unwrap();
    cache.flush().unwrap();
    fill(&cache, 0..20_000, 281);
    settle(&cache, &clock);
    borrowed.iter().zip(0..).for_each(|(value, id)| assert_eq!(**value, [id; 300]));
    drop(borrowed);
    drop(cache);
    std::thread::spawn(move || assert_eq!(*owned, [3; 300])).join().unwrap();
}

#[test]
fn the_visitor_of_a_batch_may_call_the_cache() {
    let (cache, _) = manual("");
    let items: Vec<_> = (0..40).map(|id| (key(id), [id as u8; 30], Expiry::Never)).collect();
    cache.set_many(&items, |_, result| result.unwrap());
    let (keys, mut seen) = ((0..40).map(key).collect::<Vec<_>>(), 0);
    let visit = |position: usize, outer: Option<&[u8]>| {
        cache.get_many(&keys[position..=position], |_, inner| assert_eq!(inner, outer)).unwrap();
        (0..200).for_each(|_| cache.set(keys[position], [0xff; 30], None).unwrap());
        assert_eq!(outer, Some(&[position as u8; 30][..]));
        seen += 1;
    };
    cache.get_many(&keys, visit).unwrap();
    assert_eq!(seen, 40);
}

#[test]
fn a_scan_returns_each_lasting_key_once_while_the_index_grows_and_shrinks() {
    let (cache, _) = manual("");
    (0..3000).for_each(|id| cache.set(format!("lasting:{id}"), "", None).unwrap());
    let (mut seen, mut cursor) = (HashSet::new(), 0);
    for page_number in 0.. {
        let page = cache.scan(cursor, Some(b"lasting:*"), 100).unwrap();
        page.keys().iter().for_each(|key| assert!(seen.insert(key.to_vec()), "{key:?} came twice"));
        cursor = page.cursor();
        match page_number % 8 {
            _ if cursor == 0 => break,
            0 => fill(&cache, 0..30_000, 0),
            4 => (0..30_000).for_each(|id| _ = cache.delete(key(id)).unwrap()),
            _ => {}
        }
    }
    assert_eq!(seen.len(), 3000);
}

#[test]
fn flushes_in_quick_succession_never_bring_a_key_back() {
    let (cache, _) = manual("");
    fill(&cache, 0..300_000, 0);
    for round in 0..70 {
        cache.flush().unwrap();
        assert_eq!((cache.len(), count_present(&cache, (round..300_000).step_by(1000))), (0, 0));
        assert_eq!(cache.set_if("k", "v", None, Condition::Absent), Ok(true));
    }
}

#[test]
fn info_has_redis_names() {
    let (cache, _) = manual("");
    cache.set("a", "1", HOUR).unwrap();
    assert_eq!((cache.exists("a"), cache.exists("b")), (Ok(true), Ok(false)));
    let info = cache.info().unwrap();
    for line in [
        "maxmemory_human:64.00M",
        "maxmemory_policy:allkeys-adaptive",
        "used_memory_dataset:2",
        "keyspace_hits:1",
        "keyspace_misses:1",
        "db0:keys=1,expires=1,avg_ttl=3600000",
    ] {
        assert!(info.lines().any(|actual| actual == line), "no {line} in\n{info}");
    }
}

#[test]
fn maintenance_evicts_nothing_from_a_cache_within_its_limit() {
    let (cache, clock) = manual("maxmemory 4mb");
    for id in 0..30_000 {
        fill(&cache, [id], [3000, 100, 0][id / 10_000]);
        let evicted = stat(&cache, "evicted_keys");
        clock.advance(ms(10));
        cache.tick(HOUR).unwrap();
        assert_eq!(stat(&cache, "evicted_keys"), evicted);
    }
}
