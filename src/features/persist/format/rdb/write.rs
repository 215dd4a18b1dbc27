//! Writes a snapshot that Redis 7 and every later Redis or Valkey loads.
//!
//! Strings are written as they are: compressing them would take longer than the disk does.

use std::io::{self, Write};

use super::{LENGTH_14, LENGTH_32, TYPE_STRING, opcode};
use crate::engine::Buffer;
use crate::features::persist::format::{crc64, log_preamble};

/// The newest version that both Redis and Valkey load.
const HEADER: &[u8] = b"REDIS0010";
/// The most that an entry takes besides its key and value: a deadline, a type and two lengths.
const ENTRY_OVERHEAD: usize = 9 + 1 + 2 * 5;

/// What the snapshot is written for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Snapshot,
    Log,
    Feed,
}

pub(crate) struct Encoder<W> {
    out: W,
    /// Gathers small pieces, so that they are checksummed and written together.
    buffer: Buffer,
    checksum: u64,
}

impl<W: Write> Encoder<W> {
    /// Begins database 0. The counts are hints, by which a server sizes its tables.
    pub(crate) fn start(out: W, purpose: Purpose, buffer: Buffer, keys: u64, with_deadline: u64) -> io::Result<Self> {
        let mut encoder = Self { out, buffer, checksum: 0 };
        match purpose {
            Purpose::Log => encoder.buffer.push(&log_preamble(0)),
            Purpose::Snapshot | Purpose::Feed => encoder.buffer.push(HEADER),
        }
        encoder.buffer.push(&[opcode::PROPERTY]);
        encoder.string(b"kvcache-ver")?;
        encoder.string(env!("CARGO_PKG_VERSION").as_bytes())?;
        encoder.buffer.push(&[opcode::SELECT_DATABASE, 0, opcode::SIZE_HINT]);
        for count in [keys, with_deadline] {
            encoder.length(count.try_into().unwrap_or(u32::MAX));
        }
        Ok(encoder)
    }

    /// Whether [`entry`](Self::entry) would leave the output alone.
    #[inline]
    pub(crate) fn takes_at_once(&self, key: &[u8], value: &[u8]) -> bool {
        self.buffer.spare() >= key.len() + value.len() + 2 * ENTRY_OVERHEAD
    }

    #[inline]
    pub(crate) fn entry(&mut self, key: &[u8], value: &[u8], deadline: Option<i64>) -> io::Result<()> {
        if self.buffer.spare() < ENTRY_OVERHEAD {
            self.flush()?;
        }
        if let Some(deadline) = deadline {
            self.buffer.push(&[opcode::DEADLINE_MS]);
            self.buffer.push(&deadline.to_le_bytes());
        }
        self.buffer.push(&[TYPE_STRING]);
        self.string(key)?;
        self.string(value)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.checksum = crc64::extend(self.checksum, &self.buffer);
        self.out.write_all(&self.buffer)?;
        self.buffer.clear();
        Ok(())
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.flush()?;
        self.checksum = crc64::extend(self.checksum, &[opcode::END]);
        self.buffer.push(&[opcode::END]);
        self.buffer.push(&self.checksum.to_le_bytes());
        self.out.write_all(&self.buffer)
    }

    /// Leaves room in the buffer for the length of a further string.
    #[inline]
    fn string(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.length(bytes.len().try_into().map_err(io::Error::other)?);
        if self.buffer.spare() < bytes.len() + ENTRY_OVERHEAD {
            self.flush()?;
            if self.buffer.spare() < bytes.len() + ENTRY_OVERHEAD {
                self.checksum = crc64::extend(self.checksum, bytes);
                return self.out.write_all(bytes);
            }
        }
        self.buffer.push(bytes);
        Ok(())
    }

    #[inline]
    fn length(&mut self, len: u32) {
        let bytes = len.to_be_bytes();
        match len {
            ..0x40 => self.buffer.push(&[bytes[3]]),
            0x40..0x4000 => self.buffer.push(&[LENGTH_14 | bytes[2], bytes[3]]),
            _ => {
                self.buffer.push(&[LENGTH_32]);
                self.buffer.push(&bytes);
            }
        }
    }
}
