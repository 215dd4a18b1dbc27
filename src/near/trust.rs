//! Which local copies may be served right now.
//!
//! All copies of one hash slot were read through one link, which *vouches* for them until its lease
//! runs out. Readers compare the lease with the clock themselves, so the bound on staleness holds
//! even if the network thread is starved or the whole process was stopped. A lease that has run out
//! is renewed if the link answers after all. If the link is lost, its slots are *condemned*: neither
//! served nor stored to, until their copies have been swept away.
//!
//! A single server has one slot.

use std::collections::HashMap;
use std::sync::RwLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::slots::{SLOTS, slot_of};
use crate::clock::{Deadline, Timebase};
use crate::os::lock::unpoisoned;
use crate::os::time;

/// Names one connection, and is not reused for the next.
pub(super) type LinkId = u32;

/// The kernel's second may begin this late.
const TICK_MS: u64 = 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Slot {
    Empty,
    Vouched(LinkId),
    Condemned,
    /// Condemned since before the present sweep began.
    Sweeping,
}

pub(super) struct Trust {
    /// `all_until`, rounded down to a second of the wall clock, which is the cheapest to read.
    /// The default lease always has over a second left, so this settles every hit.
    all_before_second: AtomicU64,
    /// The earliest lease, or 0 while any slot is condemned.
    all_until: AtomicU64,
    table: RwLock<Table>,
}

struct Table {
    slots: Vec<Slot>,
    leases: HashMap<LinkId, Deadline>,
    has_condemned: bool,
}

/// What is left to do about slots that have just been condemned.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Nothing,
    /// No other slot has copies, so they can all go at once.
    Flush,
    Sweep,
}

impl Table {
    fn index(&self, key: &[u8]) -> usize {
        if self.slots.len() == 1 { 0 } else { slot_of(key).into() }
    }
}

impl Trust {
    pub(super) fn new() -> Self {
        let table = Table { slots: vec![Slot::Empty], leases: HashMap::new(), has_condemned: false };
        Self { all_before_second: AtomicU64::new(0), all_until: AtomicU64::new(0), table: RwLock::new(table) }
    }

    /// Tells the slots of a cluster apart from now on. There must be no copies yet.
    pub(super) fn divide_into_slots(&self) {
        self.change(|table| table.slots = vec![Slot::Empty; SLOTS.into()]);
    }

    /// Whether every copy may be served.
    #[inline(always)]
    pub(super) fn covers_all(&self, time: &Timebase) -> bool {
        time::second() < self.all_before_second.load(Acquire) || self.covers_all_exactly(time)
    }

    #[inline(never)]
    fn covers_all_exactly(&self, time: &Timebase) -> bool {
        !time.has_passed(Deadline(self.all_until.load(Acquire)))
    }

    pub(super) fn covers(&self, key: &[u8], time: &Timebase) -> bool {
        let table = unpoisoned(self.table.read());
        match table.slots[table.index(key)] {
            Slot::Empty => true,
            Slot::Vouched(link) => table.leases.get(&link).is_some_and(|&lease| !time.has_passed(lease)),
            Slot::Condemned | Slot::Sweeping => false,
        }
    }

    /// Starts or extends the lease of a link that has not been released.
    pub(super) fn renew(&self, link: LinkId, until: Deadline) {
        self.change(|table| table.leases.insert(link, until));
    }

    /// Ends a link's lease for good.
    pub(super) fn release(&self, link: LinkId) -> Verdict {
        let verdict = self.condemn(link, |_| true);
        self.change(|table| table.leases.remove(&link));
        verdict
    }

    /// Makes `link` vouch for `key`, if it can. If another does, that one is returned.
    pub(super) fn claim(&self, key: &[u8], link: LinkId) -> Result<(), Option<LinkId>> {
        // Nearly always so, and then the threads that are storing need not be waited for.
        if self.while_vouched(key, link, || Some(())).is_some() {
            return Ok(());
        }
        let mut table = unpoisoned(self.table.write());
        let index = table.index(key);
        match table.slots[index] {
            _ if !table.leases.contains_key(&link) => return Err(None),
            Slot::Empty => table.slots[index] = Slot::Vouched(link),
            Slot::Vouched(other) => return Err(Some(other)),
            Slot::Condemned | Slot::Sweeping => return Err(None),
        }
        Ok(())
    }

    /// Runs `store` if `link` still vouches for `key`. The slot cannot be condemned meanwhile.
    pub(super) fn while_vouched<T>(&self, key: &[u8], link: LinkId, store: impl FnOnce() -> Option<T>) -> Option<T> {
        let table = unpoisoned(self.table.read());
        if table.slots[table.index(key)] == Slot::Vouched(link) { store() } else { None }
    }

