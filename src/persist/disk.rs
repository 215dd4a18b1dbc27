//! Every call that persistence makes to the file system, so that tests can fail each in turn.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::fallible::{Line, NoMemory};
use crate::os::file::{canonical, join, start_writeback};

/// How many saves to one path can run at once.
const DRAFT_NAMES: u32 = 64;
/// How often to try for a file that is replaced just as we lock it.
const OPEN_ATTEMPTS: u32 = 8;
/// A draft's bytes are sent on their way to the disk in steps of this size, so that the disk
/// works while the rest is being encoded.
const WRITEBACK_STEP: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Call {
    Open,
    Lock,
    Stat,
    Read,
    Write,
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
    file: File,
    path: PathBuf,
}

impl Handle {
    pub(super) fn open_to_read(path: &Path) -> io::Result<Self> {
        Self::open(path, OpenOptions::new().read(true), 0)
    }

    /// Opens or creates the file at `path`, and locks it. `None` if another handle has the lock.
    pub(super) fn claim(path: &Path) -> io::Result<Option<Self>> {
        for _ in 0..OPEN_ATTEMPTS {
            let handle = Self::open(path, OpenOptions::new().read(true).write(true).create(true), 0)?;
            if !handle.try_lock(Lock::Exclusive)? {
                break;
            }
            if handle.is_still_named()? {
                return Ok(Some(handle));
            }
        }
        Ok(None)
    }

    fn open(path: &Path, options: &mut OpenOptions, flags: i32) -> io::Result<Self> {
        // Without O_NONBLOCK, opening a pipe would wait for its other end.
        let options = options.mode(0o600).custom_flags(flags | libc::O_NONBLOCK);
        let path = join([path])?;
        let handle = Self { file: intercept(Call::Open, &path, None, || options.open(&path))?, path };
        if !handle.call(Call::Stat, File::metadata)?.is_file() {
            return Err(io::Error::new(ErrorKind::InvalidInput, "not a regular file"));
        }
        Ok(handle)
    }

    fn call<T>(&self, call: Call, run: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        intercept(call, &self.path, Some(&self.file), || run(&self.file))
    }

    fn try_lock(&self, lock: Lock) -> io::Result<bool> {
        self.call(Call::Lock, |file| {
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
    fn is_still_named(&self) -> io::Result<bool> {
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

    /// Reads from `offset` up to `end`.
    pub(super) fn reader(&self, offset: u64, end: u64) -> Reader<'_> {
        Reader { handle: self, offset, end }
    }

    pub(super) fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.call(Call::Write, |file| file.write_all_at(bytes, offset))
    }

    pub(super) fn truncate(&self, len: u64) -> io::Result<()> {
        self.call(Call::Truncate, |file| file.set_len(len))
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.call(Call::Sync, File::sync_data)
    }

    /// Makes the file's name survive a power cut.
    pub(super) fn sync_name(&self) -> io::Result<()> {
        let directory = self.path.parent().unwrap_or(&self.path);
        self.call(Call::SyncDirectory, |_| File::open(directory)?.sync_all())
    }

    fn remove(&self) -> io::Result<()> {
        self.call(Call::Remove, |_| fs::remove_file(&self.path))
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // Closing alone would keep the lock for as long as a child process has its copy of the descriptor.
        self.unlock();
    }
}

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

/// A file that is written beside its target, and then takes the target's place in one step.
///
/// Drafts have fixed names and are locked, so one that a crash left behind is known for what it
/// is, and is removed by the next.
pub(super) struct Draft {
    /// `None` once committed.
    handle: Option<Handle>,
    target: PathBuf,
    len: u64,
    written_back: u64,
}

impl Draft {
    pub(super) fn beside(target: &Path, lock: Lock) -> io::Result<Self> {
        let target = join([target])?;
        for number in 0..DRAFT_NAMES {
            let path = draft_path(&target, number)?;
            remove_if_abandoned(&path)?;
            let handle = match Handle::open(&path, OpenOptions::new().read(true).write(true).create_new(true), 0) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                opened => opened?,
            };
            if handle.try_lock(lock)? && handle.is_still_named()? {
                return Ok(Self { handle: Some(handle), target, len: 0, written_back: 0 });
            }
        }
        Err(io::Error::new(ErrorKind::ResourceBusy, "too many saves to this path at once"))
    }

    pub(super) fn len(&self) -> u64 {
        self.len
    }

    fn handle(&self) -> &Handle {
        self.handle.as_ref().expect("only `commit` takes the handle")
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.handle().sync()
    }

    /// Syncs the draft and renames it. The caller still has to [`Handle::sync_name`].
    pub(super) fn commit(mut self) -> io::Result<Handle> {
        self.sync()?;
        let draft = self.handle();
        draft.call(Call::Rename, |_| fs::rename(&draft.path, &self.target))?;
        let mut handle = self.handle.take().expect("committed once");
        handle.path = std::mem::take(&mut self.target);
        Ok(handle)
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.handle().write_at(bytes, self.len)?;
        self.len += bytes.len() as u64;
        if self.len - self.written_back >= WRITEBACK_STEP {
            start_writeback(&self.handle().file, self.written_back..self.len);
            self.written_back = self.len;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // If this fails too, the next draft finds the file abandoned.
        let _ = self.handle.as_ref().map(Handle::remove);
    }
}

fn draft_path(target: &Path, number: u32) -> Result<PathBuf, NoMemory> {
    let (mut name, suffix) = (join([target])?.into_os_string(), Line::<32>::of(format_args!(".kvcache-{number}.tmp")));
    name.try_reserve(suffix.len())?;
    name.push(&*suffix);
    Ok(name.into())
}

/// Removes the draft that a crash left beside `target`, if there is one.
pub(super) fn remove_abandoned_draft(target: &Path) -> io::Result<()> {
    remove_if_abandoned(&draft_path(target, 0)?)
}

fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    // What cannot be opened is absent, or is not ours to remove.
    match Handle::open(path, OpenOptions::new().read(true), libc::O_NOFOLLOW) {
        Ok(draft) if draft.try_lock(Lock::Exclusive)? && draft.is_still_named()? => draft.remove(),
        _ => Ok(()),
    }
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

pub(super) fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
