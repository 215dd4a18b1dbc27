//! Peeking, iterating, and deleting by prefix.

use std::collections::BTreeMap;

use kvcache::Error;

use crate::support::{HOUR, fill, manual, ms, stat};

#[test]
fn iteration_and_deletion_by_prefix_agree_with_a_map() {
    let ((cache, clock), mut random, mut model) = (manual(""), fastrand::Rng::with_seed(1), BTreeMap::new());
    for _ in 0..30 {
        let mut word = |len| (0..random.usize(..len)).map(|_| b"ab*\0"[random.usize(..4)]).collect::<Vec<_>>();
        let (keys, prefix) = ((0..300).map(|_| word(9)).collect::<Vec<_>>(), word(3));
        for key in keys {
            let (value, is_doomed) = (vec![random.u8(..); 20_000 / random.usize(1..2000)], random.u8(..5) == 0);
            cache.set(&key, &value, is_doomed.then_some(ms(1))).unwrap();
            _ = if is_doomed { model.remove(&key) } else { model.insert(key, value) };
        }
        clock.advance(ms(2));
        let matching = model.extract_if(.., |key, _| key.starts_with(&prefix)).count();
        assert_eq!(cache.delete_prefix(&prefix), Ok(matching as u64));
        let mut items: Vec<_> = cache.iter().flatten().map(|it| (it.key().to_vec(), it.value().to_vec())).collect();
        items.sort();
        assert!(items.iter().map(|(key, value)| (key, value)).eq(&model));
        cache.validate().unwrap();
    }
    cache.config_set("replica", "yes").unwrap();
    assert_eq!(cache.delete_prefix("none"), Err(Error::ReadOnly));
}

#[test]
fn an_iterator_meets_each_key_once_while_the_index_grows() {
    let (cache, _) = manual("");
    (0..500).for_each(|id| cache.set(id.to_string(), "old", None).unwrap());
    let old = cache.iter().flatten().filter(|item| **item.value() == *b"old");
    assert_eq!(old.enumerate().map(|(step, _)| fill(&cache, step * 20..step * 20 + 20, 1)).count(), 500);
}

#[test]
fn peeking_and_iterating_leave_no_trace() {
    let (cache, clock) = manual("maxmemory-policy allkeys-lru");
    cache.set("k", "v", None).unwrap();
    clock.advance(HOUR);
    assert_eq!((&*cache.peek("k").unwrap().unwrap(), cache.iter().count()), (&b"v"[..], 1));
    assert!(cache.peek("other").unwrap().is_none());
    assert_eq!((stat(&cache, "keyspace_hits"), stat(&cache, "keyspace_misses")), (0, 0));
    assert!(cache.idle_time("k").unwrap().unwrap() > HOUR / 2);
}

#[test]
fn a_clone_keeps_the_value_as_it_was_and_outlives_the_cache() {
    let (cache, _) = manual("");
    cache.set("k", [1; 1000], None).unwrap();
    cache.append("k", [1]).unwrap();
    let first = cache.get_owned("k").unwrap().unwrap();
    cache.append("k", [2]).unwrap();
    let second = first.clone();
    assert_eq!(first.as_ptr(), second.as_ptr());
    drop(first);
    assert_eq!(stat(&cache, "held_values"), 1);
    drop(cache);
    assert_eq!(*second.clone(), [1; 1001]);
}
