//! Any sequence of C calls, against a map. Pointers are valid or NULL; lengths, flags, times and the
//! size of the options are hostile. Each call has to give the model's answer, or one of the errors that
//! its arguments call for, and then change nothing.

#![no_main]

mod api;
mod arguments;
mod keyspace;

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::{mem, ptr, slice};

use api::*;
use arguments::{Arguments, Deadline, EPOCH_MS, Text};
// Links the C functions.
use kvcache as _;

/// So few cannot fill the cache, and nothing is ever evicted.
const MOST_CALLS: usize = 150;

static NOW: AtomicI64 = AtomicI64::new(0);

extern "C" fn monotonic_ms(_: Handle) -> u64 {
    NOW.load(Relaxed) as u64
}

extern "C" fn unix_ms(_: Handle) -> i64 {
    EPOCH_MS + NOW.load(Relaxed)
}

unsafe extern "C" fn collect(list: Handle, bytes: Bytes, len: usize) {
    unsafe { (*list.cast::<Vec<Vec<u8>>>()).push(slice::from_raw_parts(bytes, len).to_vec()) };
}

/// What a callback is to answer, and then to return.
struct Script(Text, i64, u32, i32);

unsafe extern "C" fn answer(script: Handle, _: Bytes, _: usize, reply: Handle) -> i32 {
    let Script(value, ms, flags, status) = unsafe { &*script.cast() };
    unsafe { kvcache_reply_value(reply, value.0, value.1, *ms, *flags) };
    *status
}

unsafe extern "C" fn fill(script: Handle, place: *mut u8, len: usize) -> i32 {
    let (Script(value, .., status), place) = unsafe { (&*script.cast(), slice::from_raw_parts_mut(place, len)) };
    assert!(place.iter().all(|&byte| byte == 0));
    place.iter_mut().zip(value.2).for_each(|(place, byte)| *place = *byte);
    *status
}

fn context<T>(value: &mut T) -> Handle {
    ptr::from_mut(value).cast()
}

fn found(is_found: bool) -> i32 {
    if is_found { OK } else { NOT_FOUND }
}

type Entry = (Vec<u8>, Option<i64>);

struct Run<'d> {
    draw: Arguments<'d>,
    cache: Handle,
    now: i64,
    model: BTreeMap<Vec<u8>, Entry>,
    /// Owned values, and what they have to stay.
    held: Vec<(Handle, Vec<u8>)>,
}

