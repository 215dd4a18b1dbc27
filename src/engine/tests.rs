//! Random commands against a plain map, on indexes that only a test can set up.

use std::collections::BTreeMap;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config as Cases, RngSeed, TestRunner};

use crate::base::clock::Timebase;
use crate::base::config::Config;
use crate::base::error::Result;
use crate::engine::{Cause, Change, Engine, Journal, JournalStats, SnapshotStats};
use crate::{Cache, Clock, Condition, ExpireIf, Expiry, ManualClock, Outcome, Ttl};

#[derive(Clone, Debug)]
enum Command {
    /// So many keys from this one, to make the index grow.
    Fill(u16, u16, Option<u8>),
    /// To make it shrink.
    Clear(u16, u16),
    Set(u16, u16, Option<u8>),
    SetIfAbsent(u16, u16),
    SetKeepingTtl(u16, u16),
    Append(u16, u8),
    Rename(u16, u16),
    Expire(u16, u8),
    Persist(u16),
    Read(u16),
    Wait(u8),
    Tick,
    Flush,
}

fn command(keys: u16) -> impl Strategy<Value = Command> {
    let (key, len, ttl) = (move || prop_oneof![0..8_u16, 0..keys], || 0..300_u16, || prop::option::of(1..100_u8));
    prop_oneof![
        3 => (key(), 0..keys, ttl()).prop_map(|(first, count, ttl)| Command::Fill(first, count, ttl)),
        3 => (key(), 0..keys).prop_map(|(first, count)| Command::Clear(first, count)),
        8 => (key(), len(), ttl()).prop_map(|(key, len, ttl)| Command::Set(key, len, ttl)),
        3 => (key(), len()).prop_map(|(key, len)| Command::SetIfAbsent(key, len)),
        3 => (key(), len()).prop_map(|(key, len)| Command::SetKeepingTtl(key, len)),
        3 => (key(), any::<u8>()).prop_map(|(key, len)| Command::Append(key, len)),
        4 => (key(), key()).prop_map(|(from, to)| Command::Rename(from, to)),
        3 => (key(), 0..100_u8).prop_map(|(key, ttl)| Command::Expire(key, ttl)),
        2 => key().prop_map(Command::Persist),
        8 => key().prop_map(Command::Read),
        3 => (0..40_u8).prop_map(Command::Wait),
        2 => Just(Command::Tick),
        1 => Just(Command::Flush),
    ]
}

/// Lengths from 0 to 40 bytes, so that each way of comparing keys is used.
fn key(id: u16) -> Vec<u8> {
    if id == 0 { Vec::new() } else { format!("{id:_>width$}", width = usize::from(id % 41)).into_bytes() }
}

struct Pair {
    cache: Cache,
    clock: ManualClock,
    model: BTreeMap<Vec<u8>, (Vec<u8>, Option<u64>)>,
    writes: u8,
}

impl Pair {
    fn new(rig: impl Fn(&mut Engine)) -> Self {
        let (mut config, clock) = (Config::new().unwrap(), ManualClock::new());
        config.apply("maintenance manual; hash-seed 7").unwrap();
        let mut engine = Engine::new(config, Some(Box::new(clock.clone())), None).unwrap();
        rig(&mut engine);
        Self { cache: Cache::around(engine).unwrap(), clock, model: BTreeMap::new(), writes: 0 }
    }

    fn value(&mut self, len: u16) -> Vec<u8> {
        self.writes = self.writes.wrapping_add(1);
        (0..len).map(|at| at as u8 ^ self.writes).collect()
    }

    fn set(&mut self, id: u16, len: u16, ttl: Option<u8>) {
        let value = self.value(len);
        self.cache.set(key(id), &value, ttl.map(|ms| Duration::from_millis(ms.into()))).unwrap();
        self.model.insert(key(id), (value, ttl.map(|ms| self.clock.monotonic_ms() + u64::from(ms))));
    }

