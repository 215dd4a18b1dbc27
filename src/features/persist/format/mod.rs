//! The bytes of snapshots, logs and replica feeds. Nothing here knows of files or threads.
//!
//! ```text
//! snapshot:   RDB
//! log, feed:  RDB | record | record | ...
//! ```

mod command;
mod crc64;
mod preamble;
pub(crate) mod rdb;
pub(crate) mod record;
mod source;

pub(crate) use command::{Command, Scratch, Span};
pub(crate) use preamble::{LOG_PREAMBLE_LEN, Preamble, log_preamble};
pub(crate) use source::{Fault, Problem, Source};

/// Why a server's log is refused, and what to do.
pub(crate) const SERVER_LOG: &str = "it is part of a Redis or Valkey server's log, which kvcache does not replay. \
    Start the server on it, take a snapshot with `valkey-cli --rdb FILE` or `redis-cli --rdb FILE`, \
    and `load` that into a cache that has a `dir` of its own";
