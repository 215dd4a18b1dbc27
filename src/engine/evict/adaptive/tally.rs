//! What one writer has seen since it last told the model.

use super::bar::{GRADES, Grade};
use super::field::{Age, Class};
use super::kinds::KINDS;

pub(super) const CELLS: usize = Class::COUNT * Age::COUNT;
/// Bounds on the entries that a writer inspects before it shares what it has seen.
pub(super) const SHORTEST_PERIOD: usize = 512;
pub(super) const LONGEST_PERIOD: usize = 32_768;
/// A writer that only deletes never sweeps, so the hits of removed entries are shared apart, this many at a time.
const LAST_HITS: usize = 32;

#[inline(always)]
pub(super) fn cell(class: Class, age: Age) -> usize {
    class.0 * Age::COUNT + age.0
}

#[inline(always)]
fn add_one(counts: &mut [u16; CELLS], class: Class, age: Age) {
    if let Some(count) = counts.get_mut(cell(class, age)) {
        *count = count.saturating_add(1);
    }
}

/// What a sweep has seen, and what has been inserted meanwhile.
pub(super) struct Counts {
    pub(super) hits: [u16; CELLS],
    pub(super) unmarked: [u16; CELLS],
    /// In units of 8 bytes.
    pub(super) by_grade: [u32; GRADES],
    pub(super) inspected: usize,
    /// The weight of the stored entries of each kind.
    pub(super) stored: [u64; KINDS],
}

impl Counts {
    pub(super) const NONE: Self =
        Self { hits: [0; _], unmarked: [0; _], by_grade: [0; _], inspected: 0, stored: [0; _] };

    #[inline(always)]
    fn count(&mut self, grade: Grade, size: usize) {
        let seen = &mut self.by_grade[grade.0 % GRADES];
        *seen = seen.saturating_add(size.div_ceil(8) as u32);
        self.inspected += 1;
    }

    #[inline(always)]
    pub(super) fn count_hit(&mut self, class: Class, age: Age, size: usize) {
        add_one(&mut self.hits, class, age);
        self.count(Grade::IN_USE, size);
    }

    #[inline(always)]
    pub(super) fn count_exposure(&mut self, class: Class, age: Age, grade: Grade, size: usize) {
        add_one(&mut self.unmarked, class, age);
        self.count(grade, size);
    }
}

#[derive(Default)]
pub(super) struct Tally {
    /// One, once the lane is in use.
    counts: Vec<Counts>,
    /// The entries to inspect before sharing them.
    pub(super) period: usize,
    /// The cells of hits whose entries were removed before a sweep saw them.
    last_hits: [u16; LAST_HITS],
    last_hit_count: usize,
}

impl Tally {
    pub(super) fn prepare(&mut self) -> Option<usize> {
        self.counts.try_reserve_exact(1).ok()?;
        self.counts.push(Counts::NONE);
        self.period = SHORTEST_PERIOD;
        Some(size_of::<Counts>())
    }

    #[inline(always)]
    pub(super) fn counts(&mut self) -> &mut Counts {
        &mut self.counts[0]
    }

    #[inline(always)]
    pub(super) fn is_due(&self) -> bool {
        self.counts[0].inspected >= self.period
    }

    /// Counts the hit of an entry that is being removed. True if there is no room for another.
    #[inline]
    pub(super) fn count_last_hit(&mut self, class: Class, age: Age) -> bool {
        self.last_hits[self.last_hit_count % LAST_HITS] = cell(class, age) as u16;
        self.last_hit_count += 1;
        self.last_hit_count >= LAST_HITS
    }

    pub(super) fn take_last_hits(&mut self) -> impl Iterator<Item = usize> {
        self.last_hits.iter().take(std::mem::take(&mut self.last_hit_count)).map(|&cell| cell.into())
    }
}
