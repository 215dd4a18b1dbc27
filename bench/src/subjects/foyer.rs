//! foyer-memory, which has no TTLs.

use anyhow::{Result, bail};
use foldhash::fast::RandomState;
use foyer_memory::{CacheBuilder, S3FifoConfig};

use super::{Cache, Setup, copy_out};

pub struct Foyer(foyer_memory::Cache<Box<[u8]>, Box<[u8]>, RandomState>);

impl Foyer {
    pub fn open(setup: Setup) -> Result<Self> {
        let Setup::Bytes { limit, goal, .. } = setup else {
            bail!("foyer is set up for a limit in bytes only");
        };
        let builder = CacheBuilder::<Box<[u8]>, Box<[u8]>, _>::new(limit)
            .with_shards(goal.shards())
            // Its default, LRU, locks the shard exclusively on each read.
            .with_eviction_config(S3FifoConfig::default())
            .with_hash_builder(RandomState::default())
            .with_weighter(|key, value| key.len() + value.len());
        Ok(Self(builder.build()))
    }
}

impl Cache for Foyer {
    #[inline]
    fn set(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.0.insert(key.into(), value.into());
        Ok(())
    }

    #[inline]
    fn get<'b>(&self, key: &[u8], buffer: &'b mut [u8]) -> Result<Option<&'b [u8]>> {
        Ok(self.0.get(key).map(|entry| copy_out(entry.value(), buffer)))
    }

    fn contains(&self, key: &[u8]) -> Result<bool> {
        Ok(self.0.contains(key))
    }
}
