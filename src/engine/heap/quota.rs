//! A shared total that threads draw on in batches, so that they share no hot counter.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// What is in use, plus the [`Credit`] that has been handed out.
#[derive(Default)]
pub(crate) struct Quota(AtomicUsize);

impl Quota {
    pub(crate) fn taken(&self) -> usize {
        self.0.load(Relaxed)
    }

    pub(crate) fn give_back(&self, amount: usize) {
        self.0.fetch_sub(amount, Relaxed);
    }
}

/// The part of a [`Quota`] that one holder may spend without asking.
#[derive(Default)]
pub(crate) struct Credit(usize);

impl Credit {
    #[inline]
    pub(crate) fn balance(&self) -> usize {
        self.0
    }

    /// Raises the balance to at least `amount`, and by up to `batch` more, unless the total would pass `cap`.
    pub(crate) fn top_up(&mut self, quota: &Quota, amount: usize, batch: usize, cap: usize) -> bool {
        let missing = amount.saturating_sub(self.0);
        if missing == 0 {
            return true;
        }
        let grant = |taken: usize| Some(cap.checked_sub(taken + missing)?.min(batch) + missing);
        let before = quota.0.fetch_update(Relaxed, Relaxed, |taken| Some(taken + grant(taken)?));
        before.ok().and_then(grant).map(|granted| self.0 += granted).is_some()
    }

    #[inline]
    pub(crate) fn spend(&mut self, amount: usize) {
        self.0 -= amount;
    }

    #[inline]
    pub(crate) fn earn(&mut self, amount: usize) {
        self.0 += amount;
    }

    /// Gives back whatever exceeds `keep`.
    pub(crate) fn trim(&mut self, quota: &Quota, keep: usize) {
        if self.0 > keep {
            quota.give_back(self.0 - keep);
            self.0 = keep;
        }
    }
}
