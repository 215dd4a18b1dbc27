//! Everything that can go wrong. The data paths make their errors without allocating.

use std::path::PathBuf;
use std::{fmt, io};

use crate::base::policy::Policy;

/// The result of a call to the cache.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. The key is then as it was, though others may have been evicted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
// A whole word for the tag, so that a `Result` is moved in whole words. Moving it in pieces stalls a write.
#[repr(u64)]
pub enum Error {
    /// The key is longer than [`MAX_KEY_LEN`](crate::MAX_KEY_LEN).
    KeyTooLarge {
        /// The key's length.
        len: usize,
        /// The longest that a cache takes.
        max: usize,
    },
    /// The value is longer than a third of `maxmemory`, or than [`MAX_VALUE_LEN`](crate::MAX_VALUE_LEN).
    ValueTooLarge {
        /// The value's length.
        len: usize,
        /// The longest that this cache takes.
        max: usize,
    },
    /// A write's TTL or Unix deadline is zero or less.
    InvalidTtl {
        /// The time given, in milliseconds.
        ms: i64,
    },
    /// A time overflows, or is more than about 8,900 years away.
    TimeOutOfRange,
    /// The value does not fit the caller's buffer.
    BufferTooSmall {
        /// The value's length.
        needed: usize,
        /// The buffer's length.
        given: usize,
    },
    /// The cache is at `maxmemory` or `maxkeys`, and its policy has nothing to evict.
    Full {
        /// The setting that has been reached.
        limit: &'static str,
        /// The policy in force.
        policy: Policy,
    },
    /// Values that callers still hold take the room that the write needs.
    MemoryHeld {
        /// What they hold.
        bytes: usize,
    },
    /// The system did not provide memory, or a thread, for the thing named.
    AllocationFailed(&'static str),
    /// The addresses that the limit needs cannot be reserved.
    AddressSpace {
        /// How many were asked for.
        bytes: usize,
    },
    /// The value is not a 64-bit integer in canonical decimal form.
    NotAnInteger,
    /// The sum does not fit 64 bits.
    IntegerOverflow,
    /// The policy does not keep the figure asked for.
    NotTracked {
        /// What was asked for.
        figure: &'static str,
        /// The policy in force.
        policy: Policy,
    },
    /// There is no setting of this name. The text says where it was met, and what is allowed.
    UnknownSetting(String),
    /// A setting cannot take this value, or cannot change on an open cache.
    InvalidSetting(String),
    /// There is no statistic of this name.
    UnknownStatistic(String),
    /// An argument makes no sense, for the reason given.
    InvalidArgument(&'static str),
    /// The argument of this name is a null pointer. Only the C API reports this.
    NullArgument(&'static str),
    /// A callback called the cache in a way that could never finish.
    Reentrant(&'static str),
    /// The dashboard cannot listen on its address. The text gives the address and the cause.
    Listen(String),
    /// Another caller's load of the key did not finish within the timeout.
    LoadTimedOut,
    /// Another caller's load of the key failed, with an error that cannot be shared. The text is that error's, if known.
    LoadFailed(String),
    /// A typed key or value could not be encoded or decoded, for the reason given.
    Codec(String),
    /// Other writes kept changing the key under an update.
    Contended,
    /// A callback returned a failure. Only the C API reports this.
    CallbackFailed {
        /// What it returned.
        status: i32,
    },
    /// The cache was opened by the parent of this forked process.
    Forked,
    /// A file or a stream could not be opened, read or written.
    Io {
        /// The system's reason.
        kind: io::ErrorKind,
        /// What failed, and why.
        message: String,
    },
    /// A snapshot, log or feed is cut short or damaged.
    Damaged {
        /// The byte at which that showed.
        offset: u64,
        /// The file, the offset and the reason.
        message: String,
    },
    /// A file is not a snapshot or a log, or is of a later version.
    UnsupportedFormat {
        /// The byte at which that showed.
        offset: u64,
        /// The file, the offset and the reason.
        message: String,
    },
    /// An open cache has this file as its log or its `dbfilename`.
    LogInUse(PathBuf),
    /// The write was refused, because the log's disk is full, failing or stalled.
    LogUnavailable(String),
    /// Unlike with other errors, the change may have been made: a disk or a server failed after it.
    OutcomeUnknown(String),
    /// The cache is a replica, and takes no writes of its own.
    ReadOnly,
    /// The feed is over, for the reason given, and the replica has to start again.
    FeedEnded(&'static str),
    /// A near cache did not get its answer from the server. A write has then not been made.
    Remote {
        /// What went wrong.
        fault: RemoteFault,
        /// The server and the cause. It never holds a password.
        message: String,
    },
}

/// What went wrong between a near cache and its server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RemoteFault {
    /// The URL cannot be read.
    InvalidUrl,
    /// The password is wrong or missing, or the user may not use a command or a key.
    AccessDenied,
    /// The server has no client tracking.
    NoTracking,
    /// The key on the server is not a string.
    WrongType,
    /// The server cannot be reached, or cannot serve for now.
    Unavailable,
    /// The server did not answer within near-timeout.
    Timeout,
    /// The TLS handshake failed, as it does if the server's certificate cannot be verified.
    Tls,
    /// The server refused the command for another reason, such as its own maxmemory.
    Refused,
}

#[cfg(feature = "near")]
impl RemoteFault {
    pub(crate) fn because(self, message: impl fmt::Display) -> Error {
        Error::Remote { fault: self, message: message.to_string() }
    }
}

impl Error {
    /// The fault, if this is an [`Error::Remote`].
    pub fn remote_fault(&self) -> Option<RemoteFault> {
        if let Self::Remote { fault, .. } = self { Some(*fault) } else { None }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tell =
            |text: &str| f.write_str(if text.is_empty() { "no memory was left to describe the error" } else { text });
        match self {
            Self::KeyTooLarge { len, max } => write!(f, "the key has {len} bytes; the most is {max}"),
            Self::ValueTooLarge { len, max } => {
                write!(f, "the value has {len} bytes; the most is {max} (a third of maxmemory, and at most 512 MiB)")
            }
            Self::InvalidTtl { ms } => write!(f, "a write's TTL or deadline must be above zero, and is {ms} ms"),
            Self::TimeOutOfRange => f.write_str("the TTL or deadline is out of range"),
            Self::BufferTooSmall { needed, given } => write!(f, "the buffer has {given} bytes; {needed} are needed"),
            Self::Full { limit, policy } if policy.is_volatile() => {
                write!(f, "the cache is at {limit}, and no key has a TTL for {policy} to evict")
            }
            Self::Full { limit, policy } => write!(f, "the cache is at {limit}, and {policy} has nothing to evict"),
            Self::MemoryHeld { bytes } => {
                write!(f, "no room can be made while callers hold values ({bytes} bytes); release some")
            }
            Self::AllocationFailed(what) => write!(f, "the system could not allocate {what}"),
            Self::AddressSpace { bytes } => {
                write!(f, "cannot reserve {} MiB of address space for this maxmemory", bytes.div_ceil(1 << 20))
            }
            Self::NotAnInteger => f.write_str("the value is not a 64-bit decimal integer"),
            Self::IntegerOverflow => f.write_str("the increment would overflow a 64-bit integer"),
            Self::NotTracked { figure, policy } => write!(f, "{figure} is not tracked under {policy}"),
            Self::UnknownSetting(text) | Self::InvalidSetting(text) => tell(text),
            Self::UnknownStatistic(name) => write!(f, "unknown statistic {name:?}; the INFO text lists them all"),
            Self::InvalidArgument(reason) | Self::Reentrant(reason) => f.write_str(reason),
            Self::NullArgument(name) => write!(f, "`{name}` is NULL"),
            Self::Io { message, .. } | Self::Damaged { message, .. } | Self::UnsupportedFormat { message, .. } => {
                tell(message)
            }
            Self::LogInUse(path) => write!(f, "{} is the log or the snapshot of a cache that is open", path.display()),
            Self::Codec(text) | Self::LogUnavailable(text) | Self::OutcomeUnknown(text) => tell(text),
            Self::ReadOnly => f.write_str("the cache is a replica, and takes no writes until it is promoted"),
            Self::FeedEnded(reason) => f.write_str(reason),
            Self::Listen(text) => f.write_str(text),
            Self::LoadTimedOut => f.write_str("timed out waiting for another caller's load of the key"),
            Self::LoadFailed(cause) if cause.is_empty() => f.write_str("another caller's load of the key failed"),
            Self::LoadFailed(cause) => write!(f, "another caller's load of the key failed: {cause}"),
            Self::Contended => f.write_str("the key kept changing while the update's callback ran"),
            Self::CallbackFailed { status } => write!(f, "the callback failed, returning {status}"),
            Self::Remote { message, .. } => f.write_str(message),
            Self::Forked => f.write_str("the cache was opened before this process forked; open a new one"),
        }
    }
}

impl std::error::Error for Error {}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            // Without its text, which would take memory.
            Error::AllocationFailed(_) => io::ErrorKind::OutOfMemory.into(),
            Error::Io { kind, .. } => Self::new(kind, error),
            _ => Self::other(error),
        }
    }
}
