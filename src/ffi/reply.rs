//! The answer that a loader or an updater gives.

use std::ffi::c_void;

use super::boundary::{borrow_bytes, boundary};
use super::ordering;
use super::status::{KVCACHE_NOT_FOUND, KVCACHE_OK, KVCACHE_UNCHANGED, kvcache_status_t};
use super::ttl::when_flagged;
use crate::base::fallible::try_to_vec;
use crate::engine::{Staleness, When};
use crate::{Error, Loaded, MAX_VALUE_LEN, Result, Update};

/// Where a loader or an updater puts its answer. It is valid until that callback returns, or the
/// pending load that it belongs to ends.
pub struct kvcache_reply_t {
    update: Result<Update<Vec<u8>, When>>,
    staleness: Staleness,
    /// Until when a loader's "not found" is remembered.
    absence: When,
}

impl kvcache_reply_t {
    pub(super) fn new() -> Self {
        Self { update: Ok(Update::Leave), staleness: Staleness::default(), absence: When::In(0) }
    }

    /// The answer of a callback that returned `status`. `declined` means that it has nothing to store.
    fn decide(self, status: kvcache_status_t, declined: kvcache_status_t) -> Result<Update<Vec<u8>, When>> {
        match (status, self.update?) {
            (KVCACHE_OK, Update::Leave) => {
                Err(Error::InvalidArgument("the callback returned KVCACHE_OK without a reply"))
            }
            (KVCACHE_OK, update) => Ok(update),
            (status, _) if status == declined => Ok(Update::Leave),
            (status, _) => Err(Error::CallbackFailed { status }),
        }
    }

    pub(super) fn into_update(self, status: kvcache_status_t) -> Result<Update<Vec<u8>, When>> {
        self.decide(status, KVCACHE_UNCHANGED)
    }

    pub(super) fn into_loaded(self, status: kvcache_status_t) -> Result<Loaded<Vec<u8>>> {
        let Self { staleness, absence, .. } = self;
        Ok(match self.decide(status, KVCACHE_NOT_FOUND)? {
            Update::Set(value, when) => Loaded { value: Some(value), when, staleness },
            Update::Delete | Update::Leave => Loaded { value: None, when: absence, staleness },
        })
    }
}

/// Runs a callback, and returns its reply and its status.
pub(super) fn ask(
    callback: impl FnOnce(*mut kvcache_reply_t) -> kvcache_status_t,
) -> (kvcache_reply_t, kvcache_status_t) {
    let mut reply = kvcache_reply_t::new();
    let status = ordering::producer(|| callback(&raw mut reply));
    (reply, status)
}

/// # Safety
///
/// `reply` is NULL, or valid and used by nothing else during `'a`.
unsafe fn borrow_reply<'a>(reply: *mut kvcache_reply_t) -> Result<&'a mut kvcache_reply_t> {
    // SAFETY: passed on to the caller.
    unsafe { reply.as_mut() }.ok_or(Error::NullArgument("reply"))
}

/// # Safety
///
/// As for [`borrow_reply`].
unsafe fn answer(reply: *mut kvcache_reply_t, update: Result<Update<Vec<u8>, When>>) -> Result<kvcache_status_t> {
    // SAFETY: passed on to the caller.
    let reply = unsafe { borrow_reply(reply)? };
    reply.update = update;
    reply.update.as_ref().map(|_| KVCACHE_OK).map_err(Error::clone)
}

fn copy_of(value: &[u8]) -> Result<Vec<u8>> {
    if value.len() > MAX_VALUE_LEN {
        return Err(Error::ValueTooLarge { len: value.len(), max: MAX_VALUE_LEN });
    }
    try_to_vec(value, "a copy of the reply")
}

/// Answers with a copy of this value. `time_ms` is its TTL; `flags` is 0, KVCACHE_TIME_UNIX or
/// KVCACHE_TIME_KEEP. The last answer counts. If this fails, so does the call that asked.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_reply_value(
    reply: *mut kvcache_reply_t,
    value: *const c_void,
    value_len: usize,
    time_ms: i64,
    flags: u32,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let value = unsafe { borrow_bytes(value, value_len, "value") };
        let update = value.and_then(|value| Ok(Update::Set(copy_of(value)?, when_flagged(time_ms, flags)?)));
        // SAFETY: as above.
        unsafe { answer(reply, update) }
    })
}

/// Answers that the key is to have no value.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_reply_delete(reply: *mut kvcache_reply_t) -> kvcache_status_t {
    // SAFETY: the caller keeps the header's rules for pointers.
    boundary(|| unsafe { answer(reply, Ok(Update::Delete)) })
}

/// For a loader: the source has no such key, and loads are to answer so until this time, or until the key
/// is written or deleted. `time_ms` and `flags` are as for `kvcache_reply_value`.
/// Returns KVCACHE_NOT_FOUND, for the loader to return.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_reply_not_found(
    reply: *mut kvcache_reply_t,
    time_ms: i64,
    flags: u32,
) -> kvcache_status_t {
    boundary(|| {
        let when = when_flagged(time_ms, flags);
        // SAFETY: the caller keeps the header's rules for pointers.
        unsafe {
            answer(reply, when.clone().map(|_| Update::Delete))?;
            borrow_reply(reply)?.absence = when?;
        }
        Ok(KVCACHE_NOT_FOUND)
    })
}

/// For a loader: lets loads answer with its value after that has expired. Plain reads never do.
///
/// For `while_revalidate_ms`, callers get it at once while one of them refreshes it. For `if_error_ms`,
/// they get it if the refresh fails, or their wait for it times out. Both count from the end of the TTL,
/// and are cut to between zero and 49 days. It may come before or after `kvcache_reply_value`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_reply_stale(
    reply: *mut kvcache_reply_t,
    while_revalidate_ms: i64,
    if_error_ms: i64,
) -> kvcache_status_t {
    boundary(|| {
        let [revalidate_ms, on_error_ms] =
            [while_revalidate_ms, if_error_ms].map(|ms| ms.clamp(0, u32::MAX.into()) as u32);
        // SAFETY: the caller keeps the header's rules for pointers.
        unsafe { borrow_reply(reply)? }.staleness = Staleness { revalidate_ms, on_error_ms };
        Ok(KVCACHE_OK)
    })
}
