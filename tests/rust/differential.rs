//! Random commands, through the C API and to a real Valkey, must get the same replies.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::time::SystemTime;

use fastrand::Rng;

use crate::support::ms;
use crate::support::valkey::{NIL, Server};

type Handle = *mut c_void;
type Bytes = *const u8;

unsafe extern "C" {
    fn kvcache_open(config: Bytes, cache: *mut Handle) -> i32;
    fn kvcache_close(cache: Handle);
    fn kvcache_flush(cache: Handle) -> i32;
    fn kvcache_set_if(
        c: Handle,
        k: Bytes,
        kl: usize,
        v: Bytes,
        vl: usize,
        ms: i64,
        flags: u32,
        e: Bytes,
        el: usize,
    ) -> i32;
    fn kvcache_set_get(
        c: Handle,
        k: Bytes,
        kl: usize,
        v: Bytes,
        vl: usize,
        ms: i64,
        flags: u32,
        e: Bytes,
        el: usize,
        buf: *mut u8,
        room: usize,
        len: *mut usize,
    ) -> i32;
    fn kvcache_get(c: Handle, k: Bytes, kl: usize, buf: *mut u8, room: usize, len: *mut usize) -> i32;
    fn kvcache_getdel(c: Handle, k: Bytes, kl: usize, buf: *mut u8, room: usize, len: *mut usize) -> i32;
    fn kvcache_getex(
        c: Handle,
        k: Bytes,
        kl: usize,
        ms: i64,
        flags: u32,
        buf: *mut u8,
        room: usize,
        len: *mut usize,
    ) -> i32;
    fn kvcache_append(c: Handle, k: Bytes, kl: usize, v: Bytes, vl: usize, len: *mut usize) -> i32;
    fn kvcache_incrby(c: Handle, k: Bytes, kl: usize, delta: i64, sum: *mut i64) -> i32;
    fn kvcache_rename(c: Handle, k: Bytes, kl: usize, to: Bytes, tl: usize) -> i32;
    fn kvcache_del(c: Handle, k: Bytes, kl: usize) -> i32;
    fn kvcache_exists(c: Handle, k: Bytes, kl: usize) -> i32;
    fn kvcache_touch(c: Handle, k: Bytes, kl: usize) -> i32;
    fn kvcache_persist(c: Handle, k: Bytes, kl: usize) -> i32;
    fn kvcache_expire(c: Handle, k: Bytes, kl: usize, time: i64, flags: u32) -> i32;
    fn kvcache_pexpire(c: Handle, k: Bytes, kl: usize, time: i64, flags: u32) -> i32;
    fn kvcache_expireat(c: Handle, k: Bytes, kl: usize, time: i64, flags: u32) -> i32;
    fn kvcache_pexpireat(c: Handle, k: Bytes, kl: usize, time: i64, flags: u32) -> i32;
    fn kvcache_ttl(c: Handle, k: Bytes, kl: usize, time: *mut i64) -> i32;
    fn kvcache_pttl(c: Handle, k: Bytes, kl: usize, time: *mut i64) -> i32;
    fn kvcache_expiretime(c: Handle, k: Bytes, kl: usize, time: *mut i64) -> i32;
    fn kvcache_pexpiretime(c: Handle, k: Bytes, kl: usize, time: *mut i64) -> i32;
    fn kvcache_dbsize(c: Handle, keys: *mut u64) -> i32;
    fn kvcache_stat(c: Handle, name: Bytes, value: *mut u64) -> i32;
}

type KeyCall = unsafe extern "C" fn(Handle, Bytes, usize) -> i32;
type ExpireCall = unsafe extern "C" fn(Handle, Bytes, usize, i64, u32) -> i32;
type TtlCall = unsafe extern "C" fn(Handle, Bytes, usize, *mut i64) -> i32;

