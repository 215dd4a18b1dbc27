//! The file that `dbfilename` names, which the cache overwrites without being asked each time.
//!
//! So one cache at a time has it, and a file that kvcache did not write is never replaced by less.

use std::fmt::Display;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::disk::{self, Cancellable, Handle, Identity};
use super::file::{Input, failed};
use super::format::Preamble;
use super::import::LoadReport;
use super::{explain_full, snapshot};
use crate::Policy;
use crate::base::error::{Error, Result};
use crate::base::fallible::{Arc, message};
use crate::base::os::file::join;
use crate::base::os::lock::unpoisoned;
use crate::engine::Count;
use crate::engine::Engine;

/// Keeps other caches from a snapshot. Each save replaces that, so the lock is on a file beside it.
pub(super) struct LockFile(Handle);

impl LockFile {
    pub(super) fn beside(snapshot: &Path) -> Result<Self> {
        match Handle::claim(&disk::with_suffix(snapshot, "kvcache-lock")?).map_err(failed("lock", snapshot))? {
            Some((handle, _)) => Ok(Self(handle)),
            None => Err(Error::LogInUse(join([snapshot])?)),
        }
    }
}

impl Drop for LockFile {
    fn drop(&mut self) {
        // One that stays behind, as after a crash, is not locked and does no harm.
        let _ = self.0.remove();
    }
}

pub(super) struct OwnSnapshot {
    pub(super) path: PathBuf,
    /// Another program's file that the cache has loaded whole, and may therefore replace.
    adopted: Mutex<Option<Identity>>,
}

impl OwnSnapshot {
    /// Closing has nobody to return an error to, so this finds out whether it will be able to save.
    pub(super) fn new(path: PathBuf) -> Result<Self> {
        snapshot::begin_saving(&path)?;
        Ok(Self { path, adopted: Mutex::new(None) })
    }

    fn open(&self) -> Result<Option<Handle>> {
        disk::if_present(Handle::open_to_read(&self.path)).map_err(failed("open", &self.path))
    }

    fn adopt(&self, handle: &Handle) -> Result<()> {
        *unpoisoned(self.adopted.lock()) = Some(handle.identity().map_err(failed("read", &self.path))?);
        Ok(())
    }

    pub(super) fn has_adopted_a_file(&self) -> bool {
        unpoisoned(self.adopted.lock()).is_some()
    }

    /// Loads the file, if there is one.
    pub(super) fn restore(&self, engine: &Arc<Engine>) -> Result<()> {
        let Some(handle) = self.open()? else { return Ok(()) };
        let (input, mut report) = (Input::new(&handle, Some(engine))?, LoadReport::default());
        let loaded = snapshot::load(engine, &input, 0, &mut report);
        handle.drop_cached(0..u64::MAX);
        check_restored(engine, &input, &report, loaded.map_err(explain_full(&self.path))?.other_data)?;
        if input.preamble == Preamble::Foreign { self.adopt(&handle) } else { Ok(()) }
    }

    /// For a cache that starts from its log, and will replace the file without having loaded it.
    pub(super) fn pass_over(&self, engine: &Arc<Engine>) -> Result<()> {
        let Some(handle) = self.open()? else { return Ok(()) };
        let input = Input::new(&handle, Some(engine))?;
        if holds_nothing_foreign(&input) {
            return Ok(());
        }
        let contents = snapshot::check(engine, &input, 0)?;
        if contents.keys + contents.other_data > 0 {
            return Err(refusal(&self.path, "the cache starts from its log, and would not load any of it"));
        }
        self.adopt(&handle)
    }

    /// Saves the cache. It gives up as soon as `is_cancelled`.
    /// Returns news for the log callback, which the caller delivers once it holds no lock.
    pub(super) fn save(&self, engine: &Arc<Engine>, is_cancelled: impl Fn() -> bool) -> Result<Option<String>> {
        let mut draft = snapshot::begin_saving(&self.path)?;
        snapshot::write(engine, Cancellable(&mut draft, is_cancelled), &self.path)?;
        let news = self.make_way(engine)?;
        snapshot::finish_saving(draft, &self.path).map(|()| news)
    }

    /// Looks at the file that is about to be replaced: a server or an operator may have put it there since opening.
    fn make_way(&self, engine: &Arc<Engine>) -> Result<Option<String>> {
        let (Some(handle), path) = (self.open()?, self.path.display()) else { return Ok(None) };
        if holds_nothing_foreign(&Input::new(&handle, Some(engine))?) {
            return Ok(None);
        }
        let identity = handle.identity().map_err(failed("read", &self.path))?;
        if *unpoisoned(self.adopted.lock()) != Some(identity) {
            let message = message!(
                "cannot save to {path}: another program has put a file there since the cache opened; move it away"
            );
            return Err(Error::Io { kind: ErrorKind::AlreadyExists, message });
        }
        if engine.count(Count::Evicted) == 0 {
            return Ok(None);
        }
        let copy = disk::keep_aside(&handle, 0, "original").map_err(failed("keep a copy of", &self.path))?;
        Ok(Some(message!(
            "kvcache did not write {path}, and has evicted keys since loading it, so it is kept as {}",
            copy.display()
        )))
    }
}

fn holds_nothing_foreign(input: &Input<'_>) -> bool {
    input.preamble == Preamble::Snapshot || input.len == 0
}

/// The cache is going to overwrite the file that it was restored from. Its own may lose what its
/// policy could have evicted; another program's may lose nothing.
pub(super) fn check_restored(engine: &Engine, input: &Input<'_>, report: &LoadReport, other_data: u64) -> Result<()> {
    let (path, other_keys, too_large) = (input.path(), report.other_type + report.other_database, report.too_large);
    if other_keys > 0 {
        return Err(refusal(path, format_args!("it has {other_keys} keys of other types or databases")));
    }
    if other_data > 0 {
        return Err(refusal(path, "it has functions or modules' data"));
    }
    let left_out = too_large + report.evicted;
    if left_out > 0 && input.preamble == Preamble::Foreign {
        return Err(refusal(path, format_args!("{left_out} of its keys do not fit maxmemory or maxkeys")));
    }
    if too_large > 0 {
        let news = format_args!("{too_large} values in {} are too large for this maxmemory", path.display());
        if engine.config().policy == Policy::NoEviction {
            return Err(Error::InvalidSetting(message!("{news}")));
        }
        engine.log(format_args!("{news}, and were left out"));
    }
    Ok(())
}

fn refusal(path: &Path, loss: impl Display) -> Error {
    Error::InvalidSetting(message!(
        "kvcache did not write {}, and would overwrite it with less: {loss}. \
         Give the cache a file name of its own, and `load` this file once it is open",
        path.display()
    ))
}
