//! Any sequence of calls on a cache that is too small for them, with values held and loads under way.
//! No read may find a wrong or a dead value, no held value may change, and `Cache::validate` has to pass.

#![no_main]

mod model;

use std::collections::BTreeSet;
use std::time::Duration;

use kvcache::{Begun, Cache, Error, Loaded, ManualClock, PendingLoad, Result};
use libfuzzer_sys::arbitrary::Unstructured;
use model::Model;

const MOST_CALLS: usize = 60;
/// A read cannot make room for the table of held values, so only this many are sure to fit in the limit's margin.
const MOST_HELD: usize = 100;
/// One call writes no more than this, which is enough to fill the cache.
const BYTES_PER_FILL: usize = 1 << 20;
const POLICIES: [&str; 6] =
    ["allkeys-adaptive", "allkeys-adaptive", "allkeys-lru", "allkeys-lfu", "volatile-ttl", "noeviction"];

struct Draw<'d>(Unstructured<'d>);

impl Draw<'_> {
    fn byte(&mut self) -> u8 {
        self.0.arbitrary().unwrap_or(0)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    /// Up to 128 KiB, with as many in each doubling.
    fn len(&mut self) -> usize {
        (usize::from(self.byte()) << (self.byte() % 13)) >> 3
    }

    fn ttl(&mut self) -> Option<u64> {
        self.pick(&[None, None, Some(1), Some(50), Some(5000)])
    }

    /// Every so many keys of a family.
    fn keys(&mut self) -> impl Iterator<Item = String> + use<> {
        let (family, first) = (self.pick(&["a", "ab", "a-key-of-more-than-32-bytes-with-it"]), self.byte() % 8);
        let (step, count) = (self.pick(&[1, 1, 2, 3, 16]), self.pick(&[1, 1, 1, 10, 100, 600]));
        (usize::from(first)..).step_by(step).take(count).map(move |number| format!("{family}{number}"))
    }
}

/// What a write came to, unless there was no room for it.
fn if_room<T>(result: Result<T>) -> Option<T> {
    match result {
        Err(Error::Full { .. } | Error::MemoryHeld { .. } | Error::ValueTooLarge { .. }) => None,
        result => Some(result.unwrap()),
    }
}

/// An owned value or a borrowed one.
type AnyValue<'c> = Box<dyn AsRef<[u8]> + 'c>;

struct Run<'c> {
    draw: Draw<'c>,
    cache: &'c Cache,
    clock: ManualClock,
    model: Model,
    alignment: usize,
    /// Values, and what they have to stay.
    held: Vec<(AnyValue<'c>, Vec<u8>)>,
    loads: Vec<PendingLoad>,
    writes: u8,
}

impl<'c> Run<'c> {
    /// It differs from those written just before it, so that a stray copy shows.
    fn value(&mut self, len: usize) -> Vec<u8> {
        self.writes = self.writes.wrapping_add(1);
        vec![self.writes; len]
    }

    #[track_caller]
    fn check(&self, key: &str, found: Option<&[u8]>) {
        self.model.check(key, found, || self.cache.stat("evicted_keys").unwrap() > 0);
        assert!(found.is_none_or(|value| value.as_ptr().addr().is_multiple_of(self.alignment)));
    }

    fn call(&mut self) {
        let cache = self.cache;
        match self.draw.byte() % 20 {
            0..6 => self.write(),
            6..8 => {
                for key in self.draw.keys() {
                    cache.delete(&key).unwrap();
                    self.model.delete(&key);
                }
            }
            8..11 => self.read(),
            11 => {
                let (period, mut turn) = (self.draw.pick(&[1, 2, 8]), 0);
                self.check_held();
                self.held.retain(|_| (turn += 1, turn % period != 0).1);
            }
            12 => {
                let prefix = self.draw.pick(&["", "a1", "ab", "a-", "b"]);
                let keys = cache.iter().filter(|item| item.as_ref().unwrap().key().starts_with(prefix.as_bytes()));
                assert_eq!(keys.count() as u64, cache.delete_prefix(prefix).unwrap());
                self.model.delete_prefix(prefix);
            }
            13 => self.draw.keys().take(10).for_each(|key| self.begin_load(key)),
            14 => self.end_load(),
            15 => self.change_a_setting(),
            16 => _ = cache.tick(Duration::from_millis(self.draw.pick(&[0, 1000]))).unwrap(),
            17 => {
                let ms = self.draw.pick(&[1, 20, 60, 6000]);
                self.clock.advance(Duration::from_millis(ms));
                self.model.now += ms;
            }
            18 => self.check_everything(),
            _ => {
                cache.flush().unwrap();
                self.model.delete_prefix("");
            }
        }
    }

    fn write(&mut self) {
        let (lens, ttl, way) = ([self.draw.len(), self.draw.len()], self.draw.ttl(), self.draw.byte() % 4);
        let keys = self.draw.keys().take(BYTES_PER_FILL / (1 + lens[0].max(lens[1])));
        for (key, len) in keys.zip(lens.into_iter().cycle()) {
            // An empty value would not show whether an append has found it.
            let (value, expiry) = (self.value(len + 1), ttl.map(Duration::from_millis));
            let fill = |place: &mut [u8]| {
                place.copy_from_slice(&value);
                Ok(())
            };
            let written = match way {
                0 => if_room(self.cache.append(&key, &value)).map(|len| self.model.append(&key, &value, len)),
                1 => if_room(self.cache.set_in_place(&key, value.len(), expiry, fill)),
                _ => if_room(self.cache.set(&key, &value, expiry)),
            };
            match written {
                Some(()) if way > 0 => self.model.set(&key, value, ttl),
                Some(()) => {}
                // Whether a refused write counts as using its key is not promised.
                None => return self.cache.delete(&key).map(|_| self.model.delete(&key)).unwrap(),
            }
        }
    }

