//! Small numbers for the host's threads, and threads of our own that stay out of its way.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_void;
use std::os::unix::thread::{JoinHandleExt, RawPthread};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::thread::{Builder, JoinHandle};
use std::{io, mem, ptr};

/// How many live threads can have used the library.
pub(crate) const MAX_THREADS: usize = 1 << 16;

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

/// Unlike `std::thread::current`, this leaves nothing on the host's thread for a leak checker to find.
pub(crate) fn is_current<T>(thread: &JoinHandle<T>) -> bool {
    // SAFETY: `pthread_self` has no preconditions.
    thread.as_pthread_t() == unsafe { libc::pthread_self() } as RawPthread
}

/// Starts a named thread that receives none of the host's signals.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    // A thread inherits its creator's mask, so this leaves no moment in which it could take a signal.
    // SAFETY: a signal set is plain bits, and each pointer is to a live one.
    let mask = unsafe {
        let (mut all, mut mask) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut mask);
        mask
    };
    let thread = Builder::new().name(name.to_owned()).spawn(body);
    // SAFETY: `mask` is the set that the call above filled in.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, &mask, ptr::null_mut()) };
    thread
}
