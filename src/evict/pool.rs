//! The best candidates seen so far, kept from one eviction to the next.

/// Redis's pool size, and the largest.
pub(crate) const POOL_SIZE: usize = 16;

/// An entry as the hand saw it. It may have changed or gone since, so the address is only compared.
#[derive(Clone, Copy, Default)]
pub(crate) struct Candidate {
    /// The lowest goes first.
    pub(super) score: u64,
    pub(crate) address: usize,
    pub(crate) bucket: u32,
    pub(super) word: u32,
}

/// Sorted from the worst candidate to the best.
#[derive(Default)]
pub(super) struct Pool {
    candidates: [Candidate; POOL_SIZE],
    len: usize,
}

impl Pool {
    pub(super) fn clear(&mut self) {
        self.len = 0;
    }

    /// A candidate enters if there is room, or if it beats the worst.
    #[inline]
    pub(super) fn offer(&mut self, candidate: &Candidate, capacity: usize) {
        if self.len < capacity || candidate.score < self.candidates[0].score {
            self.insert(*candidate, capacity);
        }
    }

    fn insert(&mut self, candidate: Candidate, capacity: usize) {
        // A victim's key will be hashed.
        crate::entry::prefetch_key(candidate.address);
        let members = &mut self.candidates[..self.len];
        // In a small cache the hand comes round to entries that are still here.
        let same = members.iter().position(|member| member.address == candidate.address);
        let mut at = same.or((self.len >= capacity).then_some(0)).unwrap_or(self.len);
        self.len = self.len.max(at + 1);
        while at > 0 && self.candidates[at - 1].score <= candidate.score {
            self.candidates[at] = self.candidates[at - 1];
            at -= 1;
        }
        while at + 1 < self.len && self.candidates[at + 1].score > candidate.score {
            self.candidates[at] = self.candidates[at + 1];
            at += 1;
        }
        self.candidates[at] = candidate;
    }

    #[inline]
    pub(super) fn best_score(&self) -> Option<u64> {
        Some(self.candidates[self.len.checked_sub(1)?].score)
    }

    #[inline]
    pub(super) fn take_best(&mut self) -> Option<Candidate> {
        self.len = self.len.checked_sub(1)?;
        Some(self.candidates[self.len])
    }
}
