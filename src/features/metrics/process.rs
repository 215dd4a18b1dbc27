//! The process around the caches: the kernel's figures, to hold ours against.

use crate::base::os::{cgroup, system};

/// Bytes, and 0 for what the kernel does not tell.
#[derive(Clone, Copy, Default)]
pub(crate) struct Process {
    pub(crate) rss: u64,
    pub(crate) cgroup_limit: u64,
}

/// A gauge in bytes. These are not in [`FIGURES`](crate::FIGURES), because they belong to no cache
/// and take reading several files.
pub(crate) struct ProcessFigure {
    pub(crate) name: &'static str,
    pub(crate) help: &'static str,
    pub(crate) read: fn(&Process) -> u64,
}

pub(crate) static PROCESS_FIGURES: [ProcessFigure; 2] = [
    ProcessFigure {
        name: "process_rss",
        help: "Resident bytes of the whole process, by the kernel's count.",
        read: |process| process.rss,
    },
    ProcessFigure {
        name: "cgroup_limit",
        help: "The memory limit of the process's cgroup, or 0 for none.",
        read: |process| process.cgroup_limit,
    },
];

impl Process {
    pub(crate) fn read() -> Self {
        Self { rss: system::resident_bytes(), cgroup_limit: cgroup::memory_limit().ok().flatten().unwrap_or(0) as u64 }
    }
}
