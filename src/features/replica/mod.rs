//! Replicas: a primary's snapshot and then its changes, over any byte stream.
//!
//! ```text
//! primary: changes --> backlog --Cache::feed--> host's stream --Cache::follow--> replica
//! ```
//!
//! The feed is the log's format, with notices between the records. Both ends run on threads of the
//! host's, so the library opens no socket and starts no thread for this.

mod feed;
mod follow;
