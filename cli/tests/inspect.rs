//! `kvcache inspect`, run as a user runs it.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};
use std::time::Duration;

use kvcache::{Cache, ExpireIf};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures");

fn run(file: impl AsRef<Path>, options: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_kvcache")).arg("inspect").arg(file.as_ref()).args(options).output().unwrap()
}

/// The report, with single spaces between its words.
#[track_caller]
fn assert_reports(output: Output, phrases: &[&str]) -> String {
    assert!(output.status.success(), "{output:?}");
    let report = String::from_utf8(output.stdout).unwrap().split_whitespace().collect::<Vec<_>>().join(" ");
    phrases.iter().for_each(|phrase| assert!(report.contains(phrase), "{phrase:?} is not in: {report}"));
    report
}

#[test]
fn a_servers_snapshot_is_described_for_the_chosen_database() {
    let file = format!("{FIXTURES}/servers/redis-8.8-newtypes.rdb");
    assert_reports(run(&file, &[]), &["sound snapshot", "REDIS0014", "other types 3", "other databases 4"]);
    assert_reports(run(&file, &["--database", "15"]), &["live strings 2", "longer 1 50.0%", "none 1 50.0%"]);
}

#[test]
fn a_log_is_described_as_it_would_be_after_a_replay_even_while_it_is_open() {
    let directory = tempfile::tempdir().unwrap();
    let log = directory.path().join("appendonly.aof");
    let cache = Cache::builder().set("appendonly", "yes").set("dir", directory.path().display()).build().unwrap();
    (0..4).for_each(|key| cache.set(key.to_string(), [0; 16], None).unwrap());
    cache.rewrite_log().unwrap();
    cache.set("0", [0; 17], None).unwrap();
    cache.expire("1", Duration::from_secs(1800), ExpireIf::ALWAYS).unwrap();
    cache.delete("2").unwrap();
    cache.sync_log().unwrap();
    let spread = ["live strings 3", "up to 16 B 2 66.7%", "up to 64 B 1 33.3%", "up to an hour 1", "none 2"];
    assert_reports(run(&log, &[]), &[&["sound log", "SET 1 PEXPIREAT, PERSIST 1 DEL 1"], &spread[..]].concat());

    drop(cache);
    let mut bytes = fs::read(&log).unwrap();
    fs::write(&log, &bytes[..bytes.len() - 1]).unwrap();
    assert_reports(run(&log, &[]), &["torn log", "last 39 bytes", "live strings 4"]);
    *bytes.iter_mut().rfind(|byte| **byte == 0).unwrap() = 1;
    fs::write(&log, bytes).unwrap();
    let output = run(&log, &[]);
    assert!(!output.status.success() && output.stdout.is_empty());
    assert!(String::from_utf8(output.stderr).unwrap().contains("is damaged at byte"));
}

#[test]
fn the_limit_that_it_names_holds_the_file_without_much_to_spare() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let cache = Cache::open("maxmemory 0").unwrap();
    (0..150_000_usize).for_each(|key| cache.set(key.to_string(), vec![0; key % 400], None).unwrap());
    cache.save(&file).unwrap();
    let report = assert_reports(run(&file, &[]), &["live strings 150,000"]);
    let mib: usize = report.rsplit(' ').next().unwrap().trim_end_matches("mb`.").parse().unwrap();
    let evicted = |mib: usize| {
        let cache = Cache::builder().maxmemory(mib << 20).build().unwrap();
        cache.load(&file).and_then(|_| cache.tick(Duration::MAX)).and_then(|_| cache.stat("evicted_keys")).unwrap()
    };
    assert!(evicted(mib) == 0 && evicted(mib * 9 / 10) > 0);
}

#[test]
fn appends_are_counted() {
    assert_reports(run(format!("{FIXTURES}/kvcache-log-2.aof"), &[]), &["sound log", "SETRANGE (appends) 4"]);
}

#[test]
fn a_servers_log_is_named_for_what_it_is() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "*2\r\n$6\r\nSELECT\r\n$1\r\n0\r\n").unwrap();
    let output = run(&file, &[]);
    assert!(!output.status.success() && String::from_utf8(output.stderr).unwrap().contains("server's log"));
}
