//! Values read without a copy.

use std::fmt;
use std::ops::Deref;

use super::Cache;
use crate::base::error::Result;
use crate::base::fallible::Arc;
use crate::base::os::cpu::Padded;
use crate::base::os::thread::Striped;
use crate::engine::Entry;
use crate::engine::{Engine, Shared};
use crate::engine::{Guard, Pin, SpareGuard};

/// A value borrowed from the cache, on the thread that read it.
///
/// It stays valid and unchanged whatever happens to the key, and blocks no
/// writer. Its bytes count towards `maxmemory` until it is dropped.
pub struct ValueRef<'c> {
    borrow: Borrow<'c>,
    /// As it was read. An append may add to the entry meanwhile.
    len: usize,
}

pub(super) enum Borrow<'c> {
    Guarded(Guard<'c>),
    /// A thread has only a few hazard slots of its own.
    Spare(SpareGuard<'c>),
    /// The spare ones have run out too, or the value is a load's answer or a copy.
    Pinned(Value),
}

/// A value that the caller owns, without a copy.
///
/// It stays valid whatever happens to the key, even after the cache has closed,
/// and any thread may drop it. Its bytes count towards `maxmemory` until then.
pub struct Value(Holding);

enum Holding {
    /// The pin is `None` only while dropping.
    Entry(Option<Pin>, Arc<Anchor>),
    /// One load's answer to all who asked: an entry or, if it was not stored, the loader's own bytes.
    /// Or the original bytes of a compressed entry.
    Shared(Shared),
}

/// Keeps the engine alive for values, with a count on a line that few threads share.
pub(super) type Anchor = Padded<Arc<Engine>>;

pub(super) fn anchors(engine: &Arc<Engine>) -> Result<Striped<Arc<Anchor>>> {
    Striped::try_new(|| Arc::try_new(Padded(engine.clone())))
}

impl Value {
    /// For a read of `entry`, within [`Engine::with_room_for_copy`].
    pub(crate) fn new(cache: &Cache, entry: Entry<'_>) -> Result<Self> {
        if entry.frame().is_none() {
            return Self::pinning(cache, entry);
        }
        cache.engine.warm(entry);
        cache.engine.copy_to_keep(entry).map(Self::shared)
    }

    /// Its bytes are the stored ones, so it is not for callers unless the entry is plain.
    pub(super) fn pinning(cache: &Cache, entry: Entry<'_>) -> Result<Self> {
        Ok(Self(Holding::Entry(Some(cache.engine.pin(entry)?), cache.owner.anchors.own().clone())))
    }

    /// The entry, unless the value is a load's answer or a copy.
    pub(super) fn entry(&self) -> Option<Entry<'_>> {
        if let Holding::Entry(pin, _) = &self.0 { pin.as_ref().map(Pin::entry) } else { None }
    }

    pub(super) fn unless_not_found(self) -> Option<Self> {
        (!self.entry().is_some_and(Entry::is_not_found)).then_some(self)
    }

    pub(crate) fn shared(bytes: Shared) -> Self {
        Self(Holding::Shared(bytes))
    }
}

impl<'c> ValueRef<'c> {
    #[inline(always)]
    pub(super) fn new(len: usize, borrow: Borrow<'c>) -> Self {
        Self { borrow, len }
    }

    pub(crate) fn pinned(value: Value) -> Self {
        Self::new(value.len(), Borrow::Pinned(value))
    }
}

/// A clone shares the bytes.
impl Clone for Value {
    fn clone(&self) -> Self {
        Self(match &self.0 {
            Holding::Entry(pin, engine) => {
                Holding::Entry(pin.as_ref().map(|pin| engine.pin_again(pin)), engine.clone())
            }
            Holding::Shared(bytes) => Holding::Shared(bytes.clone()),
        })
    }
}

impl Drop for Value {
    fn drop(&mut self) {
        if let Holding::Entry(pin, engine) = &mut self.0
            && let Some(pin) = pin.take()
        {
            engine.unpin(pin);
        }
    }
}

impl Deref for Value {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Holding::Entry(pin, _) => pin.as_ref().map_or(&[], Pin::value),
            Holding::Shared(bytes) => (**bytes).as_ref(),
        }
    }
}

impl Deref for ValueRef<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.borrow {
            Borrow::Guarded(guard) => &guard.entry().stored_value()[..self.len],
            Borrow::Spare(spare) => &spare.guard().entry().stored_value()[..self.len],
            Borrow::Pinned(value) => value,
        }
    }
}

macro_rules! like_bytes {
    ($($type:ty),*) => {$(
        impl AsRef<[u8]> for $type {
            #[inline]
            fn as_ref(&self) -> &[u8] {
                self
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "b\"{}\"", self.escape_ascii())
            }
        }
    )*};
}

like_bytes!(Value, ValueRef<'_>);
