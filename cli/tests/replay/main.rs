//! `kvcache replay`, run as a user runs it.

mod input_forms;
mod monitor;
mod reports;
mod semantics;
mod sizes;

use std::io::{Seek, Write};
use std::process::{Command, Output, Stdio};

use serde_json::Value;

fn command(args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_kvcache"));
    command.arg("replay").args(args.split_whitespace());
    command
}

/// Runs `command` with `trace` as a file on standard input.
fn run(command: &mut Command, trace: impl AsRef<[u8]>) -> Output {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(trace.as_ref()).unwrap();
    file.rewind().unwrap();
    command.stdin(file).output().unwrap()
}

/// Runs `command` with `trace` coming through a pipe.
fn run_piped(command: &mut Command, trace: &str) -> Output {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(trace.as_bytes()).unwrap();
    child.wait_with_output().unwrap()
}

#[track_caller]
fn stdout(output: Output) -> String {
    assert_eq!(String::from_utf8_lossy(&output.stderr), "", "nothing, not even progress, goes to a redirected stderr");
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn report(args: &str, trace: impl AsRef<[u8]>) -> Value {
    serde_json::from_str(&stdout(run(command(args).arg("--json=-"), trace))).unwrap()
}

/// One figure from each row of a report's results.
fn column(report: &Value, name: &str) -> Vec<u64> {
    report["results"].as_array().unwrap().iter().map(|row| row[name].as_u64().unwrap()).collect()
}

/// The misses of caches that never evict, on which every policy must agree with exact LRU.
#[track_caller]
fn misses(args: &str, trace: impl AsRef<[u8]>) -> u64 {
    let misses = column(&report(&format!("--entries 10000 {args}"), trace), "misses");
    assert!(misses.len() > 1 && misses.iter().all(|&each| each == misses[0]), "{misses:?}");
    misses[0]
}

#[track_caller]
fn assert_refused(args: &str, trace: impl AsRef<[u8]>, parts: &[&str]) {
    let output = run(&mut command(args), trace);
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(
        matches!(output.status.code(), Some(1 | 2)) && output.stdout.is_empty(),
        "not refused with {parts:?}: {output:?}"
    );
    assert!(parts.iter().all(|part| message.contains(part)), "expected {parts:?} in: {message}");
}

/// A key a line, `count` of them, with low keys far more popular than high ones.
fn skewed_keys(count: usize, keys: u32) -> String {
    let mut random = fastrand::Rng::with_seed(7);
    (0..count).map(|_| format!("key:{}\n", f64::from(keys).powf(random.f64()) as u32)).collect()
}
