//! Metrics and the dashboard, for a host that has an HTTP server of its own.

use std::borrow::Cow;
use std::ffi::{c_char, c_void};
use std::ptr;

use super::boundary::{Buffer, Out, borrow_array, borrow_text, boundary, cache_to_read};
use super::handle::{borrow_handle, free_handle, into_handle};
use super::lifecycle::kvcache_t;
use super::status::kvcache_status_t;
use crate::base::fallible::no_memory;
use crate::features::dashboard::Dashboard;
use crate::{Result, Stats, metrics};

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
/// The arguments keep the header's rules for pointers, and so does each handle.
unsafe fn render(
    format: fn(&[Stats]) -> Result<String>,
    caches: *const *mut kvcache_t,
    count: usize,
    buf: *mut c_char,
    buf_len: usize,
    needed: *mut usize,
) -> Result<kvcache_status_t> {
    // SAFETY: passed on to the caller.
    let (caches, mut buffer) =
        unsafe { (borrow_array(caches, count, "caches")?, Buffer::new(buf.cast(), buf_len, needed)?) };
    let mut snapshots = Vec::new();
    snapshots.try_reserve_exact(caches.len()).map_err(no_memory)?;
    for &cache in caches {
        // SAFETY: as above.
        snapshots.push(unsafe { cache_to_read(cache)? }.stats()?);
    }
    buffer.fill_text(format(&snapshots)?)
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
    // SAFETY: the caller keeps the header's rules for pointers.
    boundary(|| unsafe { render(metrics::prometheus, caches, count, buf, buf_len, needed) })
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
    // SAFETY: the caller keeps the header's rules for pointers.
    boundary(|| unsafe { render(metrics::json, caches, count, buf, buf_len, needed) })
}

/// Starts one thread that records the history of `count` caches, whose names must differ, and stores
/// its handle in `*dashboard`; NULL on an error. It opens no port. A cache may close before it does.
#[must_use]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_dashboard_open(
    caches: *const *mut kvcache_t,
    count: usize,
    dashboard: *mut *mut kvcache_dashboard_t,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (place, caches) = unsafe {
            (Out::required(dashboard, "dashboard", ptr::null_mut())?, borrow_array(caches, count, "caches")?)
        };
        let opened = Dashboard::new()?;
        // SAFETY: the caller keeps those rules for each handle too.
        caches.iter().try_for_each(|&cache| opened.add(unsafe { cache_to_read(cache)? }))?;
        Ok(place.put(into_handle(kvcache_dashboard_t(opened))?))
    })
}

/// Ends the dashboard's thread. No other call may be using the handle. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_dashboard_close(dashboard: *mut kvcache_dashboard_t) {
    // SAFETY: the handle came from `kvcache_dashboard_open`, and the caller gives it up.
    unsafe { free_handle(dashboard) }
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
        // SAFETY: the caller keeps the header's rules for pointers.
        let (out, dashboard, target) = unsafe {
            let out = Out::required(response, "response", NO_RESPONSE)?;
            (out, borrow_handle(dashboard, "dashboard")?, borrow_text(target, "target")?)
        };
        let answer = dashboard.0.respond(target);
        Ok(out.put(kvcache_response_t {
            status: answer.status.into(),
            content_type: answer.content_type.as_ptr(),
            body: answer.body.as_ptr().cast(),
            body_len: answer.body.len(),
            owner: into_handle::<Body>(answer.body)?.cast(),
        }))
    })
}

/// Frees a response and zeroes it. NULL and a zeroed response are ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_response_free(response: *mut kvcache_response_t) {
    // SAFETY: the caller keeps the header's rules for pointers.
    let Some(response) = (unsafe { response.as_mut() }) else { return };
    let owner = std::mem::replace(response, NO_RESPONSE).owner;
    // SAFETY: it is NULL or from `kvcache_dashboard_respond`, and the response has just forgotten it.
    unsafe { free_handle(owner.cast::<Body>()) }
}
