//! The thread that watches the soak from outside: its resident memory, and its progress.

use std::sync::Arc;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};
use std::{panic, process, thread};

use super::CALLERS;
use crate::support::resident::Meter;
use crate::support::*;

/// Far longer than any call or life takes on a busy machine.
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug)]
pub enum Tally {
    Calls,
    Hits,
    Refusals,
    Evictions,
    Expiries,
    Moves,
    Settings,
    Flushes,
    Snapshots,
    Rewrites,
    Feeds,
}

const TALLIES: [&str; Tally::Feeds as usize + 1] = [
    "calls",
    "values checked",
    "writes refused by policy",
    "evictions",
    "expiries",
    "entries compacted",
    "changes of settings",
    "flushes",
    "snapshots loaded back",
    "log rewrites",
    "feeds",
];

pub struct Watch {
    meter: Meter,
    outside: usize,
    /// The sum of the limits in force.
    allowed: Mutex<usize>,
    /// The most that was resident beyond those limits.
    worst_excess: AtomicUsize,
    pulses: Mutex<Vec<Patient>>,
    tallies: [AtomicU64; TALLIES.len()],
}

/// A thread that the watchdog listens to, and what it heard last.
struct Patient {
    name: &'static str,
    beats: Arc<AtomicU64>,
    seen: u64,
    since: Instant,
}

/// Room for one cache in the process. Drop it after the cache.
pub struct Allowance<'w>(&'w Watch, usize);

impl Allowance<'_> {
    pub fn bytes(&self) -> usize {
        self.1
    }

    pub fn set(&mut self, bytes: usize) {
        let mut allowed = self.0.allowed.lock().unwrap();
        *allowed = *allowed + bytes - std::mem::replace(&mut self.1, bytes);
    }
}

impl Drop for Allowance<'_> {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// While this lives, its owner has to keep it beating.
pub struct Pulse(Arc<AtomicU64>);

impl Pulse {
    pub fn beat(&self) {
        self.0.fetch_add(1, Relaxed);
    }
}

/// What belongs to no open cache: jemalloc's start-up and its map of earlier caches' addresses, each
/// thread's stack and values, and jemalloc's own arenas, four for each processor. A cache leaves a margin
/// for those, but a small one only an eighth of its limit.
fn outside() -> usize {
    let (threads, processors) = (CALLERS + 12, thread::available_parallelism().unwrap().get());
    MIB + threads * 52 * KIB + threads.min(4 * processors) * 100 * KIB
}

/// The cache has nothing to log, but that a full one did not store what was loaded.
pub fn complain(line: &str) {
    assert!(line.starts_with("storing a loaded value failed: the cache is at"), "the cache logged: {line}");
}

impl Watch {
    pub fn start() -> &'static Self {
        // Or the C library would keep an arena for each of the test's threads.
        #[cfg(target_env = "gnu")]
        // SAFETY: it takes no pointer.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 1)
        };
        // Any thread's failure ends the soak at once, even where the cache would catch it.
        let explain = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            explain(info);
            process::exit(101);
        }));
        let (allowed, worst_excess, pulses, tallies) = Default::default();
        let watch: &Self = Box::leak(Box::new(Self {
            outside: outside(),
            meter: Meter::start(),
            allowed,
            worst_excess,
            pulses,
            tallies,
        }));
        thread::spawn(move || {
            loop {
                watch.check_memory();
                watch.check_progress();
                thread::sleep(ms(1));
            }
        });
        watch
    }

    fn check_memory(&self) {
        let allowed = self.allowed.lock().unwrap();
        let resident = self.meter.now();
        if *allowed > 0 {
            self.worst_excess.fetch_max(resident.saturating_sub(*allowed), SeqCst);
            assert!(resident <= *allowed + self.outside, "{resident} bytes are resident under limits of {allowed}");
        }
    }

    fn check_progress(&self) {
        let mut pulses = self.pulses.lock().unwrap();
        pulses.retain(|patient| Arc::strong_count(&patient.beats) > 1);
        for Patient { name, beats, seen, since } in &mut *pulses {
            if std::mem::replace(seen, beats.load(Relaxed)) != *seen {
                *since = Instant::now();
            }
            assert!(since.elapsed() < PATIENCE, "{name} has hung");
        }
    }

    pub fn allow(&self, bytes: usize) -> Allowance<'_> {
        let mut allowance = Allowance(self, 0);
        allowance.set(bytes);
        allowance
    }

    pub fn pulse(&self, name: &'static str) -> Pulse {
        let beats = Arc::new(AtomicU64::new(0));
        self.pulses.lock().unwrap().push(Patient { name, beats: beats.clone(), seen: 0, since: Instant::now() });
        Pulse(beats)
    }

    pub fn count(&self, tally: Tally, events: u64) {
        self.tallies[tally as usize].fetch_add(events, Relaxed);
    }

    /// Returns the bytes that are still resident.
    pub fn assert_nothing_is_left(&self) -> usize {
        #[cfg(target_env = "gnu")]
        // SAFETY: it takes no pointer.
        unsafe {
            libc::malloc_trim(0)
        };
        let resident = self.meter.now();
        assert!(resident <= self.outside, "{resident} bytes are resident, and no cache is open");
        resident
    }

    pub fn report(&self, worst_residue: usize) {
        for (name, tally) in TALLIES.iter().zip(&self.tallies) {
            eprintln!("{:>12} {name}", tally.load(Relaxed));
        }
        let excess = self.worst_excess.load(SeqCst);
        eprintln!(
            "{:>12} KiB at most in the process beyond the limits, of {} allowed",
            excess / KIB,
            self.outside / KIB
        );
        eprintln!("{:>12} KiB at most left after closing, of {} allowed", worst_residue / KIB, self.outside / KIB);
    }
}
