//! Opening the log: replaying what it holds, and getting it ready for more.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use super::queue::{Batch, Queue};
use super::rewrite::Rewrites;
use super::write::Activity;
use super::{Health, Log, Settings, State};
use crate::config::Config;
use crate::engine::{Count, Engine};
use crate::error::{Error, Result};
use crate::fallible::Arc;
use crate::persist::disk::{self, Handle};
use crate::persist::file::{Input, failed};
use crate::persist::import::{Importer, Mode};
use crate::persist::snapshot::Loader;
use crate::persist::{check_restored, explain_full};

/// What was found in the file.
#[derive(Default)]
struct Recovered {
    snapshot_len: u64,
    /// Where the last whole record ends.
    len: u64,
    torn_len: u64,
    /// Whether the cache now holds exactly what the file does.
    is_faithful: bool,
}

/// Restores the cache from the log at `path` or, if there is none yet, with `start_without_log`.
/// Until all of that has succeeded, the file is not changed.
pub(in crate::persist) fn open(
    engine: &Arc<Engine>,
    config: &Config,
    path: &Path,
    start_without_log: impl FnOnce() -> Result<()>,
) -> Result<Arc<Log>> {
    let failed = failed("open the log", path);
    let path = disk::resolve(path).map_err(failed)?;
    let Some(file) = Handle::claim(&path).map_err(failed)? else { return Err(Error::LogInUse(path)) };
    let input = Input::new(&file, Some(engine))?;
    let mut recovered = match input.len {
        0 => start_without_log().map(|()| Recovered::default())?,
        _ => replay(engine, &input, &path)?,
    };

    let settings = Settings::of(config);
    let removals = || engine.lanes.sum(Count::Evicted) + engine.lanes.sum(Count::Expired);
    let removed_before = removals();
    let queue = Queue::new(engine, settings.queue_sizes).map_err(explain_full(&path))?;
    let batch = Batch::new(engine, settings.queue_sizes).map_err(explain_full(&path))?;
    recovered.is_faithful &= removals() == removed_before;
    if !config.replica.is_yes() {
        engine.expire_all()?;
    }

    disk::remove_abandoned_draft(&path).map_err(failed)?;
    if recovered.is_faithful {
        if recovered.torn_len > 0 {
            file.truncate(recovered.len).map_err(failed)?;
        }
        // The last owner may have died before it synced the file, or its name. If that cannot be
        // done now, a later sync that succeeds would prove nothing.
        recovered.is_faithful = file.sync().and_then(|()| file.sync_name()).is_ok();
    }
    let log = Arc::try_new(Log::new(path, Arc::try_new(file)?, settings, queue, &recovered))?;
    log.adopt(config);
    // A key that the file has and the cache has not could never be deleted: DEL would not find
    // it, and would record nothing, and the next restart would bring it back.
    if !recovered.is_faithful {
        log.rebuild(engine)?;
    }
    if recovered.torn_len > 0 {
        let (path, len, torn_len) = (log.path.display(), recovered.len, recovered.torn_len);
        engine.log(format_args!(
            "the log {path} ended in an unfinished record: {torn_len} bytes after byte {len} were dropped"
        ));
    }

    let (for_writer, for_rewriter) = (engine.clone(), engine.clone());
    let started = (log.spawn(c"kvcache-log", move |log| log.run_writer(&for_writer, batch)))
        .and_then(|()| log.spawn(c"kvcache-sync", Log::run_syncer))
        .and_then(|()| log.spawn(c"kvcache-rewrite", move |log| log.run_rewriter(&for_rewriter)));
    match started {
        Ok(()) => Ok(log),
        Err(error) => log.close().and(Err(error)),
    }
}

fn replay(engine: &Arc<Engine>, input: &Input<'_>, path: &Path) -> Result<Recovered> {
    let _grace = engine.budget.lend_slack();
    let mut loader = Loader { importer: Importer::new(engine, Mode::Replay)?, database: 0 };
    let (_, snapshot_len) = input.read_snapshot(&mut loader).map_err(explain_full(path))?;
    let len = input.read_records(snapshot_len, &mut loader).map_err(explain_full(path))?;
    loader.importer.apply().map_err(explain_full(path))?;
    let report = loader.importer.report();
    check_restored(engine, path, &report)?;
    // Keys expire during a replay only where their room is needed.
    let is_faithful = report.too_large + report.evicted + engine.lanes.sum(Count::Expired) == 0;
    Ok(Recovered { snapshot_len, len, torn_len: input.len - len, is_faithful })
}

impl Log {
    fn new(path: PathBuf, file: Arc<Handle>, settings: Settings, queue: Queue, recovered: &Recovered) -> Self {
        let mut rewrites = Rewrites::default();
        // Not the whole length, or a cache that restarts often would never rewrite.
        rewrites.base_len = recovered.snapshot_len;
        let state = State {
            settings,
            health: if recovered.is_faithful { Health::Sound } else { Health::Broken(String::new()) },
            queue,
            streaming_from: None,
            queued: 0,
            written: 0,
            synced: 0,
            sync_wanted: 0,
            syncing_since: None,
            write_began_second: 0,
            file,
            file_len: recovered.len,
            writer: Activity::Awake,
            is_syncer_idle: false,
            rewrites,
            waiting: 0,
            running_threads: 0,
            is_closing: false,
            dropped_tail: recovered.torn_len,
        };
        let [is_congested, syncs_always] = Default::default();
        let [progress, for_writer, for_syncer, for_rewriter] = Default::default();
        Self {
            path,
            state: Mutex::new(state),
            is_congested,
            syncs_always,
            progress,
            for_writer,
            for_syncer,
            for_rewriter,
        }
    }
}
