//! The kernel's figure for the process, in a process that runs one test alone.

use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{env, fs, thread};

use super::{MIB, ms};

/// What the test harness, threads' stacks and jemalloc's start-up may add.
pub const NOISE: usize = MIB;

/// Runs the calling test again in a new process, where `body` is all that happens.
pub fn in_own_process(body: impl FnOnce()) {
    let name = thread::current().name().unwrap().to_owned();
    if env::var("KVCACHE_TEST_ALONE").is_ok_and(|alone| alone == name) {
        return body();
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", &name, "--include-ignored", "--nocapture"]).env("KVCACHE_TEST_ALONE", &name);
    let output = child.output().unwrap();
    let (stdout, stderr) = (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success() && stdout.contains("1 passed"), "{}\n{stdout}{stderr}", output.status);
}

/// A figure of `/proc/self/status`, without its unit.
pub fn process_status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

/// Growth of resident anonymous memory since it was made.
pub struct Meter {
    start: usize,
    peak: AtomicUsize,
}

impl Meter {
    pub fn start() -> Self {
        Self { start: process_status("RssAnon") << 10, peak: AtomicUsize::new(0) }
    }

    pub fn now(&self) -> usize {
        let growth = (process_status("RssAnon") << 10).saturating_sub(self.start);
        self.peak.fetch_max(growth, Relaxed);
        growth
    }

    /// Fails if memory is ever seen above `limit` while `work` runs.
    #[track_caller]
    pub fn assert_within<T>(&self, limit: usize, work: impl FnOnce() -> T) -> T {
        struct Stop<'a>(&'a AtomicBool);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        self.peak.store(0, Relaxed);
        let is_done = AtomicBool::new(false);
        let result = thread::scope(|scope| {
            let _stop = Stop(&is_done);
            scope.spawn(|| {
                while !is_done.load(Relaxed) {
                    self.now();
                    thread::sleep(ms(1));
                }
            });
            work()
        });
        let peak = self.now().max(self.peak.load(Relaxed));
        assert!(peak <= limit + NOISE, "{peak} bytes were resident under a limit of {limit}");
        result
    }
}
