//! Tests of the public Rust API, in one binary so that they link once.

mod arenas;
mod commands;
#[cfg(feature = "compression")]
mod compression;
mod concurrency;
#[cfg(feature = "capi")]
mod differential;
mod embedding;
mod eviction;
mod expiry;
#[cfg(feature = "capi")]
mod header;
mod idle;
mod keyspace;
mod loading;
mod memory;
mod packing;
mod persistence;
mod read_later;
mod soak;
mod support;
mod typed;
mod write_path;
