//! The callbacks that a cache is opened with.

use std::ffi::{c_char, c_void};
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use super::boundary::borrow_sized;
use super::gate::Gate;
use super::lifecycle::kvcache_t;
use super::ordering;
use super::status::c_message;
use crate::base::fallible::Arc;
use crate::{Builder, Cache, Cause, Clock, Error, Removal, Result};

/// Its deadline passed.
pub const KVCACHE_CAUSE_EXPIRED: u32 = 1;
/// Its room was needed.
pub const KVCACHE_CAUSE_EVICTED: u32 = 2;
/// A write gave the key another value.
pub const KVCACHE_CAUSE_REPLACED: u32 = 3;
/// It was deleted, or renamed.
pub const KVCACHE_CAUSE_DELETED: u32 = 4;
/// The cache was flushed.
pub const KVCACHE_CAUSE_FLUSHED: u32 = 5;

/// An entry that has left the cache. It is valid until the listener returns.
#[repr(C)]
pub struct kvcache_removal_t {
    pub key: *const c_void,
    pub key_len: usize,
    pub value: *const c_void,
    pub value_len: usize,
    /// One of KVCACHE_CAUSE_.
    pub cause: u32,
}

/// What `kvcache_open_with` takes beside the settings. Any callback may be NULL:
///
/// `kvcache_options_t options = {.size = sizeof options, .on_removal = forget};`
///
/// Callbacks may run on several threads at once. None runs after `kvcache_close` has returned.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct kvcache_options_t {
    /// `sizeof(kvcache_options_t)`. Fields that an older header lacks count as NULL. Those that a
    /// newer one adds must be NULL or 0, or the call fails with KVCACHE_ERR_INVALID_ARGUMENT.
    pub size: usize,
    /// The first argument of each callback.
    pub context: *mut c_void,
    /// Is told of every entry that leaves, except by closing. It may call the cache.
    ///
    /// It runs on the thread whose write or tick removed the entry, before that call returns, or on
    /// the maintenance thread; never within a read, unless that has to make room for a compressed
    /// value. A slow one slows that thread, and the entry's memory counts until it returns.
    pub on_removal:
        Option<unsafe extern "C" fn(context: *mut c_void, cache: *mut kvcache_t, removal: *const kvcache_removal_t)>,
    /// Receives failures that have no caller to return to, on any thread. It must not call the cache.
    pub log: Option<unsafe extern "C" fn(context: *mut c_void, message: *const c_char)>,
    /// With `unix_ms`, replaces the system's clocks: milliseconds since any fixed moment, below 2^47.
    /// Both run under the cache's locks, so they must be quick, and must not call the cache.
    pub monotonic_ms: Option<unsafe extern "C" fn(context: *mut c_void) -> u64>,
    /// Milliseconds since the Unix epoch. It may jump.
    pub unix_ms: Option<unsafe extern "C" fn(context: *mut c_void) -> i64>,
}

/// The host's callbacks for one cache.
pub(super) struct Host {
    options: kvcache_options_t,
    /// Shut before the cache closes, because the listener uses the handle.
    listener: Gate,
    /// Shut afterwards, because closing may have something to log.
    services: Gate,
    /// The latest readings, so that time neither runs backwards nor needs the host once it has gone.
    monotonic_ms: AtomicU64,
    unix_ms: AtomicI64,
}

// SAFETY: the header says that the callbacks get their context on any thread.
unsafe impl Send for Host {}
// SAFETY: as above, and on several at once.
unsafe impl Sync for Host {}

impl Host {
    /// # Safety
    ///
    /// `options` is NULL, or points to as many bytes as its `size` says.
    pub(super) unsafe fn new(options: *const kvcache_options_t) -> Result<Arc<Self>> {
        // SAFETY: passed on to the caller; the struct starts with its size, and all zeros are valid.
        let options = unsafe { borrow_sized(options)? };
        if options.monotonic_ms.is_some() != options.unix_ms.is_some() {
            return Err(Error::InvalidArgument("a clock needs both `monotonic_ms` and `unix_ms`"));
        }
        let (listener, services, monotonic_ms, unix_ms) = Default::default();
        Arc::try_new(Self { options, listener, services, monotonic_ms, unix_ms })
    }

    /// Runs the log or a clock, unless the cache has closed.
    fn serve<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        self.services.pass(|| ordering::option(&[], call))
    }
}

impl Arc<Host> {
    pub(super) fn equip(&self, mut builder: Builder) -> Builder {
        if self.options.monotonic_ms.is_some() {
            builder = builder.clock(self.clone());
        }
        if let Some(log) = self.options.log {
            let host = self.clone();
            builder = builder.log(move |message| {
                let text = c_message(&message);
                // SAFETY: the host's function takes the host's context, which lasts while the gate is open.
                let log = || unsafe { log(host.options.context, text.as_ptr().cast()) };
                host.serve(log);
            });
        }
        builder
    }

    /// Installs the listener, which is given `handle` until [`close`](Self::close).
    pub(super) fn listen(&self, cache: &Cache, handle: *mut kvcache_t) -> Result<()> {
        let Some(on_removal) = self.options.on_removal else { return Ok(()) };
        let (host, handle) = (self.clone(), handle.expose_provenance());
        cache.on_removal(move |removal| {
            let (handle, gone) = (ptr::with_exposed_provenance_mut(handle), kvcache_removal_t::of(removal));
            // SAFETY: the host's function takes the host's context, which lasts while the gate is open.
            let tell = || unsafe { on_removal(host.options.context, handle, &gone) };
            host.listener.pass(|| ordering::option(removal.key, tell));
        })
    }

    /// Runs `close` while the listener cannot, and returns when no callback will run again.
    pub(super) fn close(&self, close: impl FnOnce()) -> Result<()> {
        if self.listener.is_passed_by_this_thread() || self.services.is_passed_by_this_thread() {
            return Err(Error::Reentrant("a callback cannot close its own cache, which stays open"));
        }
        self.listener.shut();
        close();
        self.services.shut();
        Ok(())
    }
}

impl Clock for Arc<Host> {
    fn monotonic_ms(&self) -> u64 {
        // SAFETY: the host's function takes the host's context, which lasts while the gate is open.
        let read = || self.options.monotonic_ms.map(|read| unsafe { read(self.options.context) });
        let now = self.serve(read).flatten().unwrap_or(0).min((1 << 47) - 1);
        self.monotonic_ms.fetch_max(now, Relaxed).max(now)
    }

    fn unix_ms(&self) -> i64 {
        // SAFETY: as above.
        let read = || self.options.unix_ms.map(|read| unsafe { read(self.options.context) });
        let now = self.serve(read).flatten().inspect(|&now| self.unix_ms.store(now, Relaxed));
        now.unwrap_or_else(|| self.unix_ms.load(Relaxed))
    }
}

impl kvcache_removal_t {
    fn of(&Removal { key, value, cause }: &Removal<'_>) -> Self {
        let cause = match cause {
            Cause::Expired => KVCACHE_CAUSE_EXPIRED,
            Cause::Evicted => KVCACHE_CAUSE_EVICTED,
            Cause::Replaced => KVCACHE_CAUSE_REPLACED,
            Cause::Deleted => KVCACHE_CAUSE_DELETED,
            Cause::Flushed => KVCACHE_CAUSE_FLUSHED,
        };
        Self {
            key: key.as_ptr().cast(),
            key_len: key.len(),
            value: value.as_ptr().cast(),
            value_len: value.len(),
            cause,
        }
    }
}
