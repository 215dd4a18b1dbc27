//! Whether the cache is a replica, which takes changes from its primary alone.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::engine::Engine;

/// One follower's right to change a replica. It ends with a promotion, or when the next begins.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FollowerEpoch(u64);

/// Changes only with every writer stopped.
#[derive(Default)]
pub(crate) struct Role {
    is_replica: AtomicBool,
    follower_epoch: AtomicU64,
}

impl Role {
    #[inline]
    pub(crate) fn is_replica(&self) -> bool {
        self.is_replica.load(Relaxed)
    }

    #[inline]
    pub(crate) fn follower_epoch(&self) -> FollowerEpoch {
        FollowerEpoch(self.follower_epoch.load(Relaxed))
    }

    pub(in crate::engine) fn set(&self, is_replica: bool) {
        if self.is_replica.swap(is_replica, Relaxed) != is_replica {
            self.follower_epoch.fetch_add(1, Relaxed);
        }
    }
}

impl Engine {
    pub(crate) fn is_replica(&self) -> bool {
        self.role.is_replica()
    }

    /// Whether this follower is still the one that may change the cache.
    pub(crate) fn is_current(&self, follower_epoch: FollowerEpoch) -> bool {
        self.role.follower_epoch() == follower_epoch
    }

    /// `None` unless the cache is a replica.
    pub(crate) fn begin_follower_epoch(&self) -> Option<FollowerEpoch> {
        self.with_writers_stopped(|| {
            self.role.is_replica().then(|| FollowerEpoch(self.role.follower_epoch.fetch_add(1, Relaxed) + 1))
        })
    }
}
