//! The C API, as a C program sees it.

use std::ffi::{c_char, c_void};

pub type Handle = *mut c_void;
pub type Bytes = *const u8;

pub const OK: i32 = 0;
pub const NOT_FOUND: i32 = 1;
pub const UNCHANGED: i32 = 2;
pub const MUST_LOAD: i32 = 3;
pub const JOINED: i32 = 4;
pub const ABANDONED: i32 = 5;
pub const ERR_NULL: i32 = -1;
pub const ERR_KEY_TOO_LARGE: i32 = -2;
pub const ERR_VALUE_TOO_LARGE: i32 = -3;
pub const ERR_INVALID_TTL: i32 = -4;
pub const ERR_BUFFER_TOO_SMALL: i32 = -5;
pub const ERR_TIME_RANGE: i32 = -12;
pub const ERR_NOT_INTEGER: i32 = -13;
pub const ERR_OVERFLOW: i32 = -14;
pub const ERR_INVALID_ARGUMENT: i32 = -17;
pub const ERR_CALLBACK: i32 = -22;

pub const NO_TTL: i64 = i64::MAX;
pub const NX: u32 = 1;
pub const XX: u32 = 2;
pub const IFEQ: u32 = 4;
pub const GT: u32 = 4;
pub const LT: u32 = 8;
pub const TIME_UNIX: u32 = 16;
pub const TIME_KEEP: u32 = 32;

#[repr(C)]
pub struct Lookup {
    pub key: Bytes,
    pub key_len: usize,
    pub buf: *mut u8,
    pub buf_len: usize,
    pub value_len: usize,
    pub status: i32,
}

#[repr(C)]
pub struct Write {
    pub key: Bytes,
    pub key_len: usize,
    pub value: Bytes,
    pub value_len: usize,
    pub ttl_ms: i64,
    pub status: i32,
}

pub type Visit = Option<unsafe extern "C" fn(Handle, Bytes, usize)>;
pub type Fill = Option<unsafe extern "C" fn(Handle, *mut u8, usize) -> i32>;
pub type Item = Option<unsafe extern "C" fn(Handle, Bytes, usize, Bytes, usize) -> i32>;
pub type Loaded = Option<unsafe extern "C" fn(Handle, i32, Bytes, usize)>;
pub type Answer = Option<unsafe extern "C" fn(Handle, Bytes, usize, Handle) -> i32>;

/// Declares functions whose arguments begin with a cache and a key.
macro_rules! on_a_key {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        unsafe extern "C" { $(pub fn $name(cache: Handle, key: Bytes, key_len: usize, $($argument: $type),*) -> i32;)* }
    };
}

on_a_key! {
    kvcache_get(buf: *mut u8, room: usize, len: *mut usize);
    kvcache_peek(buf: *mut u8, room: usize, len: *mut usize);
    kvcache_getdel(buf: *mut u8, room: usize, len: *mut usize);
    kvcache_getex(ms: i64, flags: u32, buf: *mut u8, room: usize, len: *mut usize);
    kvcache_get_owned(value: *mut Handle);
    kvcache_get_borrowed(visit: Visit, context: Handle);
    kvcache_get_or_load(timeout_ms: i64, load: Answer, context: Handle, value: *mut Handle);
    kvcache_begin_load(on_loaded: Loaded, context: Handle, value: *mut Handle, load: *mut Handle);
    kvcache_update(update: Answer, context: Handle);
    kvcache_exists();
    kvcache_touch();
    kvcache_del();
    kvcache_del_prefix(deleted: *mut u64);
    kvcache_persist();
    kvcache_set(value: Bytes, len: usize, ms: i64);
    kvcache_set_if(value: Bytes, len: usize, ms: i64, flags: u32, expected: Bytes, expected_len: usize);
    kvcache_set_get(
        value: Bytes, len: usize, ms: i64, flags: u32, expected: Bytes, expected_len: usize,
        buf: *mut u8, room: usize, old_len: *mut usize
    );
    kvcache_set_in_place(len: usize, ms: i64, fill: Fill, context: Handle);
    kvcache_append(tail: Bytes, tail_len: usize, len: *mut usize);
    kvcache_incrby_ex(delta: i64, ms: i64, sum: *mut i64);
    kvcache_rename(new_key: Bytes, new_len: usize);
    kvcache_expire(time: i64, flags: u32);
    kvcache_pexpire(time: i64, flags: u32);
    kvcache_expireat(time: i64, flags: u32);
    kvcache_pexpireat(time: i64, flags: u32);
    kvcache_ttl(time: *mut i64);
    kvcache_pttl(time: *mut i64);
    kvcache_expiretime(time: *mut i64);
    kvcache_pexpiretime(time: *mut i64);
}

unsafe extern "C" {
    pub fn kvcache_open_with(config: *const c_char, options: *const usize, cache: *mut Handle) -> i32;
    pub fn kvcache_close(cache: Handle);
    pub fn kvcache_last_error() -> *const c_char;
    pub fn kvcache_flush(cache: Handle) -> i32;
    pub fn kvcache_tick(cache: Handle, budget_us: u64, next_ms: *mut u64) -> i32;
    pub fn kvcache_config_set(cache: Handle, name: *const c_char, value: *const c_char) -> i32;
    pub fn kvcache_config_get(cache: Handle, name: *const c_char, buf: *mut u8, room: usize, len: *mut usize) -> i32;
    pub fn kvcache_get_many(cache: Handle, lookups: *mut Lookup, count: usize) -> i32;
    pub fn kvcache_set_many(cache: Handle, writes: *mut Write, count: usize) -> i32;
    pub fn kvcache_scan(c: Handle, at: *mut u64, glob: Bytes, len: usize, count: usize, f: Visit, x: Handle) -> i32;
    pub fn kvcache_for_each(cache: Handle, visit: Item, context: Handle) -> i32;
    pub fn kvcache_pending_reply(load: Handle) -> Handle;
    pub fn kvcache_complete_load(load: Handle, status: i32, value: *mut Handle) -> i32;
    pub fn kvcache_abandon_load(load: Handle);
    pub fn kvcache_reply_value(reply: Handle, value: Bytes, len: usize, ms: i64, flags: u32) -> i32;
    pub fn kvcache_value_data(value: Handle) -> Bytes;
    pub fn kvcache_value_len(value: Handle) -> usize;
    pub fn kvcache_value_release(value: Handle);
}