    fn run(&mut self, command: Command) {
        let (cache, now) = (self.cache.clone(), self.clock.monotonic_ms());
        match command {
            Command::Fill(first, count, ttl) => (first..first + count).for_each(|id| self.set(id, id % 90, ttl)),
            Command::Clear(first, count) => (first..first + count)
                .for_each(|id| assert_eq!(cache.delete(key(id)).unwrap(), self.model.remove(&key(id)).is_some())),
            Command::Set(id, len, ttl) => self.set(id, len, ttl),
            Command::SetIfAbsent(id, len) => {
                let (value, is_absent) = (self.value(len), !self.model.contains_key(&key(id)));
                assert_eq!(cache.set_if(key(id), &value, None, Condition::Absent), Ok(is_absent));
                self.model.entry(key(id)).or_insert((value, None));
            }
            Command::SetKeepingTtl(id, len) => {
                let value = self.value(len);
                cache.set(key(id), &value, Expiry::Keep).unwrap();
                self.model.entry(key(id)).or_default().0 = value;
            }
            Command::Append(id, len) => {
                let tail = self.value(len.into());
                let (value, _) = self.model.entry(key(id)).or_default();
                value.extend(&tail);
                assert_eq!(cache.append(key(id), tail), Ok(value.len()));
            }
            Command::Rename(from, to) => {
                let moved = self.model.remove(&key(from));
                assert_eq!(cache.rename(key(from), key(to)), Ok(moved.is_some()));
                self.model.extend(moved.map(|moved| (key(to), moved)));
            }
            Command::Expire(id, ms) => {
                let old = self.model.remove(&key(id));
                let expected = if old.is_some() { Outcome::Changed } else { Outcome::Missing };
                assert_eq!(cache.expire(key(id), Duration::from_millis(ms.into()), ExpireIf::ALWAYS), Ok(expected));
                self.model
                    .extend(old.filter(|_| ms > 0).map(|(value, _)| (key(id), (value, Some(now + u64::from(ms))))));
            }
            Command::Persist(id) => {
                let expected = match self.model.get_mut(&key(id)).map(|(_, deadline)| deadline.take()) {
                    None => Outcome::Missing,
                    Some(None) => Outcome::Unchanged,
                    Some(Some(_)) => Outcome::Changed,
                };
                assert_eq!(cache.persist(key(id)), Ok(expected));
            }
            Command::Read(id) => self.check(&key(id)),
            Command::Wait(ms) => {
                self.clock.advance(Duration::from_millis(ms.into()));
                self.model.retain(|_, (_, deadline)| deadline.is_none_or(|at| at >= now + u64::from(ms)));
            }
            Command::Tick => {
                cache.validate().unwrap();
                cache.tick(Duration::MAX).unwrap();
                let stats = cache.stats().unwrap();
                let payload: usize = self.model.iter().map(|(key, (value, _))| key.len() + value.len()).sum();
                let expires = self.model.values().filter(|(_, deadline)| deadline.is_some()).count();
                let figures = [stats.keys, stats.expires, stats.breakdown.payload].map(|figure| figure as usize);
                assert_eq!(figures, [self.model.len(), expires, payload]);
            }
            Command::Flush => {
                cache.flush().unwrap();
                self.model.clear();
            }
        }
    }

    fn check(&self, key: &[u8]) {
        let expected = self.model.get(key);
        assert_eq!(self.cache.get(key).unwrap().as_deref(), expected.map(|(value, _)| &value[..]));
        let left = |deadline: u64| Ttl::Expires(Duration::from_millis(deadline - self.clock.monotonic_ms()));
        assert_eq!(self.cache.ttl(key), Ok(expected.map_or(Ttl::Missing, |(_, at)| at.map_or(Ttl::Never, left))));
    }

    fn check_everything(&self) {
        let keys: Vec<_> = self.model.keys().cloned().collect();
        let compare = |at: usize, value: Option<&[u8]>| assert_eq!(value, Some(&self.model[&keys[at]].0[..]));
        self.cache.get_many(&keys, compare).unwrap();
        let (mut scanned, mut cursor) = (Vec::new(), Some(0));
        while let Some(page) = cursor.map(|cursor| self.cache.scan(cursor, None, 10).unwrap()) {
            scanned.extend(page.keys().iter().map(|key| key.to_vec()));
            cursor = Some(page.cursor()).filter(|&cursor| cursor != 0);
        }
        scanned.sort();
        assert_eq!(scanned, keys);
    }
}

