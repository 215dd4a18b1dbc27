//! What is built on the engine's narrow interface: files, replicas, the near cache, and figures for people.

#[cfg(feature = "dashboard")]
pub mod dashboard;
pub mod metrics;
#[cfg(feature = "near")]
pub(crate) mod near;
pub(crate) mod persist;
pub(crate) mod replica;
pub(crate) mod stats;
