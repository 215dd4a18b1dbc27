//! The access word of an entry's header.
//!
//! ```text
//! 32        27         26         24                 0
//! +---------+----------+----------+------------------+
//! | epoch 5 | unread 1 | scheme 2 | LRU/LFU field 24 |
//! +---------+----------+----------+------------------+
//! ```
//!
//! The scheme says which policy wrote the field, so a change of policy needs no
//! pass over the entries and misreads none. The epoch counts flushes, so a
//! flush is one store: an entry of an earlier epoch is gone. Compression sets
//! the unread flag, and the next use clears it.

use super::Policy;

pub(super) const FIELD: u32 = (1 << 24) - 1;
const SCHEME: u32 = 3 << 24;
pub(super) const UNREAD: u32 = 1 << 26;
const EPOCH_SHIFT: u32 = 27;

/// How many flushes can be told apart.
pub(crate) const EPOCHS: u32 = 1 << (32 - EPOCH_SHIFT);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Scheme(u32);

impl Scheme {
    pub(super) const ADAPTIVE: Self = Self(0);
    pub(super) const LAST_USE: Self = Self(1 << 24);
    pub(super) const LAST_WRITE: Self = Self(2 << 24);
    pub(super) const FREQUENCY: Self = Self(3 << 24);
}

impl Policy {
    /// What the access field holds. As in Redis, policies that need nothing keep the time of last use.
    pub(super) fn scheme(self) -> Scheme {
        match self {
            Self::AllKeysAdaptive => Scheme::ADAPTIVE,
            Self::AllKeysLfu | Self::VolatileLfu => Scheme::FREQUENCY,
            Self::AllKeysLrm | Self::VolatileLrm => Scheme::LAST_WRITE,
            _ => Scheme::LAST_USE,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Word(pub(super) u32);

impl Word {
    #[inline]
    pub(super) fn field(self) -> u32 {
        self.0 & FIELD
    }

    #[inline]
    pub(super) fn scheme(self) -> Scheme {
        Scheme(self.0 & SCHEME)
    }

    /// The field, if it was written under the same scheme as `current`.
    #[inline]
    pub(super) fn field_like(self, current: Self) -> Option<u32> {
        (self.scheme() == current.scheme()).then(|| self.field())
    }

    /// Whether both are of one epoch and one scheme.
    #[inline]
    pub(super) fn is_like(self, other: Self) -> bool {
        (self.0 ^ other.0) & !UNREAD <= FIELD
    }

    #[inline]
    pub(super) fn same_epoch(self, other: Self) -> bool {
        (self.0 ^ other.0) >> EPOCH_SHIFT == 0
    }

    #[inline]
    pub(super) fn with_field(self, field: u32) -> Self {
        Self(self.0 & !FIELD | field)
    }

    pub(super) fn with_scheme(self, scheme: Scheme) -> Self {
        Self(self.0 & !SCHEME | scheme.0)
    }

    pub(super) fn in_next_epoch(self) -> Self {
        Self(self.0.wrapping_add(1 << EPOCH_SHIFT))
    }
}
