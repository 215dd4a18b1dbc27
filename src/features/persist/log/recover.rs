//! Opening the log: replaying what it holds, and getting it ready for more.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use super::queue::{Batch, Queue};
use super::rewrite::Rewrites;
use super::space::{DiskSpace, Reserve};
use super::staging::{Spares, Staging};
use super::write::Activity;
use super::{Health, Log, Settings, State};
use crate::base::config::Config;
use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
use crate::base::os::cpu::Padded;
use crate::base::os::file::reason;
use crate::engine::Engine;
use crate::engine::{Count, Origin};
use crate::features::persist::disk::{self, Handle};
use crate::features::persist::file::{End, Input, failed};
use crate::features::persist::format::Preamble;
use crate::features::persist::import::{Importer, Mode};
use crate::features::persist::own_snapshot::check_restored;
use crate::features::persist::snapshot::Loader;
use crate::features::persist::survivors::{Selection, Survivors};
use crate::features::persist::{LoadReport, explain_full};

/// What was found in the file.
#[derive(Default)]
struct Recovered {
    snapshot_len: u64,
    /// Where the last whole record ends.
    len: u64,
    torn_len: u64,
    /// See [`End`].
    is_garbled: bool,
    /// A log of version 1 has none, and is rewritten to get one.
    has_synced_len: bool,
    /// Whether the cache now holds exactly what the file does.
    is_faithful: bool,
}

/// Restores the cache from the log at `path`, if there is one. `prepare` runs first, and is told whether there is.
/// Until all of that has succeeded, the file is not changed.
pub(in crate::features::persist) fn open(
    engine: &Arc<Engine>,
    config: &Config,
    path: &Path,
    prepare: impl FnOnce(bool) -> Result<()>,
) -> Result<Arc<Log>> {
    let failed = failed("open the log", path);
    let path = disk::resolve(path).map_err(failed)?;
    let Some((file, is_new)) = Handle::claim(&path).map_err(failed)? else { return Err(Error::LogInUse(path)) };
    let file = Arc::try_new(file)?;
    let opened = open_claimed(engine, config, path, &file, prepare);
    // The file was created only to be locked, and would pass for a log that has lost its contents.
    if opened.is_err() && is_new && file.len().is_ok_and(|len| len == 0) && file.is_still_named().unwrap_or(false) {
        let _ = file.remove();
    }
    opened
}

fn open_claimed(
    engine: &Arc<Engine>,
    config: &Config,
    path: PathBuf,
    file: &Arc<Handle>,
    prepare: impl FnOnce(bool) -> Result<()>,
) -> Result<Arc<Log>> {
    // The queue comes before the keys, so that every key that has no room is counted as it loads.
    let settings = Settings::of(config);
    let queue = Queue::new(engine, settings.queue_sizes)?;
    let batch = Batch::new(engine, settings.queue_sizes)?;
    let staging = Staging::new(engine, settings.queue_sizes)?;
    let input = Input::new(file, Some(engine))?;
    prepare(input.len > 0)?;
    let mut recovered = if input.len > 0 { replay(engine, &input)? } else { Recovered::default() };
    if !config.replica.is_yes() {
        engine.expire_all()?;
    }

    let failed = failed("open the log", file.path());
    disk::remove_abandoned_draft(&path).map_err(failed)?;
    let kept = recovered.is_garbled.then(|| disk::keep_aside(file, recovered.len, "cut"));
    if recovered.is_faithful {
        if recovered.torn_len > 0 {
            file.truncate(recovered.len).map_err(failed)?;
        }
        // The last owner may have died before it synced the file, or its name. If that cannot be
        // done now, a later sync that succeeds would prove nothing.
        recovered.is_faithful = sync_recovered(file, input.preamble, recovered.len).is_ok();
    }
    let log = Arc::try_new(Log::new(path, file.clone(), settings, queue, staging, &recovered))?;
    log.adopt(config);
    let mut reserve = Reserve::beside(&log.path);
    // A key that the file has and the cache has not could never be deleted: DEL would not find
    // it, and would record nothing, and the next restart would bring it back.
    if !recovered.is_faithful {
        log.rebuild(engine, &mut reserve)?;
    } else if !recovered.has_synced_len {
        log.request_rewrite();
    }
    report_tail(engine, &log.path, &recovered, kept);

    let (for_writer, for_rewriter) = (engine.clone(), engine.clone());
    let started = (log.spawn(c"kvcache-log", move |log| log.run_writer(&for_writer, batch)))
        .and_then(|()| log.spawn(c"kvcache-sync", Log::run_syncer))
        .and_then(|()| log.spawn(c"kvcache-rewrite", move |log| log.run_rewriter(&for_rewriter, reserve)));
    match started {
        Ok(()) => Ok(log),
        Err(error) => log.close().and(Err(error)),
    }
}

