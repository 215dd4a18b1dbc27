//! One load of one key, and the threads and tasks that wait for it.
//!
//! A loader may ask for other keys. Each flight therefore notes which ones its
//! loader needs, and a caller follows those notes before it waits: if they lead
//! back to its own loader, the wait could never end, and is refused.

use std::any::Any;
use std::cell::Cell;
use std::collections::{HashMap, HashSet};
use std::mem::{self, ManuallyDrop, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use crate::base::error::{Error, Result};
use crate::base::fallible::{Arc, Counted, try_box, try_to_vec};

const NO_ROOM_TO_WAIT: Error = Error::AllocationFailed("a place among those who wait for a load");
const NO_ROOM_FOR_NEEDS: Error = Error::AllocationFailed("the list of loads that a loader waits for");

/// A loaded value, shared by all who asked for it.
pub(crate) type Shared = Arc<dyn AsRef<[u8]> + Send + Sync>;

pub(crate) fn share(value: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Shared> {
    Ok(Shared::from_box(Counted::try_box(value)?))
}

/// A loader's error, for waiters that know its type. `None` if there is nothing more to say than that it failed.
pub(crate) type Failure = Option<Arc<dyn Any + Send + Sync>>;

/// What a caller that cannot wait leaves with a flight.
pub(crate) type Callback = Box<dyn FnOnce(&Flight, Landing) + Send>;

/// How a flight ended.
#[derive(Clone)]
pub(crate) enum Landing {
    /// The source has this value for the key, or none.
    Loaded(Option<Shared>),
    Failed(Failure),
    /// The loader panicked or was cancelled, so a waiter has to take over.
    Abandoned,
}

pub(crate) struct Flight {
    key: Vec<u8>,
    /// By the cache's clock.
    pub(super) started_at: u64,
    /// Whether it is in the table of loads. Written under that table's lock.
    is_listed: AtomicBool,
    state: Mutex<State>,
    landed: Condvar,
}

#[derive(Default)]
struct State {
    landing: Option<Landing>,
    /// Spares a load that nobody waits for a system call.
    has_sleepers: bool,
    wakers: HashMap<u64, Waker>,
    callbacks: Vec<Callback>,
    tickets: u64,
    /// An async loader can wait for several flights at once, and for one of them twice.
    needs: Vec<Arc<Flight>>,
}

thread_local! {
    /// The flight whose loader this thread is running. It is empty whenever the thread can exit, and
    /// without a destructor it still works within the host's own.
    static RUNNING: Cell<ManuallyDrop<Option<Arc<Flight>>>> = const { Cell::new(ManuallyDrop::new(None)) };
}

fn swap_running(flight: Option<Arc<Flight>>) -> Option<Arc<Flight>> {
    ManuallyDrop::into_inner(RUNNING.replace(ManuallyDrop::new(flight)))
}

impl Flight {
    pub(super) fn new(key: &[u8], started_at: u64) -> Option<Arc<Self>> {
        let (key, (state, landed)) = (try_to_vec(key, "a load's key").ok()?, Default::default());
        Arc::try_new(Self { key, started_at, is_listed: AtomicBool::new(true), state, landed }).ok()
    }

    pub(crate) fn key(&self) -> &[u8] {
        &self.key
    }

    /// About what it takes from the host's allocator, with its place in the table.
    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + size_of::<[usize; 8]>() + self.key.len()
    }

    /// False once a command on the key has made the value being loaded stale.
    pub(crate) fn is_listed(&self) -> bool {
        self.is_listed.load(Relaxed)
    }

    pub(super) fn unlist(&self) {
        self.is_listed.store(false, Relaxed);
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Arc<Flight> {
    /// Runs `work` as part of this flight's loader.
    pub(crate) fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Arc<Flight>>);
        impl Drop for Restore {
            fn drop(&mut self) {
                swap_running(self.0.take());
            }
        }
        let _outer = Restore(swap_running(Some(self.clone())));
        work()
    }

    /// Notes that the loader that this thread is running, if any, cannot finish before this flight.
    pub(crate) fn depend(&self) -> Result<Dependency> {
        let running = swap_running(None);
        swap_running(running.clone());
        let Some(running) = running else { return Ok(Dependency(None)) };
        // Noted before looking, so of two loaders that ask for each other's key at least one sees the circle.
        {
            let needs = &mut running.state().needs;
            needs.try_reserve(1).map_err(|_| NO_ROOM_FOR_NEEDS)?;
            needs.push(self.clone());
        }
        let dependency = Dependency(Some((running.clone(), self.clone())));
        if self.leads_to(&running)? {
            return Err(Error::Reentrant("a loader asked for its own key, or for one whose loader is waiting for it"));
        }
        Ok(dependency)
    }

    /// Whether this flight is `goal`, or needs it, directly or through others.
    fn leads_to(&self, goal: &Self) -> Result<bool> {
        // Each flight is listed once, so a circle of other callers cannot trap the search.
        // The list keeps them alive, so that no address in `seen` is reused.
        let (mut reached, mut seen, mut next) = (Vec::new(), HashSet::new(), 0);
        let mut flight = self.clone();
        while !Arc::ptr_eq(&flight, goal) {
            for needed in &flight.state().needs {
                reached.try_reserve(1).and_then(|()| seen.try_reserve(1)).map_err(|_| NO_ROOM_FOR_NEEDS)?;
                if seen.insert(std::ptr::from_ref::<Flight>(needed)) {
                    reached.push(needed.clone());
                }
            }
            let Some(following) = reached.get(next) else { return Ok(false) };
            (flight, next) = (following.clone(), next + 1);
        }
        Ok(true)
    }
}

impl Flight {
    /// Wakes every waiter. It runs their wakers and callbacks, so no lock may be held.
    pub(crate) fn land(&self, landing: Landing) {
        let mut state = self.state();
        // It may own the loader's value, whose destructor is the host's code.
        let _announced = state.landing.replace(landing.clone());
        let (has_sleepers, wakers) = (state.has_sleepers, mem::take(&mut state.wakers));
        let callbacks = mem::take(&mut state.callbacks);
        drop(state);
        if has_sleepers {
            self.landed.notify_all();
        }
        wakers.into_values().for_each(Waker::wake);
        for callback in callbacks {
            // One that panics must not keep the answer from the rest.
            let _ = catch_unwind(AssertUnwindSafe(|| callback(self, landing.clone())));
        }
    }

    /// Gives the answer to those who ask from now on, while it is being stored. One of them may be the
    /// listener, which runs on the loader's own thread when room is made.
    pub(crate) fn announce(&self, value: Option<Shared>) {
        self.state().landing = Some(Landing::Loaded(value));
    }

    /// How it has ended, if that is known.
    pub(crate) fn landing(&self) -> Option<Landing> {
        self.state().landing.clone()
    }

    /// Has the callback that `make` gives run when the flight lands. If that has happened, it says how instead.
    pub(crate) fn call_back<F: FnOnce(&Flight, Landing) + Send + 'static>(
        &self,
        make: impl FnOnce() -> F,
    ) -> Result<Option<Landing>> {
        let place = try_box(MaybeUninit::uninit())?;
        let mut state = self.state();
        if state.landing.is_none() {
            state.callbacks.try_reserve(1).map_err(|_| NO_ROOM_TO_WAIT)?;
            state.callbacks.push(Box::<MaybeUninit<F>>::write(place, make()));
        }
        Ok(state.landing.clone())
    }

    /// Blocks until the flight lands, or until `deadline`.
    pub(crate) fn wait(&self, deadline: Option<Instant>) -> Result<Landing> {
        let mut state = self.state();
        state.has_sleepers = true;
        let is_flying = |state: &mut State| state.landing.is_none();
        let state = match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
            Some(left) => {
                self.landed.wait_timeout_while(state, left, is_flying).unwrap_or_else(PoisonError::into_inner).0
            }
            None => self.landed.wait_while(state, is_flying).unwrap_or_else(PoisonError::into_inner),
        };
        state.landing.clone().ok_or(Error::LoadTimedOut)
    }

    /// The landing, for a task to wait for.
    pub(crate) fn arrival(&self) -> Arrival<'_> {
        let mut state = self.state();
        state.tickets += 1;
        Arrival { flight: self, ticket: state.tickets }
    }
}

