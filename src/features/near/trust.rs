//! Which local copies may be served right now.
//!
//! All copies of one hash slot were read through one link, which *vouches* for them until its lease
//! runs out. Readers compare the lease with the clock themselves, so the bound on staleness holds
//! even if the network thread is starved or the whole process was stopped. A lease that has run out
//! is renewed if the link answers after all. If the link is lost, its slots are *condemned*: neither
//! served nor stored to, until their copies have been swept away.
//!
//! A single server has one slot.
//!
//! Leases count time since boot, which takes longer to read than a whole hit does. So a hit asks two
//! cheap clocks instead. The coarse monotonic clock cannot be set, but stands still while the machine is
//! suspended. The wall clock goes on then, but can be set back. A copy is served only if both find time
//! left; if either doubts it, the time since boot decides.

use std::collections::HashMap;
use std::sync::RwLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::slots::{SLOTS, slot_of};
use crate::base::clock::Deadline;
use crate::base::os::lock::unpoisoned;
use crate::base::os::time;

/// Names one connection, and is not reused for the next.
pub(super) type LinkId = u32;

/// The kernel's coarse clocks may be this far behind.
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
    /// The earliest lease, or 0 while any slot is condemned.
    all_until: AtomicU64,
    /// The same moment, or a little before, by each of the cheap clocks.
    all_until_coarse_ns: AtomicU64,
    all_until_wall_ms: AtomicU64,
    table: RwLock<TrustTable>,
}

struct TrustTable {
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

impl TrustTable {
    fn index(&self, key: &[u8]) -> usize {
        if self.slots.len() == 1 { 0 } else { slot_of(key).into() }
    }
}

impl Trust {
    pub(super) fn new() -> Self {
        let table = TrustTable { slots: vec![Slot::Empty], leases: HashMap::new(), has_condemned: false };
        let [all_until, all_until_coarse_ns, all_until_wall_ms] = Default::default();
        Self { all_until, all_until_coarse_ns, all_until_wall_ms, table: RwLock::new(table) }
    }

    /// Tells the slots of a cluster apart from now on. There must be no copies yet.
    pub(super) fn divide_into_slots(&self) {
        self.change(|table| table.slots = vec![Slot::Empty; SLOTS.into()]);
    }

    /// Whether every copy may be served.
    #[inline(always)]
    pub(super) fn covers_all(&self) -> bool {
        // The default lease always has over a second left, so the wall clock's second is fine enough.
        let next_second_ms = time::second().wrapping_add(1).wrapping_mul(1000);
        (next_second_ms <= self.all_until_wall_ms.load(Acquire) && self.has_coarse_time_left())
            || self.covers_all_by_finer_clocks()
    }

    #[inline(never)]
    fn covers_all_by_finer_clocks(&self) -> bool {
        (time::coarse_unix_ms() < self.all_until_wall_ms.load(Acquire) && self.has_coarse_time_left())
            || time::boot_ms() <= self.all_until.load(Acquire)
    }

    #[inline(always)]
    fn has_coarse_time_left(&self) -> bool {
        time::coarse_monotonic_ns() < self.all_until_coarse_ns.load(Acquire)
    }

    pub(super) fn covers(&self, key: &[u8]) -> bool {
        let table = unpoisoned(self.table.read());
        match table.slots[table.index(key)] {
            Slot::Empty => true,
            Slot::Vouched(link) => table.leases.get(&link).is_some_and(|lease| time::boot_ms() <= lease.0),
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
    fn change<T>(&self, change: impl FnOnce(&mut TrustTable) -> T) -> T {
        let mut table = unpoisoned(self.table.write());
        let result = change(&mut table);
        let earliest = table.leases.values().min().filter(|_| !table.has_condemned).map_or(0, |lease| lease.0);
        // In this order, a delay between the readings can only shorten the lease.
        let (coarse_ns, wall_ms, now) = (time::coarse_monotonic_ns(), time::coarse_unix_ms(), time::boot_ms());
        let left_ms = earliest.checked_sub(now + TICK_MS);
        self.all_until.store(earliest, Release);
        self.all_until_coarse_ns.store(left_ms.map_or(0, |left| coarse_ns + left * 1_000_000), Release);
        self.all_until_wall_ms.store(left_ms.map_or(0, |left| wall_ms + left), Release);
        result
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Trust in a cluster whose links 1 and 2 vouch for the keys "a" and "b".
    fn two_links() -> (Trust, Deadline) {
        let trust = Trust::new();
        let later = Deadline(time::boot_ms() + 3_600_000);
        trust.divide_into_slots();
        for (link, key) in [(1, b"a"), (2, b"b")] {
            trust.renew(link, later);
            assert_eq!(trust.claim(key, link), Ok(()));
        }
        assert!(trust.covers_all());
        (trust, later)
    }

    #[test]
    fn a_lease_that_runs_out_affects_its_own_slots_until_it_is_renewed() {
        let (trust, later) = two_links();
        trust.renew(1, Deadline(time::boot_ms() - 1));
        assert!(!trust.covers_all() && !trust.covers(b"a") && trust.covers(b"b"));
        trust.renew(1, later);
        assert!(trust.covers_all());
    }

    #[test]
    fn a_slot_condemned_during_a_sweep_waits_for_the_next() {
        let (trust, later) = two_links();
        trust.renew(3, later);
        assert_eq!(trust.claim(b"a", 3), Err(Some(1)));
        assert_eq!(trust.release(1), Verdict::Sweep);
        assert!(trust.begin_sweep() && trust.is_being_swept(b"a"));
        assert_eq!((trust.claim(b"a", 3), trust.while_vouched(b"a", 1, || Some(()))), (Err(None), None));
        assert_eq!(trust.release(2), Verdict::Flush);
        trust.end_sweep();
        assert_eq!((trust.claim(b"a", 1), trust.claim(b"a", 3)), (Err(None), Ok(())));
        assert!(!trust.covers_all() && trust.covers(b"a") && !trust.covers(b"b"));
        assert!(trust.begin_sweep());
        trust.end_sweep();
        assert!(trust.covers_all() && !trust.begin_sweep());
    }
}
