//! The caller's side of a trip to the servers: hand requests to the network thread, and wait.
//!
//! Misses go through the cache's own table of loads. It has one thread fetch for all, and deleting a
//! key supersedes its load, so a reply that an invalidation has overtaken is not stored.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::NearCache;
use super::copies::{ABSENT, value_of};
use super::request::{Caller, Reply, Request, Warrant};
use super::wire::{Allowance, Pipeline, Unread};
use crate::cache::{Joined, Lead};
use crate::engine::check_key;
use crate::engine::count;
use crate::engine::{Landing, share};
use crate::{Error, RemoteFault, Result, Value};

/// The most keys of a batch that are fetched at once. It bounds how long a heartbeat can queue behind them.
pub(crate) const PIPELINE_KEYS: usize = 4096;

/// The most bytes of values that one call holds outside `maxmemory`, unless they are a single value
/// that the cache could keep.
const TRANSIT_BYTES: usize = 64 << 20;

/// Loads in flight count towards `maxmemory`, and take at most one part in so many: what is free at any moment.
const LOADS_SHARE: usize = 48;

/// How much longer a caller waits than the network thread, whose error says more.
const GRACE: Duration = Duration::from_millis(50);

const NO_REPLY: &str = "no reply came within near-timeout";

type Loaded = Result<Option<Value>>;

/// Whether the keys to load have been looked up, and so counted, already.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lookup {
    Missed,
    NotMade,
}

impl NearCache {
    #[cold]
    pub(super) fn load_one(&self, key: &[u8]) -> Loaded {
        check_key(key)?;
        self.load(&[key], Lookup::Missed)?.swap_remove(0)
    }

    /// The longest value that a call takes from a server.
    pub(super) fn longest_value(&self) -> usize {
        TRANSIT_BYTES.max(self.local.engine.max_value())
    }

    /// Reads `keys` through. Returns a result for each, up to the first whose value there was no room
    /// for. A single key always has a result.
    fn load(&self, keys: &[&[u8]], lookup: Lookup) -> Result<Vec<Loaded>> {
        let engine = &self.local.engine;
        engine.check_process()?;
        let (router, counters) = (&self.driver.router, &self.copies().counters);
        let mut deadline = Instant::now() + router.timeout;
        let mut results: Vec<Option<Loaded>> = keys.iter().map(|_| None).collect();
        let room = if keys.len() == 1 { self.longest_value() } else { TRANSIT_BYTES };
        let allowance = Allowance::of(room);
        // A further round is for the keys whose fetch by another thread has failed, or that there was no room for.
        while results.iter().any(Option::is_none) && Instant::now() < deadline {
            let (sender, replies) = mpsc::channel();
            let caller = Caller { results: sender, allowance: allowance.clone() };
            // The positions and lengths of values that there was no room for.
            let mut unread = Vec::new();
            let (mut requests, mut leads, mut followed) = (Vec::new(), Vec::new(), Vec::new());
            let mut is_cut_short = false;
            for (position, result) in results.iter_mut().enumerate().filter(|(_, result)| result.is_none()) {
                is_cut_short = !leads.is_empty() && engine.bytes_of_loads() > engine.limit() / LOADS_SHARE;
                if is_cut_short {
                    break;
                }
                match self.join(keys[position], lookup) {
                    Ok(Joined::Hit(copy)) if value_of(&copy).is_none() => *result = Some(Ok(None)),
                    // No result holds an entry: a large batch would leave itself nothing to evict.
                    Ok(Joined::Hit(value)) => match allowance.take(value.len()) {
                        Some(mut copy) => {
                            copy.extend_from_slice(&value);
                            *result = Some(share(copy).map(|copy| Some(Value::shared(copy))));
                        }
                        None => unread.push((position, value.len())),
                    },
                    Ok(Joined::Wait(flight)) => followed.push((position, flight)),
                    Ok(Joined::Lead(lead)) => {
                        requests.push(Request::new(keys[position], None, leads.len(), caller.clone()));
                        leads.push(Some((position, lead)));
                    }
                    Err(error) => *result = Some(Err(error)),
                }
            }
            router.dispatch(requests, deadline);
            for _ in 0..leads.len() {
                let Some((ticket, reply)) = receive(&replies, deadline) else { break };
                let Some((position, lead)) = leads[ticket].take() else { continue };
                match reply {
                    Ok(Reply::Unread(Unread(len))) => unread.push((position, len)),
                    reply => results[position] = Some(reply.and_then(|reply| self.finish(keys[position], lead, reply))),
                }
            }
            // Others are waited for only now, so batches that overlap cannot block each other.
            drop(leads);
            for (position, flight) in followed {
                if let Ok(Landing::Loaded(value)) = flight.wait(Some(deadline)) {
                    count(&counters.shared_fetches, 1);
                    results[position] = Some(Ok(value.map(Value::shared)));
                }
            }
            match unread.into_iter().min() {
                Some((_, len)) if keys.len() == 1 => results[0] = Some(Err(no_room(len, room))),
                Some((position, _)) => results.truncate(position),
                None => {}
            }
            if is_cut_short && Instant::now() < deadline {
                deadline = Instant::now() + router.timeout;
            }
        }
        let settle = |result: Option<Loaded>| {
            let result = result.unwrap_or_else(|| Err(RemoteFault::Timeout.because(NO_REPLY)));
            result.inspect_err(|_| count(&counters.errors, 1))
        };
        Ok(results.into_iter().map(settle).collect())
    }

