//! Replaying a log whose past does not fit in the limit, though its end does.
//!
//! A rewrite takes its snapshot while writers go on, so the snapshot and the first records after it can
//! hold together keys that were never in the cache together. To replay such a log without evicting, it is
//! first replayed with each value replaced by its record's number. The keys that are left then name the
//! records that matter, and a second replay stores only those, so the cache never holds more than at the end.

use crate::engine::{Buffer, Engine, Walk};
use crate::error::Result;
use crate::fallible::Arc;

type Number = [u8; 8];

/// Which of the records that give a key a whole value are stored.
pub(super) enum Selection {
    All,
    /// All, with their numbers for values.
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
        let mut numbers = Buffer::with_capacity(Some(engine), engine.len() * size_of::<Number>())?;
        let mut walk = Walk::new(engine);
        while !walk.is_done() {
            walk.visit_next_bucket(|entry| {
                numbers.push(entry.value());
                Ok(())
            })?;
        }
        numbers.as_chunks_mut().0.sort_unstable_by(|a: &Number, b| b.cmp(a));
        Ok(Self { len: numbers.len(), numbers })
    }

    /// Whether the record is among them. Each is to be asked about in order.
    pub(super) fn take(&mut self, number: u64) -> bool {
        let is_next = self.numbers[..self.len].ends_with(&number.to_be_bytes());
        if is_next {
            self.len -= size_of::<Number>();
            self.numbers.truncate(self.len);
        }
        is_next
    }
}
