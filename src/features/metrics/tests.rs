use super::process::Process;
use super::*;
use crate::{Cache, Expiry, Policy, SizeClass};

const MIB: u64 = 1 << 20;

/// A full cache with nothing wrong.
fn full() -> Stats {
    let mut stats = Stats { maxmemory: 256 * MIB, used_memory_rss: 250 * MIB, keys: 1 << 20, ..Stats::default() };
    stats.breakdown.payload = 200 * MIB;
    stats.size_classes.push(SizeClass {
        size: 112,
        up_to: 128,
        used: 1 << 20,
        capacity: 3 << 19,
        slabs: 192,
        holes: 64 * MIB,
        ..SizeClass::default()
    });
    stats
}

fn ids(now: &Stats, earlier: Option<&Stats>, process: Process) -> Vec<&'static str> {
    diagnosis::diagnose(now, Past { earlier, recent: earlier }, process).iter().map(|finding| finding.id).collect()
}

#[test]
fn each_rule_fires_alone_on_its_own_case() {
    type Change = fn(&mut Stats);
    let cases: [(Change, &[&str]); _] = [
        (|_| {}, &["healthy"]),
        (|s| (s.rejected_writes, s.policy) = (1, Policy::NoEviction), &["writes_refused"]),
        (|s| s.rejected_writes = 1, &["healthy", "writes_were_refused"]),
        (|s| s.policy = Policy::NoEviction, &["nearly_refusing"]),
        (|s| s.maxmemory = 0, &["healthy", "no_limit"]),
        (|s| s.journal.aof_refusing_writes = true, &["log_refusing"]),
        (|s| s.journal.aof_failed_rewrites = 1, &["rewrite_failed"]),
        (|s| s.snapshots.has_last_save_failed = true, &["save_failing"]),
        (|s| s.journal.aof_dropped_tail = 1, &["healthy", "log_was_cut"]),
        (|s| s.is_replica = true, &["replica_unlinked"]),
        (|s| s.journal.backlog_overruns = 1, &["feed_overrun"]),
        (|s| (s.near.errors, s.near.lost_connections) = (1, 1), &["server_failing"]),
        (|s| s.near.lost_connections = 1, &["connection_lost"]),
        (|s| s.breakdown.held = 60 * MIB, &["memory_held"]),
        (|s| (s.keyspace_misses, s.evicted_keys) = (5000, 5000), &["too_small"]),
        (|s| s.keyspace_misses = 5000, &["healthy"]),
        (|s| (s.expire_lag_ms, s.expired_keys_active) = (3000, 1), &["late_expiry"]),
        (|s| (s.maxmemory, s.current_eviction_exceeded_time) = (64 * MIB, 5), &["healthy", "shrinking"]),
        (|s| s.breakdown.slab_slack = 64 * MIB, &["healthy", "slab_slack"]),
        (|s| s.breakdown.rounding = 40 * MIB, &["healthy", "rounding"]),
        // Nine tenths of very little.
        (|s| (s.used_memory_rss, s.breakdown.slab_slack) = (MIB, MIB / 10 * 9), &["healthy"]),
    ];
    for (change, expected) in cases {
        let mut stats = full();
        change(&mut stats);
        assert_eq!(ids(&stats, None, Process::default()), expected);
    }
}

#[test]
fn the_cgroup_limit_is_held_against_the_process_and_against_a_full_cache() {
    let under = |cgroup_limit| Process { rss: 400 * MIB, cgroup_limit };
    assert_eq!(ids(&full(), None, under(1024 * MIB)), ["healthy"]);
    assert_eq!(ids(&full(), None, under(410 * MIB)), ["near_cgroup_limit"]);
    let findings = diagnosis::diagnose(&Stats { maxmemory: 1000 * MIB, ..full() }, Past::default(), under(1024 * MIB));
    assert_eq!(findings[0].summary, "The cache may grow to 1000 MiB, but its cgroup's 1 GiB leaves it only 874 MiB.");
}

#[test]
fn old_trouble_is_forgotten() {
    let stats = Stats { rejected_writes: 7, ..full() };
    assert_eq!(ids(&stats, Some(&stats), Process::default()), ["healthy"]);
}

