//! The kernel's clocks, from the cheapest to the most precise.

#![allow(unsafe_code)]

use super::kernel::BOOT_CLOCK;
pub(crate) use super::kernel::jiffy;
#[cfg(feature = "near")]
use super::kernel::{COARSE_MONOTONIC_CLOCK, COARSE_WALL_CLOCK};

#[inline]
pub(super) fn read(clock: libc::clockid_t) -> libc::timespec {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is writable. The clocks named here exist on every supported kernel.
    unsafe { libc::clock_gettime(clock, &mut time) };
    time
}

fn millis(time: libc::timespec) -> i64 {
    time.tv_sec * 1000 + time.tv_nsec / 1_000_000
}

/// A number that changes every second, and after a suspend. On Linux, one load from the vDSO.
#[inline]
pub(crate) fn second() -> u64 {
    // SAFETY: `time` accepts a null pointer.
    unsafe { libc::time(std::ptr::null_mut()) as u64 }
}

/// Nanoseconds on a clock that nobody can set, as of the last kernel tick. It stands still during a suspend.
#[cfg(feature = "near")]
#[inline]
pub(crate) fn coarse_monotonic_ns() -> u64 {
    let time = read(COARSE_MONOTONIC_CLOCK);
    (time.tv_sec * 1_000_000_000 + time.tv_nsec) as u64
}

/// Milliseconds since the Unix epoch, as of the last kernel tick.
#[cfg(feature = "near")]
pub(crate) fn coarse_unix_ms() -> u64 {
    millis(read(COARSE_WALL_CLOCK)).max(0) as u64
}

/// Milliseconds since boot, time spent suspended included.
pub(crate) fn boot_ms() -> u64 {
    millis(read(BOOT_CLOCK)) as u64
}

/// Milliseconds since the Unix epoch.
pub(crate) fn unix_ms() -> i64 {
    millis(read(libc::CLOCK_REALTIME))
}

/// Microseconds since boot.
pub(crate) fn boot_us() -> u64 {
    let time = read(BOOT_CLOCK);
    (time.tv_sec * 1_000_000 + time.tv_nsec / 1000) as u64
}
