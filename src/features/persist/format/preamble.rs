//! The first bytes of a file, which say whether kvcache wrote it and, in a log, how much of it is on the disk.
//!
//! ```text
//! snapshot, feed, log of version 1:   REDIS0010 | kvcache-ver = 0.1.0 | ...
//! log of version 2:                   REDIS0010 | kvcache-log = '2', synced length, CRC-64 | kvcache-ver | ...
//! ```
//!
//! Both are properties of the snapshot, which servers ignore. A power cut can leave any bytes after
//! the synced length and none before it, so that length tells a torn tail from damage.
//!
//! The length is overwritten after every sync. That is safe because it lies in one sector, which a
//! disk writes whole. It leaves the snapshot's checksum valid because the CRC that follows it covers
//! everything before: bytes followed by their own CRC always have the CRC zero.

use super::crc64;

/// The header, and the opcode and name of the first property.
const SNAPSHOT: &[u8] = b"REDIS0010\xfa\x0bkvcache-ver";
const LOG: &[u8] = b"REDIS0010\xfa\x0bkvcache-log";
/// The length of the property's value, and the version of the log's format.
const LOG_VERSION: &[u8] = b"\x112";

pub(crate) const LOG_PREAMBLE_LEN: usize = LOG.len() + LOG_VERSION.len() + 2 * size_of::<u64>();

/// What kind of file it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Preamble {
    /// kvcache did not write it.
    Foreign,
    /// Also a log of version 1.
    Snapshot,
    Log {
        synced_len: u64,
    },
    /// A log of a later version.
    UnknownLog,
}

impl Preamble {
    /// `start` has the first [`LOG_PREAMBLE_LEN`] bytes of the file. Reading the snapshot checks them.
    pub(crate) fn of(start: &[u8]) -> Self {
        match start.strip_prefix(LOG) {
            Some(value) => match value.strip_prefix(LOG_VERSION) {
                Some(rest) => Self::Log { synced_len: rest.first_chunk().map_or(0, |len| u64::from_le_bytes(*len)) },
                None => Self::UnknownLog,
            },
            None if start.starts_with(SNAPSHOT) => Self::Snapshot,
            None => Self::Foreign,
        }
    }

    pub(crate) fn is_log(self) -> bool {
        matches!(self, Self::Log { .. })
    }
}

pub(crate) fn log_preamble(synced_len: u64) -> [u8; LOG_PREAMBLE_LEN] {
    let (mut bytes, mut len) = ([0; LOG_PREAMBLE_LEN], 0);
    for piece in [LOG, LOG_VERSION, &synced_len.to_le_bytes()] {
        bytes[len..][..piece.len()].copy_from_slice(piece);
        len += piece.len();
    }
    let checksum = crc64::extend(0, &bytes[..len]);
    bytes[len..].copy_from_slice(&checksum.to_le_bytes());
    bytes
}
