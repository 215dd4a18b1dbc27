//! Buffered input that knows its offset and can checksum what passes through.
//!
//! Bytes are handed out only as they arrive, so a false length in a file costs no memory.

use std::borrow::Cow;
use std::io::{self, Read};
use std::ops::Deref;

use super::crc64;
use crate::base::fallible::try_box;
use crate::engine::Buffer;

/// Why a snapshot, log or feed could not be read, and where.
#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) offset: u64,
    pub(crate) problem: Problem,
}

#[derive(Debug)]
pub(crate) enum Problem {
    /// The input ends in the middle of something.
    Cut,
    /// The bytes break the format.
    Damaged(Cow<'static, str>),
    /// The bytes belong to another format, or to a later version of this one.
    Unsupported(Cow<'static, str>),
    Io(io::Error),
    /// There was no memory to go on, or to say what is wrong.
    Untold,
}

impl Fault {
    #[cold]
    pub(crate) fn damaged(offset: u64, reason: impl Into<Cow<'static, str>>) -> BoxedFault {
        BoxedFault::new(Self { offset, problem: Problem::Damaged(reason.into()) })
    }

    #[cold]
    pub(crate) fn unsupported(offset: u64, reason: impl Into<Cow<'static, str>>) -> BoxedFault {
        BoxedFault::new(Self { offset, problem: Problem::Unsupported(reason.into()) })
    }

    pub(super) fn no_memory() -> BoxedFault {
        BoxedFault(None)
    }
}

/// Boxed, so that the results of the byte-sized reads below fit in registers.
#[derive(Debug)]
pub(crate) struct BoxedFault(Option<Box<Fault>>);

impl BoxedFault {
    fn new(fault: Fault) -> Self {
        Self(try_box(fault).ok())
    }
}

impl Deref for BoxedFault {
    type Target = Fault;

    fn deref(&self) -> &Fault {
        static UNTOLD: Fault = Fault { offset: 0, problem: Problem::Untold };
        self.0.as_deref().unwrap_or(&UNTOLD)
    }
}

pub(crate) type Parsed<T> = Result<T, BoxedFault>;

pub(super) enum RunningChecksum {
    /// CRC-64.
    OfSnapshot(u64),
    /// CRC-32C.
    OfRecord(u32),
}

impl RunningChecksum {
    /// Returns the checksum so far.
    fn extend(&mut self, bytes: &[u8]) -> u64 {
        match self {
            Self::OfSnapshot(checksum) => {
                *checksum = crc64::extend(*checksum, bytes);
                *checksum
            }
            Self::OfRecord(checksum) => {
                *checksum = crc32c::crc32c_append(*checksum, bytes);
                (*checksum).into()
            }
        }
    }
}

pub(crate) struct Source<R> {
    input: R,
    buffer: Buffer,
    /// `buffer[next..end]` is unread.
    next: usize,
    end: usize,
    /// The offset of `buffer[0]` in the input.
    base: u64,
    /// Covers everything from `start_checksum` up to `buffer[summed]`.
    checksum: RunningChecksum,
    summed: usize,
}

impl<R: Read> Source<R> {
    /// Reads `input`, whose first byte is at `offset`, through `buffer`.
    pub(crate) fn new(input: R, buffer: Buffer, offset: u64) -> Self {
        let checksum = RunningChecksum::OfSnapshot(0);
        Self { input, buffer: buffer.filled(), next: 0, end: 0, base: offset, checksum, summed: 0 }
    }

    pub(crate) fn offset(&self) -> u64 {
        self.base + self.next as u64
    }

    /// Whether the next read has to go to the input, and so may block.
    pub(crate) fn is_drained(&self) -> bool {
        self.next == self.end
    }

    /// The unread bytes that have arrived.
    pub(super) fn buffered(&self) -> &[u8] {
        &self.buffer[self.next..self.end]
    }

    pub(super) fn start_checksum(&mut self, checksum: RunningChecksum) {
        self.checksum = checksum;
        self.summed = self.next;
    }

    pub(super) fn checksum(&mut self) -> u64 {
        let summed = std::mem::replace(&mut self.summed, self.next);
        self.checksum.extend(&self.buffer[summed..self.next])
    }

    /// The next byte, left unread; `None` at the end of the input.
    #[inline]
    pub(crate) fn peek(&mut self) -> Parsed<Option<u8>> {
        if self.is_drained() && !self.refill()? {
            return Ok(None);
        }
        Ok(Some(self.buffer[self.next]))
    }

    #[inline]
    pub(super) fn byte(&mut self) -> Parsed<u8> {
        let byte = self.peek()?.ok_or_else(|| self.fault(Problem::Cut))?;
        self.next += 1;
        Ok(byte)
    }

    #[inline]
    pub(super) fn array<const N: usize>(&mut self) -> Parsed<[u8; N]> {
        if let Some(&bytes) = self.buffer[self.next..self.end].first_chunk() {
            self.next += N;
            return Ok(bytes);
        }
        let mut bytes = [0; N];
        for byte in &mut bytes {
            *byte = self.byte()?;
        }
        Ok(bytes)
    }

    /// The next `len` bytes, if they have all arrived.
    #[inline]
    pub(super) fn take_buffered(&mut self, len: u64) -> Option<&[u8]> {
        let bytes = self.buffer[self.next..self.end].get(..len as usize)?;
        self.next += bytes.len();
        Some(bytes)
    }

    /// Passes the next `len` bytes to `take`, in pieces.
    #[inline]
    pub(super) fn pieces(&mut self, mut len: u64, mut take: impl FnMut(&[u8])) -> Parsed<()> {
        loop {
            let step = len.min((self.end - self.next) as u64) as usize;
            take(&self.buffer[self.next..self.next + step]);
            self.next += step;
            len -= step as u64;
            if len == 0 {
                return Ok(());
            }
            if !self.refill()? {
                return Err(self.fault(Problem::Cut));
            }
        }
    }

    pub(super) fn skip(&mut self, len: u64) -> Parsed<()> {
        self.pieces(len, |_| {})
    }

    #[cold]
    fn refill(&mut self) -> Parsed<bool> {
        self.checksum.extend(&self.buffer[self.summed..self.end]);
        self.base += self.end as u64;
        (self.next, self.end, self.summed) = (0, 0, 0);
        loop {
            match self.input.read(&mut self.buffer) {
                Ok(len) => {
                    self.end = len;
                    return Ok(len > 0);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(self.fault(Problem::Io(error))),
            }
        }
    }

    #[cold]
    fn fault(&self, problem: Problem) -> BoxedFault {
        BoxedFault::new(Fault { offset: self.offset(), problem })
    }
}
