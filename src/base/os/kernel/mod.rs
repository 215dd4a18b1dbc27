//! The calls that differ between systems, under one set of names.
//!
//! Linux has cheaper or stricter ones than POSIX does. The build script sets `portable` on every other
//! system, and on Linux for the feature of that name, so that the tests can run on that code there.

#![allow(unsafe_code)]

#[cfg(not(portable))]
mod linux;
#[cfg(portable)]
mod posix;

#[cfg(not(portable))]
pub(crate) use linux::*;
#[cfg(portable)]
pub(crate) use posix::*;
