//! The C calls that allocate for themselves.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::ptr;

use super::Effect::{Atomic, Evicting};
use super::*;

/// Any of the library's opaque pointers.
type Opaque = usize;
type Callback = extern "C" fn(Opaque, *const u8, usize, Opaque) -> i32;

unsafe extern "C" {
    fn kvcache_open_with(config: *const c_char, options: *const [usize; 4], cache: *mut Opaque) -> i32;
    fn kvcache_close(cache: Opaque);
    fn kvcache_last_error() -> *const c_char;
    fn kvcache_get(cache: Opaque, key: *const u8, key_len: usize, buf: *mut u8, room: usize, len: *mut usize) -> i32;
    fn kvcache_set(cache: Opaque, key: *const u8, key_len: usize, value: *const u8, len: usize, ttl_ms: i64) -> i32;
    fn kvcache_get_owned(cache: Opaque, key: *const u8, key_len: usize, value: *mut Opaque) -> i32;
    fn kvcache_value_release(value: Opaque);
    fn kvcache_get_or_load(c: Opaque, k: *const u8, len: usize, ms: i64, f: Callback, x: Opaque, v: *mut Opaque)
    -> i32;
    fn kvcache_update(cache: Opaque, key: *const u8, key_len: usize, update: Callback, context: Opaque) -> i32;
    fn kvcache_reply_value(reply: Opaque, value: *const u8, len: usize, time_ms: i64, flags: u32) -> i32;
    fn kvcache_info(cache: Opaque, buf: *mut u8, room: usize, needed: *mut usize) -> i32;
    fn kvcache_config_get(cache: Opaque, name: *const c_char, buf: *mut u8, room: usize, needed: *mut usize) -> i32;
}

const ERR_NO_MEMORY: i32 = -8;
const ERR_ADDRESS_SPACE: i32 = -11;

fn checked(status: i32) -> Result<()> {
    if status == 0 {
        return Ok(());
    }
    // SAFETY: the text is terminated, and stands until the next error.
    let message = unsafe { CStr::from_ptr(kvcache_last_error()) };
    assert!(matches!(status, ERR_NO_MEMORY | ERR_ADDRESS_SPACE) && !message.is_empty(), "{status}: {message:?}");
    Err(Error::AllocationFailed("in C"))
}

extern "C" fn listen(_: Opaque, _: Opaque, _: Opaque) {}

extern "C" fn log(_: Opaque, _: *const c_char) {}

extern "C" fn answer(_: Opaque, _: *const u8, _: usize, reply: Opaque) -> i32 {
    // SAFETY: the reply is the one that the library has passed.
    unsafe { kvcache_reply_value(reply, [5; 500].as_ptr(), 500, i64::MAX, 0) }
}

struct Handle(Opaque);

impl Handle {
    fn open() -> Result<Self> {
        let (options, mut cache) = ([32, 0, listen as *const () as usize, log as *const () as usize], 1);
        // SAFETY: the options are the first four fields of the header's.
        let result =
            checked(unsafe { kvcache_open_with(c"maxmemory-policy noeviction".as_ptr(), &options, &mut cache) });
        assert_eq!(result.is_ok(), cache != 0);
        result.map(|()| Self(cache))
    }

    fn stocked() -> Self {
        let handle = Self::open().unwrap();
        // SAFETY: the lengths are those of the texts.
        checked(unsafe { kvcache_set(handle.0, b"a".as_ptr(), 1, b"old".as_ptr(), 3, i64::MAX) }).unwrap();
        handle
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the handle is open.
        unsafe { kvcache_close(self.0) };
    }
}

impl Subject for Handle {
    fn contents(&self) -> Contents {
        let read = |key: u8| {
            let (mut value, mut len) = ([0; 500], 0);
            // SAFETY: the handle is open, and the lengths are those of the arrays.
            let status = unsafe { kvcache_get(self.0, &key, 1, value.as_mut_ptr(), value.len(), &mut len) };
            (status == 0).then(|| (vec![key], (value[..len].to_vec(), false)))
        };
        (b'a'..=b'b').filter_map(read).collect()
    }
}

fn owned(read: impl FnOnce(*mut Opaque) -> i32) -> Result<()> {
    let mut value = 1;
    let result = checked(read(&raw mut value));
    assert_eq!(result.is_ok(), value != 0);
    // SAFETY: it is NULL, or the library's.
    unsafe { kvcache_value_release(value) };
    result
}

#[test]
fn calls() {
    type Call = fn(&Handle) -> Result<()>;
    // SAFETY: each handle is open, and each length is that of its array.
    let calls: &[(_, _, Call)] = unsafe {
        &[
            ("kvcache_open_with", Atomic, |_| Handle::open().map(drop)),
            ("kvcache_get_owned", Atomic, |it| owned(|value| kvcache_get_owned(it.0, &b'a', 1, value))),
            ("kvcache_get_or_load", Evicting, |it| {
                owned(|value| kvcache_get_or_load(it.0, &b'b', 1, 0, answer, 0, value))
            }),
            ("kvcache_update", Atomic, |it| checked(kvcache_update(it.0, &b'a', 1, answer, 0))),
            ("kvcache_info", Atomic, |it| checked(kvcache_info(it.0, [0; 8192].as_mut_ptr(), 8192, ptr::null_mut()))),
            ("kvcache_config_get", Atomic, |it| {
                checked(kvcache_config_get(it.0, c"maxmemory".as_ptr(), [0; 20].as_mut_ptr(), 20, ptr::null_mut()))
            }),
        ]
    };
    in_own_process(|| {
        for &(name, effect, call) in calls {
            assert!(in_turn(name, effect, Handle::stocked, call) > 0);
        }
    });
}