    /// Condemns the slots that `link` vouches for and that `is_lost`.
    pub(super) fn condemn(&self, link: LinkId, is_lost: impl Fn(u16) -> bool) -> Verdict {
        self.change(|table| {
            let (mut has_lost, mut has_others) = (false, false);
            for (slot, number) in table.slots.iter_mut().zip(0..) {
                if *slot == Slot::Vouched(link) && is_lost(number) {
                    (*slot, has_lost) = (Slot::Condemned, true);
                }
                has_others |= matches!(slot, Slot::Vouched(_));
            }
            table.has_condemned |= has_lost;
            match (has_lost, has_others) {
                (false, _) => Verdict::Nothing,
                (true, false) => Verdict::Flush,
                (true, true) => Verdict::Sweep,
            }
        })
    }

    /// Condemns every slot.
    pub(super) fn condemn_all(&self) {
        self.change(|table| {
            table.slots.fill(Slot::Condemned);
            table.has_condemned = true;
        });
    }

    /// Marks the slots that a sweep from now on will have cleared. False if there are none.
    pub(super) fn begin_sweep(&self) -> bool {
        self.change(|table| {
            table.slots.iter_mut().filter(|slot| **slot == Slot::Condemned).for_each(|slot| *slot = Slot::Sweeping);
            table.has_condemned
        })
    }

    pub(super) fn is_being_swept(&self, key: &[u8]) -> bool {
        let table = unpoisoned(self.table.read());
        table.slots[table.index(key)] == Slot::Sweeping
    }

    pub(super) fn end_sweep(&self) {
        self.change(|table| {
            table.slots.iter_mut().filter(|slot| **slot == Slot::Sweeping).for_each(|slot| *slot = Slot::Empty);
            table.has_condemned = table.slots.contains(&Slot::Condemned);
        });
    }

    /// Changes the table, and sums it up for the readers.
    fn change<T>(&self, change: impl FnOnce(&mut Table) -> T) -> T {
        let mut table = unpoisoned(self.table.write());
        let result = change(&mut table);
        let earliest = table.leases.values().min().filter(|_| !table.has_condemned).map_or(0, |lease| lease.0);
        // In this order, a delay between the two readings can only shorten the lease.
        let (wall_ms, now) = (time::unix_ms().max(0) as u64, time::boot_ms());
        let second = earliest.checked_sub(now + TICK_MS).map_or(0, |left| (wall_ms + left) / 1000);
        self.all_until.store(earliest, Release);
        self.all_before_second.store(second, Release);
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Trust in a cluster whose links 1 and 2 vouch for the keys "a" and "b".
    fn two_links() -> (Trust, Timebase, Deadline) {
        let (trust, time) = (Trust::new(), Timebase::new(None));
        let later = Deadline(time.now() + 3_600_000);
        trust.divide_into_slots();
        for (link, key) in [(1, b"a"), (2, b"b")] {
            trust.renew(link, later);
            assert_eq!(trust.claim(key, link), Ok(()));
        }
        assert!(trust.covers_all(&time));
        (trust, time, later)
    }

    #[test]
    fn a_lease_that_runs_out_affects_its_own_slots_until_it_is_renewed() {
        let (trust, time, later) = two_links();
        trust.renew(1, Deadline(time.now() - 1));
        assert!(!trust.covers_all(&time) && !trust.covers(b"a", &time) && trust.covers(b"b", &time));
        trust.renew(1, later);
        assert!(trust.covers_all(&time));
    }

    #[test]
    fn a_slot_condemned_during_a_sweep_waits_for_the_next() {
        let (trust, time, later) = two_links();
        trust.renew(3, later);
        assert_eq!(trust.claim(b"a", 3), Err(Some(1)));
        assert_eq!(trust.release(1), Verdict::Sweep);
        assert!(trust.begin_sweep() && trust.is_being_swept(b"a"));
        assert_eq!((trust.claim(b"a", 3), trust.while_vouched(b"a", 1, || Some(()))), (Err(None), None));
        assert_eq!(trust.release(2), Verdict::Flush);
        trust.end_sweep();
        assert_eq!((trust.claim(b"a", 1), trust.claim(b"a", 3)), (Err(None), Ok(())));
        assert!(!trust.covers_all(&time) && trust.covers(b"a", &time) && !trust.covers(b"b", &time));
        assert!(trust.begin_sweep());
        trust.end_sweep();
        assert!(trust.covers_all(&time) && !trust.begin_sweep());
    }
}
