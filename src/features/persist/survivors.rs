//! Replaying a log whose past does not fit in the limit, though its end does.
//!
//! A rewrite takes its snapshot while writers go on, so the snapshot and the first records after it can
//! hold together keys that were never in the cache together. To replay such a log without evicting, it is
//! first replayed with each value replaced by its record's number. The keys that are left then name the
//! records that matter, and a second replay stores only those, so the cache never holds more than at the end.

use crate::base::error::Result;
use crate::base::fallible::Arc;
use crate::engine::{Buffer, Engine, Walk};

/// What stands for a value in the first replay: `record's number 34 | longest length 30`, in bytes that sort as
/// the numbers do. A value that is appended to gets all its room at once, so that it never has to be copied.
#[derive(Clone, Copy)]
pub(super) struct Ticket(pub(super) [u8; 8]);

impl Ticket {
    const LEN_BITS: u32 = 30;

    pub(super) fn new(number: u64, len: u64) -> Self {
        Self((number << Self::LEN_BITS | len).to_be_bytes())
    }

    fn number(self) -> u64 {
        u64::from_be_bytes(self.0) >> Self::LEN_BITS
    }

    fn len(self) -> u64 {
        u64::from_be_bytes(self.0) % (1 << Self::LEN_BITS)
    }

    pub(super) fn grown_to(self, len: u64) -> Self {
        Self::new(self.number(), self.len().max(len))
    }
}

/// Which of the records that give a key a whole value are stored.
pub(super) enum Selection {
    All,
    /// All, with [`Ticket`]s for values.
    Numbered,
    Only(Survivors),
}

/// The numbers of the records that are still to come, from the last. Its memory goes as the cache fills.
pub(super) struct Survivors {
    numbers: Buffer,
    len: usize,
}

impl Survivors {
    /// Collects the numbers that a [`Selection::Numbered`] replay has left in the cache.
    pub(super) fn of(engine: &Arc<Engine>) -> Result<Self> {
        let mut numbers = Buffer::with_capacity(Some(engine), engine.len() * size_of::<Ticket>())?;
        let mut walk = Walk::new(engine);
        while !walk.is_done() {
            walk.visit_next_bucket(|entry| {
                numbers.push(entry.stored_value());
                Ok(())
            })?;
        }
        numbers.as_chunks_mut().0.sort_unstable_by(|a: &[u8; 8], b| b.cmp(a));
        Ok(Self { len: numbers.len(), numbers })
    }

    /// The length that the record's value will reach, if it is among them. Each is to be asked about in order.
    pub(super) fn take(&mut self, number: u64) -> Option<usize> {
        let next = Ticket(*self.numbers[..self.len].last_chunk()?);
        (next.number() == number).then(|| {
            self.len -= size_of::<Ticket>();
            self.numbers.truncate(self.len);
            next.len() as usize
        })
    }
}
