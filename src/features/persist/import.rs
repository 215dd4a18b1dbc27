//! Applies decoded commands to the cache, in batches whose cache misses overlap.

use super::file::Input;
use super::format::record::{Effect, Extension};
use super::format::{Command, Scratch, Span};
use super::survivors::{Selection, Ticket};
use crate::base::clock::Deadline;
use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
use crate::engine::{BATCH, Key};
use crate::engine::{Buffer, Count, Edit, Engine, FollowerEpoch, Lifetime, Origin, Request, Target};

/// What became of the keys in a snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoadReport {
    /// Stored, in place of any value that the key had.
    pub loaded: u64,
    /// Past their deadline.
    pub dead: u64,
    /// Hashes, lists and everything else that is not a string.
    pub other_type: u64,
    /// In a database that was not asked for.
    pub other_database: u64,
    /// With a longer key, value or TTL than this cache takes.
    pub too_large: u64,
    /// Entries that were evicted meanwhile, whether they came from the file or were there before.
    pub evicted: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// A snapshot's keys are added. What cannot be stored leaves the cache as it is.
    Merge,
    /// A log is replayed. Nothing expires, because a later record may extend a deadline. What cannot
    /// be stored is deleted, because the key's old value is no longer true.
    Replay,
    /// As `Replay`, for as long as its epoch lasts; and a full cache is no reason to stop.
    Follow(FollowerEpoch),
}

pub(crate) struct Importer<'e> {
    engine: &'e Arc<Engine>,
    mode: Mode,
    /// The file that is being read, unless it is a feed.
    input: Option<&'e Input<'e>>,
    pub(super) selection: Selection,
    /// Records so far that have given a key a whole value.
    values: u64,
    pub(crate) scratch: Scratch,
    batch: [Command; BATCH],
    hashes: [u64; BATCH],
    batched: usize,
    pub(super) report: LoadReport,
    evicted_before: u64,
}

/// The clocks, read once for a batch.
#[derive(Clone, Copy)]
struct Moment {
    now: u64,
    unix_offset: i64,
}

impl Moment {
    /// `None` if the deadline is beyond an entry's range. One from before the monotonic clock
    /// began becomes that clock's zero.
    fn lifetime(self, unix_ms: Option<i64>) -> Option<Lifetime> {
        let Some(unix_ms) = unix_ms else { return Some(Lifetime::FOREVER) };
        let deadline = Deadline(unix_ms.saturating_sub(self.unix_offset).max(0).cast_unsigned());
        (deadline < Deadline::NEVER).then_some(Lifetime { deadline, now: self.now })
    }
}

impl<'e> Importer<'e> {
    pub(crate) fn new(engine: &'e Arc<Engine>, mode: Mode) -> Result<Self> {
        Ok(Self {
            engine,
            mode,
            input: None,
            selection: Selection::All,
            values: 0,
            scratch: Scratch::for_cache(engine)?,
            batch: [Command::Flush; BATCH],
            hashes: [0; BATCH],
            batched: 0,
            report: LoadReport::default(),
            evicted_before: engine.count(Count::Evicted),
        })
    }

    pub(super) fn of_file(engine: &'e Arc<Engine>, mode: Mode, input: &'e Input<'e>) -> Result<Self> {
        let mut importer = Self { input: Some(input), ..Self::new(engine, mode)? };
        importer.scratch.leaves_long_values = true;
        Ok(importer)
    }

    /// Takes a command whose strings are in `scratch`.
    #[inline(always)]
    pub(crate) fn push(&mut self, command: Command) -> Result<()> {
        // Its bucket loads while the rest of the batch is decoded.
        if let Some(key) = command.key().and_then(|span| self.engine.key(self.scratch.get(span)?).ok()) {
            self.engine.prefetch_for_write(key);
            self.hashes[self.batched] = key.hash;
        }
        self.batch[self.batched] = command;
        self.batched += 1;
        if self.batched == BATCH || self.scratch.is_filling_up() { self.apply() } else { Ok(()) }
    }

    /// Applies the commands taken so far.
    pub(crate) fn apply(&mut self) -> Result<()> {
        let engine = self.engine;
        let (batch, scratch) = (&self.batch[..std::mem::take(&mut self.batched)], &self.scratch);
        scratch.check()?;
        let moment = Moment { now: engine.time().now(), unix_offset: engine.time().recent_unix_offset() };
        self.hashes[..batch.len()].iter().for_each(|&hash| engine.prefetch_entry(hash));
        let mut applier = Applier {
            engine,
            mode: self.mode,
            input: self.input,
            scratch,
            moment,
            selection: &mut self.selection,
            values: &mut self.values,
            report: &mut self.report,
        };
        for (command, &hash) in batch.iter().zip(&self.hashes) {
            applier
                .apply(command, command.key().and_then(|span| scratch.get(span)).map(|bytes| Key { bytes, hash }))?;
        }
        self.scratch.clear();
        Ok(())
    }

