//! Telling the removal listener, with no lock held, of the entries that a writer has removed.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::{Cause, Writer};
use crate::base::error::{Error, Result};
use crate::engine::Engine;
use crate::engine::entry::Unlinked;

pub(crate) type Listener = Box<dyn Fn(&Removal<'_>) + Send + Sync>;

/// Once a lane has this many notices waiting, a read leaves dead keys alone.
const NOTICE_BATCH: usize = 64;
/// How deep listeners may nest, each one writing and so causing the next removal.
const MAX_DEPTH: u8 = 8;

thread_local! {
    static DEPTH: Cell<u8> = const { Cell::new(0) };
}

/// A call, or the address of the thread's variable would be worked out whether or not there is a listener.
#[inline(never)]
fn is_too_deep() -> bool {
    DEPTH.get() >= MAX_DEPTH
}

/// An entry that has left the cache, as the removal listener sees it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Removal<'a> {
    /// Its key.
    pub key: &'a [u8],
    /// The value that it had.
    pub value: &'a [u8],
    /// Why it left.
    pub cause: Cause,
}

/// Removals that the listener has yet to hear of. Their blocks stay in use until it has.
#[derive(Default)]
pub(in crate::engine) struct Notices {
    entries: Vec<(Unlinked, Cause)>,
    /// Removals that `entries` could not grow for.
    lost: usize,
}

impl Notices {
    #[inline(always)]
    pub(in crate::engine) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn have_piled_up(&self) -> bool {
        self.entries.len() >= NOTICE_BATCH
    }

    /// Once an entry has been removed it is too late to fail, so the room for notices comes first.
    #[inline(never)]
    pub(super) fn reserve(&mut self) -> bool {
        self.entries.try_reserve(NOTICE_BATCH).is_ok()
    }

    /// Too deep in listeners, the notices wait for the lane's next writer.
    #[inline(always)]
    pub(super) fn take_deliverable(&mut self) -> Option<Self> {
        (!self.is_empty() && !is_too_deep()).then(|| std::mem::take(self))
    }
}

impl Engine {
    /// Has `listener` told of every removal from now on. False if there is one already.
    pub(crate) fn listen(&self, listener: Listener) -> bool {
        self.listener.set(listener).is_ok()
    }

    #[inline(always)]
    pub(super) fn check_listener_depth(&self) -> Result<()> {
        if self.listener.get().is_some() && is_too_deep() {
            return Err(Error::Reentrant("the removal listener's writes have caused removals 8 levels deep"));
        }
        Ok(())
    }

    /// Runs the listener. No lock may be held.
    #[cold]
    pub(super) fn tell(&self, notices: &Notices) {
        if notices.lost > 0 {
            self.log(format_args!("for lack of memory, the listener was not told of {} removals", notices.lost));
        }
        let Some(listener) = self.listener.get() else { return };
        let depth = DEPTH.replace(DEPTH.get() + 1);
        for (unlinked, cause) in &notices.entries {
            let Ok(value) = self.original(unlinked.entry()) else {
                self.log("for lack of memory, the listener was not told of 1 removal");
                continue;
            };
            let removal = Removal { key: unlinked.entry().key(), value: &value, cause: *cause };
            if catch_unwind(AssertUnwindSafe(|| listener(&removal))).is_err() {
                self.log("the removal listener panicked");
            }
        }
        DEPTH.set(depth);
    }
}

impl Writer<'_> {
    pub(super) fn queue_notice(&mut self, unlinked: Unlinked, cause: Cause) {
        match self.state.notices.entries.try_reserve(1) {
            Ok(()) => self.state.notices.entries.push((unlinked, cause)),
            Err(_) => {
                self.state.notices.lost += 1;
                self.retire(unlinked);
            }
        }
    }

    /// Lets go of entries that the listener has seen, or never will.
    pub(in crate::engine) fn retire_all(&mut self, mut notices: Notices) {
        for (unlinked, _) in notices.entries.drain(..) {
            self.retire(unlinked);
        }
        self.reclaim_if_due();
        if self.state.notices.entries.capacity() == 0 && notices.entries.capacity() <= 2 * NOTICE_BATCH {
            self.state.notices.entries = notices.entries;
        }
    }
}
