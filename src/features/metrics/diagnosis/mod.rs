//! The figures in plain words: what is wrong, how many bytes it concerns, and what to do.
//!
//! Bytes come before ratios. A nearly empty cache has alarming ratios and nothing to gain, so a rule
//! about waste needs both a large share and a size worth acting on.

mod limits;

use std::fmt::{self, Display};

use super::process::Process;
use crate::Stats;
use limits::Limit;

/// Less waste than this is not worth an operator's time.
const NOTEWORTHY_BYTES: u64 = 4 << 20;
/// Fewer reads than this say nothing about the hit ratio.
const NOTEWORTHY_READS: u64 = 1000;
const LATE_EXPIRY_MS: u64 = 1000;

/// One thing to know about a cache. In the text, backticks surround settings and their values.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// A stable name for the rule that found it, such as `writes_refused`.
    pub id: &'static str,
    /// How urgent it is.
    pub severity: Severity,
    /// What is so.
    pub summary: String,
    /// What to do about it.
    pub advice: String,
}

/// How urgent a [`Finding`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Nothing is wrong.
    Ok,
    /// Worth knowing, and perhaps intended.
    Notice,
    /// The cache serves worse than it could, or is about to.
    Warning,
    /// Calls are failing, or the process is about to be killed.
    Critical,
}

/// The snapshots that a diagnosis compares with. `None` stands for when the cache opened.
#[derive(Clone, Copy, Default)]
pub(crate) struct Past<'a> {
    /// Counters are judged by their growth since this one.
    pub(crate) earlier: Option<&'a Stats>,
    /// Failures since this one are still going on. Those before it are over.
    pub(crate) recent: Option<&'a Stats>,
}

pub(super) fn diagnose(now: &Stats, Past { earlier, recent }: Past<'_>, process: Process) -> Vec<Finding> {
    let case = Case { now, earlier, recent, process };
    let mut findings: Vec<_> = [
        case.writes_refused().or_else(|| case.nearly_refusing()),
        case.writes_were_refused(),
        case.near_cgroup_limit().or_else(|| case.limit_beyond_cgroup()).or_else(|| case.no_limit()),
        case.log_refusing().or_else(|| case.rewrite_failed()),
        case.save_failing(),
        case.log_was_cut(),
        case.replica_unlinked(),
        case.feed_overrun(),
        case.server_failing().or_else(|| case.connection_lost()),
        case.server_failed(),
        case.memory_held(),
        case.too_small(),
        case.late_expiry(),
        case.shrinking(),
        case.holes(),
        case.rounding(),
    ]
    .into_iter()
    .flatten()
    .collect();
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.severity));
    if findings.iter().all(|finding| finding.severity < Severity::Warning) {
        findings.insert(0, case.healthy());
    }
    findings
}

fn finding(id: &'static str, severity: Severity, summary: String, advice: impl Into<String>) -> Finding {
    Finding { id, severity, summary, advice: advice.into() }
}

fn percent(part: u64, whole: u64) -> u64 {
    (u128::from(part) * 100 / u128::from(whole.max(1))) as u64
}

struct Case<'a> {
    now: &'a Stats,
    earlier: Option<&'a Stats>,
    recent: Option<&'a Stats>,
    process: Process,
}