    /// Empties the cache.
    pub(crate) fn flush(&self) -> Result<()> {
        self.mode.unless_superseded(self.engine.flush(self.mode.origin()))
    }

    pub(crate) fn report(&self) -> LoadReport {
        LoadReport { evicted: self.engine.count(Count::Evicted) - self.evicted_before, ..self.report }
    }
}

struct Applier<'a> {
    engine: &'a Arc<Engine>,
    mode: Mode,
    input: Option<&'a Input<'a>>,
    scratch: &'a Scratch,
    moment: Moment,
    selection: &'a mut Selection,
    values: &'a mut u64,
    report: &'a mut LoadReport,
}

impl<'a> Applier<'a> {
    #[inline]
    fn apply(&mut self, command: &Command, key: Option<Key<'_>>) -> Result<()> {
        match (*command, key) {
            (Command::Flush, _) => self.mode.unless_superseded(self.engine.flush(self.mode.origin())),
            (Command::Set { value, deadline, .. }, _) => self.set(key, value, deadline),
            (Command::Rename { from, value, deadline, .. }, _) => self.rename(from, key, value, deadline),
            (Command::SetDeadline { deadline, .. }, Some(key)) => match self.moment.lifetime(deadline) {
                Some(lifetime) => self.change(key, |edit| edit.expire(Target::Live(lifetime))),
                None => self.drop_too_large(Some(key)),
            },
            (Command::Append { tail, to, .. }, Some(key)) => self.append(key, tail, to),
            (Command::Delete { .. }, Some(key)) => self.delete(key),
            // A key that is too long for the cache is not in it.
            (_, None) => Ok(()),
        }
    }

    #[inline]
    fn set(&mut self, key: Option<Key<'_>>, value: Span, deadline: Option<i64>) -> Result<()> {
        let lifetime = self.moment.lifetime(deadline);
        if self.mode == Mode::Merge && lifetime.is_some_and(|lifetime| lifetime.deadline.0 < lifetime.now) {
            self.report.dead += 1;
            return Ok(());
        }
        let is_storable = self.storable(value).is_some() || value.offset_in_input().is_some();
        let (Some(key), true, Some(lifetime)) = (key, is_storable, lifetime) else { return self.drop_too_large(key) };
        let (engine, origin, target) = (self.engine, self.mode.origin(), Target::Live(lifetime));
        *self.values += 1;
        let len = value.len() as usize;
        let longest =
            if let Selection::Only(survivors) = self.selection { survivors.take(*self.values) } else { Some(len) };
        let Some(spare) = longest.map(|longest| longest - len) else { return Ok(()) };
        let stored = match (&self.selection, self.storable(value)) {
            (Selection::Numbered, _) => engine.set(origin, key, &Ticket::new(*self.values, value.len()).0, target),
            (_, Some(value)) if spare == 0 => engine.set(origin, key, value, target),
            _ => engine.fill_and_set(origin, key, len, spare, |place| self.read(value, place).map(|()| target)),
        };
        if let Err(error) = stored {
            return if matches!(self.mode, Mode::Follow(_)) { self.delete(key) } else { Err(error) };
        }
        self.report.loaded += 1;
        Ok(())
    }

    fn append(&mut self, key: Key<'_>, tail: Span, to: Extension) -> Result<()> {
        let len = to.old_len.saturating_add(tail.len());
        let fits = len <= self.engine.max_value() as u64;
        if fits && matches!(self.selection, Selection::Numbered) {
            return self.engine.apply(Request::new(self.mode.origin(), key), |edit| {
                let ticket = edit.entry().and_then(|entry| entry.stored_value().try_into().ok()).map(Ticket);
                ticket.map_or(Ok(()), |ticket| edit.store_other(&ticket.grown_to(len).0, Target::Keep))
            });
        }
        if fits && matches!(self.selection, Selection::Only(_)) && tail.offset_in_input().is_some() {
            return self.append_in_pieces(key, tail, to);
        }
        let mut long_tail = None;
        let tail = match self.scratch.get(tail) {
            Some(tail) if fits => tail,
            None if fits && tail.offset_in_input().is_some() => {
                let room = Buffer::with_capacity(Some(self.engine), tail.len() as usize)?;
                let place = &mut long_tail.insert(room.filled())[..tail.len() as usize];
                self.read(tail, place).map(|()| &*place)?
            }
            _ => return self.drop_too_large(Some(key)),
        };
        let applied = self.engine.apply(Request::new(self.mode.origin(), key).offering(tail), |edit| {
            let effect = edit.value()?.map_or(Effect::Nothing, |value| to.effect_on(&value, tail.len()));
            match effect {
                Effect::Append => _ = edit.append()?,
                Effect::Delete => _ = edit.delete(),
                Effect::Nothing => {}
            }
            Ok(())
        });
        applied.or_else(|error| if matches!(self.mode, Mode::Follow(_)) { self.delete(key) } else { Err(error) })
    }

