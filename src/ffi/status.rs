//! Status codes, and the message behind the last error.

use std::cell::Cell;
use std::ffi::c_char;
use std::fmt::Display;

use crate::base::fallible::StackText;
use crate::{Error, Outcome, RemoteFault};

/// What a call came to. Negative values are errors; `kvcache_last_error` then names the cause.
pub type kvcache_status_t = i32;

/// Success.
pub const KVCACHE_OK: kvcache_status_t = 0;
/// There is no such key.
pub const KVCACHE_NOT_FOUND: kvcache_status_t = 1;
/// A condition did not hold, so nothing was done.
pub const KVCACHE_UNCHANGED: kvcache_status_t = 2;
/// The caller is the one to load the key.
pub const KVCACHE_MUST_LOAD: kvcache_status_t = 3;
/// Another caller is loading the key, and the callback will get the answer.
pub const KVCACHE_JOINED: kvcache_status_t = 4;
/// The load was given up, so whoever joined it has to begin again.
pub const KVCACHE_ABANDONED: kvcache_status_t = 5;
/// A pointer that is needed is NULL.
pub const KVCACHE_ERR_NULL: kvcache_status_t = -1;
/// The key is longer than 65,535 bytes.
pub const KVCACHE_ERR_KEY_TOO_LARGE: kvcache_status_t = -2;
/// The value is longer than a third of maxmemory, or than 512 MiB.
pub const KVCACHE_ERR_VALUE_TOO_LARGE: kvcache_status_t = -3;
/// A write's TTL or deadline is zero or less.
pub const KVCACHE_ERR_INVALID_TTL: kvcache_status_t = -4;
/// The buffer is too short. The length needed has been stored.
pub const KVCACHE_ERR_BUFFER_TOO_SMALL: kvcache_status_t = -5;
/// There is no setting of this name.
pub const KVCACHE_ERR_UNKNOWN_SETTING: kvcache_status_t = -6;
/// The setting cannot take this value, or cannot change on an open cache.
pub const KVCACHE_ERR_INVALID_SETTING: kvcache_status_t = -7;
/// The system did not provide memory or a thread.
pub const KVCACHE_ERR_NO_MEMORY: kvcache_status_t = -8;
/// The cache is at maxmemory or maxkeys, and its policy has nothing to evict.
pub const KVCACHE_ERR_FULL: kvcache_status_t = -9;
/// Values that callers still hold take the room that the write needs.
pub const KVCACHE_ERR_MEMORY_HELD: kvcache_status_t = -10;
/// The addresses that the limit needs cannot be reserved.
pub const KVCACHE_ERR_ADDRESS_SPACE: kvcache_status_t = -11;
/// A time overflows, or is more than about 8,900 years away.
pub const KVCACHE_ERR_TIME_RANGE: kvcache_status_t = -12;
/// The value is not a 64-bit integer in canonical decimal form.
pub const KVCACHE_ERR_NOT_INTEGER: kvcache_status_t = -13;
/// The sum does not fit 64 bits.
pub const KVCACHE_ERR_OVERFLOW: kvcache_status_t = -14;
/// The eviction policy does not keep the figure asked for.
pub const KVCACHE_ERR_NOT_TRACKED: kvcache_status_t = -15;
/// There is no statistic of this name.
pub const KVCACHE_ERR_UNKNOWN_STAT: kvcache_status_t = -16;
/// Flags conflict, or another argument makes no sense.
pub const KVCACHE_ERR_INVALID_ARGUMENT: kvcache_status_t = -17;
/// A callback called the cache in a way that could never finish.
pub const KVCACHE_ERR_REENTRANT: kvcache_status_t = -18;
/// The cache was opened by the parent of this forked process.
pub const KVCACHE_ERR_FORKED: kvcache_status_t = -19;
/// A fault in the library itself.
pub const KVCACHE_ERR_INTERNAL: kvcache_status_t = -20;
/// Another caller's load of the key did not finish in time.
pub const KVCACHE_ERR_TIMEOUT: kvcache_status_t = -21;
/// The caller's own callback returned a failure, or the loader that the caller waited for did.
pub const KVCACHE_ERR_CALLBACK: kvcache_status_t = -22;
/// Other writes kept changing the key under an update.
pub const KVCACHE_ERR_CONTENDED: kvcache_status_t = -23;
/// A file or a stream could not be opened, read or written.
pub const KVCACHE_ERR_IO: kvcache_status_t = -30;
/// A snapshot, log or feed is cut short or damaged. The message gives the offset.
pub const KVCACHE_ERR_DAMAGED: kvcache_status_t = -31;
/// A file is not a snapshot or a log, or is of a later version.
pub const KVCACHE_ERR_UNSUPPORTED_FORMAT: kvcache_status_t = -32;
/// An open cache has this file as its log or its dbfilename.
pub const KVCACHE_ERR_LOG_IN_USE: kvcache_status_t = -33;
/// The write was refused, because the log's disk is full, failing or stalled.
pub const KVCACHE_ERR_LOG_UNAVAILABLE: kvcache_status_t = -34;
/// Unlike with other errors, the change may have been made: a disk or a server failed after it.
pub const KVCACHE_ERR_OUTCOME_UNKNOWN: kvcache_status_t = -35;
/// The cache is a replica, and takes no writes of its own.
pub const KVCACHE_ERR_READ_ONLY: kvcache_status_t = -36;
/// The feed is over, and the replica has to start again.
pub const KVCACHE_ERR_FEED_ENDED: kvcache_status_t = -37;
/// The URL cannot be read.
pub const KVCACHE_ERR_NEAR_URL: kvcache_status_t = -40;
/// The password is wrong or missing, or the user may not use a command or a key.
pub const KVCACHE_ERR_NEAR_ACCESS_DENIED: kvcache_status_t = -41;
/// The server has no client tracking.
pub const KVCACHE_ERR_NEAR_NO_TRACKING: kvcache_status_t = -42;
/// The key on the server is not a string.
pub const KVCACHE_ERR_NEAR_WRONG_TYPE: kvcache_status_t = -43;
/// The server cannot be reached, or cannot serve for now.
pub const KVCACHE_ERR_NEAR_UNAVAILABLE: kvcache_status_t = -44;
/// The server did not answer within near-timeout.
pub const KVCACHE_ERR_NEAR_TIMEOUT: kvcache_status_t = -45;
/// The TLS handshake failed, as it does if the server's certificate cannot be verified.
pub const KVCACHE_ERR_NEAR_TLS: kvcache_status_t = -46;
/// The server refused the command for another reason, such as its own maxmemory.
pub const KVCACHE_ERR_NEAR_REFUSED: kvcache_status_t = -47;
/// The dashboard cannot listen on its address.
pub const KVCACHE_ERR_LISTEN: kvcache_status_t = -50;

