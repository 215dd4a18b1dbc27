//! Runs a closure in a process of its own.
//!
//! No cache then inherits another's heap or threads, and the kernel's memory
//! figures are one cache's alone. Forking, unlike starting the program again,
//! lets the closure borrow whatever the suite has prepared.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufReader, Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitStatus;
use std::thread;

use anyhow::{Error, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Runs `job` in a child process, alone, and returns its result.
pub fn isolate<T>(job: impl FnOnce() -> Result<T>) -> Result<T>
where
    T: Serialize + DeserializeOwned,
{
    let (_, report) = start(job)?;
    let (_, status) = wait_for_any()?;
    read_report(report, status)
}

/// Runs `job` on each input in a child process, as many at once as there are
/// cores. Only for work that is not timed.
pub fn isolate_each<I, T>(inputs: &[I], job: impl Fn(&I) -> Result<T>) -> Result<Vec<T>>
where
    T: Serialize + DeserializeOwned,
{
    let cores = thread::available_parallelism()?.get();
    let mut waiting = inputs.iter().enumerate();
    let mut running = HashMap::new();
    let mut results = Vec::new();
    loop {
        for (position, input) in waiting.by_ref().take(cores - running.len()) {
            let (pid, report) = start(|| job(input))?;
            running.insert(pid, (position, report));
        }
        if running.is_empty() {
            break;
        }
        let (pid, status) = wait_for_any()?;
        if let Some((position, report)) = running.remove(&pid) {
            results.push((position, read_report(report, status)));
        }
    }
    results.sort_by_key(|&(position, _)| position);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Forks a child that leaves the result of `job` in the returned file.
fn start<T: Serialize>(job: impl FnOnce() -> Result<T>) -> Result<(libc::pid_t, File)> {
    let threads = fs::read_dir("/proc/self/task")?.count();
    ensure!(threads == 1, "cannot fork a process of {threads} threads");
    let mut report = tempfile::tempfile()?;
    // SAFETY: this is the only thread, so the child inherits no held lock.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error().into()),
        0 => {
            let written = panic::catch_unwind(AssertUnwindSafe(|| {
                let result = job().map_err(|error| format!("{error:#}"));
                report.write_all(&serde_json::to_vec(&result)?)
            }));
            // SAFETY: always sound; it skips the destructors of what the
            // parent still owns, such as temporary directories.
            unsafe { libc::_exit(i32::from(!matches!(written, Ok(Ok(()))))) }
        }
        pid => Ok((pid, report)),
    }
}

fn wait_for_any() -> io::Result<(libc::pid_t, ExitStatus)> {
    let mut status = 0;
    // SAFETY: `status` is writable.
    match unsafe { libc::wait(&raw mut status) } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok((pid, ExitStatus::from_raw(status))),
    }
}

fn read_report<T: DeserializeOwned>(mut report: File, status: ExitStatus) -> Result<T> {
    ensure!(status.success(), "the measuring process ended with {status}");
    report.rewind()?;
    let result: Result<T, String> = serde_json::from_reader(BufReader::new(report))?;
    result.map_err(Error::msg)
}
