//! What the standard library's files and paths lack, or do with an allocation that cannot fail.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr};
use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::base::error::Error;
use crate::base::fallible::no_memory;

const PATH_MAX: usize = libc::PATH_MAX as usize;

#[cfg(not(portable))]
mod system {
    use super::*;

    /// Starts writing `bytes` of the file to the disk, without waiting. Only a hint: a later sync
    /// does whatever this did not, and reports any failure.
    pub(crate) fn start_writeback(file: &File, bytes: Range<u64>) {
        let (offset, len) = offset_and_len(bytes);
        // SAFETY: the descriptor is open, and the call touches none of our memory.
        unsafe { libc::sync_file_range(file.as_raw_fd(), offset, len, libc::SYNC_FILE_RANGE_WRITE) };
    }

    /// Takes those of the pages within `bytes` that are on the disk out of the page cache, where
    /// they count towards a container's limit. Only a hint.
    pub(crate) fn drop_cached(file: &File, bytes: Range<u64>) {
        // To the kernel, a length of zero means the rest of the file.
        if !bytes.is_empty() {
            let (offset, len) = offset_and_len(bytes);
            // SAFETY: as above.
            unsafe { libc::posix_fadvise(file.as_raw_fd(), offset, len, libc::POSIX_FADV_DONTNEED) };
        }
    }

    /// Takes room on the disk for `bytes` of the file, which lie past its end.
    pub(crate) fn allocate(file: &File, bytes: Range<u64>) -> io::Result<()> {
        let (offset, len) = offset_and_len(bytes);
        // SAFETY: as above.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), offset, len) } {
            0 => Ok(()),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    }

    fn offset_and_len(bytes: Range<u64>) -> (i64, i64) {
        (bytes.start.cast_signed(), (bytes.end - bytes.start).try_into().unwrap_or(0))
    }
}

/// macOS has none of Linux's three calls. Syncs need nothing here: `File::sync_data` uses `F_FULLFSYNC` there.
#[cfg(portable)]
mod system {
    use std::os::unix::fs::FileExt;

    use super::*;

    pub(crate) fn start_writeback(_: &File, _: Range<u64>) {}

    pub(crate) fn drop_cached(_: &File, _: Range<u64>) {}

    pub(crate) fn allocate(file: &File, bytes: Range<u64>) -> io::Result<()> {
        let zeros = [0; 16 << 10];
        bytes
            .clone()
            .step_by(zeros.len())
            .try_for_each(|offset| file.write_all_at(&zeros[..zeros.len().min((bytes.end - offset) as usize)], offset))
    }
}

pub(crate) use system::{allocate, drop_cached, start_writeback};

/// Fails as a write up to `end` would if that is beyond `ulimit -f`. The kernel would also send
/// SIGXFSZ, which kills a host that has not set it aside.
pub(crate) fn check_size_limit(end: u64) -> io::Result<()> {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    // SAFETY: `limit` is writable.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    if end > limit.rlim_cur { Err(io::Error::from_raw_os_error(libc::EFBIG)) } else { Ok(()) }
}

/// The bytes that an ordinary user can still write to the file's disk.
pub(crate) fn free_space(file: &File) -> io::Result<u64> {
    let mut disk = MaybeUninit::<libc::statvfs>::uninit();
    // SAFETY: the descriptor is open, and `disk` is writable.
    if unsafe { libc::fstatvfs(file.as_raw_fd(), disk.as_mut_ptr()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the call has filled it in.
    let disk = unsafe { disk.assume_init() };
    // The counts have 32 bits on macOS.
    Ok((u128::from(disk.f_bavail) * u128::from(disk.f_frsize)).try_into().unwrap_or(u64::MAX))
}

/// `Path::join`, of any number of parts. Of one, it is a copy.
pub(crate) fn join<P: AsRef<Path>>(parts: impl IntoIterator<Item = P>) -> Result<PathBuf, Error> {
    parts.into_iter().try_fold(PathBuf::new(), |mut path, part| {
        path.try_reserve(1 + part.as_ref().as_os_str().len()).map_err(no_memory)?;
        path.push(part);
        Ok(path)
    })
}

/// `fs::canonicalize`.
pub(crate) fn canonical(path: &Path) -> io::Result<PathBuf> {
    let (bytes, mut given, mut found) = (path.as_os_str().as_bytes(), [0; PATH_MAX], [0; PATH_MAX]);
    if bytes.len() >= PATH_MAX || bytes.contains(&0) {
        return Err(io::Error::from_raw_os_error(if bytes.contains(&0) { libc::EINVAL } else { libc::ENAMETOOLONG }));
    }
    given[..bytes.len()].copy_from_slice(bytes);
    // SAFETY: `given` is terminated, and `found` has the PATH_MAX bytes that `realpath` may write.
    if unsafe { libc::realpath(given.as_ptr().cast(), found.as_mut_ptr().cast()) }.is_null() {
        return Err(io::Error::last_os_error());
    }
    Ok(join([OsStr::from_bytes(CStr::from_bytes_until_nul(&found).unwrap_or_default().to_bytes())])?)
}

/// `fs::read_to_string`, except that bytes that are not UTF-8 become `?`.
pub(crate) fn read_text(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?;
    let (mut text, mut piece) = (Vec::new(), [0; 4096]);
    loop {
        match file.read(&mut piece) {
            Ok(0) => break,
            Ok(len) => text.try_reserve(len).map(|()| text.extend_from_slice(&piece[..len])).map_err(no_memory)?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    while let Err(error) = str::from_utf8(&text) {
        text[error.valid_up_to()] = b'?';
    }
    Ok(String::from_utf8(text).unwrap_or_default())
}

/// Shows an error as its own `Display` does, but without allocating.
pub(crate) fn reason(error: &io::Error) -> impl Display {
    fmt::from_fn(move |f| {
        let Some(code) = error.raw_os_error() else { return error.fmt(f) };
        let mut text = [0; 128];
        // SAFETY: the buffer is as long as the call is told.
        unsafe { libc::strerror_r(code, text.as_mut_ptr().cast(), text.len()) };
        let text = CStr::from_bytes_until_nul(&text).unwrap_or_default().to_str().unwrap_or_default();
        write!(f, "{text} (os error {code})")
    })
}
