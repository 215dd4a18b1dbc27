//! Every call that persistence makes to the file system, so that tests can fail each in turn.

mod draft;

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

pub(super) use draft::{Cancellable, Draft, keep_aside, remove_abandoned_draft, with_suffix};

use super::format::{LOG_PREAMBLE_LEN, log_preamble};
use crate::base::os::file::{self as os, canonical, join};
use crate::base::os::unshared::Unshared;

/// How often to try for a file that is replaced just as we lock it.
const OPEN_ATTEMPTS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    Open,
    Lock,
    LockShared,
    Stat,
    Read,
    Write,
    Overwrite,
    Allocate,
    Truncate,
    Sync,
    Rename,
    SyncDirectory,
    Remove,
}

#[cfg(test)]
use super::tests::faulty_disk::intercept;

#[cfg(not(test))]
#[inline]
fn intercept<T>(_: Call, _: &Path, _: Option<&File>, call: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    call()
}

/// An open regular file.
pub(super) struct Handle {
    file: Unshared<File>,
    path: PathBuf,
}

impl Handle {
    pub(super) fn open_to_read(path: &Path) -> io::Result<Self> {
        Self::open(path, OpenOptions::new().read(true), 0)
    }

    fn create(path: &Path) -> io::Result<Self> {
        Self::open(path, OpenOptions::new().read(true).write(true).create_new(true), 0)
    }

    /// Opens or creates the file at `path`, locks it, and says whether it is new. `None` if another handle has the lock.
    pub(super) fn claim(path: &Path) -> io::Result<Option<(Self, bool)>> {
        for _ in 0..OPEN_ATTEMPTS {
            let is_new = !exists(path)?;
            let handle = Self::open(path, OpenOptions::new().read(true).write(true).create(true), 0)?;
            if !handle.try_lock(Lock::Exclusive)? {
                break;
            }
            if handle.is_still_named()? {
                return Ok(Some((handle, is_new)));
            }
        }
        Ok(None)
    }

    fn open(path: &Path, options: &mut OpenOptions, flags: i32) -> io::Result<Self> {
        // Without O_NONBLOCK, opening a pipe would wait for its other end.
        let options = options.mode(0o600).custom_flags(flags | libc::O_NONBLOCK);
        let path = join([path])?;
        let handle =
            Self { file: intercept(Call::Open, &path, None, || options.open(&path).map(Unshared::file))?, path };
        if !handle.call(Call::Stat, File::metadata)?.is_file() {
            return Err(io::Error::new(ErrorKind::InvalidInput, "not a regular file"));
        }
        Ok(handle)
    }

    fn call<T>(&self, call: Call, run: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        if !self.file.is_open() {
            return Err(io::Error::from_raw_os_error(libc::EBADF));
        }
        intercept(call, &self.path, Some(&self.file), || run(&self.file))
    }

    fn try_lock(&self, lock: Lock) -> io::Result<bool> {
        self.call(if lock == Lock::Exclusive { Call::Lock } else { Call::LockShared }, |file| {
            match if lock == Lock::Exclusive { file.try_lock() } else { file.try_lock_shared() } {
                Ok(()) => Ok(true),
                Err(TryLockError::WouldBlock) => Ok(false),
                Err(TryLockError::Error(error)) => Err(error),
            }
        })
    }

    /// If this fails, the lock goes when the file is closed.
    pub(super) fn unlock(&self) {
        let _ = self.file.unlock();
    }

    /// A lock is worth nothing if the file lost its name before the lock was taken.
    pub(super) fn is_still_named(&self) -> io::Result<bool> {
        let ours = self.call(Call::Stat, File::metadata)?;
        let named = if_present(self.call(Call::Stat, |_| fs::metadata(&self.path)))?;
        Ok(named.is_some_and(|named| (named.dev(), named.ino()) == (ours.dev(), ours.ino())))
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn len(&self) -> io::Result<u64> {
        Ok(self.call(Call::Stat, File::metadata)?.len())
    }

    pub(super) fn identity(&self) -> io::Result<Identity> {
        let file = self.call(Call::Stat, File::metadata)?;
        Ok(Identity([file.dev(), file.ino(), file.len()], [file.mtime(), file.mtime_nsec()]))
    }

    pub(super) fn free_space(&self) -> io::Result<u64> {
        self.call(Call::Stat, os::free_space)
    }

    /// Reads from `offset` up to `end`.
    pub(super) fn reader(&self, offset: u64, end: u64) -> Reader<'_> {
        Reader { handle: self, offset, end }
    }