    /// For a replay in which there may be no room for a second copy of the tail. The value has its room already.
    #[cold]
    fn append_in_pieces(&mut self, key: Key<'_>, tail: Span, to: Extension) -> Result<()> {
        let (engine, request, len) = (self.engine, Request::new(self.mode.origin(), key), tail.len() as usize);
        let effect = engine.apply(request, |edit| Ok(edit.value()?.map(|value| to.effect_on(&value, len))))?;
        let (Some(Effect::Append), Some(input), Some(offset)) = (&effect, self.input, tail.offset_in_input()) else {
            return if matches!(effect, Some(Effect::Delete)) { self.delete(key) } else { Ok(()) };
        };
        let mut buffer = Buffer::for_transit(Some(engine), 0)?.filled();
        let step = buffer.len();
        (0..len).step_by(step).try_for_each(|done| {
            let piece = &mut buffer[..step.min(len - done)];
            input.read_at(offset + done as u64, piece)?;
            // If the key has been evicted meanwhile, the rest of the tail must not pass for its value.
            engine.apply(request.offering(piece), |edit| if edit.entry().is_some() { edit.append() } else { Ok(0) })?;
            Ok(())
        })
    }

    #[cold]
    fn rename(&mut self, from: Span, to: Option<Key<'_>>, value: Span, deadline: Option<i64>) -> Result<()> {
        let Some(from) = self.scratch.get(from).and_then(|bytes| self.engine.key(bytes).ok()) else {
            return self.set(to, value, deadline);
        };
        let is_done = match (to, self.storable(value), self.moment.lifetime(deadline)) {
            (Some(to), Some(value), Some(lifetime)) if matches!(self.selection, Selection::All) => {
                let request = Request::new(self.mode.origin(), from).offering(value);
                self.engine.apply(request, |edit| edit.rename(to, Some((value, lifetime)))) == Ok(true)
            }
            _ => false,
        };
        // If the source has gone already, or there is no room for both, the keys are still never there together.
        if is_done { Ok(()) } else { self.delete(from).and_then(|()| self.set(to, value, deadline)) }
    }

    /// Copies a value, which may have been left in the file.
    fn read(&self, value: Span, place: &mut [u8]) -> Result<()> {
        if let Some(bytes) = self.scratch.get(value) {
            place.copy_from_slice(bytes);
        }
        self.input.zip(value.offset_in_input()).map_or(Ok(()), |(input, offset)| input.read_at(offset, place))
    }

    #[inline]
    fn storable(&self, value: Span) -> Option<&'a [u8]> {
        self.scratch.get(value).filter(|value| value.len() <= self.engine.max_value())
    }

    #[cold]
    fn drop_too_large(&mut self, key: Option<Key<'_>>) -> Result<()> {
        self.report.too_large += 1;
        key.filter(|_| self.mode != Mode::Merge).map_or(Ok(()), |key| self.delete(key))
    }

    fn delete(&self, key: Key<'_>) -> Result<()> {
        self.change(key, |edit| _ = edit.delete())
    }

    fn change(&self, key: Key<'_>, change: impl Fn(&mut Edit<'_, '_>)) -> Result<()> {
        self.mode.unless_superseded(self.engine.apply(Request::new(self.mode.origin(), key), |edit| {
            change(edit);
            Ok(())
        }))
    }
}

impl Mode {
    #[inline(always)]
    fn origin(self) -> Origin<'static> {
        match self {
            Self::Merge => Origin::Snapshot,
            Self::Replay => Origin::Replay,
            Self::Follow(follower_epoch) => Origin::Primary(follower_epoch),
        }
    }

    /// A follower whose time is over changes nothing more, and finds that out at its next look.
    fn unless_superseded(self, result: Result<()>) -> Result<()> {
        if matches!((self, &result), (Self::Follow(_), Err(Error::ReadOnly))) { Ok(()) } else { result }
    }
}
