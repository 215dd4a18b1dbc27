//! Tests of the public Rust API, in one binary so that they link once.

#[cfg(feature = "capi")]
mod header;
