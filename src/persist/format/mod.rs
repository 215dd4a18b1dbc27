//! The bytes of snapshots, logs and replica feeds. Nothing here knows of files or threads.
//!
//! ```text
//! snapshot:   RDB
//! log, feed:  RDB | record | record | ...
//! ```

mod command;
mod crc64;
pub(crate) mod rdb;
pub(crate) mod record;
mod source;

pub(crate) use command::{Command, Scratch, Span};
pub(crate) use source::{Fault, Problem, Source};