fn replay(engine: &Arc<Engine>, input: &Input<'_>) -> Result<Recovered> {
    let (_grace, explain_full) = (engine.lend_slack(), explain_full(input.path()));
    let pass = |selection| {
        let mut loader = Loader { importer: Importer::of_file(engine, Mode::Replay, input)?, database: 0 };
        loader.importer.selection = selection;
        let (snapshot, snapshot_len) = input.read_snapshot(&mut loader)?;
        let end = input.read_records(snapshot_len, &mut loader)?;
        loader.importer.apply().map(|()| (snapshot, snapshot_len, end, loader.importer.report()))
    };
    let mut outcome = pass(Selection::All);
    if matches!(outcome, Ok((.., LoadReport { evicted: 1.., .. })) | Err(Error::Full { .. })) {
        let start_again = || engine.flush(Origin::Replay).and_then(|()| engine.tick(Duration::MAX));
        outcome = start_again().and_then(|_| pass(Selection::Numbered)).and_then(|(.., numbered)| {
            let survivors = Survivors::of(engine)?;
            let mut outcome = start_again().and_then(|_| pass(Selection::Only(survivors)))?;
            outcome.3.evicted += numbered.evicted;
            Ok(outcome)
        });
    }
    let (snapshot, snapshot_len, End { offset: len, is_garbled }, report) = outcome.map_err(explain_full)?;
    check_restored(engine, input, &report, snapshot.other_data())?;
    // Keys expire during a replay only where their room is needed.
    let is_faithful = report.too_large + report.evicted + engine.count(Count::Expired) == 0;
    let (torn_len, has_synced_len) = (input.len - len, input.preamble.is_log());
    Ok(Recovered { snapshot_len, len, torn_len, is_garbled, has_synced_len, is_faithful })
}

/// Gets the file, which has `len` bytes, to the disk, and has it say so.
fn sync_recovered(file: &Handle, preamble: Preamble, len: u64) -> io::Result<()> {
    file.sync()?;
    if matches!(preamble, Preamble::Log { synced_len } if synced_len != len) {
        // A file that has been cut must not go on claiming the old length while new records fill it.
        file.write_synced_len(len)?;
        file.sync()?;
    }
    file.drop_cached(0..u64::MAX);
    file.sync_name()
}

/// `kept` is where a garbled tail was copied to.
fn report_tail(engine: &Engine, path: &Path, recovered: &Recovered, kept: Option<io::Result<PathBuf>>) {
    let (path, len, torn_len) = (path.display(), recovered.len, recovered.torn_len);
    let tail = format_args!("{torn_len} bytes after byte {len}");
    let garbled =
        format_args!("the log {path} was garbled after its last sync, as by a power cut: {tail} were cut off");
    match kept {
        Some(Ok(copy)) => engine.log(format_args!("{garbled}, and are kept in {}", copy.display())),
        // No write in them was ever reported to be on the disk, so this is no reason to stay down.
        Some(Err(error)) => engine.log(format_args!("{garbled}, and could not be kept: {}", reason(&error))),
        None if torn_len > 0 => {
            engine.log(format_args!("the log {path} ended in an unfinished record: {tail} were dropped"));
        }
        None => {}
    }
}

impl Log {
    fn new(
        path: PathBuf,
        file: Arc<Handle>,
        settings: Settings,
        queue: Queue,
        (staging, spares): (Staging, Spares),
        recovered: &Recovered,
    ) -> Self {
        let mut rewrites = Rewrites::default();
        // Not the whole length, or a cache that restarts often would never rewrite.
        rewrites.base_len = recovered.snapshot_len;
        let state = State {
            settings,
            health: if recovered.is_faithful { Health::Sound } else { Health::Broken(String::new()) },
            queue,
            spares,
            streaming_from: None,
            queued: 0,
            written: 0,
            written_whole: 0,
            synced: 0,
            sync_wanted: 0,
            syncing_since: None,
            write_began_second: 0,
            file,
            file_len: recovered.len,
            has_synced_len: recovered.has_synced_len,
            space: DiskSpace::default(),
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
            state: Padded(Mutex::new(state)),
            staging,
            is_congested,
            syncs_always,
            progress,
            for_writer,
            for_syncer,
            for_rewriter,
        }
    }
}
