//! The rules about a cache that is at its limit and cannot make room.
//!
//! A cause is named only if it holds as the diagnosis is made. Once it has gone, the figures cannot say what it was.

use super::{Bytes, Case, Finding, Severity, finding, percent};
use crate::{Policy, Stats};

/// From this percentage of a limit on, a cache that cannot evict gets a warning.
const NEARLY_FULL: u64 = 90;

pub(super) struct Limit {
    pub(super) setting: &'static str,
    pub(super) value: String,
    /// The percentage of it in use.
    pub(super) used: u64,
}

impl Case<'_> {
    /// The limit that the cache is closest to.
    pub(super) fn nearest_limit(&self) -> Limit {
        let Stats { used_memory_rss, maxmemory, keys, maxkeys, .. } = *self.now;
        let used = |part, limit| if limit == 0 { 0 } else { percent(part, limit) };
        let (of_memory, of_keys) = (used(used_memory_rss, maxmemory), used(keys, maxkeys));
        if of_keys > of_memory || (maxmemory == 0 && maxkeys > 0) {
            Limit { setting: "maxkeys", value: format!("{maxkeys} keys"), used: of_keys }
        } else {
            Limit { setting: "maxmemory", value: Bytes(maxmemory).to_string(), used: of_memory }
        }
    }

    /// Why the policy can make no room, and what to do, if it cannot.
    pub(super) fn no_victims(&self) -> Option<(String, String)> {
        let (policy, limit) = (self.now.policy, self.nearest_limit().setting);
        if policy == Policy::NoEviction {
            let advice = format!("Raise `{limit}`, delete keys, or choose a `maxmemory-policy` that evicts.");
            Some(("the policy is `noeviction`".into(), advice))
        } else if policy.is_volatile() && self.now.expires == 0 {
            let advice = format!("Give keys a TTL, choose an `allkeys-` policy, or raise `{limit}`.");
            Some((format!("no key has a TTL under `{policy}`"), advice))
        } else {
            None
        }
    }

    /// Whether one more entry like the cache's largest would pass a limit. With large values, that is well below 100%.
    fn is_full(&self) -> bool {
        let Stats { maxmemory, maxmemory_room, keys, maxkeys, .. } = *self.now;
        let largest = self.now.size_classes.last().map_or(0, |class| class.size);
        (maxkeys > 0 && keys >= maxkeys) || (maxmemory > 0 && maxmemory_room < largest)
    }

    fn is_nearly_full(&self) -> bool {
        let Stats { maxmemory, maxmemory_room, keys, maxkeys, .. } = *self.now;
        // Resident memory would not do: it stays high for a while after keys have gone.
        let taken = maxmemory.saturating_sub(maxmemory_room);
        let is_near = |part, limit| limit > 0 && percent(part, limit) >= NEARLY_FULL;
        self.is_full() || is_near(keys, maxkeys) || is_near(taken, maxmemory)
    }

    /// Whether a write was refused a moment ago, and nothing has been done about it since.
    fn has_just_refused(&self) -> bool {
        let settings = |stats: &Stats| (stats.policy, stats.maxmemory, stats.maxkeys);
        self.recent.is_some_and(|recent| {
            let has_been_emptied = self.now.keys <= recent.keys / 2 && self.now.held_values == 0;
            self.now.rejected_writes > recent.rejected_writes
                && settings(self.now) == settings(recent)
                && !has_been_emptied
        })
    }

    pub(super) fn writes_refused(&self) -> Option<Finding> {
        let refused = self.growth(|stats| stats.rejected_writes);
        let is_stuck = self.is_full() && self.no_victims().is_some();
        (refused > 0 && (is_stuck || self.has_just_refused())).then(|| {
            let ((reason, advice), limit, period) = (self.why_refused(), self.nearest_limit().value, self.period());
            let summary = format!("Writes are refused {reason}: {refused} {period}, at the limit of {limit}.");
            finding("writes_refused", Severity::Critical, summary, advice)
        })
    }

    fn why_refused(&self) -> (String, String) {
        let (policy, setting) = (self.now.policy, self.nearest_limit().setting);
        if let Some((cause, advice)) = self.no_victims() {
            (format!("because {cause}"), advice)
        } else if self.now.held_values > 0 || self.now.breakdown.held > 0 {
            let advice = "Release values sooner, or copy them out. The refused call's error names the cause.";
            ("because callers hold values, which cannot be evicted".into(), advice.into())
        } else if policy.is_volatile() {
            let advice = format!("Give more keys a TTL, choose an `allkeys-` policy, or raise `{setting}`.");
            (format!("because too few keys have a TTL under `{policy}`"), advice)
        } else {
            ("for lack of room".into(), "The refused call's error names the cause.".into())
        }
    }

    pub(super) fn writes_were_refused(&self) -> Option<Finding> {
        let refused = self.growth(|stats| stats.rejected_writes);
        (refused > 0 && self.writes_refused().is_none()).then(|| {
            let summary = format!("Writes were refused for lack of room: {refused} {}.", self.period());
            let advice = "Those values were not stored. The refused calls' errors named the cause.";
            finding("writes_were_refused", Severity::Notice, summary, advice)
        })
    }

    pub(super) fn nearly_refusing(&self) -> Option<Finding> {
        let (cause, advice) = self.no_victims().filter(|_| self.is_nearly_full())?;
        let Limit { setting, value, used } = self.nearest_limit();
        let left = match setting {
            "maxkeys" => format!("{used}%"),
            _ => format!("room for {} more", Bytes(self.now.maxmemory_room)),
        };
        let summary =
            format!("The cache is near its limit of {value} ({left}), and will refuse writes because {cause}.");
        Some(finding("nearly_refusing", Severity::Warning, summary, advice))
    }
}
