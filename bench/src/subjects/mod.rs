//! The caches under test, behind one trait.

mod budget;
mod foyer;
pub mod kvcache;
mod moka;
mod quick_cache;
mod segcache;
pub mod valkey;

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;

pub use self::budget::Budget;
use crate::options::Options;
use crate::workload::{Block, Request, Step};

/// Every entry's lifetime, in the caches that have TTLs.
pub const TTL: Duration = Duration::from_secs(3600);
/// Keys in one call of a batched read.
pub const BATCH_LEN: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Subject {
    Kvcache,
    QuickCache,
    Segcache,
    SegcacheMerge,
    SegcacheS3fifo,
    Foyer,
    Moka,
    Valkey,
}

/// What bounds a cache.
#[derive(Clone, Copy)]
pub enum Setup {
    /// `limit` bytes, which hold about `entries` entries.
    Bytes { limit: usize, entries: usize, goal: Goal },
    /// Exactly this many entries, used from one thread.
    Entries(usize),
}

impl Setup {
    /// `limit` bytes that entries of `mean_payload` bytes will fill.
    pub fn for_speed(limit: usize, mean_payload: usize) -> Self {
        Self::Bytes { limit, entries: limit / mean_payload, goal: Goal::Speed }
    }
}

/// What a peer is tuned for, where one setting cannot be its best at both.
#[derive(Clone, Copy)]
pub enum Goal {
    Speed,
    /// Few bytes an entry, and hot keys kept.
    Memory,
}

impl Goal {
    /// For the peers that lock a shard.
    fn shards(self) -> usize {
        match self {
            // Enough that threads seldom meet.
            Self::Speed => 64,
            // Many small tables leave more freed pages behind as they grow.
            Self::Memory => 1,
        }
    }
}

impl Subject {
    pub const IN_PROCESS: &[Self] = &[Self::Kvcache, Self::QuickCache, Self::Segcache, Self::Foyer, Self::Moka];

    /// Those in process, and Valkey where its server is on the `PATH`.
    pub fn installed() -> Vec<Self> {
        let server = valkey::is_installed().then_some(Self::Valkey);
        Self::IN_PROCESS.iter().copied().chain(server).collect()
    }

