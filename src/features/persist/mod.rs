//! Snapshots and the append-only log, in Redis's formats.
//!
//! | Module | Job |
//! |---|---|
//! | `format` | bytes to commands and back |
//! | `disk`, `file` | calls to the file system; reading a whole file |
//! | `export`, `import` | the cache to a snapshot; commands to the cache |
//! | `snapshot`, `log`, `inspect` | what users ask for |
//! | `own_snapshot`, `schedule` | `dbfilename` and `save SECONDS CHANGES` |
//! | `server_log` | telling a server's log from ours |
//! | `outlets` | the stream of changes, to the log and to replicas |

mod disk;
pub(crate) mod export;
pub(crate) mod file;
pub(crate) mod format;
pub(crate) mod import;
mod inspect;
mod log;
pub(crate) mod outlets;
mod own_snapshot;
mod schedule;
mod server_log;
mod snapshot;
mod survivors;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

pub use import::LoadReport;
pub use inspect::{FileLayout, Record, estimated_footprint, inspect};

use crate::Cache;
use crate::base::config::Config;
use crate::base::error::{Error, Result};
use crate::base::fallible::{Arc, message};
use crate::base::os::file::join;
use crate::engine::Engine;
use file::failed;
use log::Log;
use outlets::Outlets;
use own_snapshot::{LockFile, OwnSnapshot};
use schedule::{Saver, Schedule};

/// A cache's own files. Dropping this closes the log and saves the snapshot.
pub(crate) struct Files {
    engine: Arc<Engine>,
    pub(crate) outlets: Arc<Outlets>,
    snapshot: Option<Arc<OwnSnapshot>>,
    saver: Option<Saver>,
    _lock: Option<LockFile>,
}

impl Files {
    /// Restores a new cache from the files that its settings name, and starts its log and its scheduled saves.
    pub(crate) fn open(engine: &Arc<Engine>) -> Result<Self> {
        let config = engine.config().clone();
        let log_path = config.appendonly.is_yes().then(|| in_directory(&config, &config.appendfilename)).transpose()?;
        let path = (!config.dbfilename.is_empty()).then(|| in_directory(&config, &config.dbfilename)).transpose()?;
        if path.is_some() && log_path == path {
            return Err(Error::InvalidSetting(message!("dbfilename and appendfilename name the same file")));
        }
        if path.is_none() && !config.save.is_empty() {
            return Err(Error::InvalidSetting(message!("save needs a file to save to: add `dbfilename dump.rdb`")));
        }
        check_for_servers_log(engine, &config, log_path.as_deref().or(path.as_deref()))?;
        let _lock = path.as_deref().map(LockFile::beside).transpose()?;
        let snapshot = path.map(|path| Arc::try_new(OwnSnapshot::new(path)?)).transpose()?;

        let prepare = |has_log| snapshot.as_deref().map_or(Ok(()), |file| start_beside_log(engine, file, has_log));
        let log = log_path.map(|path| log::open(engine, &config, &path, prepare)).transpose()?;
        if let (None, Some(file)) = (&log, &snapshot) {
            file.restore(engine)?;
        }
        let (outlets, saver) =
            attach(engine, &config, &log, &snapshot).inspect_err(|_| _ = log.as_deref().map(Log::close))?;
        Ok(Self { engine: engine.clone(), outlets, snapshot, saver, _lock })
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        let engine = &self.engine;
        // The files and the thread of a forked child are its parent's.
        if engine.check_process().is_err() {
            return std::mem::forget(self.saver.take());
        }
        self.saver.take().into_iter().for_each(Saver::stop);
        let closed = self.log().map_or(Ok(()), Log::close);
        let saved = self.snapshot.as_ref().map_or(Ok(()), |file| save_and_report(engine, file));
        for error in [closed, saved].into_iter().filter_map(Result::err) {
            engine.log(format_args!("while closing: {error}"));
        }
    }
}

fn in_directory(config: &Config, name: &str) -> Result<PathBuf> {
    let path = join([&*config.dir, name])?;
    disk::resolve(&path).map_err(failed("find", &path))
}

/// Refuses to start afresh beside a server's log. A cache that has a `source` of its own goes on, and says so.
fn check_for_servers_log(engine: &Engine, config: &Config, source: Option<&Path>) -> Result<()> {
    let Some(source) = source else { return Ok(()) };
    let Some(manifest) = server_log::find_manifest((*config.dir).as_ref(), &config.appendfilename)? else {
        return Ok(());
    };
    let refusal = server_log::refusal(&manifest);
    let file = disk::if_present(disk::Handle::open_to_read(source)).map_err(failed("open", source))?;
    if file.map_or(Ok(0), |file| file.len()).map_err(failed("read", source))? == 0 {
        return Err(refusal);
    }
    engine.log(format_args!("the cache starts from {}. {refusal}", source.display()));
    Ok(())
}

/// A log outranks the snapshot, which is loaded only if there is none yet.
fn start_beside_log(engine: &Arc<Engine>, file: &OwnSnapshot, has_log: bool) -> Result<()> {
    if has_log {
        return file.pass_over(engine);
    }
    file.restore(engine)?;
    // Or after a crash, the next start would find a server's file beside a log, and refuse.
    if file.has_adopted_a_file() { save_and_report(engine, file) } else { Ok(()) }
}

fn save_and_report(engine: &Arc<Engine>, file: &OwnSnapshot) -> Result<()> {
    file.save(engine, || false).map(|news| news.into_iter().for_each(|news| engine.log(news)))
}

/// Has the cache's changes reach the log and the schedule, if there is either.
fn attach(
    engine: &Arc<Engine>,
    config: &Config,
    log: &Option<Arc<Log>>,
    snapshot: &Option<Arc<OwnSnapshot>>,
) -> Result<(Arc<Outlets>, Option<Saver>)> {
    let scheduled = snapshot.clone().filter(|_| !config.save.is_empty());
    let schedule = scheduled.map(|file| Arc::try_new(Schedule::new(engine, file, config.save))).transpose()?;
    let outlets = Arc::try_new(Outlets { log: log.clone(), schedule: schedule.clone(), ..Outlets::default() })?;
    if log.is_some() || schedule.is_some() {
        Outlets::attach(&outlets, engine)?;
    }
    Ok((outlets, schedule.map(|schedule| Saver::start(engine, schedule)).transpose()?))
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

impl Files {
    fn log(&self) -> Result<&Log> {
        self.engine.check_process()?;
        let log = self.outlets.log.as_deref();
        log.ok_or(Error::InvalidArgument("the cache has no log: it was not opened with `appendonly yes`"))
    }
}

impl Cache {
    /// Waits until every change made so far is in the log on the disk, whatever `appendfsync` says.
    pub fn sync_log(&self) -> Result<()> {
        self.files().log()?.sync()
    }

    /// BGREWRITEAOF: has the log rewritten in the background, as a snapshot of the present keys.
    pub fn start_log_rewrite(&self) -> Result<()> {
        self.files().log().map(Log::request_rewrite).map(drop)
    }

    /// Has the log rewritten, and waits for that. Other threads carry on. If it fails, the old log stays.
    pub fn rewrite_log(&self) -> Result<()> {
        self.files().log()?.rewrite_now()
    }
}
