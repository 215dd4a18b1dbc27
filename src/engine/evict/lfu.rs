//! Redis's logarithmic counter with decay: `minute 16 | counter 8`.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// New keys start above zero, so that they are not the first to go.
const INITIAL_COUNT: u32 = 5;
const MAX_COUNT: u32 = 255;

#[derive(Default)]
pub(super) struct Lfu {
    pub(super) log_factor: AtomicU32,
    pub(super) decay_minutes: AtomicU32,
}

fn minute(now_ms: u64) -> u32 {
    u32::from((now_ms / 60_000) as u16)
}

pub(super) fn new_field(now_ms: u64) -> u32 {
    minute(now_ms) << 8 | INITIAL_COUNT
}

fn idle_minutes(field: u32, now_ms: u64) -> u32 {
    // Threads read the clock up to a second apart, so the next minute is the present and not 45 days ago.
    u32::from((minute(now_ms) as u16).wrapping_sub((field >> 8) as u16).wrapping_add(1)).saturating_sub(1)
}

impl Lfu {
    /// The counter, less what has decayed since it was stamped.
    pub(super) fn count(&self, field: u32, now_ms: u64) -> u32 {
        let decay = idle_minutes(field, now_ms).checked_div(self.decay_minutes.load(Relaxed)).unwrap_or(0);
        (field & MAX_COUNT).saturating_sub(decay)
    }

    /// The field after one more access.
    pub(super) fn touched(&self, field: u32, now_ms: u64, random: u64) -> u32 {
        let count = self.count(field, now_ms);
        let odds = u64::from(count.saturating_sub(INITIAL_COUNT)) * u64::from(self.log_factor.load(Relaxed)) + 1;
        let is_lucky = random.checked_mul(odds).is_some();
        minute(now_ms) << 8 | (count + u32::from(is_lucky)).min(MAX_COUNT)
    }

    /// The lowest counter goes first, and among equals the longest idle.
    pub(super) fn score(&self, field: u32, now_ms: u64) -> u64 {
        u64::from(self.count(field, now_ms) << 16 | (0xffff - idle_minutes(field, now_ms)))
    }
}
