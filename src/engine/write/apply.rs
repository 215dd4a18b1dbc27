//! The one operation that every change of a key goes through.
//!
//! It owns what no change may skip: the journal's admission and settling, the check of the cache's
//! role, the cancelling of loads that the change makes stale, and the retries while room is made.

use super::{Edit, FollowerEpoch, Writer};
use crate::base::error::{Error, Result};
use crate::engine::entry::Draft;
use crate::engine::index::Key;
use crate::engine::room::Need;
use crate::engine::{Delivery, Engine, EntryKind};
use crate::engine::{Lifetime, Target};

/// Where a change comes from.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    /// A caller of the cache. A replica refuses it.
    Command,
    /// As `Command`, but one of many, and the caller [settles](Engine::settle) them together.
    Batch,
    /// As `Batch`, but from a snapshot that is being loaded.
    Snapshot,
    /// As `Command`, but it brings this load's value, and so does not cancel the load.
    Load(&'a Delivery<'a>),
    /// The cache's own log, in any role. A key past its deadline is still there, since a later record may extend it.
    Replay,
    /// As `Replay`, from a primary, for as long as this follower is the current one.
    Primary(FollowerEpoch),
}

impl Origin<'_> {
    /// Whether the change may wait for the disk, or for other threads to make room.
    /// If not, it fails with [`Error::Contended`] where it would.
    #[inline(always)]
    fn may_wait(self) -> bool {
        !matches!(self, Self::Load(Delivery { may_wait: false, .. }))
    }

    /// What the entry that it stores stands for.
    #[inline(always)]
    pub(super) fn kind(self) -> EntryKind {
        if let Self::Load(delivery) = self { delivery.kind } else { EntryKind::Plain }
    }
}

/// Why an attempt at a change stopped, having changed nothing.
pub(crate) enum Halt {
    /// Room has to be made, which cannot be done under a bucket's lock.
    Needs(Need),
    /// The value is to be copied first, without that lock.
    Again,
    /// Another thread has a second bucket that the change needs.
    Busy,
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// One change of one key.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub(super) origin: Origin<'a>,
    pub(super) key: Key<'a>,
    /// What [`Edit::store`] stores.
    pub(super) value: &'a [u8],
    /// Whether to copy the value before the bucket is locked, while its line is on its way from memory.
    /// That makes room for it, so it is for values that are sure to be stored.
    copies_first: bool,
    /// A recent time, if the caller has one.
    now: Option<u64>,
}

impl<'a> Request<'a> {
    #[inline(always)]
    pub(crate) fn new(origin: Origin<'a>, key: Key<'a>) -> Self {
        Self { origin, key, value: &[], copies_first: false, now: None }
    }

    /// With a value that the change may store, once it has seen what the key has.
    #[inline(always)]
    pub(crate) fn offering(self, value: &'a [u8]) -> Self {
        Self { value, ..self }
    }

    /// With a value that the change is going to store, unless `target` has passed already.
    #[inline(always)]
    pub(crate) fn storing(self, value: &'a [u8], target: Target) -> Self {
        let now = match target {
            Target::Live(Lifetime { deadline, now }) if deadline.is_set() => Some(now),
            _ => None,
        };
        Self { value, copies_first: !matches!(target, Target::Past), now, ..self }
    }
}

/// The new entry, which lasts from one attempt to the next.
#[derive(Default)]
pub(super) struct Prepared<'e> {
    pub(super) draft: Option<Draft<'e>>,
    /// Whether the last attempt found that it wants the value, and that it is too long to copy under the lock.
    pub(super) is_wanted: bool,
}

/// What is done to a locked key.
type AnyChange<'c, 'e> = &'c mut dyn FnMut(&mut Edit<'_, 'e>) -> Result<(), Halt>;

impl Engine {
    /// SET.
    #[inline(never)]
    pub(crate) fn set(&self, origin: Origin<'_>, key: Key<'_>, value: &[u8], target: Target) -> Result<()> {
        self.set_inline(origin, key, value, target)
    }