    fn read(&mut self) {
        let (cache, way, holds) = (self.cache, self.draw.byte() % 3, self.draw.pick(&[false, true]));
        for key in self.draw.keys() {
            let value: Option<AnyValue<'c>> = match way {
                0 => cache.peek(&key).unwrap().map(|value| Box::new(value) as _),
                1 => cache.get(&key).unwrap().map(|value| Box::new(value) as _),
                _ => cache.get_owned(&key).unwrap().map(|value| Box::new(value) as _),
            };
            self.check(&key, value.as_deref().map(AsRef::as_ref));
            let Some(value) = value else { continue };
            (way > 0).then(|| self.model.note_use(&key));
            let copy = (holds && self.held.len() < MOST_HELD).then(|| (*value).as_ref().to_vec());
            self.held.extend(copy.map(|copy| (value, copy)));
        }
    }

    fn begin_load(&mut self, key: String) {
        // The model follows one load of a key at a time.
        if let Some(&may_store) = self.model.loads.get(&key) {
            return assert!(
                !may_store || matches!(self.cache.begin_load(&key, |_| ()), Ok(Begun::Joined | Begun::Ready(_)))
            );
        }
        let load = match if_room(self.cache.begin_load(&key, |_| ())) {
            Some(Begun::Ready(Some(value))) => {
                self.check(&key, Some(&value));
                return self.model.note_use(&key);
            }
            Some(Begun::Ready(None)) => return assert!(self.model.last_value(&key).is_none()),
            Some(Begun::Refresh(stale, load)) => (assert!(self.model.last_value(&key) == Some(&stale)), load).1,
            Some(Begun::Load(load)) => (self.check(&key, None), load).1,
            Some(Begun::Joined) => panic!("there was no load to join"),
            None => return,
        };
        self.model.loads.insert(key, true);
        self.loads.push(load);
    }

    fn end_load(&mut self) {
        let Some(load) = self.loads.pop() else { return };
        let (key, len, ttl) = (String::from_utf8(load.key().to_vec()).unwrap(), self.draw.len(), self.draw.ttl());
        let (value, expiry) = (self.value(len + 1), ttl.map(Duration::from_millis));
        let (may_store, stale) = (self.model.loads.remove(&key).unwrap(), self.draw.pick(&[0, 100]));
        let answer = match self.draw.byte() % 4 {
            0 => return,
            1 => Loaded::not_found(expiry),
            _ => Loaded::found(value.clone(), expiry).stale_while_revalidate(Duration::from_millis(stale)),
        };
        let answer = load.complete(answer).unwrap();
        assert!(answer.as_ref().is_none_or(|answer| **answer == value));
        // If there was no room for the answer, an earlier one may still be served stale.
        match self.cache.peek(&key).unwrap() {
            Some(_) if may_store && answer.is_some() => self.model.set(&key, value, ttl),
            None if may_store => self.cache.delete(&key).map(|_| self.model.delete(&key)).unwrap(),
            found => self.check(&key, found.as_deref()),
        }
    }

    fn change_a_setting(&mut self) {
        self.model.default_ttl = self.draw.pick(&[self.model.default_ttl, 0, 30]);
        self.cache.config_set("default-ttl", &self.model.default_ttl.to_string()).unwrap();
        let (name, values) = self.draw.pick(&[
            ("maxmemory", &["1mb", "2mb", "8mb"][..]),
            ("maxmemory-policy", &POLICIES),
            ("maxkeys", &["0", "300"]),
        ]);
        if_room(self.cache.config_set(name, self.draw.pick(values)));
    }

    fn check_held(&self) {
        assert!(self.held.iter().all(|(value, copy)| (**value).as_ref() == copy), "a held value has changed");
    }

    fn check_everything(&self) {
        let mut keys = BTreeSet::new();
        for item in self.cache.iter().map(Result::unwrap) {
            let key = String::from_utf8(item.key().to_vec()).unwrap();
            self.check(&key, Some(item.value()));
            assert!(keys.insert(key), "a key came twice");
        }
        self.model.keys().filter(|&key| !keys.contains(key)).for_each(|key| self.check(key, None));
        self.check_held();
        self.cache.validate().unwrap_or_else(|flaw| panic!("{flaw}\n{}", self.cache.info().unwrap()));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut draw, clock) = (Draw(Unstructured::new(bytes)), ManualClock::new());
    let (alignment, time_to_idle) = (draw.pick(&[0, 0, 16, 32, 64]), draw.pick(&[0, 0, 50, 5000]));
    let builder = Cache::builder().config("maintenance manual; hash-seed 1").clock(clock.clone());
    let builder = builder.set("value-alignment", alignment).set("time-to-idle", time_to_idle);
    let builder = builder.set("maxmemory", draw.pick(&["1mb", "2mb"])).set("maxmemory-policy", draw.pick(&POLICIES));
    let cache = builder.build().unwrap();
    let mut model = Model::default();
    model.time_to_idle = time_to_idle;
    let (alignment, held, loads) = (alignment.max(1), Vec::new(), Vec::new());
    let mut run = Run { draw, cache: &cache, clock, model, alignment, held, loads, writes: 0 };
    for _ in 0..MOST_CALLS {
        if !run.draw.0.is_empty() {
            run.call();
        }
    }
    run.check_everything();
});
