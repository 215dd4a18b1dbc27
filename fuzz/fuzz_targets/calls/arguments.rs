//! Draws arguments from the fuzzer's bytes, and notes the errors that they call for.

use std::ptr;

use libfuzzer_sys::arbitrary::Unstructured;

use crate::api::*;

/// The wall clock when the monotonic one reads zero.
pub const EPOCH_MS: i64 = 1_800_000_000_000;
const MAX_KEY_LEN: usize = 65_535;
/// Lengths that have to be refused before a byte is read.
const ABSURD: [usize; 5] = [(512 << 20) + 1, 1 << 32, 1 << 48, isize::MAX as usize + 1, usize::MAX];

static FILLER: [u8; 70_000] = [b'x'; _];

/// A pointer and a length, and the bytes if they can be read.
#[derive(Clone, Copy)]
pub struct Text(pub Bytes, pub usize, pub &'static [u8]);

/// A caller's buffer: NULL, or with at least as much room as it claims or as any value needs.
pub struct Buffer {
    pub start: *mut u8,
    pub room: usize,
    pub len: usize,
    bytes: Vec<u8>,
}

impl Buffer {
    const UNTOUCHED: u8 = 0xa5;

    pub fn assert_holds(&self, value: &[u8]) {
        assert!(self.len == value.len() && self.bytes.starts_with(value));
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        assert!(self.bytes.iter().skip(self.room).all(|&byte| byte == Self::UNTOUCHED), "written past the end");
    }
}

/// What a write does to its key's deadline, on the monotonic clock.
#[derive(Clone, Copy)]
pub enum Deadline {
    At(Option<i64>),
    Keep,
}

pub struct Arguments<'d> {
    pub bytes: Unstructured<'d>,
    /// The next call has to fail with one of these, if there are any.
    pub errors: Vec<i32>,
}

