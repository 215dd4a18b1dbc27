//! Allocation from the host's allocator that can fail.
//!
//! `Box::new`, `Arc::new` and `format!` abort the process when memory is short,
//! and their fallible twins are not stable. These stand in for them.

mod arc;
mod owned;
#[cfg(all(test, not(feature = "loom"), not(miri)))]
pub(crate) mod tests;
mod text;

use std::collections::TryReserveError;

pub(crate) use arc::{Arc, Counted, Weak};
pub(crate) use owned::{Slices, try_box};
pub(crate) use text::{SharedText, StackText, message, try_to_string};

use crate::base::error::Error;

/// A copy of `bytes`. The error says that memory was short for `purpose`.
pub(crate) fn try_to_vec(bytes: &[u8], purpose: &'static str) -> Result<Vec<u8>, Error> {
    let mut copy = Vec::new();
    copy.try_reserve_exact(bytes.len()).map_err(|_| Error::AllocationFailed(purpose))?;
    copy.extend_from_slice(bytes);
    Ok(copy)
}

/// The host's allocator has refused.
///
/// It is an [`Error`] from the start, and no type of its own that converts to one. With any `From` for `Error`,
/// the compiler could not infer the error type of a caller's `async { Ok(..) }` loader.
pub(crate) const NO_MEMORY: Error = Error::AllocationFailed("memory from the host's allocator");

pub(crate) fn no_memory(_: TryReserveError) -> Error {
    NO_MEMORY
}
