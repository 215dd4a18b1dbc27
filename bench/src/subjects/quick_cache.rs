//! quick_cache, which has no TTLs. A read clones the value, so that is an `Arc`.

use std::sync::Arc;

use anyhow::Result;
use foldhash::fast::RandomState;
use quick_cache::{OptionsBuilder, Weighter, sync};

use super::{Cache, Setup, copy_out};

pub struct QuickCache(sync::Cache<Box<[u8]>, Arc<[u8]>, Weight, RandomState>);

#[derive(Clone)]
enum Weight {
    Payload,
    One,
}

impl Weighter<Box<[u8]>, Arc<[u8]>> for Weight {
    #[inline]
    fn weight(&self, key: &Box<[u8]>, value: &Arc<[u8]>) -> u64 {
        match self {
            Self::Payload => (key.len() + value.len()) as u64,
            Self::One => 1,
        }
    }
}

impl QuickCache {
    pub fn open(setup: Setup) -> Result<Self> {
        let (weight, capacity, entries, shards) = match setup {
            Setup::Bytes { limit, entries, goal } => (Weight::Payload, limit, entries, goal.shards()),
            // Shards split the capacity, which costs hits.
            Setup::Entries(entries) => (Weight::One, entries, entries, 1),
        };
        let options = OptionsBuilder::new()
            .shards(shards)
            .estimated_items_capacity(entries)
            .weight_capacity(capacity as u64)
            .build()?;
        Ok(Self(sync::Cache::with_options(options, weight, RandomState::default(), Default::default())))
    }
}

impl Cache for QuickCache {
    #[inline]
    fn set(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.0.insert(key.into(), value.into());
        Ok(())
    }

    #[inline]
    fn get<'b>(&self, key: &[u8], buffer: &'b mut [u8]) -> Result<Option<&'b [u8]>> {
        Ok(self.0.get(key).map(|value| copy_out(&value, buffer)))
    }

    fn contains(&self, key: &[u8]) -> Result<bool> {
        Ok(self.0.contains_key(key))
    }
}
