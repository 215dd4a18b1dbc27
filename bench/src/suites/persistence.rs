//! What saving, loading, the log and a replica's feed cost.

use std::ffi::{CString, c_char, c_void};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{ptr, thread};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::harness::{Table, isolate, show_rate, show_ratio};
use crate::options::Options;
use crate::subjects::Cache;
use crate::subjects::kvcache::{Handle, Kvcache, Status};
use crate::subjects::valkey::{self, Valkey};
use crate::workload::{Block, Dataset, Pattern, Traffic};

/// Long enough for a log's syncs and rewrites to count.
const SHORTEST_RUN: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, PartialEq)]
enum Feature {
    Log(&'static str),
    /// To a stream that takes every byte at once.
    Feed,
}

const WRITES: [(&str, Feature, Dataset, Pattern, usize); 8] = [
    ("everysec-small-overwrite-1", Feature::Log("everysec"), Dataset::SMALL, Pattern::Overwrite, 1),
    ("everysec-large-overwrite-1", Feature::Log("everysec"), Dataset::LARGE, Pattern::Overwrite, 1),
    ("everysec-large-overwrite-2", Feature::Log("everysec"), Dataset::LARGE, Pattern::Overwrite, 2),
    ("everysec-large-mixed-1", Feature::Log("everysec"), Dataset::LARGE, Pattern::Mixed, 1),
    ("everysec-full-insert-1", Feature::Log("everysec"), Dataset::FULL, Pattern::Insert, 1),
    ("always-small-overwrite-1", Feature::Log("always"), Dataset::SMALL, Pattern::Overwrite, 1),
    ("always-small-overwrite-16", Feature::Log("always"), Dataset::SMALL, Pattern::Overwrite, 16),
    ("feed-large-overwrite-1", Feature::Feed, Dataset::LARGE, Pattern::Overwrite, 1),
];

pub fn run(options: &Options) -> Result<()> {
    options.require_any(WRITES.iter().map(|row| row.0).chain(["snapshot"]))?;
    if options.wants("snapshot") {
        snapshots(options)?;
    }
    let options = &mut options.clone();
    (options.duration, options.runs) = (options.duration.max(SHORTEST_RUN), NonZeroUsize::MIN);
    let caption = "Millions of keys a second, with the feature off and on.";
    let mut table = Table::new("Writes with a log or a feed", caption, ["Cell", "Off", "On", "Share"]);
    table.and(["Rewrites"]);
    for &(cell, feature, dataset, pattern, threads) in WRITES.iter().filter(|row| options.wants(row.0)) {
        let traffic = Traffic::new(pattern, dataset)?;
        let measure = |feature| isolate(|| writes(options, feature, dataset, &traffic, threads)).context(cell);
        let ((off, _), (on, rewrites)) = (measure(None)?, measure(Some(feature))?);
        table.row([cell]).and([show_rate(off), show_rate(on), format!("{:.2}", on / off)]);
        table.and([rewrites.to_string()]);
    }
    table.print();
    Ok(())
}

/// The rate, and the rewrites of the log that ended during the run.
fn writes(
    options: &Options,
    feature: Option<Feature>,
    dataset: Dataset,
    traffic: &Traffic,
    threads: usize,
) -> Result<(f64, u64)> {
    let directory = TempDir::new()?;
    let settings = match feature {
        Some(Feature::Log(policy)) => {
            format!("appendonly yes; appendfsync {policy}; dir \"{}\"", directory.path().display())
        }
        _ => String::new(),
    };
    let cache = Kvcache::open(options, dataset.setup(), &settings)?;
    traffic.prepare(&cache)?;
    let rewrites = cache.stat(c"aof_rewrites")?;
    let is_over = AtomicBool::new(false);
    let throughput = thread::scope(|scope| {
        let feed = (feature == Some(Feature::Feed)).then(|| scope.spawn(|| feed_until(&cache, &is_over)));
        let throughput = traffic.measure(options, &cache, threads);
        is_over.store(true, Relaxed);
        feed.map(|feed| feed.join().expect("the feed does not panic")).transpose().and(throughput)
    })?;
    Ok((throughput.rate, cache.stat(c"aof_rewrites")? - rewrites))
}

/// Starts again whenever it falls behind, as a replica would.
fn feed_until(cache: &Kvcache, is_over: &AtomicBool) -> Result<()> {
    type Send = extern "C" fn(&AtomicBool, *const u8, usize) -> i64;
    extern "C" fn discard(is_over: &AtomicBool, _: *const u8, len: usize) -> i64 {
        if is_over.load(Relaxed) { -1 } else { len as i64 }
    }
    // SAFETY: the signature is the header's, with a reference for the context.
    let feed: unsafe extern "C" fn(Handle, Send, &AtomicBool) -> Status = unsafe { cache.function("feed") }?;
    while !is_over.load(Relaxed) {
        // SAFETY: the handle is open, and the callback only reads its context.
        unsafe { feed(cache.handle(), discard, is_over) };
    }
    Ok(())
}

fn snapshots(options: &Options) -> Result<()> {
    let own = isolate(|| own_seconds(options))?;
    let valkey = valkey::is_installed().then(|| isolate(|| valkey_seconds(options))).transpose()?;
    let caption = "Seconds for 3 million entries with TTLs. A save includes its sync.";
    let mut table = Table::new("Snapshots", caption, ["Step", "kvcache", "Valkey", "Speed ÷ Valkey's"]);
    for (step, name) in ["save", "load"].into_iter().enumerate() {
        let ratio = valkey.map(|valkey| valkey[step] / own[step]);
        let figures = [Some(own[step]), valkey.map(|valkey| valkey[step]), ratio];
        table.row([name]).and(figures.map(show_ratio));
    }
    table.print();
    Ok(())
}

/// The best of the runs, each of which returns the moment at which its timed part began.
fn best_seconds(options: &Options, mut run: impl FnMut() -> Result<Instant>) -> Result<f64> {
    (0..options.runs.get()).try_fold(f64::MAX, |best, _| Ok(best.min(run()?.elapsed().as_secs_f64())))
}

fn timed<T>(step: impl FnOnce() -> Result<T>) -> Result<Instant> {
    let start = Instant::now();
    step().map(|_| start)
}

fn check_all_there(cache: &dyn Cache) -> Result<()> {
    let mut buffer = vec![0; Dataset::LARGE.shape.max_value_len];
    Block::new(Dataset::LARGE.shape).stream((0..Dataset::LARGE.entries).step_by(7), |block| {
        ensure!(cache.read(block, &mut buffer)? == 0, "a key was not loaded");
        Ok(())
    })
}

fn own_seconds(options: &Options) -> Result<[f64; 2]> {
    type Save = unsafe extern "C" fn(Handle, *const c_char) -> Status;
    type Load = unsafe extern "C" fn(Handle, *const c_char, *const c_void, *mut c_void) -> Status;
    let directory = TempDir::new()?;
    let path = CString::new(directory.path().join("dump.rdb").as_os_str().as_bytes())?;
    let open = || Kvcache::open(options, Dataset::LARGE.setup(), "");
    let mut cache = open()?;
    // SAFETY: the signatures are the header's.
    let (save, load): (Save, Load) = unsafe { (cache.function("save")?, cache.function("load")?) };
    Dataset::LARGE.fill(&cache)?;
    // SAFETY: the handle is open, and `path` is a C string.
    let saving = best_seconds(options, || timed(|| cache.check(unsafe { save(cache.handle(), path.as_ptr()) })))?;
    let loading = best_seconds(options, || {
        cache = open()?;
        // SAFETY: as above; the options and the report may be NULL.
        timed(|| cache.check(unsafe { load(cache.handle(), path.as_ptr(), ptr::null(), ptr::null_mut()) }))
    })?;
    check_all_there(&cache).map(|()| [saving, loading])
}

fn valkey_seconds(options: &Options) -> Result<[f64; 2]> {
    let server = Valkey::open(Dataset::LARGE.setup())?;
    // The values are random, so trying to compress them would only slow it down.
    server.command("CONFIG SET rdbcompression no")?;
    Dataset::LARGE.fill(&server)?;
    let saving = best_seconds(options, || timed(|| server.command("SAVE")))?;
    let loading = best_seconds(options, || {
        // As after a restart, and as for kvcache, it has no pages to use again.
        ["FLUSHALL SYNC", "MEMORY PURGE"].into_iter().try_for_each(|command| server.command(command))?;
        timed(|| server.command("DEBUG RELOAD NOSAVE"))
    })?;
    check_all_there(&server).map(|()| [saving, loading])
}