    fn join<'a>(&'a self, key: &'a [u8], lookup: Lookup) -> Result<Joined<'a>> {
        let is_covered = match lookup {
            Lookup::Missed => self.trust.covers(key),
            Lookup::NotMade => self.may_serve(key)?,
        };
        if is_covered
            && lookup == Lookup::NotMade
            && let Some(value) = self.local.get_owned(key)?
        {
            return Ok(Joined::Hit(value));
        }
        match self.local.join(self.local.key(key)?)? {
            // Any copy that appears after this deletion was also fetched after it.
            Joined::Hit(_) if !is_covered => self.local.delete(key).and_then(|_| self.local.join(self.local.key(key)?)),
            joined => Ok(joined),
        }
    }

    /// Keeps the reply if it may be kept, and shares it with those who wait.
    fn finish(&self, key: &[u8], lead: Lead<'_>, reply: Reply) -> Result<Option<Value>> {
        let counters = &self.copies().counters;
        count(&counters.fetches, 1);
        let Reply::Fetched(value, warrant) = reply else { return Ok(lead.share(None)) };
        let copy = value.as_deref().map_or(Some(&ABSENT[..]), value_of);
        let (time, trust) = (self.local.engine.time(), &self.trust);
        let store = |warrant: Warrant| {
            let target = warrant.expiry(time).resolve_for_write(time).ok()?;
            // A failure is no error of the read's: the value may just be too large for `maxmemory`.
            trust.while_vouched(key, warrant.link, || lead.store(copy?, target).ok().flatten())
        };
        count(&counters.unkept_fetches, warrant.and_then(store).is_none().into());
        Ok(lead.share(value.map(share).transpose()?))
    }

    /// Runs `command`, and returns its reply, which may be a value of up to `room` bytes.
    pub(super) fn write(&self, key: &[u8], command: Pipeline, room: usize) -> Result<redis::Value> {
        self.local.engine.check_process()?;
        let (router, counters, (sender, replies)) = (&self.driver.router, &self.copies().counters, mpsc::channel());
        let deadline = Instant::now() + router.timeout;
        let caller = Caller { results: sender, allowance: Allowance::of(room) };
        router.dispatch(vec![Request::new(key, Some(command), 0, caller)], deadline);
        let result = match receive(&replies, deadline) {
            Some((_, Ok(Reply::Written(reply)))) => Ok(reply),
            Some((_, Ok(_))) => Err(Request::unknown_outcome(&"there was no memory for its reply")),
            Some((_, Err(error))) => Err(error),
            None => Err(Request::unknown_outcome(&NO_REPLY)),
        };
        // The server's own invalidation may come too late for the caller's next read.
        self.copies().forget(key);
        count(if result.is_ok() { &counters.writes } else { &counters.errors }, 1);
        result
    }
}

pub(super) fn no_room(len: usize, max: usize) -> Error {
    if len > max { Error::ValueTooLarge { len, max } } else { Error::AllocationFailed("a value from the server") }
}

fn receive<T>(replies: &mpsc::Receiver<T>, deadline: Instant) -> Option<T> {
    replies.recv_timeout((deadline + GRACE).saturating_duration_since(Instant::now())).ok()
}

/// The course of one `get_many`, which may take several pipelines.
pub(crate) struct Batch<'c> {
    near: &'c NearCache,
    /// Once a server has been waited for in vain, the rest of the batch does not wait again.
    timeout: Option<Error>,
}

impl<'c> Batch<'c> {
    pub(crate) fn new(near: &'c NearCache) -> Self {
        Self { near, timeout: None }
    }

    /// Whether the caller is to look the next keys up in the local cache, and load only those that miss.
    #[inline]
    pub(crate) fn lookup(&self) -> Lookup {
        if self.near.trust.covers_all() { Lookup::Missed } else { Lookup::NotMade }
    }

    /// Reads at most [`PIPELINE_KEYS`] keys through, and yields a result for each. Those whose values
    /// find no room are asked for again once the earlier results have been taken.
    pub(crate) fn load(&mut self, mut keys: &[&[u8]], lookup: Lookup) -> Result<impl Iterator<Item = Loaded>> {
        self.near.local.engine.check_process()?;
        let mut window = keys.len();
        let next_results = move || {
            let asked = keys.get(..window.min(keys.len()).max(1))?;
            let results = self.load_some(asked, lookup).unwrap_or_else(|error| Vec::from([Err(error)]));
            window = if results.len() < asked.len() { results.len() } else { 2 * asked.len() };
            keys = &keys[results.len()..];
            Some(results)
        };
        Ok(std::iter::from_fn(next_results).flatten())
    }

    fn load_some(&mut self, keys: &[&[u8]], lookup: Lookup) -> Result<Vec<Loaded>> {
        if let Some(timeout) = &self.timeout {
            return Ok(keys.iter().map(|_| Err(timeout.clone())).collect());
        }
        let results = self.near.load(keys, lookup)?;
        let mut errors = results.iter().filter_map(|result| result.as_ref().err());
        self.timeout = errors.find(|error| error.remote_fault() == Some(RemoteFault::Timeout)).cloned();
        Ok(results)
    }
}
