//! The near cache against real servers on loopback. Needs `valkey-server`, `openssl` and a C compiler.
//!
//! A binary of its own, so that the other tests need not be built again with the feature on.

mod absent;
#[cfg(feature = "capi")]
mod c_api;
mod cluster;
mod commands;
mod failover;
mod hot_keys;
mod outages;
mod refusals;
mod security;
mod support;
mod writes;
