//! Where sizes come from when the trace leaves them out, and what the report says about it.

use std::fs;
use std::path::Path;

use kvcache::Cache;
use serde_json::{Value, json};

use crate::monitor::capture;
use crate::{assert_refused, command, report, run, stdout};

const QUICK: &str = "--entries 10 --policy allkeys-lru";

/// `first`, and then 30,000 reads that go round 10,000 keys.
fn reads_after(first: &str) -> String {
    let reads = (0..30_000).map(|at| format!("; GET page:{}", at % 10_000));
    capture(&format!("{first}{}", reads.collect::<String>()))
}

/// A SET of `len` bytes for each of `count` keys, in which `#` stands for a number.
fn writes(key: &str, count: usize, len: usize) -> String {
    (0..count).map(|id| format!("SET {} {}; ", key.replace('#', &id.to_string()), "v".repeat(len))).collect()
}

fn trace_of(args: &str, commands: &str) -> Value {
    report(&format!("{QUICK} {args}"), capture(commands))["trace"].take()
}

fn save(path: &Path, entries: impl IntoIterator<Item = (String, usize)>) {
    let cache = Cache::open("maxmemory 64mb").unwrap();
    for (key, len) in entries {
        cache.set(key, vec![0; len], None).unwrap();
    }
    cache.save(path).unwrap();
}

#[test]
fn one_small_write_does_not_overrule_the_value_size() {
    for first in ["PING", "INCR visits", "SET flag 1", "SET page:7 1"] {
        let report = report("--value-size 2kb --bytes 2mb,32mb --policy allkeys-lru", reads_after(first));
        assert_eq!(report["recommendation"]["capacity"], 32 << 20, "{first}");
        assert!(report["trace"]["guessed_share"].as_f64().unwrap() > 0.999, "{first}");
    }
}

#[test]
fn the_value_size_yields_only_to_a_keys_own_size() {
    let commands = format!("{}GET user:1; GET user:99", writes("user:#", 50, 10));
    assert_eq!(trace_of("--value-size 2000", &commands)["read_bytes"], 10 + 2000);
    assert_eq!(trace_of("--value-size 100", &commands)["read_bytes"], 10 + 100);
}

#[test]
fn sizes_are_guessed_only_from_enough_like_keys() {
    let known = [writes("user:#:bio", 30, 700), writes("user:#:flag", 30, 1), writes("rare:#", 3, 5)].concat();
    let rewritten = writes("hot:1", 30, 5);
    for (key, size) in [("user:99:bio", 700), ("user:99:flag", 1), ("page:1", 100), ("rare:9", 100), ("hot:2", 100)] {
        assert_eq!(trace_of("", &format!("{known}{rewritten}GET {key}"))["read_bytes"], size, "{key}");
    }
}

#[test]
fn a_guess_never_passes_for_a_known_size() {
    let trace = trace_of("", "SET other 1; EXPIRE a 100; GET a; GET a");
    assert_eq!((&trace["guessed_share"], &trace["read_bytes"]), (&json!(1.0), &json!(200)));
}

#[test]
fn a_size_that_a_read_stated_is_remembered() {
    let trace = &report(QUICK, "op,key,size\nget,a,5000\nget,a,\nget,a,0\n")["trace"];
    assert_eq!((&trace["guessed_share"], &trace["read_bytes"]), (&json!(0.0), &json!(15_000)));
}

#[test]
fn the_report_says_what_share_was_guessed() {
    let trace = capture(&format!("{}GET user:1; GET user:2; GET user:99; GET page:1", writes("user:#", 22, 10)));
    let table = stdout(run(&mut command("--bytes 2mb --policy allkeys-lru"), &trace));
    let note = "Note: sizes were guessed for 50% of reads: 1 at the mean of like keys; 1 at 100 B, which --value-size";
    assert!(table.contains(note) && table.contains("rests on guessed sizes for 50% of reads"), "{table}");

    let report = report("--policy allkeys-lru", &trace);
    let sources = json!({"trace": 2, "snapshot": 0, "option": 0, "like_keys": 1, "default": 1});
    assert_eq!(report["trace"]["read_sizes"], sources);
    assert_eq!(report["footprint"]["guessed_share"], 2.0 / 24.0);

    let table = stdout(run(&mut command("--bytes 2mb --policy allkeys-lru"), capture("SET a 1; GET a")));
    assert!(!table.contains("guess"), "{table}");
}

#[test]
fn default_sizes_are_in_bytes_only_if_most_keys_have_one() {
    let unit = |args: &str, trace| report(&format!("--policy allkeys-lru {args}"), trace)["results"][0]["unit"].take();
    assert_eq!(unit("--value-size 2kb", reads_after("PING")), "bytes");
    assert_eq!(unit("", "op,key,size\nset,big,20mb\nget,a,\nget,b,\n".to_owned()), "entries");
}

#[test]
fn a_snapshot_gives_the_real_sizes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("dump.rdb");
    let mut random = fastrand::Rng::with_seed(5);
    let sizes: Vec<usize> = (0..100).map(|_| 30_000_f64.powf(random.f64()) as usize).collect();
    save(&path, sizes.iter().enumerate().map(|(id, &size)| (format!("page:{id}"), size)));
    let total: usize = sizes.iter().sum();
    let args = format!("--sizes-from {}", path.display());

    let keys: String = (0..100).map(|id| format!("page:{id}\n")).collect();
    let trace = &report(&format!("{QUICK} {args} --value-size 7"), keys)["trace"];
    assert_eq!((&trace["read_bytes"], &trace["guessed_share"]), (&json!(total), &json!(0.0)));
    assert_eq!(trace["sized"], true);

    let cases = [
        ("", "GET page:3", sizes[3]),
        ("", "SET page:3 abc; GET page:3", 3),
        ("", "APPEND page:3 abc; GET page:3", sizes[3] + 3),
        ("", "GET page:100", total / 100),
        ("--value-size 7", "GET page:100", 7),
        ("", "GET user:3", 100),
    ];
    for (more, commands, size) in cases {
        assert_eq!(trace_of(&format!("{args} {more}"), commands)["read_bytes"], size, "{commands}");
    }

    let other_database = report(&format!("{QUICK} {args}"), capture("GET page:3").replace("[0 ", "[1 "));
    assert_eq!(other_database["trace"]["read_bytes"], 100);
    assert!(other_database["trace"]["notes"].to_string().contains("--sizes-from has none of the keys"));
}

#[test]
fn a_bad_snapshot_is_refused_and_a_good_one_is_never_overwritten() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("dump.rdb");
    let args = format!("--sizes-from {}", path.display());
    assert_refused(&args, "a\n", &["--sizes-from", "dump.rdb"]);

    save(&path, [("a".to_owned(), 1000)]);
    let whole = fs::read(&path).unwrap();
    assert_refused(&format!("{args} --csv {}", path.display()), "a\n", &["is the file of --sizes-from"]);
    assert_eq!(fs::read(&path).unwrap(), whole);

    fs::write(&path, &whole[..whole.len() - 12]).unwrap();
    assert_refused(&args, "a\n", &["--sizes-from", "dump.rdb"]);
}