impl Run<'_> {
    /// Checks a call's status. True if the call went through.
    #[track_caller]
    fn went(&mut self, status: i32, expected: i32) -> bool {
        let errors = mem::take(&mut self.draw.errors);
        let message = unsafe { CStr::from_ptr(kvcache_last_error()) };
        let is_right =
            if errors.is_empty() { status == expected } else { errors.contains(&status) && !message.is_empty() };
        assert!(is_right, "the status is {status} ({message:?}), and not {expected} or one of {errors:?}");
        errors.is_empty()
    }

    fn store(&mut self, key: &[u8], value: &[u8], deadline: Deadline) {
        let old = self.model.remove(key);
        match deadline {
            Deadline::At(Some(at)) if at <= self.now => None,
            Deadline::At(at) => self.model.insert(key.to_vec(), (value.to_vec(), at)),
            Deadline::Keep => self.model.insert(key.to_vec(), (value.to_vec(), old.and_then(|old| old.1))),
        };
    }

    unsafe fn call(&mut self) {
        let (kind, cache) = (self.draw.byte() % 36, self.draw.or_null(self.cache, ptr::null_mut()));
        match kind {
            ..26 => {}
            26..32 => return unsafe { self.call_without_key(kind, cache) },
            32 => return unsafe { self.peek(cache) },
            33 => return unsafe { self.for_each(cache) },
            34 => return unsafe { self.del_prefix(cache) },
            _ => return unsafe { self.load_in_two_calls(cache) },
        }
        let key = self.draw.key();
        let old = self.model.get(key.2).cloned();
        match kind {
            0..7 => unsafe { self.read(kind, cache, key, old.map(|old| old.0)) },
            7..14 => unsafe { self.set(kind, cache, key, old.map(|old| old.0)) },
            14..20 => unsafe { self.edit(kind, cache, key, old) },
            _ => unsafe { self.time(kind, cache, key, old) },
        }
    }

    unsafe fn read(&mut self, kind: u8, cache: Handle, Text(k, len, key): Text, old: Option<Vec<u8>>) {
        let (hit, mut copies, mut owned) = (found(old.is_some()), Vec::<Vec<u8>>::new(), ptr::null_mut());
        match kind {
            0..3 => {
                let mut buffer = self.draw.buffer(old.as_ref().map(Vec::len));
                let (buf, room, out) = (buffer.start, buffer.room, &raw mut buffer.len);
                let (status, deadline) = match kind {
                    0 => (unsafe { kvcache_get(cache, k, len, buf, room, out) }, Deadline::Keep),
                    1 => (unsafe { kvcache_getdel(cache, k, len, buf, room, out) }, Deadline::At(Some(-1))),
                    _ => {
                        let flags = self.draw.flags(&[0, TIME_UNIX, TIME_KEEP]);
                        let (ms, deadline) = self.draw.ttl(flags, self.now);
                        (unsafe { kvcache_getex(cache, k, len, ms, flags, buf, room, out) }, deadline)
                    }
                };
                if self.went(status, hit) {
                    buffer.assert_holds(old.as_deref().unwrap_or_default());
                    old.inspect(|old| self.store(key, old, deadline));
                } else if status == ERR_BUFFER_TOO_SMALL {
                    assert_eq!(buffer.len, old.unwrap().len());
                }
            }
            3 => {
                let visit = self.draw.or_null(Some(collect as _), None);
                if self.went(unsafe { kvcache_get_borrowed(cache, k, len, visit, context(&mut copies)) }, hit) {
                    assert_eq!(copies, old.as_slice());
                }
            }
            4 => {
                let has_value = self.went(unsafe { kvcache_get_owned(cache, k, len, &mut owned) }, hit) && hit == OK;
                assert_eq!(has_value, !owned.is_null());
                self.held
                    .extend(old.filter(|old| has_value && old.len() < 100_000).map(|old| (mem::take(&mut owned), old)));
                unsafe { kvcache_value_release(owned) };
            }
            5 => _ = self.went(unsafe { kvcache_exists(cache, k, len) }, hit),
            _ => _ = self.went(unsafe { kvcache_touch(cache, k, len) }, hit),
        }
    }

    unsafe fn set(&mut self, kind: u8, cache: Handle, Text(k, len, key): Text, old: Option<Vec<u8>>) {
        let condition = if (8..10).contains(&kind) { self.draw.flags(&[0, NX, XX, IFEQ]) } else { 0 };
        let timing = if (8..12).contains(&kind) { self.draw.flags(&[0, TIME_UNIX, TIME_KEEP]) } else { 0 };
        let (condition, timing) = match kind {
            8..10 => ((condition | timing) & (NX | XX | IFEQ), (condition | timing) & !(NX | XX | IFEQ)),
            _ => (0, timing),
        };
        let errors_so_far = self.draw.errors.len();
        let ttl = if kind == 11 { Arguments::ttl_of_load } else { Arguments::ttl };
        let (value, (ms, deadline)) = (self.draw.value(), ttl(&mut self.draw, timing, self.now));
        let expected = if condition == IFEQ { self.draw.expected() } else { Text(ptr::null(), usize::MAX, &[]) };
        let mut holds = match condition {
            0 => true,
            NX => old.is_none(),
            XX => old.is_some(),
            _ => old.as_ref().is_some_and(|old| old.len() == expected.1 && old == expected.2),
        };
        self.draw.fails_if(condition.count_ones() > 1, ERR_INVALID_ARGUMENT);
        let (Text(v, v_len, _), Text(e, e_len, _), flags) = (value, expected, condition | timing);
        let mut script = Script(value, ms, timing, if kind >= 10 { self.draw.pick(&[OK, OK, OK, 99]) } else { OK });
        self.draw.fails_if(script.3 != OK, ERR_CALLBACK);
        let mut written = if holds { OK } else { UNCHANGED };
        let status = match kind {
            8 => unsafe { kvcache_set_if(cache, k, len, v, v_len, ms, flags, e, e_len) },
            9 => {
                let mut buffer = self.draw.buffer(old.as_ref().map(Vec::len));
                let (buf, room, out) = (buffer.start, buffer.room, &raw mut buffer.len);
                let status = unsafe { kvcache_set_get(cache, k, len, v, v_len, ms, flags, e, e_len, buf, room, out) };
                match &old {
                    Some(old) if status >= OK => buffer.assert_holds(old),
                    _ => assert!(status < OK || buffer.len == usize::MAX),
                }
                status
            }
            10 => {
                let update = self.draw.or_null(Some(answer as _), None);
                unsafe { kvcache_update(cache, k, len, update, context(&mut script)) }
            }
            11 => {
                if old.is_some() {
                    // The loader is not asked.
                    self.draw.errors.truncate(errors_so_far);
                    (holds, written) = (false, OK);
                }
                let (timeout, load) = (self.draw.time(), self.draw.or_null(Some(answer as _), None));
                unsafe { kvcache_get_or_load(cache, k, len, timeout, load, context(&mut script), ptr::null_mut()) }
            }
            12 if !v.is_null() => {
                let fill = self.draw.or_null(Some(fill as _), None);
                unsafe { kvcache_set_in_place(cache, k, len, v_len, ms, fill, context(&mut script)) }
            }
            _ => {
                self.draw.errors.retain(|&error| error != ERR_CALLBACK);
                unsafe { kvcache_set(cache, k, len, v, v_len, ms) }
            }
        };
        if self.went(status, written) && holds {
            self.store(key, value.2, deadline);
        }
    }

    unsafe fn edit(&mut self, kind: u8, cache: Handle, Text(k, len, key): Text, old: Option<Entry>) {
        let hit = found(old.is_some());
        match kind {
            14 | 15 => {
                let (tail, mut new_len) = (self.draw.value(), 0);
                if self.went(unsafe { kvcache_append(cache, k, len, tail.0, tail.1, &mut new_len) }, OK) {
                    let value = [&old.unwrap_or_default().0, tail.2].concat();
                    assert_eq!(new_len, value.len());
                    self.store(key, &value, Deadline::Keep);
                }
            }
            16 | 17 => {
                let (delta, (ms, if_new), mut sum) = (self.draw.time(), self.draw.ttl(0, self.now), 0);
                let text = old.as_ref().map_or("0".into(), |old| String::from_utf8_lossy(&old.0));
                let number = text.parse::<i64>().ok().filter(|number| number.to_string() == text);
                let expected = number.and_then(|number| number.checked_add(delta));
                self.draw.fails_if(expected.is_none(), if number.is_none() { ERR_NOT_INTEGER } else { ERR_OVERFLOW });
                if self.went(unsafe { kvcache_incrby_ex(cache, k, len, delta, ms, &mut sum) }, OK) {
                    assert_eq!(Some(sum), expected);
                    self.store(key, sum.to_string().as_bytes(), if old.is_some() { Deadline::Keep } else { if_new });
                }
            }
            18 => {
                let to = self.draw.key();
                if self.went(unsafe { kvcache_rename(cache, k, len, to.0, to.1) }, hit) {
                    let moved = self.model.remove(key);
                    self.model.extend(moved.map(|entry| (to.2.to_vec(), entry)));
                }
            }
            _ => _ = self.went(unsafe { kvcache_del(cache, k, len) }, hit).then(|| self.model.remove(key)),
        }
    }

    unsafe fn time(&mut self, kind: u8, cache: Handle, Text(k, len, key): Text, old: Option<Entry>) {
        let variant = usize::from(self.draw.byte() % 4);
        let (unit, origin) = ([1, 1000][variant % 2], [self.now, -EPOCH_MS][variant / 2]);
        let before = old.as_ref().map(|old| old.1);
        if kind < 22 {
            let (read, mut time) = ([kvcache_pttl, kvcache_ttl, kvcache_pexpiretime, kvcache_expiretime][variant], 0);
            if self.went(unsafe { read(cache, k, len, &mut time) }, OK) {
                assert_eq!(time, before.map_or(-2, |at| at.map_or(-1, |at| (at - origin + unit / 2) / unit)));
            }
            return;
        }
        let (status, flags, deadline) = if kind == 22 {
            (unsafe { kvcache_persist(cache, k, len) }, XX, None)
        } else {
            let (time, flags) = (self.draw.time(), self.draw.flags(&[0, NX, XX, GT, LT, XX | GT, XX | LT]));
            self.draw.fails_if(![0, NX, XX, GT, LT, XX | GT, XX | LT].contains(&flags), ERR_INVALID_ARGUMENT);
            let deadline = self.draw.deadline(i128::from(time) * i128::from(unit), origin);
            let expire = [kvcache_pexpire, kvcache_expire, kvcache_pexpireat, kvcache_expireat][variant];
            (unsafe { expire(cache, k, len, time, flags) }, flags, Some(deadline))
        };
        let (had, has) = (before.flatten().unwrap_or(i64::MAX), deadline.unwrap_or(i64::MAX));
        let conditions = [(NX, had == i64::MAX), (XX, had < i64::MAX), (GT, has > had), (LT, has < had)];
        let holds = conditions.iter().all(|&(flag, is_so)| is_so || flags & flag == 0);
        if self.went(status, before.map_or(NOT_FOUND, |_| if holds { OK } else { UNCHANGED })) && holds {
            old.inspect(|old| self.store(key, &old.0, Deadline::At(deadline)));
        }
    }

    unsafe fn call_without_key(&mut self, kind: u8, cache: Handle) {
        let count = self.draw.pick(&[0, 1, 2, 15, 16, 17, 33]);
        match kind {
            26 => unsafe { self.get_many(cache, count) },
            27 => unsafe { self.set_many(cache, count) },
            28 if count == 0 => _ = self.went(unsafe { kvcache_flush(cache) }, OK).then(|| self.model.clear()),
            28 => {
                let (name, value) = self.draw.pick(&[
                    (c"maxmemory-policy", c"allkeys-lfu"),
                    (c"maxmemory-policy", c"volatile-ttl"),
                    (c"maxmemory-policy", c"allkeys-lru"),
                    (c"active-expire", c"cycle"),
                    (c"active-expire", c"off"),
                    (c"maxkeys", c"100"),
                ]);
                let given =
                    (self.draw.or_null(name.as_ptr(), ptr::null()), self.draw.or_null(value.as_ptr(), ptr::null()));
                if self.went(unsafe { kvcache_config_set(cache, given.0, given.1) }, OK) {
                    let mut buffer = self.draw.buffer(Some(value.count_bytes() + 1));
                    let status =
                        unsafe { kvcache_config_get(cache, given.0, buffer.start, buffer.room, &mut buffer.len) };
                    self.went(status, OK).then(|| buffer.assert_holds(value.to_bytes_with_nul()));
                }
            }
            29 => {
                let (mut cursor, mut keys) = (self.draw.time() as u64, Vec::<Vec<u8>>::new());
                let len = usize::from(self.draw.byte() % 16).min(self.draw.bytes.len());
                let (glob, count) = (self.draw.bytes.bytes(len).unwrap(), self.draw.pick(&[count, usize::MAX]));
                self.draw.fails_if(count == 0, ERR_INVALID_ARGUMENT);
                let (at, visit) =
                    (self.draw.or_null(&raw mut cursor, ptr::null_mut()), self.draw.or_null(Some(collect as _), None));
                self.went(unsafe { kvcache_scan(cache, at, glob.as_ptr(), len, count, visit, context(&mut keys)) }, OK);
                assert!(keys.iter().all(|key| self.model.contains_key(key)));
            }
            30 => {
                let budget_us = self.draw.pick(&[0, 100, u64::MAX]);
                self.went(unsafe { kvcache_tick(cache, budget_us, ptr::null_mut()) }, OK);
            }
            _ => {
                self.draw.errors.clear();
                self.now += self.draw.pick(&[1, 1, 10, 100, 1000, 100_000]);
                NOW.store(self.now, Relaxed);
                self.model.retain(|_, (_, deadline)| deadline.is_none_or(|deadline| deadline >= self.now));
            }
        }
    }

    unsafe fn get_many(&mut self, cache: Handle, count: usize) {
        let (errors, mut lookups, mut expected) = (mem::take(&mut self.draw.errors), Vec::new(), Vec::new());
        for _ in 0..count {
            let Text(key, key_len, bytes) = self.draw.key();
            let value = self.model.get(bytes).map(|entry| entry.0.clone());
            let buffer = self.draw.buffer(value.as_ref().map(Vec::len));
            lookups.push(Lookup { key, key_len, buf: buffer.start, buf_len: buffer.room, value_len: 1, status: 99 });
            expected.push((value, buffer, mem::take(&mut self.draw.errors)));
        }
        self.draw.errors = errors;
        if self.went(unsafe { kvcache_get_many(cache, lookups.as_mut_ptr(), count) }, OK) {
            for (lookup, (value, mut buffer, errors)) in lookups.iter().zip(expected) {
                (self.draw.errors, buffer.len) = (errors, lookup.value_len);
                self.went(lookup.status, found(value.is_some()))
                    .then(|| buffer.assert_holds(&value.unwrap_or_default()));
            }
        }
    }

    unsafe fn set_many(&mut self, cache: Handle, count: usize) {
        let (errors, mut writes, mut expected) = (mem::take(&mut self.draw.errors), Vec::new(), Vec::new());
        for _ in 0..count {
            let (key, value, (ttl_ms, deadline)) = (self.draw.key(), self.draw.value(), self.draw.ttl(0, self.now));
            writes.push(Write { key: key.0, key_len: key.1, value: value.0, value_len: value.1, ttl_ms, status: 99 });
            expected.push((key.2, value.2, deadline, mem::take(&mut self.draw.errors)));
        }
        self.draw.errors = errors;
        if self.went(unsafe { kvcache_set_many(cache, writes.as_mut_ptr(), count) }, OK) {
            for (write, (key, value, deadline, errors)) in writes.iter().zip(expected) {
                self.draw.errors = errors;
                self.went(write.status, OK).then(|| self.store(key, value, deadline));
            }
        }
    }

    /// With options of any size. False unless they were accepted, with the clock.
    unsafe fn open(&mut self) -> bool {
        const KNOWN: usize = 6;
        let mut options = [0; 128];
        let size = self.draw.pick(&[48, 48, 48, 56, 1024, 0, 7, 8, 32, 40, 44, 1032, usize::MAX]);
        (options[0], options[4], options[5]) =
            (size, monotonic_ms as *const () as usize, unix_ms as *const () as usize);
        options[KNOWN] = usize::from(self.draw.byte() == u8::MAX);
        let is_size = (1..=1024).contains(&size) && size.is_multiple_of(8);
        self.draw.fails_if(!is_size || size == 40 || (size > 8 * KNOWN && options[KNOWN] != 0), ERR_INVALID_ARGUMENT);
        // No key can go idle within a run, but each has the longer layout.
        let layout = self.draw.pick(&["", "value-alignment 16", "value-alignment 64", "time-to-idle 1000000000"]);
        let config = CString::new(format!("maintenance manual; hash-seed 1; {layout}")).unwrap();
        let status = unsafe { kvcache_open_with(config.as_ptr(), options.as_ptr(), &mut self.cache) };
        assert_eq!(self.went(status, OK), !self.cache.is_null());
        status == OK && size >= 8 * KNOWN
    }

    unsafe fn assert_equal_to_model(&mut self) {
        let (mut keys, mut values, mut cursor) = (Vec::<Vec<u8>>::new(), Vec::<Vec<u8>>::new(), 0);
        while unsafe { kvcache_scan(self.cache, &mut cursor, ptr::null(), 0, 9, Some(collect), context(&mut keys)) }
            == OK
            && cursor != 0
        {}
        keys.sort();
        for key in &keys {
            unsafe { kvcache_get_borrowed(self.cache, key.as_ptr(), key.len(), Some(collect), context(&mut values)) };
        }
        assert!(keys.iter().eq(self.model.keys()) && values.iter().eq(self.model.values().map(|entry| &entry.0)));
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    NOW.store(0, Relaxed);
    let draw = Arguments { bytes: libfuzzer_sys::arbitrary::Unstructured::new(bytes), errors: Vec::new() };
    let mut run = Run { draw, cache: ptr::null_mut(), now: 0, model: BTreeMap::new(), held: Vec::new() };
    // SAFETY: here and in all that this calls, `Arguments` draws only pointers that are NULL or valid
    // for what the library may touch, and the handle is open until the end.
    unsafe {
        if run.open() {
            for _ in 0..MOST_CALLS {
                if !run.draw.bytes.is_empty() {
                    run.call();
                }
            }
            run.assert_equal_to_model();
        }
        kvcache_close(run.cache);
        for (value, bytes) in run.held {
            assert_eq!(slice::from_raw_parts(kvcache_value_data(value), kvcache_value_len(value)), bytes);
            kvcache_value_release(value);
        }
    }
});
