//! Snapshots and the append-only log, in Redis's formats.
//!
//! | Module | Job |
//! |---|---|
//! | `format` | bytes to commands and back |
//! | `disk`, `file` | calls to the file system; reading a whole file |
//! | `export`, `import` | the cache to a snapshot; commands to the cache |
//! | `snapshot`, `log`, `inspect` | what users ask for |
//! | `outlets` | the stream of changes, to the log and to replicas |

mod disk;
pub(crate) mod export;
pub(crate) mod file;
pub(crate) mod format;
pub(crate) mod import;
mod inspect;
mod log;
pub(crate) mod outlets;
mod snapshot;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

pub use import::LoadReport;
pub use inspect::{FileLayout, Record, estimated_footprint, inspect};

use crate::config::Config;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::fallible::{Arc, message};
use crate::os::file::join;
use crate::{Cache, Policy};
use disk::Handle;
use file::failed;
use log::Log;
use outlets::Outlets;

/// A cache's own files. Dropping this closes the log and saves the snapshot.
pub(crate) struct Files {
    engine: Arc<Engine>,
    snapshot: Option<PathBuf>,
}

impl Files {
    /// Restores a new cache from the files that its settings name, and starts its log.
    pub(crate) fn open(engine: &Arc<Engine>) -> Result<Self> {
        let config = engine.config.lock().clone();
        let log = config.appendonly.is_yes().then(|| in_directory(&config, &config.appendfilename)).transpose()?;
        let snapshot =
            (!config.dbfilename.is_empty()).then(|| in_directory(&config, &config.dbfilename)).transpose()?;
        if let Some(path) = &snapshot {
            if log == snapshot {
                return Err(Error::InvalidSetting(message!("dbfilename and appendfilename name the same file")));
            }
            // Closing has nobody to return an error to, so find out now whether it can save.
            snapshot::begin_saving(path)?;
        }
        let restore_snapshot = || snapshot.as_ref().map_or(Ok(()), |path| restore(engine, path));
        match log {
            Some(path) => {
                let log = log::open(engine, &config, &path, restore_snapshot)?;
                Outlets::attach(engine, Some(log.clone())).inspect_err(|_| _ = log.close())?;
            }
            None => restore_snapshot()?,
        }
        Ok(Self { engine: engine.clone(), snapshot })
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        let engine = &self.engine;
        // The files of a forked child are its parent's.
        if engine.check_process().is_err() {
            return;
        }
        let closed = log_of(engine).map_or(Ok(()), Log::close);
        let saved = self.snapshot.as_ref().map_or(Ok(()), |path| snapshot::save(engine, path));
        for error in [closed, saved].into_iter().filter_map(Result::err) {
            engine.log(format_args!("while closing: {error}"));
        }
    }
}

fn in_directory(config: &Config, name: &str) -> Result<PathBuf> {
    let path = join([&*config.dir, name])?;
    disk::resolve(&path).map_err(failed("find", &path))
}

fn restore(engine: &Arc<Engine>, path: &Path) -> Result<()> {
    let Some(handle) = disk::if_present(Handle::open_to_read(path)).map_err(failed("open", path))? else {
        return Ok(());
    };
    let mut report = LoadReport::default();
    snapshot::load(engine, &handle, 0, &mut report).map_err(explain_full(path))?;
    check_restored(engine, path, &report)
}

/// The cache is going to overwrite this file, so it may leave behind only what its policy could have evicted.
fn check_restored(engine: &Engine, path: &Path, report: &LoadReport) -> Result<()> {
    let (path, foreign, too_large) = (path.display(), report.other_type + report.other_database, report.too_large);
    if foreign > 0 {
        return Err(Error::InvalidSetting(message!(
            "{path} has {foreign} keys of other types or databases, which overwriting it would lose; \
             name another file, and load this one"
        )));
    }
    if too_large > 0 {
        let news = format_args!("{too_large} values in {path} are too large for this maxmemory");
        if engine.tracker.policy() == Policy::NoEviction {
            return Err(Error::InvalidSetting(message!("{news}")));
        }
        engine.log(format_args!("{news}, and were left out"));
    }
    Ok(())
}

fn explain_full(path: &Path) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::Full { limit, policy } => Error::InvalidSetting(message!(
            "{} holds more than {limit} allows, and {policy} may not evict it",
            path.display()
        )),
        other => other,
    }
}

fn log_of(engine: &Engine) -> Result<&Log> {
    engine.check_process()?;
    let log = Outlets::of(engine).and_then(|outlets| outlets.log.as_deref());
    log.ok_or(Error::InvalidArgument("the cache has no log: it was not opened with `appendonly yes`"))
}

impl Cache {
    /// Waits until every change made so far is in the log on the disk, whatever `appendfsync` says.
    pub fn sync_log(&self) -> Result<()> {
        log_of(&self.engine)?.sync()
    }

    /// BGREWRITEAOF: has the log rewritten in the background, as a snapshot of the present keys.
    pub fn start_log_rewrite(&self) -> Result<()> {
        log_of(&self.engine).map(Log::request_rewrite).map(drop)
    }

    /// Has the log rewritten, and waits for that. Other threads carry on. If it fails, the old log stays.
    pub fn rewrite_log(&self) -> Result<()> {
        log_of(&self.engine)?.rewrite_now()
    }
}