fn code_of(error: &Error) -> kvcache_status_t {
    match error {
        Error::NullArgument(_) => KVCACHE_ERR_NULL,
        Error::KeyTooLarge { .. } => KVCACHE_ERR_KEY_TOO_LARGE,
        Error::ValueTooLarge { .. } => KVCACHE_ERR_VALUE_TOO_LARGE,
        Error::InvalidTtl { .. } => KVCACHE_ERR_INVALID_TTL,
        Error::BufferTooSmall { .. } => KVCACHE_ERR_BUFFER_TOO_SMALL,
        Error::UnknownSetting(_) => KVCACHE_ERR_UNKNOWN_SETTING,
        Error::InvalidSetting(_) => KVCACHE_ERR_INVALID_SETTING,
        Error::AllocationFailed(_) => KVCACHE_ERR_NO_MEMORY,
        Error::Full { .. } => KVCACHE_ERR_FULL,
        Error::MemoryHeld { .. } => KVCACHE_ERR_MEMORY_HELD,
        Error::AddressSpace { .. } => KVCACHE_ERR_ADDRESS_SPACE,
        Error::TimeOutOfRange => KVCACHE_ERR_TIME_RANGE,
        Error::NotAnInteger => KVCACHE_ERR_NOT_INTEGER,
        Error::IntegerOverflow => KVCACHE_ERR_OVERFLOW,
        Error::NotTracked { .. } => KVCACHE_ERR_NOT_TRACKED,
        Error::UnknownStatistic(_) => KVCACHE_ERR_UNKNOWN_STAT,
        Error::InvalidArgument(_) | Error::Codec(_) => KVCACHE_ERR_INVALID_ARGUMENT,
        Error::Reentrant(_) => KVCACHE_ERR_REENTRANT,
        Error::Listen(_) => KVCACHE_ERR_LISTEN,
        Error::LoadTimedOut => KVCACHE_ERR_TIMEOUT,
        Error::CallbackFailed { .. } | Error::LoadFailed(_) => KVCACHE_ERR_CALLBACK,
        Error::Contended => KVCACHE_ERR_CONTENDED,
        Error::Remote { fault, .. } => match fault {
            RemoteFault::InvalidUrl => KVCACHE_ERR_NEAR_URL,
            RemoteFault::AccessDenied => KVCACHE_ERR_NEAR_ACCESS_DENIED,
            RemoteFault::NoTracking => KVCACHE_ERR_NEAR_NO_TRACKING,
            RemoteFault::WrongType => KVCACHE_ERR_NEAR_WRONG_TYPE,
            RemoteFault::Unavailable => KVCACHE_ERR_NEAR_UNAVAILABLE,
            RemoteFault::Timeout => KVCACHE_ERR_NEAR_TIMEOUT,
            RemoteFault::Tls => KVCACHE_ERR_NEAR_TLS,
            RemoteFault::Refused => KVCACHE_ERR_NEAR_REFUSED,
        },
        Error::Forked => KVCACHE_ERR_FORKED,
        Error::Io { .. } => KVCACHE_ERR_IO,
        Error::Damaged { .. } => KVCACHE_ERR_DAMAGED,
        Error::UnsupportedFormat { .. } => KVCACHE_ERR_UNSUPPORTED_FORMAT,
        Error::LogInUse(_) => KVCACHE_ERR_LOG_IN_USE,
        Error::LogUnavailable(_) => KVCACHE_ERR_LOG_UNAVAILABLE,
        Error::OutcomeUnknown(_) => KVCACHE_ERR_OUTCOME_UNKNOWN,
        Error::ReadOnly => KVCACHE_ERR_READ_ONLY,
        Error::FeedEnded(_) => KVCACHE_ERR_FEED_ENDED,
    }
}