    pub(super) fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        os::check_size_limit(offset + bytes.len() as u64)?;
        self.call(Call::Write, |file| file.write_all_at(bytes, offset))
    }

    /// Has a log say that its first `len` bytes are on the disk.
    pub(super) fn write_synced_len(&self, len: u64) -> io::Result<()> {
        os::check_size_limit(LOG_PREAMBLE_LEN as u64)?;
        self.call(Call::Overwrite, |file| file.write_all_at(&log_preamble(len), 0))
    }

    pub(super) fn allocate(&self, bytes: Range<u64>) -> io::Result<()> {
        os::check_size_limit(bytes.end)?;
        self.call(Call::Allocate, |file| os::allocate(file, bytes))
    }

    pub(super) fn drop_cached(&self, bytes: Range<u64>) {
        os::drop_cached(&self.file, bytes);
    }

    pub(super) fn truncate(&self, len: u64) -> io::Result<()> {
        self.call(Call::Truncate, |file| file.set_len(len))
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.call(Call::Sync, File::sync_data)
    }

    /// Makes the file's name survive a power cut, as far as its file system can.
    pub(super) fn sync_name(&self) -> io::Result<()> {
        let directory = self.path.parent().unwrap_or(&self.path);
        match self.call(Call::SyncDirectory, |_| File::open(directory)?.sync_all()) {
            // Some file systems have no sync for directories, and a directory may be writable but not readable.
            Err(error) if matches!(error.raw_os_error(), Some(libc::EINVAL | libc::ENOTSUP | libc::EACCES)) => Ok(()),
            result => result,
        }
    }

    pub(super) fn remove(&self) -> io::Result<()> {
        self.call(Call::Remove, |_| fs::remove_file(&self.path))
    }
}

/// Differs between two files, and between two states of one: its device, inode, length and time of change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Identity([u64; 3], [i64; 2]);

pub(super) struct Reader<'a> {
    handle: &'a Handle,
    offset: u64,
    end: u64,
}

impl Read for Reader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.end.saturating_sub(self.offset).min(buffer.len() as u64) as usize;
        let len = self.handle.call(Call::Read, |file| file.read_at(&mut buffer[..wanted], self.offset))?;
        self.offset += len as u64;
        Ok(len)
    }
}

/// A log is locked exclusively; a snapshot is locked shared while it is being written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lock {
    Shared,
    Exclusive,
}

/// Whether a cache has its log at `path`.
pub(super) fn is_open_log(path: &Path) -> io::Result<bool> {
    if_present(Handle::open_to_read(path))?.map_or(Ok(false), |file| Ok(!file.try_lock(Lock::Shared)?))
}

/// The file that `path` means now: a later change of directory does not move it, and replacing it
/// leaves a symbolic link to it in place.
pub(super) fn resolve(path: &Path) -> io::Result<PathBuf> {
    match canonical(path) {
        // What does not exist yet is named from its directory. `name/` can only be a directory.
        Err(error) if error.kind() == ErrorKind::NotFound => match (path.parent(), path.file_name()) {
            (Some(directory), Some(name)) if !path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                let directory = if directory == "" { ".".as_ref() } else { directory };
                Ok(join([&*canonical(directory)?, name.as_ref()])?)
            }
            _ => Err(error),
        },
        found => found,
    }
}

/// What cannot be reached, for want of a directory or of permission, counts as absent.
pub(super) fn exists(path: &Path) -> io::Result<bool> {
    use ErrorKind::{InvalidFilename, NotADirectory, NotFound, PermissionDenied};
    match intercept(Call::Stat, path, None, || fs::metadata(path)) {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | PermissionDenied | InvalidFilename) => {
            Ok(false)
        }
        result => result.map(|_| true),
    }
}

pub(super) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
