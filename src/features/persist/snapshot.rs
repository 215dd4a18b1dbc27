//! Saving the cache to an RDB file, and loading one into it.

use std::io::Write;
use std::path::Path;

use super::disk::{self, Draft, Handle, Lock};
use super::export::write_snapshot;
use super::file::{Consumer, Input, failed};
use super::format::rdb::{Item, Purpose};
use super::format::{Command, Fault, Scratch};
use super::import::{Importer, LoadReport, Mode};
use super::inspect::estimated_footprint;
use crate::Cache;
use crate::base::error::{Error, Result};
use crate::base::fallible::{Arc, message};
use crate::base::os::file::reason;
use crate::engine::Engine;
use crate::engine::Origin;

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
        let (engine, path) = (&self.engine, path.as_ref());
        let save = || {
            let mut draft = begin_saving(path)?;
            write(engine, &mut draft, path)?;
            finish_saving(draft, path)
        };
        match self.files().outlets.schedule.as_deref() {
            Some(schedule) if disk::resolve(path).map_err(failed("save to", path))? == schedule.path() => {
                schedule.in_turn(engine, save)
            }
            _ => save(),
        }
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
        load(&self.engine, &Input::new(&handle, Some(&self.engine))?, database, report)?;
        self.engine.settle()
    }
}

pub(super) fn write(engine: &Arc<Engine>, draft: impl Write, path: &Path) -> Result<()> {
    write_snapshot(engine, Purpose::Snapshot, draft, failed("save to", path))
}

pub(super) fn finish_saving(draft: Draft, path: &Path) -> Result<()> {
    let saved = draft.commit().map_err(failed("save to", path))?;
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

/// What a sound snapshot holds.
pub(super) struct Contents {
    /// Of any type and in any database.
    pub(super) keys: u64,
    /// Function libraries and modules' data.
    pub(super) other_data: u64,
    keys_that_fit: usize,
    ignored_bytes: u64,
}

/// Reads all of the file, and changes nothing.
pub(super) fn check(engine: &Engine, input: &Input<'_>, database: u64) -> Result<Contents> {
    let now = engine.time().unix_offset().saturating_add_unsigned(engine.time().now());
    let room = engine.limit() as u64;
    let mut checker = Checker { scratch: Scratch::keeping_keys_of(0)?, database, now, room, keys: 0, keys_that_fit: 0 };
    let (reader, end) = input.read_snapshot(&mut checker)?;
    if input.has_records_after(end)? {
        let reason = "commands follow the snapshot, so it is a log: see appendfilename";
        return Err(input.explain(&Fault::unsupported(end, reason)));
    }
    let Checker { keys, keys_that_fit, .. } = checker;
    Ok(Contents { keys, other_data: reader.other_data(), keys_that_fit, ignored_bytes: input.len - end })
}

pub(super) fn load(
    engine: &Arc<Engine>,
    input: &Input<'_>,
    database: u64,
    report: &mut LoadReport,
) -> Result<Contents> {
    let contents = check(engine, input, database)?;
    if contents.ignored_bytes > 0 {
        let (len, path) = (contents.ignored_bytes, input.path().display());
        engine.log(format_args!("{len} bytes after the end of the snapshot in {path} were ignored"));
    }
    let _grace = engine.lend_slack();
    let mut loader = Loader { importer: Importer::of_file(engine, Mode::Merge, input)?, database };
    let load = || input.read_snapshot(&mut loader).and_then(|_| loader.importer.apply());
    let result = engine.expecting_keys(contents.keys_that_fit, load);
    *report = loader.importer.report();
    result.map(|()| contents)
}

/// Keeps nothing, and counts the keys that the cache is going to have room for.
struct Checker {
    scratch: Scratch,
    database: u64,
    now: i64,
    room: u64,
    keys: u64,
    keys_that_fit: usize,
}

impl Consumer for Checker {
    fn scratch(&mut self) -> &mut Scratch {
        &mut self.scratch
    }

    #[inline(always)]
    fn item(&mut self, database: u64, item: Item) -> Result<()> {
        self.keys += 1;
        if let Item::String { key, value, deadline } = item
            && database == self.database
            && deadline.is_none_or(|deadline| deadline >= self.now)
        {
            self.room = self.room.saturating_sub(estimated_footprint(key.len() as usize, value.len() as usize));
            self.keys_that_fit += usize::from(self.room > 0);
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
