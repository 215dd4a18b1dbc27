//! Listening sockets that a forked child does not keep.
//!
//! Close-on-exec does nothing for a child that goes on running the same program. Its copy of the
//! socket would hold the port, so that its parent could not start again.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicPtr};
use std::{iter, ptr};

use super::fork::Process;
use crate::fallible::{NoMemory, try_box};

const VACANT: RawFd = -1;

/// A place in the list of descriptors to close. Places are reused and never freed, so that a child can
/// walk the list without a lock, whatever its parent's other threads were doing.
struct Place {
    descriptor: AtomicI32,
    next: AtomicPtr<Place>,
}

/// Null, or a leaked place, as each `next` is in turn.
static FIRST: AtomicPtr<Place> = AtomicPtr::new(ptr::null_mut());

fn places() -> impl Iterator<Item = &'static Place> {
    // SAFETY: the list holds only leaked places.
    let follow = |link: &AtomicPtr<Place>| unsafe { link.load(SeqCst).as_ref() };
    iter::successors(follow(&FIRST), move |place| follow(&place.next))
}

fn enlist(descriptor: RawFd) -> Result<&'static Place, NoMemory> {
    if let Some(place) =
        places().find(|place| place.descriptor.compare_exchange(VACANT, descriptor, SeqCst, SeqCst).is_ok())
    {
        return Ok(place);
    }
    let place: &Place = Box::leak(try_box(Place { descriptor: descriptor.into(), next: AtomicPtr::default() })?);
    FIRST.update(SeqCst, SeqCst, |first| {
        place.next.store(first, SeqCst);
        ptr::from_ref(place).cast_mut()
    });
    Ok(place)
}

/// Runs in a new child, before `fork` returns there.
pub(super) fn close_all() {
    for descriptor in places().map(|place| place.descriptor.swap(VACANT, SeqCst)).filter(|&open| open != VACANT) {
        // SAFETY: it belongs to a `ParentOnly`, which leaves it alone in a child.
        unsafe { libc::close(descriptor) };
    }
}

/// A listening socket that is closed in every forked child, which must not use it.
pub(crate) struct ParentOnly<S: AsRawFd> {
    socket: ManuallyDrop<S>,
    place: &'static Place,
    process: Process,
}

impl<S: AsRawFd> ParentOnly<S> {
    pub(crate) fn new(socket: S) -> Result<Self, NoMemory> {
        let (process, place) = (Process::current(), enlist(socket.as_raw_fd())?);
        Ok(Self { socket: ManuallyDrop::new(socket), place, process })
    }
}

impl<S: AsRawFd> Deref for ParentOnly<S> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.socket
    }
}

impl<S: AsRawFd> Drop for ParentOnly<S> {
    fn drop(&mut self) {
        if self.process.has_forked() {
            return;
        }
        // A child that has yet to run still has its copy. On Linux this frees the port all the same.
        // SAFETY: the descriptor is open, and the call takes no pointer.
        unsafe { libc::shutdown(self.socket.as_raw_fd(), libc::SHUT_RDWR) };
        // Before closing, or a child could close whatever gets the number next.
        self.place.descriptor.store(VACANT, SeqCst);
        // SAFETY: the socket is not used again.
        unsafe { ManuallyDrop::drop(&mut self.socket) };
    }
}
