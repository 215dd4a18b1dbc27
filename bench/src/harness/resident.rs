//! A process's resident anonymous memory, as the kernel counts it.

use std::fs;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// Bytes gained since the meter started.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Resident {
    pub now: usize,
    pub peak: usize,
}

/// Follows one process. Start it once the benchmark's own buffers are written
/// to, and before the cache opens.
pub struct ResidentMeter {
    status_path: String,
    baseline: usize,
    peak: usize,
}

impl ResidentMeter {
    pub fn start(pid: u32) -> Result<Self> {
        // "5" resets the process's high-water mark: see proc_pid_clear_refs(5).
        fs::write(format!("/proc/{pid}/clear_refs"), "5")?;
        let status_path = format!("/proc/{pid}/status");
        let baseline = bytes(&fs::read_to_string(&status_path)?, "RssAnon:")?;
        Ok(Self { status_path, baseline, peak: baseline })
    }

    pub fn read(&mut self) -> Result<Resident> {
        let status = fs::read_to_string(&self.status_path)?;
        let now = bytes(&status, "RssAnon:")?;
        // The high-water mark sees the peaks between two readings, but it
        // includes the pages of program code.
        let mapped = bytes(&status, "RssFile:")? + bytes(&status, "RssShmem:")?;
        let high_water = bytes(&status, "VmHWM:")?.saturating_sub(mapped);
        self.peak = self.peak.max(now).max(high_water);
        Ok(Resident { now: now.saturating_sub(self.baseline), peak: self.peak - self.baseline })
    }
}

fn bytes(status: &str, field: &str) -> Result<usize> {
    let kib = status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"))
        .with_context(|| format!("the process's status has no {field}"))?;
    Ok(kib.trim().parse::<usize>()? * 1024)
}
