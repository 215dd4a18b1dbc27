//! Saving the cache to an RDB file, and loading one into it.

use std::io::Read;
use std::path::Path;

use super::disk::{self, Draft, Handle, Lock};
use super::export::{Dead, write_snapshot};
use super::file::{Consumer, Input, failed};
use super::format::rdb::Item;
use super::format::{Command, Fault, Scratch};
use super::import::{Importer, LoadReport, Mode};
use super::inspect::estimated_footprint;
use crate::Cache;
use crate::engine::Engine;
use crate::engine::Origin;
use crate::error::{Error, Result};
use crate::fallible::{Arc, message};
use crate::os::file::reason;

impl Cache {
    /// SAVE: writes the live keys to an RDB file that Redis 7 and later, and Valkey, load.
    ///
    /// Other threads carry on meanwhile, so the file is not a point in time: each key appears at
    /// most once, with a value that it had during the call. The file appears whole or not at all,
    /// is on the disk when this returns, and is readable by its owner only.
    ///
    /// ```
    /// # use kvcache::Cache;
    /// # let directory = tempfile::tempdir().unwrap();
    /// # let path = directory.path().join("cache.rdb");
    /// let cache = Cache::open("")?;
    /// cache.set("greeting", "hello", None)?;
    /// cache.save(&path)?;
    ///
    /// let restarted = Cache::open("")?;
    /// assert_eq!(restarted.load(&path)?.loaded, 1);
    /// # Ok::<(), kvcache::Error>(())
    /// ```
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.engine.check_process()?;
        save(&self.engine, path.as_ref())
    }

    /// Adds the live strings of an RDB file's database 0 to the cache.
    ///
    /// The whole file is checked first, so a bad one changes nothing. If the cache fills up and its
    /// policy may not evict, the error is [`Error::Full`], and the keys loaded until then stay.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<LoadReport> {
        self.load_database(path, 0)
    }

    /// [`load`](Self::load), for another of the file's numbered databases.
    pub fn load_database(&self, path: impl AsRef<Path>, database: u64) -> Result<LoadReport> {
        let mut report = LoadReport::default();
        self.load_reporting(path.as_ref(), database, &mut report).map(|()| report)
    }

    /// Fills in `report` also when the load stops partway.
    pub(crate) fn load_reporting(&self, path: &Path, database: u64, report: &mut LoadReport) -> Result<()> {
        self.engine.check_process()?;
        self.engine.admit(0).and_then(|()| self.engine.check_role(Origin::Command))?;
        let handle = Handle::open_to_read(path).map_err(failed("open", path))?;
        load(&self.engine, &handle, database, report)?;
        self.engine.settle()
    }
}

pub(super) fn save(engine: &Arc<Engine>, path: &Path) -> Result<()> {
    let (mut draft, failed) = (begin_saving(path)?, failed("save to", path));
    write_snapshot(engine, Dead::LeftOut, &mut draft, failed)?;
    let saved = draft.commit().map_err(failed)?;
    saved.sync_name().map_err(|error| {
        let (path, reason) = (path.display(), reason(&error));
        Error::OutcomeUnknown(message!("{path} has been replaced, but may not outlast a power cut: {reason}"))
    })
}

pub(super) fn begin_saving(path: &Path) -> Result<Draft> {
    let failed = failed("save to", path);
    let target = disk::resolve(path).map_err(failed)?;
    if disk::is_open_log(&target).map_err(failed)? {
        return Err(Error::LogInUse(target));
    }
    Draft::beside(&target, Lock::Shared).map_err(failed)
}

pub(super) fn load(engine: &Arc<Engine>, handle: &Handle, database: u64, report: &mut LoadReport) -> Result<()> {
    let input = Input::new(handle, Some(engine))?;
    let now = engine.time.unix_offset().saturating_add_unsigned(engine.time.now());
    let room = engine.budget.limit() as u64;
    let mut checker = Checker { scratch: Scratch::keeping_keys_of(0)?, database, now, room, keys: 0 };
    let (_, end) = input.read_snapshot(&mut checker)?;
    if end < input.len {
        let mut next = [0];
        handle.reader(end, input.len).read_exact(&mut next).map_err(failed("read", handle.path()))?;
        let fault = match &next {
            b"#" | b"*" => Fault::unsupported(end, "commands follow the snapshot, so it is a log: see appendfilename"),
            _ => Fault::damaged(end, "bytes follow the end of the snapshot"),
        };
        return Err(input.explain(&fault));
    }
    let _grace = engine.budget.lend_slack();
    let mut loader = Loader { importer: Importer::new(engine, Mode::Merge)?, database };
    let result =
        engine.expecting_keys(checker.keys, || input.read_snapshot(&mut loader).and_then(|_| loader.importer.apply()));
    *report = loader.importer.report();
    result
}

/// Keeps nothing, and counts the keys that the cache is going to have room for.
struct Checker {
    scratch: Scratch,
    database: u64,
    now: i64,
    room: u64,
    keys: usize,
}

impl Consumer for Checker {
    fn scratch(&mut self) -> &mut Scratch {
        &mut self.scratch
    }

    #[inline(always)]
    fn item(&mut self, database: u64, item: Item) -> Result<()> {
        if let Item::String { key, value, deadline } = item
            && database == self.database
            && deadline.is_none_or(|deadline| deadline >= self.now)
        {
            self.room = self.room.saturating_sub(estimated_footprint(key.len() as usize, value.len() as usize));
            self.keys += usize::from(self.room > 0);
        }
        Ok(())
    }

    fn command(&mut self, _: Command) -> Result<()> {
        Ok(())
    }
}

/// Passes one database's strings to the cache, and counts the rest.
pub(super) struct Loader<'e> {
    pub(super) importer: Importer<'e>,
    pub(super) database: u64,
}

impl Consumer for Loader<'_> {
    fn scratch(&mut self) -> &mut Scratch {
        &mut self.importer.scratch
    }

    #[inline(always)]
    fn item(&mut self, database: u64, item: Item) -> Result<()> {
        match item {
            _ if database != self.database => self.importer.report.other_database += 1,
            Item::OtherType => self.importer.report.other_type += 1,
            Item::String { key, value, deadline } => return self.command(Command::Set { key, value, deadline }),
        }
        if self.importer.scratch.is_filling_up() { self.importer.apply() } else { Ok(()) }
    }

    #[inline(always)]
    fn command(&mut self, command: Command) -> Result<()> {
        self.importer.push(command)
    }
}