#[test]
fn refusals_under_an_evicting_policy_blame_callers_only_if_they_hold_values() {
    for (held_values, cause) in [(0, "Writes are refused for lack of room"), (3, "Writes are refused because callers")]
    {
        let findings = diagnose(&Stats { rejected_writes: 7, held_values, ..full() }, Some(&full()));
        assert!(findings[0].summary.starts_with(cause), "{findings:?}");
    }
}

#[test]
fn failures_that_have_stopped_are_spoken_of_as_past() {
    let (mut now, earlier) = (Stats { rejected_writes: 7, ..full() }, full());
    now.near.errors = 2;
    let findings = diagnosis::diagnose(&now, Past { earlier: Some(&earlier), recent: Some(&now) }, Process::default());
    let ids: Vec<_> = findings.iter().map(|finding| finding.id).collect();
    assert_eq!(ids, ["healthy", "writes_were_refused", "server_failed"]);
}

#[test]
fn the_alarm_about_refusals_ends_with_its_cause() {
    let cures: [fn(&Cache) -> Result<()>; _] = [
        |cache| cache.config_set("maxmemory-policy", "allkeys-lru"),
        |cache| cache.config_set("maxmemory", "8mb"),
        |cache| cache.flush(),
    ];
    for cure in cures {
        let cache = Cache::open("maxmemory 2mb; maxmemory-policy noeviction; maintenance manual").unwrap();
        let set = |key: u32| cache.set(key.to_be_bytes(), vec![0; 20 << (key * 7 % 9)], Expiry::Never);
        assert!((0..1_000_000).any(|key| set(key).is_err()));
        let before = cache.stats().unwrap();
        assert!((1_000_000..2_000_000).any(|key| set(key).is_err()));
        let ids = || ids(&cache.stats().unwrap(), Some(&before), Process::default());
        assert_eq!(ids(), ["writes_refused"]);
        cure(&cache).unwrap();
        assert_eq!(ids(), ["healthy", "writes_were_refused"]);
    }
}

#[test]
fn a_volatile_policy_without_ttls_is_named_as_the_cause() {
    let cache = Cache::open("maxmemory 2mb; maxmemory-policy volatile-lru").unwrap();
    assert!((0..1_000_000_u32).any(|key| cache.set(key.to_be_bytes(), [0; 200], Expiry::Never).is_err()));
    let finding = &diagnose(&cache.stats().unwrap(), None)[0];
    assert_eq!(finding.severity, Severity::Critical);
    assert!(finding.summary.starts_with("Writes are refused because no key has a TTL under `volatile-lru`"));
}

#[test]
fn prometheus_gets_base_units_and_escaped_labels() {
    let stats = Stats { name: r#"a"} 1\"#.into(), expire_lag_ms: 1050, compacted_bytes: 9, ..full() };
    let text = prometheus(&[stats]).unwrap();
    for line in [
        r#"kvcache_expire_lag_seconds{cache="a\"} 1\\"} 1.050"#,
        r#"kvcache_compacted_bytes_total{cache="a\"} 1\\"} 9"#,
        r#"kvcache_mem_bytes{cache="a\"} 1\\",part="payload"} 209715200"#,
        r#"kvcache_size_class_wasted_bytes{cache="a\"} 1\\",size="128"} 67108864"#,
        "# TYPE kvcache_keyspace_hits_total counter",
    ] {
        assert!(text.lines().any(|found| found == line), "{line} is not in\n{text}");
    }
}

#[test]
fn no_two_figures_share_a_metric() {
    let text = prometheus(&["a", "b"].map(|name| Stats { name: name.into(), ..full() })).unwrap();
    let mut seen = HashSet::new();
    for (series, _) in text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' ')) {
        assert!(seen.insert(series), "{series} is there twice");
    }
    assert!(seen.len() > 2 * crate::FIGURES.len());
}

#[test]
fn caches_of_one_name_are_refused() {
    assert!(prometheus(&[full(), full()]).unwrap_err().to_string().contains("its own `name`"));
}