impl Arguments<'_> {
    pub fn byte(&mut self) -> u8 {
        self.bytes.arbitrary().unwrap_or(0)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }

    pub fn fails_if(&mut self, is_so: bool, error: i32) {
        self.errors.extend(is_so.then_some(error));
    }

    /// `valid`, or now and then a NULL where one is not allowed.
    pub fn or_null<T>(&mut self, valid: T, null: T) -> T {
        let is_null = self.byte() == u8::MAX;
        self.fails_if(is_null, ERR_NULL);
        if is_null { null } else { valid }
    }

    /// `too_long` is the error for a length above `max`, if the call has one.
    fn text(&mut self, words: &[&'static str], lens: &[usize], max: usize, too_long: Option<i32>) -> Text {
        let of = |bytes: &'static [u8]| Text(bytes.as_ptr(), bytes.len(), bytes);
        let text = match self.byte() {
            ..200 => of(self.pick(words).as_bytes()),
            200..240 => of(&FILLER[..self.pick(lens)]),
            240..250 => Text(FILLER.as_ptr(), self.pick(&ABSURD), &FILLER),
            _ => Text(ptr::null(), self.pick(&[0, 0, 1, usize::MAX]), &[]),
        };
        self.fails_if(text.0.is_null() && text.1 > 0, ERR_NULL);
        self.errors.extend(too_long.filter(|_| text.1 > max));
        text
    }

    pub fn key(&mut self) -> Text {
        let lens = [15, 16, 17, 300, MAX_KEY_LEN, MAX_KEY_LEN + 1];
        self.text(&["a", "b", "", "a\0", "counter"], &lens, MAX_KEY_LEN, Some(ERR_KEY_TOO_LARGE))
    }

    const VALUES: [&'static str; 9] =
        ["", "0", "7", "-3", "+1", "01", "text", "9223372036854775807", "-9223372036854775808"];
    const VALUE_LENS: [usize; 12] = [1, 8, 15, 16, 31, 33, 64, 65, 129, 4096, 14_400, 69_999];

    pub fn value(&mut self) -> Text {
        self.text(&Self::VALUES, &Self::VALUE_LENS, FILLER.len(), Some(ERR_VALUE_TOO_LARGE))
    }

    /// A value to compare with, which may be of any length.
    pub fn expected(&mut self) -> Text {
        self.text(&Self::VALUES, &Self::VALUE_LENS, 0, None)
    }

    /// `needed` is the length of what the call will copy, if anything.
    pub fn buffer(&mut self, needed: Option<usize>) -> Buffer {
        let len = needed.unwrap_or(0);
        let room = self.pick(&[len, len + 9, len + 100, len.saturating_sub(1), 0, 1 << 40, usize::MAX]);
        let mut bytes = vec![Buffer::UNTOUCHED; len + 200];
        let start = if self.byte() < 250 { bytes.as_mut_ptr() } else { ptr::null_mut() };
        self.fails_if(start.is_null() && room > 0, ERR_NULL);
        self.fails_if(room < len, ERR_BUFFER_TOO_SMALL);
        Buffer { start, room, len: usize::MAX - 1, bytes }
    }

    pub fn flags(&mut self, usual: &[u32]) -> u32 {
        if self.byte() < 230 {
            self.pick(usual)
        } else {
            self.bytes.arbitrary::<u32>().unwrap_or(0) >> (self.byte() % 32)
        }
    }

    pub fn time(&mut self) -> i64 {
        let small = i64::from(self.byte());
        let unix = [EPOCH_MS + small, EPOCH_MS / 1000 + small];
        let hostile = [-small, i64::MIN, i64::MIN / 1000, i64::MAX - 1, i64::MAX / 1000, 1 << 32, 1 << 50];
        match self.byte() {
            ..80 => NO_TTL,
            80..160 => small,
            160..220 => self.pick(&unix),
            _ => self.pick(&hostile),
        }
    }

    /// The deadline of a time in milliseconds from `origin`. No time that is drawn lies near the limit.
    pub fn deadline(&mut self, ms: i128, origin: i64) -> i64 {
        const END_OF_9999: i128 = 253_402_300_799_999;
        let is_unix_time = origin == -EPOCH_MS && ms <= i64::MAX.into();
        let deadline = if is_unix_time { ms.min(END_OF_9999) } else { ms } + i128::from(origin);
        self.fails_if(deadline > 1 << 48 || ms < i64::MIN.into(), ERR_TIME_RANGE);
        deadline.clamp(-1, 1 << 48) as i64
    }

    /// A write's time, for these KVCACHE_TIME_ flags.
    pub fn ttl(&mut self, flags: u32, now: i64) -> (i64, Deadline) {
        let ms = self.time();
        self.fails_if(
            ![0, TIME_UNIX, TIME_KEEP].contains(&flags) || (flags == TIME_KEEP && ms != NO_TTL),
            ERR_INVALID_ARGUMENT,
        );
        self.fails_if(ms <= 0, ERR_INVALID_TTL);
        let origin = if flags == TIME_UNIX { -EPOCH_MS } else { now };
        let deadline = (ms != NO_TTL).then(|| self.deadline(ms.into(), origin));
        (ms, if flags == TIME_KEEP { Deadline::Keep } else { Deadline::At(deadline) })
    }

    /// A loader's may be any time: its value is not stored if that has passed, and kept for good if it is too far off.
    pub fn ttl_of_load(&mut self, flags: u32, now: i64) -> (i64, Deadline) {
        let earlier = self.errors.len();
        let (ms, deadline) = self.ttl(flags, now);
        let errors = self.errors.split_off(earlier);
        self.fails_if(errors.contains(&ERR_INVALID_ARGUMENT), ERR_INVALID_ARGUMENT);
        match ms {
            ..=0 => (ms, Deadline::At(Some(-1))),
            _ if errors.contains(&ERR_TIME_RANGE) => (ms, Deadline::At(None)),
            _ => (ms, deadline),
        }
    }
}
