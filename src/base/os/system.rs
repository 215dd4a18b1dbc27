//! Facts about the machine and the process.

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

/// Resident bytes of the whole process, or 0 if the kernel does not tell.
#[cfg(target_os = "linux")]
pub(crate) fn resident_bytes() -> u64 {
    let statm = super::file::read_text("/proc/self/statm".as_ref()).unwrap_or_default();
    statm.split(' ').nth(1).and_then(|pages| pages.parse().ok()).unwrap_or(0) * page_size() as u64
}

/// Resident bytes of the whole process, or 0 if the kernel does not tell.
#[cfg(target_os = "macos")]
pub(crate) fn resident_bytes() -> u64 {
    // SAFETY: the struct is all integers, and is as long as the call is told. A failure leaves it zero.
    unsafe {
        let mut task: libc::proc_taskinfo = std::mem::zeroed();
        let len = size_of_val(&task) as libc::c_int;
        libc::proc_pidinfo(libc::getpid(), libc::PROC_PIDTASKINFO, 0, (&raw mut task).cast(), len);
        task.pti_resident_size
    }
}

/// Sets this thread's `errno` to 0.
#[cfg(feature = "capi")]
pub(crate) fn clear_errno() {
    #[cfg(target_os = "linux")]
    use libc::__errno_location as errno;
    #[cfg(target_os = "macos")]
    use libc::__error as errno;
    // SAFETY: every thread has an `errno`.
    unsafe { errno().write(0) };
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