const KEYS: [&str; 6] = ["", "a", "b", "counter", "a key with spaces", "ключ"];
const VALUES: [&str; 15] = [
    "",
    "0",
    "7",
    "-3",
    "+1",
    "01",
    "-0",
    "1.0",
    " 1",
    "text",
    "9223372036854775807",
    "-9223372036854775808",
    LONG,
    LONG,
    LONG,
];
const LONG: &str =
    "long enough to be compressed, and long enough to be compressed, and long enough to be compressed, too";

const NO_TTL: i64 = i64::MAX;
/// The two clocks are read at different moments, so relative times are whole multiples of this.
const GRAIN_MS: i64 = 1_000_000;

struct Duel {
    cache: Handle,
    server: Server,
    random: Rng,
    /// The Unix time of the start, in whole seconds' worth of milliseconds.
    start_ms: i64,
    grains_used: i64,
}

fn reply(status: i32, success: impl FnOnce() -> String, otherwise: &str) -> String {
    match status {
        ..0 => "-ERR".into(),
        0 => success(),
        _ => otherwise.into(),
    }
}

fn yes_or_no(status: i32) -> String {
    reply(status, || ":1".into(), ":0")
}

/// The reply of a call that copies a value out.
fn value(call: impl FnOnce(*mut u8, usize, *mut usize) -> i32) -> String {
    let (mut buffer, mut len) = ([0; 4096], 0);
    let status = call(buffer.as_mut_ptr(), buffer.len(), &raw mut len);
    reply(status, || buffer.get(..len).map_or(NIL.into(), |value| String::from_utf8_lossy(value).into()), NIL)
}

impl Duel {
    fn ask(&mut self, words: &[&str]) -> String {
        let words: Vec<_> = words.iter().map(|word| word.as_bytes()).collect();
        let reply = String::from_utf8(self.server.call(&words).remove(0)).unwrap();
        if reply.starts_with("-ERR") { "-ERR".into() } else { reply }
    }

    #[track_caller]
    fn agree(&mut self, words: &[&str], ours: String) {
        assert_eq!(ours, self.ask(words), "{words:?}");
    }

    /// A time in milliseconds: mostly far off, sometimes past, zero or overflowing.
    fn time(&mut self, is_absolute: bool) -> i64 {
        self.grains_used += 1;
        match self.random.u8(..12) {
            0 => *self.random.choice(&[0, -1000, i64::MIN]).unwrap(),
            1 if is_absolute => self.start_ms - GRAIN_MS,
            1 => i64::MAX - 1,
            // Few enough to tie, which is where GT and LT are strict.
            _ if is_absolute => {
                self.start_ms + self.random.i64(1..5) * 50_000 * GRAIN_MS + GRAIN_MS / 2 + self.random.i64(0..2) * 499
            }
            // Never the same twice, since two of those would differ by the clocks alone.
            _ => (self.random.i64(0..3) * 100_000 + self.grains_used) * GRAIN_MS,
        }
    }

    /// The time and flags of a SET or GETEX, and its words. `unchanged` is how the command says to keep the TTL.
    fn lifetime(&mut self, never: &[&str], unchanged: &[&str]) -> (i64, u32, Vec<String>) {
        let words = |words: &[&str]| words.iter().map(|&word| word.to_owned()).collect();
        match self.random.u8(..4) {
            0 => (NO_TTL, 0, words(never)),
            1 => (NO_TTL, 32, words(unchanged)),
            kind => {
                let time = self.time(kind == 3);
                (
                    time,
                    if kind == 3 { 16 } else { 0 },
                    words(&[if kind == 3 { "PXAT" } else { "PX" }, &time.to_string()]),
                )
            }
        }
    }

