//! The library's cache, on a clock that follows the trace.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kvcache::{Cache, Error, ExpireIf, MAX_VALUE_LEN, Maintenance, ManualClock, Policy, Ttl};

use super::Store;
use crate::replay::capacity::Capacity;

/// Long enough that a tick always finishes, so results do not depend on the machine's speed.
const TICK_BUDGET: Duration = Duration::from_secs(10);

/// One setting that bears on the miss ratio. The others stay out of reach: a
/// replay must not open a service's port or write to its files.
#[derive(Clone)]
pub struct Tuning {
    name: String,
    value: String,
}

impl FromStr for Tuning {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const NAMES: [&str; 5] =
            ["maxmemory-samples", "maxmemory-eviction-pool", "lfu-log-factor", "lfu-decay-time", "hash-seed"];
        let (name, value) = text.split_once(['=', ' ']).context("expected NAME=VALUE")?;
        let name = name.to_ascii_lowercase();
        ensure!(NAMES.contains(&name.as_str()), "the settings that a replay can change are {}", NAMES.join(", "));
        Cache::builder().set(&name, value).build()?;
        Ok(Self { name, value: value.to_owned() })
    }
}

pub struct RealCache {
    cache: Cache,
    clock: ManualClock,
    /// Every value is a slice of these.
    zeros: Vec<u8>,
}

impl RealCache {
    pub fn open(policy: Policy, capacity: Capacity, tunings: &[Tuning]) -> Result<Self> {
        let clock = ManualClock::new();
        let builder = Cache::builder()
            .policy(policy)
            .maxmemory(0)
            .config(&capacity.setting())
            .maintenance(Maintenance::Manual)
            .clock(clock.clone())
            .set("hash-seed", 1);
        let cache = tunings.iter().fold(builder, |builder, tuning| builder.set(&tuning.name, &tuning.value)).build()?;
        Ok(Self { cache, clock, zeros: Vec::new() })
    }
}

impl Store for RealCache {
    #[inline]
    fn get(&mut self, key: &[u8]) -> Result<bool> {
        Ok(self.cache.get(key)?.is_some())
    }

    fn ttl(&mut self, key: &[u8]) -> Result<Ttl<Duration>> {
        Ok(self.cache.ttl(key)?)
    }

    #[inline]
    fn set(&mut self, key: &[u8], size: u64, ttl_ms: Option<u64>) -> Result<bool> {
        let Some(size) = usize::try_from(size).ok().filter(|&size| size <= MAX_VALUE_LEN) else { return Ok(false) };
        if size > self.zeros.len() {
            self.zeros = vec![0; size.next_power_of_two()];
        }
        match self.cache.set(key, &self.zeros[..size], ttl_ms.map(Duration::from_millis)) {
            Ok(()) => Ok(true),
            Err(Error::Full { .. } | Error::ValueTooLarge { .. }) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    fn expire(&mut self, key: &[u8], ttl_ms: Option<u64>) -> Result<()> {
        self.cache.expire(key, ttl_ms.map(Duration::from_millis), ExpireIf::ALWAYS)?;
        Ok(())
    }

    fn delete(&mut self, key: &[u8]) -> Result<()> {
        self.cache.delete(key)?;
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.cache.flush()?)
    }

    fn advance(&mut self, millis: u64) {
        self.clock.advance(Duration::from_millis(millis));
    }

    fn maintain(&mut self) -> Result<()> {
        self.cache.tick(TICK_BUDGET)?;
        Ok(())
    }

    fn keys_and_evictions(&self) -> Result<(u64, u64)> {
        let stats = self.cache.stats()?;
        Ok((stats.keys, stats.evicted_keys))
    }
}
