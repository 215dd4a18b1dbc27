//! The process's limit on addresses.

#![allow(unsafe_code)]

/// Whether `ulimit -v` applies, so that addresses reserved and left unused may be missed by the host.
pub(crate) fn are_limited() -> bool {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call fills in the struct that it is given.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) != 0 || limit.rlim_cur != libc::RLIM_INFINITY }
}
