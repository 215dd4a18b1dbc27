//! Metrics and the dashboard, for a host that has an HTTP server of its own.

use std::borrow::Cow;
use std::ffi::{c_char, c_void};
use std::ptr;

use super::boundary::{Buffer, Out, borrow_array, borrow_cache, borrow_text, boundary};
use super::lifecycle::kvcache_t;
use super::status::{KVCACHE_OK, kvcache_status_t};
use crate::dashboard::Dashboard;
use crate::{Cache, Error, Result, Stats, metrics};

/// The dashboard without a port.
pub struct kvcache_dashboard_t(Dashboard);

/// The answer to one request. It stands until `kvcache_response_free`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvcache_response_t {
    /// The HTTP status code.
    pub status: u32,
    /// The value for the Content-Type header.
    pub content_type: *const c_char,
    /// The document. It does not end in a NUL.
    pub body: *const c_char,
    /// Its length.
    pub body_len: usize,
    /// The library's.
    pub owner: *mut c_void,
}

type Body = Cow<'static, str>;

const NO_RESPONSE: kvcache_response_t =
    kvcache_response_t { status: 0, content_type: ptr::null(), body: ptr::null(), body_len: 0, owner: ptr::null_mut() };

/// # Safety
///
/// As for [`borrow_array`], and for each handle as for [`borrow_cache`].
unsafe fn borrow_caches<'a>(caches: *const *mut kvcache_t, count: usize) -> Result<Vec<&'a Cache>> {
    // SAFETY: passed on to the caller.
    unsafe { borrow_array(caches, count, "caches")?.iter().map(|&cache| borrow_cache(cache)).collect() }
}

fn snapshots(caches: Vec<&Cache>) -> Result<Vec<Stats>> {
    caches.into_iter().map(Cache::stats).collect()
}

/// The text of /metrics for `count` caches, whose names must differ. `*needed` gets its size,
/// counting the NUL; it varies from call to call, and 64 KiB for each cache is always enough.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_metrics(
    caches: *const *mut kvcache_t,
    count: usize,
    buf: *mut c_char,
    buf_len: usize,
    needed: *mut usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (caches, mut buffer) =
            unsafe { (borrow_caches(caches, count)?, Buffer::new(buf.cast(), buf_len, needed)?) };
        buffer.fill_text(metrics::prometheus(&snapshots(caches)?)?)
    })
}

/// The text of /stats.json; otherwise as `kvcache_metrics`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_stats_json(
    caches: *const *mut kvcache_t,
    count: usize,
    buf: *mut c_char,
    buf_len: usize,
    needed: *mut usize,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (caches, mut buffer) =
            unsafe { (borrow_caches(caches, count)?, Buffer::new(buf.cast(), buf_len, needed)?) };
        buffer.fill_text(metrics::json(&snapshots(caches)?)?)
    })
}

/// Starts one thread that records the history of `count` caches, whose names must differ, and stores
/// its handle in `*dashboard`; NULL on an error. It opens no port. A cache may close before it does.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_dashboard_open(
    caches: *const *mut kvcache_t,
    count: usize,
    dashboard: *mut *mut kvcache_dashboard_t,
) -> kvcache_status_t {
    boundary(|| {
        if dashboard.is_null() {
            return Err(Error::NullArgument("dashboard"));
        }
        // SAFETY: the caller keeps the header's rules for pointers.
        let (caches, handle) = unsafe { (borrow_caches(caches, count), Out::new(dashboard)) };
        handle.put(ptr::null_mut());
        let (caches, opened) = (caches?, Dashboard::new()?);
        caches.into_iter().try_for_each(|cache| opened.add(cache))?;
        Ok(handle.put(Box::into_raw(Box::new(kvcache_dashboard_t(opened)))))
    })
}

/// Ends the dashboard's thread. No other call may be using the handle. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_dashboard_close(dashboard: *mut kvcache_dashboard_t) {
    boundary(|| {
        if !dashboard.is_null() {
            // SAFETY: the handle came from `kvcache_dashboard_open`, and the caller gives it up.
            drop(unsafe { Box::from_raw(dashboard) });
        }
        Ok(KVCACHE_OK)
    });
}

/// Answers a GET of `target`: the path below wherever the host has mounted the dashboard, with its
/// query. "/" is the page. An unknown path is KVCACHE_OK with the HTTP status 404.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_dashboard_respond(
    dashboard: *mut kvcache_dashboard_t,
    target: *const c_char,
    response: *mut kvcache_response_t,
) -> kvcache_status_t {
    boundary(|| {
        if response.is_null() {
            return Err(Error::NullArgument("response"));
        }
        // SAFETY: the caller keeps the header's rules for pointers.
        let (dashboard, target, out) =
            unsafe { (dashboard.as_ref(), borrow_text(target, "target"), Out::new(response)) };
        out.put(NO_RESPONSE);
        let answer = dashboard.ok_or(Error::NullArgument("dashboard"))?.0.respond(target?);
        Ok(out.put(kvcache_response_t {
            status: answer.status.into(),
            content_type: answer.content_type.as_ptr(),
            body: answer.body.as_ptr().cast(),
            body_len: answer.body.len(),
            owner: Box::into_raw(Box::<Body>::new(answer.body)).cast(),
        }))
    })
}

/// Frees a response and zeroes it. NULL and a zeroed response are ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_response_free(response: *mut kvcache_response_t) {
    // SAFETY: the caller keeps the header's rules for pointers.
    let Some(response) = (unsafe { response.as_mut() }) else { return };
    let owner = std::mem::replace(response, NO_RESPONSE).owner;
    if !owner.is_null() {
        // SAFETY: `kvcache_dashboard_respond` made it from this box, and it has just been zeroed.
        drop(unsafe { Box::from_raw(owner.cast::<Body>()) });
    }
}
