//! One of the threads that make every kind of call.
//!
//! A key's first byte says what it holds. The next three are its id.

use std::collections::VecDeque;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use fastrand::Rng;
use kvcache::{Cache, Condition, Error, ExpireIf, Expiry, Policy, Result, Ttl, Update, Value, ValueRef};

use super::Life;
use super::watch::Tally;
use crate::support::sealed::{check, seal};
use crate::support::*;

/// A sealed value, which any thread may write. `RENAMED` is where it is renamed to and from.
const SHARED: u8 = b's';
const RENAMED: u8 = b'r';
/// A positive number.
const COUNTER: u8 = b'c';
/// A sealed value that only one thread writes, and that it therefore knows.
const OWN: u8 = b'o';

const OWN_KEYS: usize = 64;
const LONGEST_TTL: Duration = Duration::from_secs(3);
/// Larger values are sealed where they are stored, so that the test itself needs little memory.
const BUFFER_WORDS: usize = 1024;

struct Key([u8; 200], usize);

impl Key {
    fn new(kind: u8, id: usize) -> Self {
        let mut bytes = [b'.'; _];
        bytes[..4].copy_from_slice(&((id as u32) << 8 | u32::from(kind)).to_le_bytes());
        Self(bytes, if id.is_multiple_of(97) { 200 } else { 4 + id % 29 })
    }
}

impl AsRef<[u8]> for Key {
    fn as_ref(&self) -> &[u8] {
        &self.0[..self.1]
    }
}

#[track_caller]
pub fn check_entry(key: &[u8], value: &[u8]) {
    let id = u32::from_le_bytes(*key.first_chunk().unwrap()) as usize >> 8;
    assert_eq!(key, Key::new(key[0], id).as_ref());
    match key[0] {
        COUNTER => assert!(str::from_utf8(value).unwrap().parse::<u64>().unwrap() > 0),
        _ => check(id, value),
    }
}

struct Caller<'c> {
    cache: &'c Cache,
    number: usize,
    random: Rng,
    /// Most values have up to so many words. It drifts, so that compaction always has work.
    words: usize,
    hits: u64,
    /// Readers that keep their values while the keys change, and look again before they let go.
    parked: VecDeque<(usize, ValueRef<'c>)>,
    owned: VecDeque<(usize, Value)>,
    /// The first word of what each of this thread's own keys holds, unless that has been evicted.
    latest: [Option<[u8; 8]>; OWN_KEYS],
}

pub fn make(life: &Life<'_>, number: usize, random: Rng) {
    let (parked, owned, latest) = (VecDeque::new(), VecDeque::new(), [None; _]);
    let mut caller = Caller { cache: &life.cache, number, random, words: 1, hits: 0, parked, owned, latest };
    let (pulse, started) = (life.watch.pulse("a caller"), Instant::now());
    while life.goes_on() {
        caller.words = [6, 60, 600, 12, BUFFER_WORDS][started.elapsed().as_millis() as usize / 700 % 5];
        for _ in 0..100 {
            match caller.call() {
                Ok(()) => {}
                Err(Error::Full { policy, .. }) if policy == Policy::NoEviction || policy.is_volatile() => {
                    life.watch.count(Tally::Refusals, 1);
                }
                Err(error) => panic!("{error:?}"),
            }
        }
        pulse.beat();
        life.watch.count(Tally::Calls, 100);
    }
    life.watch.count(Tally::Hits, caller.hits);
}

