//! What the standard library's files lack.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::os::fd::AsRawFd;

/// Starts writing `bytes` of the file to the disk, without waiting. Only a hint: a later sync
/// does whatever this did not, and reports any failure.
pub(crate) fn start_writeback(file: &File, bytes: Range<u64>) {
    let (offset, len) = (bytes.start.cast_signed(), (bytes.end - bytes.start).cast_signed());
    // SAFETY: the descriptor is open, and the call touches none of our memory.
    unsafe { libc::sync_file_range(file.as_raw_fd(), offset, len, libc::SYNC_FILE_RANGE_WRITE) };
}
