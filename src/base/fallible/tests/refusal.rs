//! Refuses the requests for memory that this process makes.
//!
//! The test program has a global allocator of its own, and its own `mmap`, `mprotect` and
//! `pthread_create` in front of the C library's. jemalloc's calls come here too.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicIsize, AtomicU8};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    /// The global allocator, addresses, pages and threads.
    System = 1,
    /// Blocks in a cache's arena.
    Arena,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Plan {
    pub(super) source: Source,
    /// Requests that are granted before the first is refused.
    pub(super) granted: isize,
    /// Whether all that follow are refused too.
    pub(super) is_lasting: bool,
}

/// 0 while nothing is being refused.
static SOURCE: AtomicU8 = AtomicU8::new(0);
static GRANTED: AtomicIsize = AtomicIsize::new(0);
static IS_LASTING: AtomicBool = AtomicBool::new(false);
static LIVE_BYTES: AtomicIsize = AtomicIsize::new(0);

impl Plan {
    /// Also says whether anything was refused.
    pub(super) fn apply_to<T>(self, work: impl FnOnce() -> T) -> (T, bool) {
        GRANTED.store(self.granted, SeqCst);
        IS_LASTING.store(self.is_lasting, SeqCst);
        SOURCE.store(self.source as u8, SeqCst);
        let result = work();
        SOURCE.store(0, SeqCst);
        (result, GRANTED.load(SeqCst) < 0)
    }
}

/// The main thread is the test harness's, and is left alone.
fn is_harness() -> bool {
    thread_local! {
        // SAFETY: neither call has preconditions.
        static IS_HARNESS: bool = unsafe { libc::gettid() == libc::getpid() };
    }
    IS_HARNESS.with(|&is_harness| is_harness)
}

/// The harness may get round to its own bookkeeping in the middle of a test.
fn count(bytes: isize) {
    if !is_harness() {
        LIVE_BYTES.fetch_add(bytes, SeqCst);
    }
}

pub(crate) fn arena_refuses() -> bool {
    refuses(Source::Arena)
}

fn refuses(source: Source) -> bool {
    // A test that fails has to be able to say why.
    SOURCE.load(SeqCst) == source as u8 && !is_harness() && !std::thread::panicking() && {
        let left = GRANTED.fetch_sub(1, SeqCst);
        left == 0 || (left < 0 && IS_LASTING.load(SeqCst))
    }
}

/// What the global allocator has handed out and not had back.
pub(super) fn live_bytes() -> isize {
    LIVE_BYTES.load(SeqCst)
}

struct Refusing;

#[global_allocator]
static ALLOCATOR: Refusing = Refusing;

// SAFETY: it is the system's allocator, but for more failures.
unsafe impl GlobalAlloc for Refusing {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if refuses(Source::System) {
            return ptr::null_mut();
        }
        count(layout.size() as isize);
        // SAFETY: passed on to the caller.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: passed on to the caller.
        unsafe { System.dealloc(block, layout) }
    }
}

fn unless_refused(call: impl FnOnce() -> i64) -> i64 {
    if !refuses(Source::System) {
        return call();
    }
    // SAFETY: every thread has an `errno`.
    unsafe { libc::__errno_location().write(libc::ENOMEM) };
    -1
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mmap(start: usize, len: usize, access: c_int, flags: c_int, file: c_int, offset: i64) -> i64 {
    // Mapping over old pages asks for nothing: it is how the POSIX layer gives them back.
    let gives_back = flags & libc::MAP_FIXED != 0;
    let [access, flags, file] = [access, flags, file].map(i64::from);
    // SAFETY: passed on to the caller.
    let map = || unsafe { libc::syscall(libc::SYS_mmap, start, len, access, flags, file, offset) };
    if gives_back { map() } else { unless_refused(map) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn mprotect(start: usize, len: usize, access: c_int) -> c_int {
    // SAFETY: passed on to the caller.
    unless_refused(|| unsafe { libc::syscall(libc::SYS_mprotect, start, len, i64::from(access)) }) as c_int
}

type Pointer = *mut c_void;

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(thread: Pointer, attributes: Pointer, run: Pointer, argument: Pointer) -> c_int {
    type Create = unsafe extern "C" fn(Pointer, Pointer, Pointer, Pointer) -> c_int;
    if refuses(Source::System) {
        return libc::EAGAIN;
    }
    // SAFETY: the next function of this name is the C library's, and the rest is passed on to the caller.
    unsafe {
        let create = libc::dlsym(libc::RTLD_NEXT, c"pthread_create".as_ptr());
        std::mem::transmute::<Pointer, Create>(create)(thread, attributes, run, argument)
    }
}
