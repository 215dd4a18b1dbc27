//! A small HTTP/1.1 server for pages that are only read.
//!
//! It lives in somebody else's process, so everything about it has a cap: see the constants below.
//! One thread serves every connection without blocking on any, which is why a client that is slow,
//! or silent, holds up nobody. A connection carries one request.

mod connection;
mod request;
mod response;
mod server;
#[cfg(test)]
mod tests;

use std::time::Duration;

pub use response::Response;
pub(super) use server::{Server, Site};

/// The longest request line and headers. Cookies of other services on `localhost` come along, so it
/// is roomier than the page needs.
const MAX_REQUEST_BYTES: usize = 16 * 1024;

/// The most header lines in a request.
const MAX_HEADERS: usize = 64;

/// The most open connections. One more pushes out the oldest: refusing the newest instead would let
/// idle connections lock every viewer out.
const MAX_CONNECTIONS: usize = 64;

/// The most bytes of answers that wait for slow readers. Beyond it the oldest reader is dropped.
const MAX_UNSENT_BYTES: usize = 2 << 20;

/// The time a client has to send its request and read the answer.
const PATIENCE: Duration = Duration::from_secs(5);

/// Under a flood of requests the thread works for one part of the time in this many.
const DUTY_CYCLE: u32 = 5;
