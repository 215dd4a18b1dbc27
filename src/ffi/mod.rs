//! The C API. Each function converts its arguments, calls the cache once, and converts back.
//!
//! The doc comments here become `include/kvcache.h`. What every function asks of
//! its pointers is stated once, at the top of that header (`cbindgen.toml`).

#![allow(unsafe_code, non_camel_case_types)]
// The header's preamble is every function's safety section.
#![allow(clippy::missing_safety_doc)]

mod boundary;
mod compute;
#[cfg(feature = "dashboard")]
mod dashboard;
mod gate;
mod handle;
mod keyspace;
mod lifecycle;
#[cfg(feature = "near")]
mod near;
#[cfg(feature = "near")]
mod near_write;
mod options;
mod ordering;
mod pending;
mod persist;
mod read;
mod replica;
mod reply;
mod stats;
mod status;
mod ttl;
mod value;
mod version;
mod write;