impl Caller<'_> {
    fn saw(&mut self, id: usize, value: Option<impl AsRef<[u8]>>) {
        self.hits += u64::from(value.inspect(|value| check(id, value.as_ref())).is_some());
    }

    fn value(&mut self, id: usize) -> Vec<u8> {
        // Always one size of allocation, or the C library would hoard blocks of every size for each thread.
        let mut value = Vec::with_capacity(8 * BUFFER_WORDS);
        // Mostly short, with a heavy tail.
        let most = if self.random.u8(..16) == 0 { BUFFER_WORDS } else { self.words };
        value.resize(8 * self.random.usize(1..=most), 0);
        seal(id, &mut value, &mut self.random);
        value
    }

    fn call(&mut self) -> Result<()> {
        let id = if self.random.bool() { self.random.usize(..50) } else { self.random.usize(..300_000) };
        let ttl = self.random.bool().then(|| ms(self.random.u64(1..LONGEST_TTL.as_millis() as u64)));
        match self.random.u32(..1000) {
            0..450 => self.read(id),
            450..750 => self.cache.set(Key::new(SHARED, id), self.value(id), ttl),
            750..920 => self.change(id, ttl),
            920..990 => self.use_own_key(ttl),
            _ => self.park(id),
        }
    }

    fn read(&mut self, id: usize) -> Result<()> {
        let (cache, key) = (self.cache, Key::new(SHARED, id));
        match self.random.u32(..200) {
            0..10 => {
                let keys: [_; 20] = std::array::from_fn(|at| Key::new(SHARED, id + at));
                cache.get_many(&keys, |at, value| self.saw(id + at, value))?;
            }
            10..30 => {
                let mut buffer = [0; 1024];
                match cache.get_into(&key, &mut buffer) {
                    Err(Error::BufferTooSmall { needed, .. }) => assert!(needed > buffer.len()),
                    len => self.saw(id, len?.map(|len| &buffer[..len])),
                }
            }
            30..35 => self.saw(id, cache.get(Key::new(RENAMED, id))?),
            35..40 => _ = (cache.exists(&key)?, cache.touch(&key)?, cache.expire_time(&key)?),
            40..45 => assert!(!matches!(cache.ttl(&key)?, Ttl::Expires(left) if left > LONGEST_TTL + ms(50))),
            45 => {
                let errors = [cache.frequency(&key).err(), cache.idle_time(&key).err()];
                assert!(errors.into_iter().flatten().all(|error| matches!(error, Error::NotTracked { .. })));
            }
            46 => assert!(cache.scan(self.random.u64(..), Some(b"s*"), 20)?.keys().iter().all(|key| key[0] == SHARED)),
            _ => self.saw(id, cache.get(&key)?),
        }
        Ok(())
    }

    fn change(&mut self, id: usize, ttl: Option<Duration>) -> Result<()> {
        let (cache, key, value) = (self.cache, Key::new(SHARED, id), self.value(id));
        let condition = self.random.choice([Condition::Absent, Condition::Present, Condition::Equals(&value)]).unwrap();
        match self.random.u32(..16) {
            0 => _ = cache.set_if(&key, &value, Expiry::Keep, condition)?,
            1 => self.saw(id, cache.set_get(&key, &value, ttl, condition)?.1),
            2 => {
                let words = if self.random.u32(..100) == 0 { 1 << self.random.u32(10..16) } else { value.len() / 8 };
                let len = 8 * self.random.usize(words.div_ceil(2)..=words);
                cache.set_in_place(&key, len, ttl, |place| {
                    seal(id, place, &mut self.random);
                    Ok::<_, Error>(())
                })?;
            }
            3 => {
                let writes: [_; 4] = std::array::from_fn(|at| (Key::new(SHARED, id + at), self.value(id + at), ttl));
                let mut result = Ok(());
                cache.set_many(&writes, |_, outcome| result = result.clone().and(outcome));
                result?;
            }
            4 => _ = cache.append(&key, value)?,
            5 => assert!(cache.incr_by_expiring(Key::new(COUNTER, id % 1000), 3, ttl)? % 3 == 0),
            6 => _ = cache.rename(&key, Key::new(RENAMED, id))?,
            7 => _ = cache.rename(Key::new(RENAMED, id), &key)?,
            8 => {
                let condition = self.random.choice([ExpireIf::ALWAYS, ExpireIf::NX, ExpireIf::GT, ExpireIf::LT]);
                cache.expire(&key, ms(self.random.u64(..100)), condition.unwrap())?;
            }
            9 => _ = cache.persist(&key)?,
            10 => self.saw(id, cache.get_ex(&key, ttl)?),
            11 => self.saw(id, cache.get_del(&key)?),
            12 => {
                cache.update(&key, |old| {
                    self.saw(id, old);
                    let choices = [Update::Set(&value, Expiry::Keep), Update::Delete, Update::Leave];
                    Ok::<_, Error>(self.random.choice(choices).unwrap())
                })?;
            }
            13 if id.is_multiple_of(2) => {
                self.saw(id, cache.get_or_load(&key, None, || Ok::<_, Error>(Some((value, ttl))))?);
            }
            13 => {
                // One poll: a task that would have to wait gives up.
                let task = pin!(cache.get_or_load_async(&key, async { Ok::<_, Error>(Some((value, ttl))) }));
                if let Poll::Ready(loaded) = task.poll(&mut Context::from_waker(Waker::noop())) {
                    self.saw(id, loaded?);
                }
            }
            _ => _ = cache.delete(&key)?,
        }
        Ok(())
    }

    /// A key may vanish at any time, but must never go back to an older value, nor return once it has gone.
    fn use_own_key(&mut self, ttl: Option<Duration>) -> Result<()> {
        let at = self.random.usize(..OWN_KEYS);
        let (id, cache) = (self.number * OWN_KEYS + at, self.cache);
        let key = Key::new(OWN, id);
        let found = cache.get(&key)?.inspect(|value| check(id, value)).map(|value| *value.first_chunk().unwrap());
        assert!(found.is_none() || found == self.latest[at], "key {id} has {found:?}, not {:?}", self.latest[at]);
        self.latest[at] = found;
        match self.random.u32(..4) {
            0 => cache.delete(&key).map(|_| self.latest[at] = None),
            1 => Ok(()),
            _ => {
                let value = self.value(id);
                cache.set(&key, &value, ttl).map(|()| self.latest[at] = value.first_chunk().copied())
            }
        }
    }

    /// The first callers keep their values for seconds, and one of them sleeps over its own.
    fn park(&mut self, id: usize) -> Result<()> {
        if self.number < 4 && self.random.u32(..300) > 0 {
            return Ok(());
        }
        let (key, is_small) = (Key::new(SHARED, id), |value: &[u8]| value.len() <= 8 * BUFFER_WORDS);
        self.parked.extend(self.cache.get(&key)?.filter(|value| is_small(value)).map(|value| (id, value)));
        self.owned.extend(self.cache.get_owned(&key)?.filter(|value| is_small(value)).map(|value| (id, value)));
        if self.number == 0 {
            std::thread::sleep(ms(300));
        }
        self.parked.drain(..self.parked.len().saturating_sub(2)).for_each(|(id, value)| check(id, &value));
        self.owned.drain(..self.owned.len().saturating_sub(1)).for_each(|(id, value)| check(id, &value));
        Ok(())
    }
}
