//! The eviction policies, under Redis's names.

use crate::base::choices::named_choices;

named_choices! {
    /// What goes when a write needs room. Dead keys go first under every policy.
    ///
    /// The `Volatile` policies consider only keys with a TTL, and refuse the write when there is none.
    #[derive(Default)]
    pub enum Policy for "maxmemory-policy" {
        /// The entry that is likely to earn the fewest hits for its size, as learned from the workload.
        #[default]
        AllKeysAdaptive = "allkeys-adaptive",
        /// The least recently used.
        AllKeysLru = "allkeys-lru",
        /// The least frequently used.
        AllKeysLfu = "allkeys-lfu",
        /// The least recently modified.
        AllKeysLrm = "allkeys-lrm",
        /// Any.
        AllKeysRandom = "allkeys-random",
        /// The least recently used.
        VolatileLru = "volatile-lru",
        /// The least frequently used.
        VolatileLfu = "volatile-lfu",
        /// The least recently modified.
        VolatileLrm = "volatile-lrm",
        /// Any.
        VolatileRandom = "volatile-random",
        /// The one that expires soonest.
        VolatileTtl = "volatile-ttl",
        /// None: the write is refused.
        NoEviction = "noeviction",
    }
}

impl Policy {
    /// Whether only keys with a TTL are evicted.
    pub fn is_volatile(self) -> bool {
        use Policy::*;
        matches!(self, VolatileLru | VolatileLfu | VolatileLrm | VolatileRandom | VolatileTtl)
    }
}

/// The candidates that Redis keeps between evictions, and the most that can be asked for.
pub(crate) const POOL_SIZE: usize = 16;