    /// # Safety
    ///
    /// `self.cache` is open.
    #[allow(unsafe_op_in_unsafe_fn)]
    unsafe fn step(&mut self) {
        let [key, other] = [(); 2].map(|()| self.random.choice(KEYS).unwrap());
        let [text, expected] = [(); 2].map(|()| self.random.choice(VALUES).unwrap());
        let (c, k, kl, v, vl) = (self.cache, key.as_ptr(), key.len(), text.as_ptr(), text.len());
        match self.random.u32(..1000) {
            0 => self.agree(&["FLUSHALL"], reply(kvcache_flush(c), || "+OK".into(), "")),
            1..=4 => {
                self.agree(&["PEXPIRE", key, "1"], yes_or_no(kvcache_pexpire(c, k, kl, 1, 0)));
                std::thread::sleep(ms(4));
            }
            5..300 => {
                let (time, flags, lifetime) = self.lifetime(&[], &["KEEPTTL"]);
                let conditions = [
                    (0, vec![]),
                    (0, vec![]),
                    (1, vec!["NX"]),
                    (2, vec!["XX"]),
                    (3, vec!["NX", "XX"]),
                    (4, vec!["IFEQ", expected]),
                ];
                let (condition, more) = self.random.choice(conditions).unwrap();
                let mut words: Vec<_> =
                    ["SET", key, text].into_iter().chain(more).chain(lifetime.iter().map(|word| &**word)).collect();
                let (flags, e, el) = (flags | condition, expected.as_ptr(), expected.len());
                let ours = if self.random.bool() {
                    reply(kvcache_set_if(c, k, kl, v, vl, time, flags, e, el), || "+OK".into(), NIL)
                } else {
                    words.push("GET");
                    value(|buf, room, len| kvcache_set_get(c, k, kl, v, vl, time, flags, e, el, buf, room, len).min(0))
                };
                self.agree(&words, ours);
            }
            300..380 => {
                let (time, flags, lifetime) = self.lifetime(&["PERSIST"], &[]);
                let words: Vec<_> = ["GETEX", key].into_iter().chain(lifetime.iter().map(|word| &**word)).collect();
                self.agree(&words, value(|buf, room, len| kvcache_getex(c, k, kl, time, flags, buf, room, len)));
            }
            380..400 => self.agree(&["GETDEL", key], value(|buf, room, len| kvcache_getdel(c, k, kl, buf, room, len))),
            400..440 => {
                let mut len = 0;
                self.agree(
                    &["APPEND", key, text],
                    reply(kvcache_append(c, k, kl, v, vl, &mut len), || format!(":{len}"), ""),
                );
            }
            440..540 => {
                let (delta, mut sum) = (self.random.choice([1, -1, 0, 1000, i64::MAX, i64::MIN]).unwrap(), 0);
                let ours = reply(kvcache_incrby(c, k, kl, delta, &mut sum), || format!(":{sum}"), "");
                self.agree(&["INCRBY", key, &delta.to_string()], ours);
            }
            540..600 => {
                let ours = reply(kvcache_rename(c, k, kl, other.as_ptr(), other.len()), || "+OK".into(), "-ERR");
                self.agree(&["RENAME", key, other], ours);
            }
            600..720 => {
                let calls: [(_, KeyCall); 4] = [
                    ("DEL", kvcache_del),
                    ("EXISTS", kvcache_exists),
                    ("TOUCH", kvcache_touch),
                    ("PERSIST", kvcache_persist),
                ];
                let (name, call) = self.random.choice(calls).unwrap();
                self.agree(&[name, key], yes_or_no(call(c, k, kl)));
            }
            _ => {
                let calls: [(_, ExpireCall); 4] = [
                    ("EXPIRE", kvcache_expire),
                    ("PEXPIRE", kvcache_pexpire),
                    ("EXPIREAT", kvcache_expireat),
                    ("PEXPIREAT", kvcache_pexpireat),
                ];
                let (name, call) = self.random.choice(calls).unwrap();
                let time = self.time(name.ends_with("AT"));
                let time = if name.starts_with('P') || time.unsigned_abs() > 1 << 62 { time } else { time / 1000 };
                let flags = self.random.u32(..16) & self.random.u32(..16);
                let options = ["NX", "XX", "GT", "LT"].into_iter().zip(0..).filter(|(_, bit)| flags >> bit & 1 == 1);
                let digits = time.to_string();
                let words: Vec<_> = [name, key, &digits].into_iter().chain(options.map(|(word, _)| word)).collect();
                self.agree(&words, yes_or_no(call(c, k, kl, time, flags)));
            }
        }
        self.compare(other);
    }