fn agrees_with_the_model(keys: u16, rig: impl Fn(&mut Engine)) {
    let cases = Cases { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Cases::default() };
    let verdict = TestRunner::new(cases).run(&prop::collection::vec(command(keys), 1..120), |commands| {
        let mut pair = Pair::new(&rig);
        commands.into_iter().for_each(|command| pair.run(command));
        pair.check_everything();
        pair.run(Command::Tick);
        Ok(())
    });
    verdict.unwrap();
}

#[test]
fn commands_agree_with_a_map_while_the_index_grows_and_shrinks() {
    agrees_with_the_model(3000, |_| {});
}

#[test]
fn and_when_every_key_has_the_same_hash() {
    agrees_with_the_model(150, |engine| engine.index.rig(0, usize::MAX));
}

#[test]
fn and_when_buckets_overflow_with_wide_and_narrow_references_mixed() {
    agrees_with_the_model(1500, |engine| {
        let segment = engine.heap.add_segment(1 << 20, false).unwrap();
        let first_block = segment.address();
        engine.heap.set_aside(segment);
        let reach = first_block - engine.heap.space().base().addr().get() + 100_000;
        engine.index.rig(0xff << 56 | 0x1f, reach);
    });
}

#[test]
fn colliding_keys_stay_within_the_limit() {
    let Pair { cache, .. } = Pair::new(|engine| engine.index.rig(0, usize::MAX));
    cache.config_set("maxmemory", "1mb").unwrap();
    for id in 0..4000 {
        cache.set(key(id), [0; 500], None).unwrap();
    }
    let stats = cache.stats().unwrap();
    assert!(stats.evicted_keys > 2000 && stats.keys > 500 && stats.used_memory_rss <= 1 << 20, "{stats:?}");
}

#[test]
fn a_journal_may_skip_only_the_removals_that_a_recorded_deadline_implies() {
    struct Causes(Sender<Cause>);

    impl Journal for Causes {
        fn admit(&self, _: usize) -> Result<()> {
            Ok(())
        }

        fn record(&self, change: Change<'_>, _: &Timebase) {
            if let Change::Removed { cause, .. } = change {
                self.0.send(cause).unwrap();
            }
        }

        fn settle(&self) -> Result<()> {
            Ok(())
        }

        fn settles_on_disk(&self) -> bool {
            false
        }

        fn adopt(&self, _: &Config) {}

        fn stats(&self) -> (JournalStats, SnapshotStats) {
            Default::default()
        }
    }

    let (Pair { cache, clock, .. }, (sender, causes)) = (Pair::new(|_| {}), channel());
    assert!(cache.engine.journal.set(Box::new(Causes(sender))).is_ok());
    cache.set("commanded", "", Duration::from_secs(60)).unwrap();
    cache.expire("commanded", Duration::ZERO, ExpireIf::ALWAYS).unwrap();
    cache.set("due", "", Duration::from_secs(1)).unwrap();
    clock.advance(Duration::from_secs(2));
    cache.engine.expire_all().unwrap();
    assert_eq!(causes.try_iter().collect::<Vec<_>>(), [Cause::Deleted, Cause::Expired]);
}

/// A sweep remembers a victim by its address and hash. By the time it is evicted, a large block may be another key's.
#[test]
fn a_large_entry_is_not_taken_for_an_earlier_one_at_its_address() {
    let cache = Pair::new(|_| ()).cache;
    cache.set("large", vec![0; 1 << 20], Expiry::Never).unwrap();
    let index = &cache.engine.index;
    let key = index.key(b"large");
    let mut chain = index.lock(key.hash);
    let (address, in_same_bucket) = (chain.seek_key(key).unwrap().address(), key.hash ^ 1 << 40);
    assert!(chain.seek_address(in_same_bucket, address).is_none());
    assert!(chain.seek_address(key.hash, address).is_some());
}

#[test]
fn the_table_of_held_values_shrinks_while_a_few_are_still_held() {
    let cache = Pair::new(|_| ()).cache;
    (0..50_000).for_each(|id| cache.set(key(id), "value", Expiry::Never).unwrap());
    let before = cache.stat("mem_buffers").unwrap();
    let mut held: Vec<_> = cache.iter().map(Result::unwrap).collect();
    assert!(cache.stat("mem_buffers").unwrap() > before + (1 << 20));
    held.truncate(1000);
    assert!(cache.stat("mem_buffers").unwrap() < before + (256 << 10));
}