/// A few words for any status. The text is static.
#[unsafe(no_mangle)]
pub extern "C" fn kvcache_strerror(status: kvcache_status_t) -> *const c_char {
    let text = match status {
        KVCACHE_OK => c"success",
        KVCACHE_NOT_FOUND => c"no such key",
        KVCACHE_UNCHANGED => c"the condition did not hold",
        KVCACHE_MUST_LOAD => c"the caller has to load the key",
        KVCACHE_JOINED => c"another caller is loading the key",
        KVCACHE_ABANDONED => c"the load was abandoned",
        KVCACHE_ERR_NULL => c"a pointer is NULL",
        KVCACHE_ERR_KEY_TOO_LARGE => c"the key is too large",
        KVCACHE_ERR_VALUE_TOO_LARGE => c"the value is too large",
        KVCACHE_ERR_INVALID_TTL => c"the TTL is zero or less",
        KVCACHE_ERR_BUFFER_TOO_SMALL => c"the buffer is too small",
        KVCACHE_ERR_UNKNOWN_SETTING => c"unknown setting",
        KVCACHE_ERR_INVALID_SETTING => c"invalid value for a setting",
        KVCACHE_ERR_NO_MEMORY => c"the system is out of memory",
        KVCACHE_ERR_FULL => c"the cache is full and nothing may be evicted",
        KVCACHE_ERR_MEMORY_HELD => c"callers hold the memory",
        KVCACHE_ERR_ADDRESS_SPACE => c"not enough address space",
        KVCACHE_ERR_TIME_RANGE => c"the time is out of range",
        KVCACHE_ERR_NOT_INTEGER => c"the value is not an integer",
        KVCACHE_ERR_OVERFLOW => c"the increment would overflow",
        KVCACHE_ERR_NOT_TRACKED => c"not tracked under this policy",
        KVCACHE_ERR_UNKNOWN_STAT => c"unknown statistic",
        KVCACHE_ERR_INVALID_ARGUMENT => c"invalid argument",
        KVCACHE_ERR_REENTRANT => c"a callback's call could never finish",
        KVCACHE_ERR_TIMEOUT => c"timed out waiting for a load",
        KVCACHE_ERR_CALLBACK => c"the callback failed",
        KVCACHE_ERR_CONTENDED => c"the key kept changing",
        KVCACHE_ERR_FORKED => c"the cache belongs to the parent process",
        KVCACHE_ERR_INTERNAL => c"internal error",
        KVCACHE_ERR_IO => c"input or output failed",
        KVCACHE_ERR_DAMAGED => c"the file or feed is damaged",
        KVCACHE_ERR_UNSUPPORTED_FORMAT => c"the file's format is foreign or too new",
        KVCACHE_ERR_LOG_IN_USE => c"another cache has this log or snapshot open",
        KVCACHE_ERR_LOG_UNAVAILABLE => c"the log cannot be written",
        KVCACHE_ERR_OUTCOME_UNKNOWN => c"the change may or may not last",
        KVCACHE_ERR_READ_ONLY => c"the cache is a replica",
        KVCACHE_ERR_FEED_ENDED => c"the replica has to start again",
        KVCACHE_ERR_NEAR_URL => c"the URL is not valid",
        KVCACHE_ERR_NEAR_ACCESS_DENIED => c"the server denied access",
        KVCACHE_ERR_NEAR_NO_TRACKING => c"the server has no client tracking",
        KVCACHE_ERR_NEAR_WRONG_TYPE => c"the key is not a string",
        KVCACHE_ERR_NEAR_UNAVAILABLE => c"the server is unavailable",
        KVCACHE_ERR_NEAR_TIMEOUT => c"the server did not answer in time",
        KVCACHE_ERR_NEAR_TLS => c"the TLS handshake failed",
        KVCACHE_ERR_NEAR_REFUSED => c"the server refused the command",
        KVCACHE_ERR_LISTEN => c"the dashboard cannot listen on its address",
        _ => c"unknown status",
    };
    text.as_ptr()
}