    /// # Safety
    ///
    /// `self.cache` is open.
    #[allow(unsafe_op_in_unsafe_fn)]
    unsafe fn compare(&mut self, key: &str) {
        let (c, k, kl) = (self.cache, key.as_ptr(), key.len());
        self.agree(&["GET", key], value(|buf, room, len| kvcache_get(c, k, kl, buf, room, len)));
        let calls: [(_, TtlCall); 4] = [
            ("TTL", kvcache_ttl),
            ("PTTL", kvcache_pttl),
            ("EXPIRETIME", kvcache_expiretime),
            ("PEXPIRETIME", kvcache_pexpiretime),
        ];
        let ((name, call), mut ours) = (self.random.choice(calls).unwrap(), 0);
        assert_eq!(call(c, k, kl, &mut ours), 0);
        let theirs: i64 = self.ask(&[name, key])[1..].parse().unwrap();
        let unit = if name.starts_with('P') { 1 } else { 1000 };
        let was_absolute = name.ends_with("TIME") && (theirs * unit - self.start_ms) % GRAIN_MS >= GRAIN_MS / 2;
        let tolerance = if theirs < 0 || was_absolute { 0 } else { 10_000 / unit };
        assert!((ours - theirs).abs() <= tolerance, "{name} {key}: {ours}, and Valkey {theirs}");
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn random_commands_get_valkeys_replies_values_and_ttls() {
    fight(c"", 0..0);
}

#[cfg(feature = "compression")]
#[test]
#[ignore = "needs valkey-server"]
fn so_do_those_on_compressed_values() {
    let decompressions = fight(c"maxmemory 4mb; maxmemory-policy noeviction; compression yes", 0..600);
    assert!(decompressions > 300, "{decompressions}");
}

/// The `ballast` is keys that only the cache has, to keep it short of room. Returns how many compressed values were read.
fn fight(settings: &CStr, ballast: std::ops::Range<u32>) -> u64 {
    let start_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 * 1000;
    let mut duel = Duel {
        cache: ptr::null_mut(),
        server: Server::start(None),
        random: Rng::with_seed(1),
        start_ms,
        grains_used: 0,
    };
    // SAFETY: each pointer is to a live value or comes with its length, and the cache is open in between.
    unsafe {
        assert_eq!(kvcache_open(settings.as_ptr().cast(), &mut duel.cache), 0);
        let (cache, load) = (duel.cache, [0; 10_000]);
        let set =
            |key: [u8; 4]| kvcache_set_if(cache, key.as_ptr(), 4, load.as_ptr(), load.len(), NO_TTL, 0, ptr::null(), 0);
        for _ in 0..800 {
            assert!(ballast.clone().all(|id| set(id.to_le_bytes()) == 0));
            (0..50).for_each(|_| duel.step());
        }
        ballast.for_each(|id| _ = kvcache_del(cache, id.to_le_bytes().as_ptr(), 4));
        KEYS.into_iter().for_each(|key| duel.compare(key));
        let mut figure = 0;
        duel.agree(&["DBSIZE"], reply(kvcache_dbsize(duel.cache, &mut figure), || format!(":{figure}"), ""));
        let info = duel.ask(&["INFO", "stats"]);
        for name in [c"keyspace_hits", c"keyspace_misses"] {
            kvcache_stat(duel.cache, name.as_ptr().cast(), &mut figure);
            assert!(info.contains(&format!("{}:{figure}\r", name.to_str().unwrap())), "{name:?} is {figure}; {info}");
        }
        kvcache_stat(duel.cache, c"decompressions".as_ptr().cast(), &mut figure);
        kvcache_close(duel.cache);
        figure
    }
}
