//! Options, and what is printed and written.

use std::fs;

use crate::{assert_refused, column, command, report, run, skewed_keys, stdout};

/// Four rounds over `keys` keys, each followed by `rest`.
fn rounds(keys: usize, rest: &str) -> String {
    (0..keys * 4).map(|at| format!("k{}{rest}\n", at % keys)).collect()
}

#[test]
fn the_table_compares_each_policy_with_exact_lru() {
    let table = stdout(run(&mut command("--entries 5k,500,1000 --policy noeviction"), rounds(1000, "")));
    let expected = "\
standard input: a key a line
4,000 requests

Miss ratio (and misses against exact LRU)
  entries  exact-lru        noeviction
      500    100.00%   62.50% (-37.5%)*
    1,000     25.00%   25.00%  (+0.0%)
    5,000     25.00%   25.00%  (+0.0%)

* Some writes were refused: too large for the cache, or the policy had nothing to evict.

Recommendation: maxmemory-policy noeviction; maxkeys 1000
It misses 25.00% of reads, the same as exact LRU. Nothing was evicted, so more room would not help; it ended with 1,000 keys.
";
    assert_eq!(table, expected);
}

#[test]
fn the_recommendation_is_a_configuration_that_the_cache_accepts() {
    let report = report("--bytes 4mb,8mb", rounds(100, ",1000"));
    let settings = report["recommendation"]["settings"].as_str().unwrap();
    assert_eq!(settings, format!("maxmemory-policy {}; maxmemory 4mb", kvcache::Policy::default()));
    kvcache::Cache::open(settings).unwrap();
}

#[test]
fn sizes_follow_the_trace() {
    let capacities = |args: &str, trace: String| {
        let report = report(&format!("--policy allkeys-lru {args}"), trace);
        let mut capacities = column(&report, "capacity");
        capacities.dedup();
        (report["results"][0]["unit"].as_str().unwrap().to_owned(), capacities)
    };
    assert_eq!(capacities("", rounds(1000, "")), ("entries".into(), vec![10, 20, 50, 100, 250, 500]));
    assert_eq!(capacities("--entries 12.5%,7", rounds(1000, "")), ("entries".into(), vec![7, 125]));
    assert_eq!(capacities("", rounds(10, ",100")), ("entries".into(), vec![1, 2, 5]));
    assert_eq!(capacities("", rounds(2560, ",8000")), ("bytes".into(), vec![1 << 20, 2 << 20, 5 << 20, 10 << 20]));
}

#[test]
fn csv_json_and_svg_tell_the_same_story() {
    let folder = tempfile::tempdir().unwrap();
    let name = "<b>&\u{1}.txt";
    fs::write(folder.path().join(name), skewed_keys(20_000, 3000)).unwrap();
    let mut command =
        command("--entries 100,400 --policy allkeys-lru,allkeys-lfu --csv r.csv --json r.json --svg r.svg");
    assert!(stdout(run(command.arg(name).current_dir(&folder), "")).contains("Recommendation"));
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();

    let json = serde_json::from_str(&read("r.json")).unwrap();
    let csv = read("r.csv");
    assert!(csv.starts_with("policy,capacity,unit,reads,misses,miss_ratio,"));
    let csv_misses: Vec<u64> = csv.lines().skip(1).map(|row| row.split(',').nth(4).unwrap().parse().unwrap()).collect();
    assert_eq!((csv_misses.len(), &csv_misses), (6, &column(&json, "misses")));
    assert_eq!(json["results"][0]["miss_ratio"], csv_misses[0] as f64 / 20_000.0);

    let svg = read("r.svg");
    assert!(["exact-lru", "allkeys-lru", "allkeys-lfu", "\n400\n"].iter().all(|label| svg.contains(label)));
    assert_eq!(svg.matches("<circle").count(), 6 + 2, "a dot for each result, and for each real policy in the legend");
    assert!(svg.contains("&lt;b&gt;&amp;?.txt"), "the file's name stays text");
}

#[test]
fn an_output_never_replaces_the_trace() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("trace.csv"), "a\n").unwrap();
    let output = run(command("trace.csv --csv ./trace.csv").current_dir(&folder), "");
    assert!(String::from_utf8_lossy(&output.stderr).contains("is the trace itself"));
    assert_eq!(fs::read_to_string(folder.path().join("trace.csv")).unwrap(), "a\n");
}

#[test]
fn a_bad_option_is_refused_with_its_cause() {
    let cases = [
        ("--policy best", "allkeys-lru"),
        ("--entries 0", "above 0"),
        ("--entries 10,000", "commas separate sizes"),
        ("--entries 64mb", "--bytes"),
        ("--bytes 1000", "smallest cache"),
        ("--bytes 10%", "smallest cache"),
        ("--bytes 1mb --entries 5", "cannot be used with"),
        ("--columns size,ttl", "no column is the key"),
        ("--columns key,colour", "colour"),
        ("--set maxmemory=1gb", "maxmemory-samples"),
        ("--set maxmemory-samples=0", "64"),
        ("--csv - --json -", "two outputs"),
        ("--svg no/such/folder.svg", "folder does not exist"),
    ];
    for (args, cause) in cases {
        assert_refused(args, "a\nb\n", &[cause]);
    }
}