/// A fixed buffer, so that reporting a failed allocation needs none.
const MESSAGE_BYTES: usize = 1024;

thread_local! {
    static LAST_ERROR: Cell<[u8; MESSAGE_BYTES]> = const { Cell::new([0; MESSAGE_BYTES]) };
}

/// The cause of this thread's last error, or "" if it has had none. The text
/// is the library's, and stands until the thread's next error or its exit.
#[unsafe(no_mangle)]
pub extern "C" fn kvcache_last_error() -> *const c_char {
    LAST_ERROR.with(Cell::as_ptr).cast()
}

/// `message` as a C string, cut short if it is too long.
pub(super) fn c_message(message: &dyn Display) -> [u8; MESSAGE_BYTES] {
    let (line, mut text) = (StackText::<{ MESSAGE_BYTES - 1 }>::of(message), [0; _]);
    text.iter_mut().zip(line.bytes()).for_each(|(place, byte)| *place = if byte == 0 { b'?' } else { byte });
    text
}

pub(super) fn remember(message: &dyn Display) {
    LAST_ERROR.set(c_message(message));
}

/// Keeps the error's message for `kvcache_last_error`, and returns its code.
#[cold]
pub(super) fn report(error: Error) -> kvcache_status_t {
    remember(&error);
    code_of(&error)
}

#[inline]
pub(super) fn found(is_found: bool) -> kvcache_status_t {
    if is_found { KVCACHE_OK } else { KVCACHE_NOT_FOUND }
}

pub(super) fn status_of(outcome: Outcome) -> kvcache_status_t {
    match outcome {
        Outcome::Changed => KVCACHE_OK,
        Outcome::Unchanged => KVCACHE_UNCHANGED,
        Outcome::Missing => KVCACHE_NOT_FOUND,
    }
}
