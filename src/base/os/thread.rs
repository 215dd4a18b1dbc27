//! Small numbers for the host's threads, and threads of our own that stay out of its way.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::{io, mem, ptr};

use super::sanitizer;
use crate::base::fallible::try_box;

/// How many live threads can have used the library.
pub(crate) const MAX_THREADS: usize = 1 << 16;

/// As Rust gives its own threads. The host's callbacks run on ours.
const STACK_BYTES: usize = 2 << 20;

const UNNUMBERED: usize = usize::MAX;
const NO_KEY: u64 = u64::MAX;

// Atomics and no lock, so that a forked child can go on using them.
static TAKEN: [AtomicU64; MAX_THREADS / 64] = [const { AtomicU64::new(0) }; _];
static EXIT_KEY: AtomicU64 = AtomicU64::new(NO_KEY);

thread_local! {
    static NUMBER: Cell<usize> = const { Cell::new(UNNUMBERED) };
}

/// The calling thread's number: the lowest that no other live thread had when it first asked.
/// Whatever the number's last owner did happens before this returns.
#[inline]
pub(crate) fn number() -> Option<usize> {
    match NUMBER.get() {
        UNNUMBERED => take_number(),
        number => Some(number),
    }
}

/// The calling thread's number if it has asked for one, and otherwise more than any.
#[inline(always)]
pub(crate) fn number_so_far() -> usize {
    NUMBER.get()
}

/// Copies of something that every call would otherwise write, so that threads seldom share one.
#[derive(Default)]
pub(crate) struct Striped<T>([T; 16]);

impl<T> Striped<T> {
    pub(crate) fn try_new<E>(make: impl Fn() -> Result<T, E>) -> Result<Self, E>
    where
        T: Clone,
    {
        let first = make()?;
        let mut stripes = Self(std::array::from_fn(|_| first.clone()));
        for stripe in &mut stripes.0[1..] {
            *stripe = make()?;
        }
        Ok(stripes)
    }

    /// The calling thread's.
    #[inline]
    pub(crate) fn own(&self) -> &T {
        &self.0[number().unwrap_or(0) % self.0.len()]
    }

    #[cfg(feature = "capi")]
    pub(crate) fn all(&self) -> &[T] {
        &self.0
    }
}

#[cold]
fn take_number() -> Option<usize> {
    let key = exit_key()?;
    let number = TAKEN.iter().enumerate().find_map(|(index, word)| {
        let before = word.fetch_update(Acquire, Relaxed, |bits| Some(bits | bits.checked_add(1)?)).ok()?;
        Some(index * 64 + before.trailing_ones() as usize)
    })?;
    NUMBER.set(number);
    // A pthread key and not a Rust destructor: if a later destructor calls the
    // cache and takes a number again, this one runs again.
    // SAFETY: the key is live, and its value is never dereferenced.
    if unsafe { libc::pthread_setspecific(key, ptr::dangling()) } != 0 {
        return_number(ptr::null_mut());
        return None;
    }
    Some(number)
}

extern "C" fn return_number(_: *mut c_void) {
    let number = NUMBER.replace(UNNUMBERED);
    if let Some(word) = TAKEN.get(number / 64) {
        word.fetch_and(!(1 << (number % 64)), Release);
    }
}

fn exit_key() -> Option<libc::pthread_key_t> {
    if EXIT_KEY.load(Acquire) == NO_KEY {
        let mut key = 0;
        // SAFETY: `key` is writable, and the library is never unloaded, so the destructor stays.
        if unsafe { libc::pthread_key_create(&mut key, Some(return_number)) } != 0 {
            return None;
        }
        if EXIT_KEY.compare_exchange(NO_KEY, key.into(), AcqRel, Acquire).is_err() {
            // SAFETY: another thread's key won, so nobody has seen this one.
            unsafe { libc::pthread_key_delete(key) };
        }
    }
    EXIT_KEY.load(Acquire).try_into().ok()
}

/// A thread of ours. Dropping this lets it run on.
///
/// # Invariants
///
/// The thread has been neither joined nor detached.
pub(crate) struct Thread(libc::pthread_t);

// SAFETY: an identifier, which any thread may use. It is a pointer in some C libraries.
unsafe impl Send for Thread {}
// SAFETY: as above.
unsafe impl Sync for Thread {}

impl Thread {
    /// Waits for the thread's end, unless it is the caller: a callback there may drop the last handle.
    pub(crate) fn join(self) {
        // SAFETY: by the invariant the thread can be joined. Once it has been, `self` is forgotten.
        if unsafe { self.0 != libc::pthread_self() && libc::pthread_join(self.0, ptr::null_mut()) == 0 } {
            mem::forget(self);
        }
    }
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: by the invariant.
        unsafe { libc::pthread_detach(self.0) };
    }
}

fn name_this_thread(name: &CStr) {
    // SAFETY: the name is terminated.
    unsafe {
        #[cfg(target_os = "linux")]
        libc::pthread_setname_np(libc::pthread_self(), name.as_ptr());
        #[cfg(target_os = "macos")]
        libc::pthread_setname_np(name.as_ptr());
    }
}

/// The signals that a thread brings on itself. If one is blocked, the kernel ends the process without
/// running the host's crash handler.
const FAULTS: [libc::c_int; 7] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE, libc::SIGTRAP, libc::SIGSYS, libc::SIGABRT];

/// Starts a named thread that receives none of the host's signals, except for its own faults.
/// Not `std::thread::spawn`, which aborts if its own allocations fail.
pub(crate) fn spawn<F: FnOnce() + Send + 'static>(name: &'static CStr, body: F) -> io::Result<Thread> {
    extern "C" fn run<F: FnOnce()>(start: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` gave up this box to this thread.
        let (name, is_hidden, body) = *unsafe { Box::from_raw(start.cast::<(&CStr, bool, F)>()) };
        name_this_thread(name);
        is_hidden.then(sanitizer::hide);
        let _ = catch_unwind(AssertUnwindSafe(body));
        is_hidden.then(sanitizer::unhide);
        ptr::null_mut()
    }

    // A thread that a C call starts is as much inside the library as that call.
    let start = Box::into_raw(try_box((name, sanitizer::is_hiding(), body))?);
    // SAFETY: these C types are plain bits, and each pointer is to a live one. `run` takes a box of
    // this type, which is still ours if no thread has started.
    unsafe {
        let (mut thread, mut attributes, mut blocked, mut mask) = mem::zeroed();
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, STACK_BYTES);
        // A thread inherits its creator's mask, so this leaves no moment in which it could take a signal.
        libc::sigfillset(&mut blocked);
        for fault in FAULTS {
            libc::sigdelset(&mut blocked, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut mask);
        let status = match libc::pthread_create(&mut thread, &attributes, run::<F>, start.cast()) {
            // The host's thread-local data has to fit in the stack too, which the default size allows for.
            libc::EINVAL => libc::pthread_create(&mut thread, ptr::null(), run::<F>, start.cast()),
            status => status,
        };
        libc::pthread_sigmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
        libc::pthread_attr_destroy(&mut attributes);
        if status == 0 {
            return Ok(Thread(thread));
        }
        drop(Box::from_raw(start));
        Err(io::Error::from_raw_os_error(status))
    }
}
