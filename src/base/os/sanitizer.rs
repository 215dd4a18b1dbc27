//! ThreadSanitizer's hooks, in a host that was built with it.
//!
//! The library is not instrumented. The sanitizer sees its calls to `memcpy` and `malloc`, but not the
//! atomics that order them, and would report races that are none. So a thread hides what it does within
//! the library, and `ffi/ordering.rs` states the order that the cache gives instead.
//!
//! Without a sanitizer, only [`is_present`] and [`is_hiding`] may be called.

#![allow(unsafe_code)]
#![cfg_attr(not(feature = "capi"), allow(dead_code))]

use std::cell::Cell;
use std::ffi::{c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::AtomicBool;

/// Each is null if the program has no such function.
#[repr(C)]
struct Hooks {
    acquire: Option<unsafe extern "C" fn(*const c_void)>,
    release: Option<unsafe extern "C" fn(*const c_void)>,
    read_range: Option<unsafe extern "C" fn(*const c_void, usize)>,
    write_range: Option<unsafe extern "C" fn(*const c_void, usize)>,
    begin_ignoring: [Option<Annotation>; 3],
    end_ignoring: [Option<Annotation>; 3],
}

/// Takes a source file and a line, which may be null and 0.
type Annotation = unsafe extern "C" fn(*const c_char, c_int);

// Stable Rust has no weak references, so the table is written in assembly, in the order of `Hooks`.
#[cfg(all(target_os = "linux", feature = "capi"))]
std::arch::global_asm!(
    ".pushsection .data.rel.ro.kvcache_sanitizer_hooks, \"aw\"",
    ".balign 8",
    ".globl kvcache_sanitizer_hooks",
    ".hidden kvcache_sanitizer_hooks",
    "kvcache_sanitizer_hooks:",
    ".irp hook, __tsan_acquire, __tsan_release, __tsan_read_range, __tsan_write_range, \
        AnnotateIgnoreReadsBegin, AnnotateIgnoreWritesBegin, AnnotateIgnoreSyncBegin, \
        AnnotateIgnoreReadsEnd, AnnotateIgnoreWritesEnd, AnnotateIgnoreSyncEnd",
    ".weak \\hook",
    ".quad \\hook",
    ".endr",
    ".popsection",
);

#[cfg(all(target_os = "linux", feature = "capi"))]
// SAFETY: the table above has this layout, and only the loader writes it.
unsafe extern "C" {
    #[link_name = "kvcache_sanitizer_hooks"]
    safe static HOOKS: Hooks;
}

#[cfg(not(all(target_os = "linux", feature = "capi")))]
static HOOKS: Hooks = Hooks {
    acquire: None,
    release: None,
    read_range: None,
    write_range: None,
    begin_ignoring: [None; _],
    end_ignoring: [None; _],
};

thread_local! {
    /// Calls of [`hide`] that no [`unhide`] has matched yet.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

#[inline(always)]
pub(crate) fn is_present() -> bool {
    // The compiler would keep the table's address in a register, which a lookup has none to spare for.
    #[cfg(all(target_os = "linux", feature = "capi", target_arch = "x86_64"))]
    // SAFETY: it reads the table's first word.
    unsafe {
        std::arch::asm!(
            "cmp qword ptr [rip + {hooks}], 0",
            "jne {present}",
            hooks = sym HOOKS,
            present = label { return true },
            options(nostack, readonly),
        );
        false
    }
    #[cfg(not(all(target_os = "linux", feature = "capi", target_arch = "x86_64")))]
    HOOKS.acquire.is_some()
}

pub(crate) fn is_hiding() -> bool {
    DEPTH.get() > 0
}

/// Has the sanitizer ignore this thread's accesses and locks. A thread must not end like that.
pub(crate) fn hide() {
    set_depth(DEPTH.get() + 1);
}

pub(crate) fn unhide() {
    set_depth(DEPTH.get() - 1);
}

/// Returns the depth that there was.
fn set_depth(depth: u32) -> u32 {
    let before = DEPTH.replace(depth);
    if (before == 0) != (depth == 0) {
        for annotate in (if depth == 0 { &HOOKS.end_ignoring } else { &HOOKS.begin_ignoring }).iter().flatten() {
            // SAFETY: it reads neither argument.
            unsafe { annotate(ptr::null(), 0) };
        }
    }
    before
}

/// Until this is dropped the sanitizer sees what the thread does, however deeply it was hiding.
pub(crate) struct Watched(u32);

impl Watched {
    pub(crate) fn new() -> Self {
        Self(set_depth(0))
    }

    /// What the thread has done so far comes before whatever follows a later `acquire` of `channel`.
    pub(crate) fn release(&self, channel: &'static AtomicBool) {
        // SAFETY: the sanitizer takes the address only as a name.
        HOOKS.release.inspect(|release| unsafe { release(channel.as_ptr().cast()) });
    }

    pub(crate) fn acquire(&self, channel: &'static AtomicBool) {
        // SAFETY: as above.
        HOOKS.acquire.inspect(|acquire| unsafe { acquire(channel.as_ptr().cast()) });
    }

    /// Reports a race if another thread writes these bytes.
    pub(crate) fn read(&self, bytes: &[u8]) {
        // SAFETY: the bytes exist, and the sanitizer touches only its own record of them.
        HOOKS.read_range.inspect(|read| unsafe { read(bytes.as_ptr().cast(), bytes.len()) });
    }

    /// Reports a race if another thread uses these bytes.
    pub(crate) fn write(&self, bytes: &[u8]) {
        // SAFETY: as above.
        HOOKS.write_range.inspect(|write| unsafe { write(bytes.as_ptr().cast(), bytes.len()) });
    }
}

impl Drop for Watched {
    fn drop(&mut self) {
        set_depth(self.0);
    }
}
