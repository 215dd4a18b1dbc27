//! Noticing `SWAPDB`, the one command that changes keys and sends no invalidation.
//!
//! A tracked sentinel would hear nothing either, and `WATCH` notices a swap only for a key that
//! exists. But the server counts the calls of each command, and `INFO commandstats` gives the counts.

/// What a server's counts say at one moment.
#[derive(Clone, Copy)]
pub(super) struct SwapCount {
    swaps: u64,
    /// Each reading follows a HELLO, so this rises unless the counts have been reset.
    hellos: u64,
}

impl SwapCount {
    pub(super) const COMMAND: [&[u8]; 2] = [b"INFO", b"commandstats"];

    /// `None` if the server keeps no counts.
    pub(super) fn parse(info: &str) -> Option<Self> {
        let calls = |prefix| info.lines().find_map(|line| line.strip_prefix(prefix)?.split(',').next()?.parse().ok());
        Some(Self { swaps: calls("cmdstat_swapdb:calls=").unwrap_or(0), hellos: calls("cmdstat_hello:calls=")? })
    }

    pub(super) fn rules_out_swap_since(self, earlier: Self) -> bool {
        self.swaps == earlier.swaps && self.hellos > earlier.hellos
    }
}