    pub fn open(self, options: &Options, setup: Setup) -> Result<Box<dyn Cache>> {
        Ok(match self {
            Self::Kvcache => Box::new(kvcache::Kvcache::open(options, setup, "")?),
            Self::QuickCache => Box::new(quick_cache::QuickCache::open(setup)?),
            Self::Segcache | Self::SegcacheMerge | Self::SegcacheS3fifo => {
                Box::new(segcache::Segcache::open(self, setup)?)
            }
            Self::Foyer => Box::new(foyer::Foyer::open(setup)?),
            Self::Moka => Box::new(moka::Moka::open(setup)),
            Self::Valkey => Box::new(valkey::Valkey::open(setup)?),
        })
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// Ends the use of a cache in a process that is about to end, without the
/// seconds that some take to free each entry. A server is stopped.
pub fn abandon(cache: Box<dyn Cache>) {
    if cache.server().is_none() {
        std::mem::forget(cache);
    }
}

/// kvcache's among `figures`, which are in the order of `subjects`.
pub fn own<T: Copy>(subjects: &[Subject], figures: &[T]) -> Option<T> {
    let position = subjects.iter().position(|&subject| subject == Subject::Kvcache)?;
    Some(figures[position])
}

/// The peers' among `figures`, which are in the order of `subjects`.
pub fn peers<T: Copy>(subjects: &[Subject], figures: &[T]) -> impl Iterator<Item = T> {
    let pairs = subjects.iter().zip(figures);
    pairs.filter_map(|(&subject, &figure)| (subject != Subject::Kvcache).then_some(figure))
}

/// A cache of byte strings.
///
/// Suites call the methods that take a block. Each is compiled anew for each
/// cache, so dynamic dispatch is paid once a block and a peer's code is inlined
/// into the loop. Those that read check every value, and return their misses.
pub trait Cache: Sync {
    fn set(&self, key: &[u8], value: &[u8]) -> Result<()>;

    /// Copies the value into `buffer`, and returns that part of it.
    fn get<'b>(&self, key: &[u8], buffer: &'b mut [u8]) -> Result<Option<&'b [u8]>>;

    /// Whether the key is there, without counting as a use of it.
    fn contains(&self, key: &[u8]) -> Result<bool>;

    /// Finishes work that the cache has put off.
    fn settle(&self) {}

    /// The process that holds the entries, if it is not this one.
    fn server(&self) -> Option<u32> {
        None
    }

    /// Whether the key was found; an error if its value is wrong.
    #[inline(always)]
    fn read_one(&self, request: Request<'_>, buffer: &mut [u8]) -> Result<bool> {
        let Some(value) = self.get(request.key, buffer)? else { return Ok(false) };
        request.check(value).map(|()| true)
    }

    fn write(&self, block: &Block) -> Result<()> {
        block.requests().try_for_each(|request| self.set(request.key, request.value))
    }

    fn read(&self, block: &Block, buffer: &mut [u8]) -> Result<usize> {
        let mut misses = 0;
        for request in block.requests() {
            misses += usize::from(!self.read_one(request, buffer)?);
        }
        Ok(misses)
    }

    /// Reads [`BATCH_LEN`] keys a call, where there is such a call. `buffer` has
    /// room for as many values.
    fn read_batched(&self, block: &Block, buffer: &mut [u8]) -> Result<usize> {
        let room = block.shape().max_value_len;
        let mut misses = 0;
        for (turn, request) in block.requests().enumerate() {
            misses += usize::from(!self.read_one(request, &mut buffer[turn % BATCH_LEN * room..])?);
        }
        Ok(misses)
    }

    /// Writes every tenth request, and reads the others.
    fn read_mostly(&self, block: &Block, buffer: &mut [u8]) -> Result<usize> {
        let mut misses = 0;
        // A block is no multiple of ten, so the first write's place must vary.
        let offset = block.requests().map(|request| request.id as usize).take(16).sum();
        for (turn, request) in (offset..).zip(block.requests()) {
            if usize::is_multiple_of(turn, 10) {
                self.set(request.key, request.value)?;
            } else {
                misses += usize::from(!self.read_one(request, buffer)?);
            }
        }
        Ok(misses)
    }

    /// Reads each key, and writes it if it is missing.
    fn look_aside(&self, block: &Block, buffer: &mut [u8]) -> Result<usize> {
        let mut misses = 0;
        for request in block.requests() {
            if !self.read_one(request, buffer)? {
                misses += 1;
                self.set(request.key, request.value)?;
            }
        }
        Ok(misses)
    }

    /// Sends `steps`, whose keys are in `block`. A read stores the key if it is missing.
    fn play(&self, block: &Block, steps: &[Step], buffer: &mut [u8]) -> Result<usize> {
        let mut misses = 0;
        for (turn, (key, step)) in block.keys_in(0..steps.len()).zip(steps).enumerate() {
            if !step.is_write() {
                if let Some(value) = self.get(key, buffer)? {
                    block.check_sized(step.id, value, turn == 0)?;
                    continue;
                }
                misses += 1;
            }
            self.set(key, block.sized_value(step.id, step.len()))?;
        }
        Ok(misses)
    }

    /// Tells `report` of each id whether the cache holds it.
    fn probe(&self, block: &Block, report: &mut dyn FnMut(u32, bool)) -> Result<()> {
        for request in block.requests() {
            report(request.id, self.contains(request.key)?);
        }
        Ok(())
    }
}

/// Copies a value that a peer lends, as `kvcache_get` copies its own.
#[inline]
pub fn copy_out<'b>(value: &[u8], buffer: &'b mut [u8]) -> &'b [u8] {
    let copy = &mut buffer[..value.len()];
    copy.copy_from_slice(value);
    // Or the compiler would check the original, and drop the copy.
    std::hint::black_box(copy.as_mut_ptr());
    copy
}