/// A loader's need of another flight, for as long as this lives.
pub(crate) struct Dependency(Option<(Arc<Flight>, Arc<Flight>)>);

impl Drop for Dependency {
    fn drop(&mut self) {
        if let Some((loader, needed)) = &self.0 {
            let needs = &mut loader.state().needs;
            needs.iter().rposition(|flight| Arc::ptr_eq(flight, needed)).map(|position| needs.swap_remove(position));
        }
    }
}

pub(crate) struct Arrival<'f> {
    flight: &'f Flight,
    ticket: u64,
}

impl Future for Arrival<'_> {
    type Output = Result<Landing>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Landing>> {
        // A waker is the host's code, so it is cloned and dropped outside the lock.
        let waker = context.waker().clone();
        let mut state = self.flight.state();
        if let Some(landing) = &state.landing {
            return Poll::Ready(Ok(landing.clone()));
        }
        if state.wakers.try_reserve(1).is_err() {
            return Poll::Ready(Err(NO_ROOM_TO_WAIT));
        }
        let _previous = state.wakers.insert(self.ticket, waker);
        drop(state);
        Poll::Pending
    }
}

/// Tasks that give up on a slow load leave nothing behind.
impl Drop for Arrival<'_> {
    fn drop(&mut self) {
        let _waker = self.flight.state().wakers.remove(&self.ticket);
    }
}
