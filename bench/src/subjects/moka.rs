//! moka's synchronous cache. A read clones the value, so that is an `Arc`.

use std::sync::Arc;

use anyhow::Result;
use foldhash::fast::RandomState;
use moka::sync;

use super::{Cache, Setup, TTL, copy_out};

pub struct Moka(sync::Cache<Box<[u8]>, Arc<[u8]>, RandomState>);

impl Moka {
    pub fn open(setup: Setup) -> Self {
        let builder = sync::Cache::<Box<[u8]>, Arc<[u8]>>::builder();
        let builder = match setup {
            Setup::Bytes { limit, .. } => builder
                .max_capacity(limit as u64)
                .weigher(|key, value| (key.len() + value.len()) as u32)
                .time_to_live(TTL),
            Setup::Entries(entries) => builder.max_capacity(entries as u64),
        };
        Self(builder.build_with_hasher(RandomState::default()))
    }
}

impl Cache for Moka {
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

    fn settle(&self) {
        self.0.run_pending_tasks();
    }
}
