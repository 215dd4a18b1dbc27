//! Feeding and following, over the host's callbacks.

use std::ffi::c_void;
use std::io::{self, Read, Write};

use super::boundary::{borrow_cache, boundary};
use super::lifecycle::kvcache_t;
use super::ordering;
use super::status::{KVCACHE_OK, kvcache_status_t};
use crate::Error;
use crate::base::os::system;

/// Like write(2): takes up to `len` bytes, waiting if need be, and returns how many, or -1 with
/// errno set. It runs on the thread that called `kvcache_feed`, with no lock held.
pub type kvcache_send_fn = Option<unsafe extern "C" fn(context: *mut c_void, bytes: *const c_void, len: usize) -> i64>;

/// Like read(2): waits for up to `len` bytes, and returns how many, 0 at the end of the stream, or
/// -1 with errno set. It runs on the thread that called `kvcache_follow`, with no lock held.
pub type kvcache_receive_fn = Option<unsafe extern "C" fn(context: *mut c_void, buf: *mut c_void, len: usize) -> i64>;

/// A stream whose bytes pass through a closure that answers as a system call does.
struct Callback<F>(F);

/// `errno` is cleared first, or a stale EINTR would have a failing callback called for ever.
fn transfer(len: usize, call: impl FnOnce() -> i64) -> io::Result<usize> {
    system::clear_errno();
    match (usize::try_from(call()), io::Error::last_os_error()) {
        (Ok(done), _) if done <= len => Ok(done),
        (Ok(_), _) => Err(io::Error::other("the callback reported more bytes than it was given")),
        (Err(_), error) if error.raw_os_error() == Some(0) => Err(io::Error::other("the callback failed")),
        (Err(_), error) => Err(error),
    }
}

impl<F: FnMut(&[u8]) -> i64> Write for Callback<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        transfer(bytes.len(), || self.0(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl<F: FnMut(&mut [u8]) -> i64> Read for Callback<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        transfer(buffer.len(), || self.0(buffer))
    }
}

/// Feeds one replica through `send`: a snapshot, and then every change as it happens.
///
/// It runs until `send` fails, with KVCACHE_ERR_IO, or until the replica has fallen further behind
/// than repl-backlog-size, with KVCACHE_ERR_FEED_ENDED. So give it a thread, and before closing the
/// cache stop it by making `send` fail: an idle feed calls that once a second. A slow stream never
/// slows the cache.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_feed(
    cache: *mut kvcache_t,
    send: kvcache_send_fn,
    context: *mut c_void,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, send) = (unsafe { borrow_cache(cache)? }, send.ok_or(Error::NullArgument("send"))?);
        // SAFETY: the callback is the caller's, and gets bytes that stay readable while it runs.
        let send = |bytes: &[u8]| unsafe { send(context, bytes.as_ptr().cast(), bytes.len()) };
        let stream = Callback(|bytes: &[u8]| ordering::visitor(|| send(bytes)));
        cache.feed(stream).map(|never| match never {})
    })
}

/// Makes this replica a copy of the primary whose feed `receive` delivers, and keeps it so.
///
/// The cache has to have the setting "replica yes". It is emptied once the feed has begun, and
/// serves reads throughout. KVCACHE_ERR_FEED_ENDED says that the stream has ended or the primary
/// has asked for a new start: connect again, and call this again. KVCACHE_OK says that the cache
/// has been promoted, or that a later call has taken over.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_follow(
    cache: *mut kvcache_t,
    receive: kvcache_receive_fn,
    context: *mut c_void,
) -> kvcache_status_t {
    boundary(|| {
        // SAFETY: the caller keeps the header's rules for pointers.
        let (cache, receive) = (unsafe { borrow_cache(cache)? }, receive.ok_or(Error::NullArgument("receive"))?);
        // SAFETY: the callback is the caller's, and gets a buffer that is its alone while it runs.
        let receive = |buffer: &mut [u8]| unsafe { receive(context, buffer.as_mut_ptr().cast(), buffer.len()) };
        let stream = Callback(|buffer: &mut [u8]| ordering::filler(buffer, receive));
        cache.follow(stream).map(|()| KVCACHE_OK)
    })
}

/// Makes a replica a primary: it takes writes, and expires keys by itself. Once this returns,
/// nothing more that its old primary sent is applied.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn kvcache_promote(cache: *mut kvcache_t) -> kvcache_status_t {
    // SAFETY: the caller keeps the header's rules for pointers.
    boundary(|| unsafe { borrow_cache(cache) }?.promote().map(|()| KVCACHE_OK))
}
