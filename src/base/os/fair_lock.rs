//! A lock for slow sections, which threads get in the order in which they asked, and sleep for.

use std::ops::{Deref, DerefMut};
use std::sync::{Condvar, Mutex, MutexGuard};

use super::lock::unpoisoned;

/// Waiters sleep on one of this many condition variables, by their ticket, so that few wake in vain.
const BELLS: usize = 32;

#[derive(Default)]
struct Tickets {
    issued: usize,
    served: usize,
}

/// A plain mutex lets a running thread overtake the sleepers, again and again.
#[derive(Default)]
pub(crate) struct FairLock<T> {
    tickets: Mutex<Tickets>,
    bells: [Condvar; BELLS],
    /// Never contended: only the thread whose ticket is being served locks it.
    value: Mutex<T>,
}

impl<T> FairLock<T> {
    pub(crate) fn wait_for_turn(&self) -> Turn<'_, T> {
        let mut tickets = unpoisoned(self.tickets.lock());
        let own = tickets.issued;
        tickets.issued += 1;
        drop(unpoisoned(self.bells[own % BELLS].wait_while(tickets, |tickets| tickets.served != own)));
        self.turn()
    }

    /// The turn, if nobody has it or waits for it.
    pub(crate) fn try_turn(&self) -> Option<Turn<'_, T>> {
        let mut tickets = self.tickets.try_lock().ok().filter(|tickets| tickets.issued == tickets.served)?;
        tickets.issued += 1;
        drop(tickets);
        Some(self.turn())
    }

    fn turn(&self) -> Turn<'_, T> {
        Turn { value: unpoisoned(self.value.lock()), _ticket: Ticket(self) }
    }
}

/// The fields drop in order, so the value is free before the next thread wakes.
pub(crate) struct Turn<'q, T> {
    value: MutexGuard<'q, T>,
    _ticket: Ticket<'q, T>,
}

struct Ticket<'q, T>(&'q FairLock<T>);

impl<T> Drop for Ticket<'_, T> {
    fn drop(&mut self) {
        let mut tickets = unpoisoned(self.0.tickets.lock());
        tickets.served += 1;
        let next = (tickets.issued != tickets.served).then_some(tickets.served);
        drop(tickets);
        next.inspect(|ticket| self.0.bells[ticket % BELLS].notify_all());
    }
}

impl<T> Deref for Turn<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T> DerefMut for Turn<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turns_come_in_the_order_of_asking() {
        let queue = FairLock::<Vec<usize>>::default();
        let first = queue.wait_for_turn();
        std::thread::scope(|scope| {
            for waiter in 1..3 * BELLS {
                let queue = &queue;
                scope.spawn(move || queue.wait_for_turn().push(waiter));
                while queue.tickets.lock().unwrap().issued <= waiter {
                    std::thread::yield_now();
                }
            }
            assert!(queue.try_turn().is_none());
            drop(first);
        });
        assert!(queue.try_turn().unwrap().iter().copied().eq(1..3 * BELLS));
    }
}
