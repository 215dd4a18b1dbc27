//! Loads for event loops: begun in one call and ended in another.

use std::ffi::c_void;
use std::ptr;

use super::boundary::{Out, boundary, cache_and_key};
use super::lifecycle::kvcache_t;
use super::ordering;
use super::reply::kvcache_reply_t;
use super::status::{self, KVCACHE_ABANDONED, KVCACHE_JOINED, KVCACHE_MUST_LOAD, KVCACHE_OK, found, kvcache_status_t};
use super::value::{hand_over, kvcache_value_t, raw_parts};
use crate::base::fallible::try_box;
use crate::{Begun, Error, LoadEnd, PendingLoad};

/// The duty to load a key, until `kvcache_complete_load` or `kvcache_abandon_load`. Any thread may end it,
/// even after the cache has closed, but not while it is closing.
pub struct kvcache_pending_t {
    load: PendingLoad,
    reply: kvcache_reply_t,
}

/// Hears how a load that was joined has ended. With KVCACHE_OK it gets the value, which is valid until it
/// returns. The status can also be KVCACHE_NOT_FOUND, the load's error, or KVCACHE_ABANDONED: then begin
/// again, and the first to do so loads next.
pub type kvcache_loaded_fn = Option<
    unsafe extern "C" fn(context: *mut c_void, status: kvcache_status_t, value: *const c_void, value_len: usize),
>;

/// A caller that has joined a load.
struct Joiner {
    on_loaded: kvcache_loaded_fn,
    context: *mut c_void,
}

// SAFETY: the header says that the callback runs on whichever thread ends the load.
unsafe impl Send for Joiner {}

impl Joiner {
    fn tell(self, end: LoadEnd) {
        let Some(on_loaded) = self.on_loaded else { return };
        let (status, value) = match end {
            LoadEnd::Answered(Ok(value)) => (found(value.is_some()), value),
            LoadEnd::Answered(Err(error)) => (status::report(error), None),
            LoadEnd::Abandoned => (KVCACHE_ABANDONED, None),
        };
        let (bytes, len) = raw_parts(value.as_deref());
        // SAFETY: the caller's function takes the caller's context.
        ordering::visitor(|| unsafe { on_loaded(self.context, status, bytes, len) });
    }
}

/// `kvcache_get_or_load` for an event loop. It never waits, and shares its loads with the calls that do.
///
/// - KVCACHE_OK: `*value` is the answer, and must be released. If `*load` is set too, the value is stale,
///   and this caller is to refresh it.
/// - KVCACHE_NOT_FOUND: the source has no such key.
/// - KVCACHE_MUST_LOAD: `*load` is set, and this caller is to load the key.
/// - KVCACHE_JOINED: another caller is loading it. Only then is `on_loaded` called, unless it is NULL:
///   exactly once, within the call that ends that load and on its thread. `context` must last until then.
///
/// Whenever `*load` is not NULL, the caller must complete or abandon it.
#[must_use]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_begin_load(
    cache: *mut kvcache_t,
    key: *const c_void,
    key_len: usize,
    on_loaded: kvcache_loaded_fn,
    context: *mut c_void,
    value: *mut *mut kvcache_value_t,
    load: *mut *mut kvcache_pending_t,
) -> kvcache_status_t {
    boundary(|| {
        let (joiner, mut pending, mut without_value) = (Joiner { on_loaded, context }, None, None);
        // SAFETY: the caller keeps the header's rules for pointers.
        let place = unsafe { Out::required(load, "load", ptr::null_mut()) };
        let begin = || {
            place.as_ref().map_err(Error::clone)?;
            // SAFETY: as above. It counts as a change, because the thread that runs the callback sees the context.
            let (cache, key) = unsafe { cache_and_key(cache, key, key_len)? };
            let (value, load, status) = match cache.begin_load(key, move |end| joiner.tell(end))? {
                Begun::Ready(value) => (value, None, None),
                Begun::Refresh(value, load) => (Some(value), Some(load), None),
                Begun::Load(load) => (None, Some(load), Some(KVCACHE_MUST_LOAD)),
                Begun::Joined => (None, None, Some(KVCACHE_JOINED)),
            };
            pending =
                load.map(|load| try_box(kvcache_pending_t { load, reply: kvcache_reply_t::new() })).transpose()?;
            without_value = status;
            Ok(value)
        };
        // SAFETY: as above.
        let status = unsafe { hand_over(value, begin)? };
        place?.put(pending.map_or(ptr::null_mut(), Box::into_raw));
        Ok(without_value.unwrap_or(status))
    })
}

/// Where to put the load's answer, with the `kvcache_reply_` functions. NULL for NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_pending_reply(load: *mut kvcache_pending_t) -> *mut kvcache_reply_t {
    // SAFETY: the load is NULL or has not ended. No reference is made, which would end the use of earlier results.
    ptr::NonNull::new(load).map_or(ptr::null_mut(), |load| unsafe { &raw mut (*load.as_ptr()).reply })
}

/// Ends the load and frees it, whatever the result. `status` is what a loader would return: KVCACHE_OK
/// after a reply, KVCACHE_NOT_FOUND, or anything else for a failure.
///
/// The callbacks of those who joined run within this call. They get the same as its own result and
/// `*value`, which are as for `kvcache_get_or_load`: after a failure, that may be a stale value.
///
/// It does not wait for the disk. If storing means waiting for more than a millisecond for other threads,
/// the value is passed on without being stored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_complete_load(
    load: *mut kvcache_pending_t,
    status: kvcache_status_t,
    value: *mut *mut kvcache_value_t,
) -> kvcache_status_t {
    let complete = || {
        let load = ptr::NonNull::new(load).ok_or(Error::NullArgument("load"))?;
        // SAFETY: the load came from `kvcache_begin_load`, and the caller gives it up.
        let kvcache_pending_t { load, reply } = *unsafe { Box::from_raw(load.as_ptr()) };
        ordering::changes_key(load.key());
        match reply.into_loaded(status) {
            Ok(loaded) => load.complete(loaded),
            Err(error) => load.fail(error),
        }
    };
    // SAFETY: the caller keeps the header's rules for pointers.
    boundary(|| unsafe { hand_over(value, complete) })
}

/// Gives the load up and frees it. Those who joined are told KVCACHE_ABANDONED, within this call, and of
/// those who wait in `kvcache_get_or_load` one loads next. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_abandon_load(load: *mut kvcache_pending_t) {
    boundary(|| {
        // SAFETY: the load is NULL or came from `kvcache_begin_load`, and the caller gives it up.
        if let Some(load) = (!load.is_null()).then(|| unsafe { Box::from_raw(load) }) {
            ordering::changes_key(load.load.key());
        }
        Ok(KVCACHE_OK)
    });
}
