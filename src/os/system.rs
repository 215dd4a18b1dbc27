//! Facts about the machine.

#![allow(unsafe_code)]

fn sysconf(name: libc::c_int) -> usize {
    // SAFETY: `sysconf` takes no pointer, and answers -1 to a name it does not know.
    usize::try_from(unsafe { libc::sysconf(name) }).unwrap_or(0)
}

/// The kernel's page size: 4, 16 or 64 KiB.
pub(crate) fn page_size() -> usize {
    sysconf(libc::_SC_PAGESIZE)
}

/// Bytes of physical memory.
pub(crate) fn ram() -> usize {
    sysconf(libc::_SC_PHYS_PAGES) * page_size()
}

/// Processors that are online.
pub(crate) fn processors() -> usize {
    sysconf(libc::_SC_NPROCESSORS_ONLN)
}

/// Unpredictable bits, different on each call and in each process.
pub(crate) fn random_seed() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(std::process::id())
}