impl Case<'_> {
    fn growth(&self, counter: fn(&Stats) -> u64) -> u64 {
        counter(self.now).saturating_sub(self.earlier.map_or(0, counter))
    }

    /// The time that [`growth`](Self::growth) covers.
    fn period(&self) -> &'static str {
        if self.earlier.is_some() { "lately" } else { "since opening" }
    }

    /// Whether `bytes` are at least `share` percent of resident memory, and enough to matter.
    fn is_much(&self, bytes: u64, share: u64) -> bool {
        bytes >= NOTEWORTHY_BYTES && percent(bytes, self.now.used_memory_rss) >= share
    }

    fn near_cgroup_limit(&self) -> Option<Finding> {
        let Process { rss, cgroup_limit } = self.process;
        (cgroup_limit > 0 && percent(rss, cgroup_limit) >= 95).then(|| {
            let (rss, limit, ours) = (Bytes(rss), Bytes(cgroup_limit), Bytes(self.now.used_memory_rss));
            let summary = format!("The process has {rss} resident of its cgroup's {limit}; {ours} is this cache.");
            let advice = "The kernel kills it at that limit. Lower `maxmemory`, or raise the cgroup's limit.";
            finding("near_cgroup_limit", Severity::Critical, summary, advice)
        })
    }

    fn limit_beyond_cgroup(&self) -> Option<Finding> {
        let Process { rss, cgroup_limit } = self.process;
        let room = cgroup_limit.saturating_sub(rss.saturating_sub(self.now.used_memory_rss));
        (cgroup_limit > 0 && self.now.maxmemory > room).then(|| {
            let (limit, room, cgroup) = (Bytes(self.now.maxmemory), Bytes(room), Bytes(cgroup_limit));
            let summary = format!("The cache may grow to {limit}, but its cgroup's {cgroup} leaves it only {room}.");
            let advice =
                format!("Set `maxmemory` well below {room}, or the process is killed before the cache is full.");
            finding("limit_beyond_cgroup", Severity::Warning, summary, advice)
        })
    }

    fn no_limit(&self) -> Option<Finding> {
        (self.now.maxmemory == 0 && self.now.maxkeys == 0).then(|| {
            let summary = format!("Nothing bounds the {} that is resident.", Bytes(self.now.used_memory_rss));
            finding("no_limit", Severity::Notice, summary, "Set `maxmemory` to a size, or to a share such as `70%`.")
        })
    }

    fn log_refusing(&self) -> Option<Finding> {
        self.now.journal.aof_refusing_writes.then(|| {
            let waiting = Bytes(self.now.journal.aof_buffer_length);
            let summary = format!(
                "Writes are refused because the log's disk is full, failing or stalled; {waiting} waits for it."
            );
            finding("log_refusing", Severity::Critical, summary, "Look at the disk under `dir`. Reads go on meanwhile.")
        })
    }

    fn rewrite_failed(&self) -> Option<Finding> {
        (self.growth(|stats| stats.journal.aof_failed_rewrites) > 0).then(|| {
            let (size, period) = (Bytes(self.now.journal.aof_current_size), self.period());
            let summary = format!("The log has grown to {size}, and a rewrite of it failed {period}.");
            let advice = "A rewrite needs room under `dir` for a second copy of the keys and values.";
            finding("rewrite_failed", Severity::Warning, summary, advice)
        })
    }

    fn save_failing(&self) -> Option<Finding> {
        self.now.snapshots.has_last_save_failed.then(|| {
            let changes = self.now.snapshots.changes_since_last_save;
            let summary = format!("The last save of `dbfilename` failed, so the snapshot lacks {changes} changes.");
            let advice = "The log callback has the cause. A save needs room under `dir` for a second copy of the file.";
            finding("save_failing", Severity::Warning, summary, advice)
        })
    }

    fn log_was_cut(&self) -> Option<Finding> {
        let cut = Some(self.now.journal.aof_dropped_tail).filter(|&cut| cut > 0)?;
        let summary = format!("Opening cut {} off the end of the log, left by a crash or a power cut.", Bytes(cut));
        let advice = "If that was more than an unfinished record, it is kept beside the log, in a `.cut-N` file.";
        Some(finding("log_was_cut", Severity::Notice, summary, advice))
    }

    fn replica_unlinked(&self) -> Option<Finding> {
        (self.now.is_replica && !self.now.journal.link_is_up).then(|| {
            let summary = "This replica is not following a primary, so its keys may be stale or missing.".into();
            let advice = "Unless it is still loading a snapshot, give it a new feed, or promote it.";
            finding("replica_unlinked", Severity::Warning, summary, advice)
        })
    }

    fn feed_overrun(&self) -> Option<Finding> {
        (self.growth(|stats| stats.journal.backlog_overruns) > 0).then(|| {
            let summary = format!("A replica fell behind the backlog {}, and has to start again.", self.period());
            finding("feed_overrun", Severity::Warning, summary, "Raise `repl-backlog-size`, or give it a faster link.")
        })
    }

    fn server_failing(&self) -> Option<Finding> {
        (self.now.near.errors > self.recent.map_or(0, |recent| recent.near.errors)).then(|| {
            let (failed, period) = (self.growth(|stats| stats.near.errors), self.period());
            let summary = format!("Calls that need the near cache's server are failing: {failed} {period}.");
            let advice = "Look at the server, and the way to it. The failed call's error names the cause.";
            finding("server_failing", Severity::Critical, summary, advice)
        })
    }

    fn server_failed(&self) -> Option<Finding> {
        let failed = self.growth(|stats| stats.near.errors);
        (failed > 0 && self.server_failing().is_none()).then(|| {
            let summary = format!("Calls that need the near cache's server failed: {failed} {}.", self.period());
            finding("server_failed", Severity::Notice, summary, "None has failed in the last few seconds.")
        })
    }

    fn connection_lost(&self) -> Option<Finding> {
        (self.growth(|stats| stats.near.lost_connections) > 0).then(|| {
            let summary =
                format!("A connection to a server broke {}, and its local copies went with it.", self.period());
            let advice = "They return as they are read. If this keeps happening, look at the server and the way to it.";
            finding("connection_lost", Severity::Warning, summary, advice)
        })
    }

    fn memory_held(&self) -> Option<Finding> {
        let held = self.now.breakdown.held;
        self.is_much(held, 10).then(|| {
            let summary = format!("{} is in removed entries that callers still hold.", Bytes(held));
            let advice = "It counts against the limit. Look for values that are never released.";
            finding("memory_held", Severity::Warning, summary, advice)
        })
    }

    fn too_small(&self) -> Option<Finding> {
        let misses = self.growth(|stats| stats.keyspace_misses);
        let reads = misses + self.growth(|stats| stats.keyspace_hits);
        let evicted = self.growth(|stats| stats.evicted_keys);
        // With few evictions the misses are of keys never stored or expired, and room would not help.
        (reads >= NOTEWORTHY_READS && percent(misses, reads) >= 50 && percent(evicted, misses) >= 10).then(|| {
            let Limit { setting, value: limit, .. } = self.nearest_limit();
            let (missed, period) = (percent(misses, reads), self.period());
            let summary =
                format!("The cache is evicting at its limit of {limit}, and {missed}% of reads missed {period}.");
            let advice = format!("If those keys are read more than once, they do not fit: raise `{setting}`.");
            finding("too_small", Severity::Warning, summary, advice)
        })
    }

    fn late_expiry(&self) -> Option<Finding> {
        let lag_ms = self.now.expire_lag_ms;
        (lag_ms >= LATE_EXPIRY_MS && self.growth(|stats| stats.expired_keys_active) > 0).then(|| {
            let summary = format!(
                "Expired keys keep their memory for {:.1} s, though no read returns them.",
                lag_ms as f64 / 1e3
            );
            let advice = "Use `active-expire timer`. With `maintenance manual`, tick more often or for longer.";
            finding("late_expiry", Severity::Warning, summary, advice)
        })
    }

    fn shrinking(&self) -> Option<Finding> {
        let Stats { used_memory_rss, maxmemory, .. } = *self.now;
        (maxmemory > 0 && used_memory_rss > maxmemory && self.now.current_eviction_exceeded_time > 0).then(|| {
            let (excess, limit) = (Bytes(used_memory_rss - maxmemory), Bytes(maxmemory));
            let summary = format!("Resident memory is {excess} above the lowered limit of {limit}.");
            match self.no_victims() {
                Some((_, advice)) => finding("shrinking", Severity::Warning, summary, advice),
                None => {
                    finding("shrinking", Severity::Notice, summary, "It follows in small steps, as maintenance runs.")
                }
            }
        })
    }

    fn holes(&self) -> Option<Finding> {
        let holes = self.now.breakdown.slab_slack;
        self.is_much(holes, 25).then(|| {
            let summary = format!("{} is in holes between entries, left by those that have gone.", Bytes(holes));
            let advice = "New entries fill them, and maintenance empties sparse segments and gives their pages back.";
            finding("slab_slack", Severity::Notice, summary, advice)
        })
    }

    fn rounding(&self) -> Option<Finding> {
        let rounding = self.now.breakdown.rounding;
        let worst = self.now.size_classes.iter().max_by_key(|class| class.rounding)?;
        self.is_much(rounding, 15).then(|| {
            let (all, each, size) = (Bytes(rounding), Bytes(worst.rounding / worst.used.max(1)), Bytes(worst.up_to));
            let summary = format!("{all} goes on rounding entries up, most on those of up to {size}: {each} each.");
            let advice = "An entry (key, value and 16 bytes) is rounded up to 8 bytes or the `value-alignment`, \
                and a large one to whole pages. Lower the alignment, or keep entries just under such a size.";
            finding("rounding", Severity::Notice, summary, advice)
        })
    }

    fn healthy(&self) -> Finding {
        let Stats { used_memory_rss, maxmemory, breakdown, .. } = *self.now;
        let limit = match self.nearest_limit() {
            Limit { setting: "maxkeys", value, used } => format!(", at {used}% of a limit of {value}"),
            _ if maxmemory == 0 => String::new(),
            Limit { value, .. } => format!(", within a limit of {value}"),
        };
        let (resident, payload) = (Bytes(used_memory_rss), Bytes(breakdown.payload));
        let share = percent(breakdown.payload, used_memory_rss);
        let summary = format!("{resident} is resident{limit}. Keys and values are {payload} of it ({share}%).");
        let advice = match self.growth(|stats| stats.evicted_keys) {
            0 => "Nothing to do.",
            _ => "Nothing to do: a full cache evicts to make room.",
        };
        finding("healthy", Severity::Ok, summary, advice)
    }
}

/// To three digits, as on the page: `1.25 GiB`, `256 MiB`.
struct Bytes(u64);

impl Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = self.0.max(1).ilog(1024);
        let scaled = self.0 as f64 / 1024_f64.powi(power as i32);
        let places = if scaled < 10.0 {
            100.0
        } else if scaled < 100.0 {
            10.0
        } else {
            1.0
        };
        let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
        write!(f, "{} {unit}", (scaled * places).round() / places)
    }
}
