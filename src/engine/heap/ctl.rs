//! jemalloc's control interface, with the right type for each name.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::io::Write;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use tikv_jemalloc_ctl::{epoch, raw};
use tikv_jemalloc_sys::{extent_hooks_t, mallctl, malloc_stats_print, nallocx};

/// A control name, formatted on the stack.
struct Name([u8; 64]);

macro_rules! name {
    ($($format:tt)*) => {{
        let mut name = Name([0; 64]);
        let _ = write!(&mut name.0[..63], $($format)*);
        name
    }};
}

impl Name {
    fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }

    fn as_bytes(&self) -> &[u8] {
        self.as_c_str().to_bytes_with_nul()
    }

    fn read<T: Integer>(&self) -> Option<T> {
        // SAFETY: any bits are an integer, and jemalloc refuses one of the wrong size.
        unsafe { raw::read(self.as_bytes()) }.ok()
    }

    /// Runs a command that takes no value and returns none.
    ///
    /// # Safety
    ///
    /// The command frees nothing that is in use.
    unsafe fn run(&self) -> bool {
        // SAFETY: the name is terminated, and the caller vouches for the effect.
        unsafe { mallctl(self.as_c_str().as_ptr(), ptr::null_mut(), ptr::null_mut(), ptr::null_mut(), 0) == 0 }
    }
}

trait Integer: Copy {}
impl Integer for u8 {}
impl Integer for u32 {}
impl Integer for usize {}

/// Whether jemalloc asks for addresses in bulk and commits them later, which the hooks rely on.
pub(super) fn retains_addresses() -> bool {
    name!("opt.retain").read::<u8>() != Some(0)
}

/// The page size that jemalloc was built for, which its statistics count in.
pub(super) fn page_size() -> usize {
    name!("arenas.page").read().unwrap_or(0)
}

/// About what jemalloc makes resident for so many more threads, though they allocate only from our
/// arenas: their state, a cache each, and arenas of its own to go round. Measured on 5.3 and 5.4.
pub(crate) fn bytes_for_threads(threads: usize) -> usize {
    let has_caches = name!("opt.tcache").read::<u8>() != Some(0);
    let arenas = name!("opt.narenas").read::<u32>().map_or(0, |arenas| threads.min(arenas as usize - 1));
    threads * if has_caches { 24 << 10 } else { 8 << 10 } + arenas * (100 << 10)
}

/// Whether jemalloc adds a page to each large allocation, to start it at a random cache line.
pub(super) fn pads_large_allocations() -> bool {
    name!("opt.cache_oblivious").read::<u8>().or_else(|| name!("config.cache_oblivious").read()) == Some(1)
}

/// The size of the allocation that jemalloc gives for `len` bytes.
pub(super) fn rounded(len: usize) -> usize {
    // SAFETY: the size is not zero.
    unsafe { nallocx(len.max(1), 0) }
}

/// Creates an arena that purges only when told to.
///
/// # Safety
///
/// `hooks` stays valid for as long as the process.
pub(super) unsafe fn create_arena(mut hooks: *mut extent_hooks_t) -> Option<u32> {
    let (mut index, mut index_len): (c_uint, _) = (0, size_of::<c_uint>());
    // SAFETY: `arenas.create` reads a pointer to hooks and writes an unsigned; both are there.
    let status = unsafe {
        let (output, input) = ((&raw mut index).cast(), (&raw mut hooks).cast());
        mallctl(c"arenas.create".as_ptr(), output, &mut index_len, input, size_of_val(&hooks))
    };
    if status != 0 {
        return None;
    }
    // SAFETY: the setting is an `ssize_t`, where -1 means never.
    let _ = unsafe { raw::write(name!("arena.{index}.dirty_decay_ms").as_bytes(), -1_isize) };
    // SAFETY: the setting is an `ssize_t`, where 0 means that purged pages go straight to the kernel.
    let _ = unsafe { raw::write(name!("arena.{index}.muzzy_decay_ms").as_bytes(), 0_isize) };
    Some(index)
}

pub(super) fn purge_arena(index: u32) {
    // SAFETY: purging touches only pages that hold no block.
    unsafe { name!("arena.{index}.purge").run() };
}

static REFRESHES_BEGUN: AtomicU64 = AtomicU64::new(0);
static LATEST_REFRESH: AtomicU64 = AtomicU64::new(0);

/// Brings the statistics of every arena in the process up to date, locking each in turn.
pub(super) fn refresh() {
    let number = REFRESHES_BEGUN.fetch_add(1, SeqCst) + 1;
    if epoch::advance().is_ok() {
        LATEST_REFRESH.fetch_max(number, SeqCst);
    }
}

/// The number of the latest refresh that has finished.
pub(super) fn latest_refresh() -> u64 {
    LATEST_REFRESH.load(SeqCst)
}

/// The number of the first refresh that has not begun.
pub(super) fn next_refresh() -> u64 {
    REFRESHES_BEGUN.load(SeqCst) + 1
}

/// One of `stats.arenas.<index>.*`, as of the last refresh.
pub(super) fn arena_figure(index: u32, figure: &str) -> Option<usize> {
    name!("stats.arenas.{index}.{figure}").read()
}

/// jemalloc's own report on all of its arenas in this process, as `malloc_stats_print` writes it.
/// If memory is short, parts are missing.
pub fn jemalloc_report() -> String {
    extern "C" fn append(report: *mut c_void, text: *const c_char) {
        // SAFETY: jemalloc passes back the string given to it below, and terminated text.
        let (report, text) = unsafe { (&mut *report.cast::<String>(), CStr::from_ptr(text).to_string_lossy()) };
        if report.try_reserve(text.len()).is_ok() {
            report.push_str(&text);
        }
    }
    let mut report = String::new();
    // SAFETY: `append` is called only during this call, on this thread.
    unsafe { malloc_stats_print(Some(append), (&raw mut report).cast(), ptr::null()) };
    report
}
