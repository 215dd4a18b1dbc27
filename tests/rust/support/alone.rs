//! A process that runs one test alone, and what the kernel says of it.

use std::process::Command;
use std::{env, fs, thread};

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
    eprint!("{stderr}");
}

/// A figure of `/proc/self/status`, without its unit.
pub fn process_status(field: &str) -> usize {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
    line.trim().trim_end_matches(" kB").parse().unwrap()
}

/// What a closed cache has to give back, besides memory.
#[derive(Clone, Copy, Debug)]
pub struct Holdings {
    threads: usize,
    descriptors: usize,
    address_mib: usize,
}

impl Holdings {
    pub fn now() -> Self {
        let descriptors = fs::read_dir("/proc/self/fd").unwrap().count();
        Self { threads: process_status("Threads"), descriptors, address_mib: process_status("VmSize") >> 10 }
    }

    /// The C library keeps 64 MiB of addresses for each thread that it has seen at once; a cache has many times that.
    pub fn is_within(self, earlier: Self) -> bool {
        self.threads <= earlier.threads
            && self.descriptors <= earlier.descriptors
            && self.address_mib < earlier.address_mib + 2048
    }
}
