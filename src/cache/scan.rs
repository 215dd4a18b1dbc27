//! Walking the keyspace while it changes.

use std::fmt;

use bumpalo::collections::Vec as KeyList;

use super::{Cache, glob};
use crate::base::error::{Error, Result};
use crate::base::fallible::Slices;

/// A page ends once its keys take this much, whatever count was asked for.
const MAX_PAGE_BYTES: usize = 4 << 20;

/// One page of [`Cache::scan`]. Its keys are copies, in one `bumpalo` arena.
pub struct ScanPage {
    cursor: u64,
    keys: Slices,
}

impl ScanPage {
    /// What to pass for the next page; 0 if this is the last.
    pub fn cursor(&self) -> u64 {
        self.cursor
    }

    /// The keys, in no particular order. There may be none even though more pages follow.
    pub fn keys(&self) -> &[&[u8]] {
        self.keys.get()
    }
}

impl fmt::Debug for ScanPage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScanPage").field("cursor", &self.cursor).field("keys", &self.keys().len()).finish()
    }
}

impl Cache {
    /// SCAN. Start with cursor 0, and go on with each page's until that is 0 again.
    ///
    /// A key that is there throughout is returned exactly once, however the cache grows or shrinks
    /// meanwhile. About `count` keys are examined, and those that match the glob `pattern` returned.
    ///
    /// ```
    /// # let cache = kvcache::Cache::open("")?;
    /// # cache.set("user:1", "", None)?;
    /// let mut cursor = 0;
    /// loop {
    ///     let page = cache.scan(cursor, Some(b"user:*"), 100)?;
    ///     for key in page.keys() {
    ///         cache.delete(key)?;
    ///     }
    ///     cursor = page.cursor();
    ///     if cursor == 0 {
    ///         break;
    ///     }
    /// }
    /// # assert!(cache.is_empty());
    /// # Ok::<(), kvcache::Error>(())
    /// ```
    pub fn scan(&self, mut cursor: u64, pattern: Option<&[u8]>, count: usize) -> Result<ScanPage> {
        if count == 0 {
            return Err(Error::InvalidArgument("a scan's count must be at least 1"));
        }
        let keys = Slices::try_new(|arena| {
            let (mut keys, mut examined) = (KeyList::new_in(arena), 0);
            // Empty buckets count for a little, so that a sparse index cannot make a page slow.
            for _ in 0..count.saturating_mul(10) {
                cursor = self.engine.scan_bucket(cursor, |entry| {
                    examined += 1;
                    let copy = arena.try_alloc_slice_copy(entry.key()).ok().filter(|_| keys.try_reserve(1).is_ok());
                    copy.map(|copy| keys.push(&*copy)).ok_or(Error::AllocationFailed("a page of keys"))
                })?;
                if cursor == 0 || examined >= count || arena.allocated_bytes() >= MAX_PAGE_BYTES {
                    break;
                }
            }
            // Only now, so that a slow pattern holds no lock.
            keys.retain(|key| pattern.is_none_or(|pattern| glob::matches(pattern, key)));
            Ok::<_, Error>(keys)
        })?;
        Ok(ScanPage { cursor, keys })
    }
}
