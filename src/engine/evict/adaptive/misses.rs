//! Recent misses, to tell an entry that is *filled* after a miss from one that is *stored* unasked.
//!
//! Most fills come from the thread that missed, and soon, so each thread keeps its last few misses to
//! itself. One key in 32 also goes to a shared table. Only while those samples show fills that the
//! threads' own tables overlook (on another thread, or after a long batch) do all misses go there.
//! Plain look-aside traffic and reads of absent keys therefore seldom write a shared line.
//!
//! A miss that is forgotten makes its fill look stored, which only keeps the entry for longer.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU16, AtomicU32};

use crate::base::os::cpu::Padded;
use crate::base::os::region::zeroable;

const OWN_SLOTS: usize = 32;
const SHARED_SLOTS: usize = 4096;
const SAMPLED_ONE_IN: u64 = 32;
/// All misses are shared once more than one new key in this many is a fill that only the shared table knows of.
const STRAY_ONE_IN: u32 = 32;
/// The sharing ends this many ticks after the last sign that it is needed.
const SHARING_TICKS: u32 = 64;

zeroable! {
    /// One thread's last misses.
    pub(crate) struct OwnMisses {
        tags: [AtomicU32; OWN_SLOTS],
    }
}

impl OwnMisses {
    #[inline(always)]
    fn slot(&self, hash: u64) -> (&AtomicU32, u32) {
        (&self.tags[hash as usize % OWN_SLOTS], (hash >> 32) as u32 | 1)
    }
}

pub(super) struct Misses {
    /// For how many more ticks every miss is shared.
    sharing: Padded<AtomicU32>,
    tags: [AtomicU16; SHARED_SLOTS],
}

#[inline(always)]
fn is_sampled(hash: u64) -> bool {
    (hash >> 16).is_multiple_of(SAMPLED_ONE_IN)
}

impl Misses {
    pub(super) fn new() -> Self {
        Self { sharing: Padded::default(), tags: [const { AtomicU16::new(0) }; _] }
    }

    #[inline(always)]
    fn shared_slot(&self, hash: u64) -> Option<(&AtomicU16, u16)> {
        (is_sampled(hash) || self.sharing.load(Relaxed) > 0)
            .then(|| (&self.tags[hash as usize % SHARED_SLOTS], ((hash >> 40) as u16).max(1)))
    }

    #[inline(always)]
    pub(super) fn note(&self, hash: u64, own: &OwnMisses) {
        let (slot, tag) = own.slot(hash);
        slot.store(tag, Relaxed);
        if let Some((slot, tag)) = self.shared_slot(hash)
            && slot.load(Relaxed) != tag
        {
            slot.store(tag, Relaxed);
        }
    }

    /// Whether the key has lately been missed, which is then forgotten. `strays` is the writer's running
    /// score of fills that only the shared table knew of.
    #[inline(always)]
    pub(super) fn take(&self, hash: u64, own: Option<&OwnMisses>, strays: &mut u32) -> bool {
        let own = own.map(|own| own.slot(hash)).filter(|&(slot, tag)| slot.load(Relaxed) == tag);
        own.inspect(|(slot, _)| slot.store(0, Relaxed));
        let shared = self.shared_slot(hash).filter(|&(slot, tag)| slot.load(Relaxed) == tag);
        shared.inspect(|(slot, _)| slot.store(0, Relaxed));
        if is_sampled(hash) {
            *strays = if shared.is_some() && own.is_none() { *strays + STRAY_ONE_IN } else { strays.saturating_sub(1) };
            if *strays > 2 * STRAY_ONE_IN {
                *strays = STRAY_ONE_IN;
                if self.sharing.load(Relaxed) < SHARING_TICKS {
                    self.sharing.store(SHARING_TICKS, Relaxed);
                }
            }
        }
        own.is_some() || shared.is_some()
    }

    pub(super) fn tick(&self) {
        let _ = self.sharing.fetch_update(Relaxed, Relaxed, |ticks| ticks.checked_sub(1));
    }
}