    /// The same as one piece of code, which is 13 KB. All other changes share a copy that calls them indirectly.
    #[inline(always)]
    pub(crate) fn set_inline(&self, origin: Origin<'_>, key: Key<'_>, value: &[u8], target: Target) -> Result<()> {
        self.apply_inline(
            Request::new(origin, key).storing(value, target),
            Prepared::default(),
            #[inline(always)]
            move |edit| edit.store_inline(target),
        )
    }

    /// Runs `change` with the key's bucket locked. If it halts it runs again, after room has been made.
    #[inline(always)]
    pub(crate) fn apply<'e, T>(
        &'e self,
        request: Request<'_>,
        mut change: impl FnMut(&mut Edit<'_, 'e>) -> Result<T, Halt>,
    ) -> Result<T> {
        let mut result = None;
        self.apply_any(request, Prepared::default(), &mut |edit| change(edit).map(|value| result = Some(value)))?;
        Ok(result.expect("the last attempt succeeded"))
    }

    #[inline(never)]
    fn apply_any<'e>(&'e self, request: Request<'_>, prepared: Prepared<'e>, change: AnyChange<'_, 'e>) -> Result<()> {
        self.apply_inline(request, prepared, change)
    }

    /// Most changes succeed at their first attempt. Keeping the loop out of their way saves a fifth of a write.
    #[inline(always)]
    fn apply_inline<'e>(
        &'e self,
        request: Request<'_>,
        mut prepared: Prepared<'e>,
        mut change: impl FnMut(&mut Edit<'_, 'e>) -> Result<(), Halt>,
    ) -> Result<()> {
        let bytes = request.key.bytes.len() + prepared.draft.as_ref().map_or(request.value.len(), Draft::size);
        if request.origin.may_wait() { self.admit(bytes) } else { self.admit_at_once(bytes) }?;
        let mut writer = self.writer()?;
        match writer.attempt(request, &mut prepared, &mut change) {
            Ok(()) => writer.finish_with(&[request.key], bytes, ()),
            Err(halt) => self.apply_after(halt, writer, request, prepared, &mut { change })?,
        }
        self.settle_for(request.origin)
    }

    #[cold]
    #[inline(never)]
    fn apply_after<'e>(
        &'e self,
        halt: Halt,
        mut writer: Writer<'e>,
        request: Request<'_>,
        mut prepared: Prepared<'e>,
        mut change: AnyChange<'_, 'e>,
    ) -> Result<()> {
        writer.owe_housekeeping_for(request.value.len());
        self.persevere_if(request.origin.may_wait(), writer, halt, &[request.key], &mut |writer| {
            writer.attempt(request, &mut prepared, &mut change)
        })
    }

    /// SET, with a value of `len` bytes that `fill` writes where it will be stored, with no lock held.
    /// `fill` ends by saying when the key is to expire. The value has room to grow by `spare` bytes.
    pub(crate) fn fill_and_set<E: From<Error>>(
        &self,
        origin: Origin<'_>,
        key: Key<'_>,
        len: usize,
        spare: usize,
        fill: impl FnOnce(&mut [u8]) -> Result<Target, E>,
    ) -> Result<(), E> {
        let mut draft = self.draft_zeros(origin, key, len, spare)?;
        let filling = self.count_as_held(len);
        let target = fill(draft.value_mut())?;
        drop(filling);
        let prepared = Prepared { draft: Some(draft), is_wanted: false };
        Ok(self.apply_any(Request::new(origin, key), prepared, &mut |edit| edit.store(target))?)
    }

    fn draft_zeros(&self, origin: Origin<'_>, key: Key<'_>, len: usize, spare: usize) -> Result<Draft<'_>> {
        self.admit(0)?;
        let mut draft = None;
        self.persevere(self.writer()?, Halt::Again, &[key], &mut |writer| {
            self.check_role(origin)?;
            writer.draft(key.bytes, &[], len, spare).map(|made| draft = Some(made))
        })?;
        Ok(draft.expect("the last attempt succeeded"))
    }

    /// Counts an entry as held by the caller, so that other writes do not wait for its room.
    fn count_as_held(&self, bytes: usize) -> impl Drop {
        use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

        /// Smaller entries are not worth a write to a shared line.
        const SMALLEST: usize = 16 << 10;
        struct Filling<'e>(&'e AtomicUsize, usize);

        impl Drop for Filling<'_> {
            fn drop(&mut self) {
                (self.1 >= SMALLEST).then(|| self.0.fetch_sub(self.1, Relaxed));
            }
        }

        (bytes >= SMALLEST).then(|| self.budget.being_filled.fetch_add(bytes, Relaxed));
        Filling(&self.budget.being_filled, bytes)
    }

    /// The role changes with every writer stopped, so only under a lane does the answer last.
    #[inline(always)]
    pub(crate) fn check_role(&self, origin: Origin<'_>) -> Result<()> {
        let is_allowed = match origin {
            Origin::Command | Origin::Batch | Origin::Snapshot | Origin::Load(_) => !self.role.is_replica(),
            Origin::Replay => true,
            Origin::Primary(follower_epoch) => follower_epoch == self.role.follower_epoch(),
        };
        if is_allowed { Ok(()) } else { Err(Error::ReadOnly) }
    }

    /// Before a change that may record about `bytes`, with no lock held. It may wait for the journal.
    #[inline(always)]
    pub(crate) fn admit(&self, bytes: usize) -> Result<()> {
        self.check_listener_depth()?;
        self.journal.get().map_or(Ok(()), |journal| self.check_process().and_then(|()| journal.admit(bytes)))
    }

    fn admit_at_once(&self, bytes: usize) -> Result<()> {
        self.check_listener_depth()?;
        self.check_process()?;
        if self.journal.get().is_none_or(|journal| journal.admits_at_once(bytes)) {
            Ok(())
        } else {
            Err(Error::Contended)
        }
    }

    /// Waits until the journal has the changes made so far, as far as its settings ask for that.
    #[inline(always)]
    pub(crate) fn settle(&self) -> Result<()> {
        self.journal.get().map_or(Ok(()), |journal| journal.settle())
    }

    /// Whether settling waits for a sync, which a batch should therefore share.
    pub(crate) fn settles_on_disk(&self) -> bool {
        self.journal.get().is_some_and(|journal| journal.settles_on_disk())
    }

    #[inline(always)]
    pub(super) fn settle_for(&self, origin: Origin<'_>) -> Result<()> {
        if matches!(origin, Origin::Command | Origin::Load(_)) && origin.may_wait() { self.settle() } else { Ok(()) }
    }
}

impl<'e> Writer<'e> {
    #[inline(always)]
    fn attempt(
        &mut self,
        request: Request<'_>,
        prepared: &mut Prepared<'e>,
        change: &mut impl FnMut(&mut Edit<'_, 'e>) -> Result<(), Halt>,
    ) -> Result<(), Halt> {
        let Request { origin, key, value, copies_first, now } = request;
        self.engine.check_role(origin)?;
        if (copies_first || prepared.is_wanted) && prepared.draft.is_none() {
            let draft = self.draft_of_kind(origin.kind(), key.bytes, &[value], value.len(), 0)?;
            let size = prepared.draft.insert(draft).size();
            self.evict_ahead(key, size);
        }
        let mut chain = self.engine.index.lock(key.hash);
        self.seek(&mut chain, origin, key, now);
        let mut edit = Edit { writer: self, chain, request, prepared, drafted: 0 };
        let result = change(&mut edit);
        let drafted = edit.drafted;
        drop(edit);
        if drafted > 0 && result.is_ok() {
            self.evict_ahead(key, drafted);
        }
        result
    }
}
