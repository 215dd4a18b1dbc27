//! Writing a file so that it appears whole or not at all.

use std::fmt::Display;
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::{Call, Handle, Lock, exists};
use crate::base::error::Error;
use crate::base::fallible::{StackText, no_memory};
use crate::base::os::file::{join, start_writeback};

/// How many saves to one path can run at once.
const DRAFT_NAMES: u32 = 64;
/// A draft's bytes are sent on their way to the disk in steps of this size, so that the disk
/// works while the rest is being encoded.
const WRITEBACK_STEP: u64 = 8 << 20;

/// A file that is written beside its target, and then takes the target's place in one step.
///
/// Drafts have fixed names and are locked, so one that a crash left behind is known for what it
/// is, and is removed by the next.
pub(in crate::features::persist) struct Draft {
    /// `None` once it has given up its name.
    handle: Option<Handle>,
    target: PathBuf,
    len: u64,
    written_back: u64,
}

impl Draft {
    pub(in crate::features::persist) fn beside(target: &Path, lock: Lock) -> io::Result<Self> {
        let target = join([target])?;
        for number in 0..DRAFT_NAMES {
            let path = draft_path(&target, number)?;
            remove_if_abandoned(&path)?;
            let handle = match Handle::create(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => continue,
                opened => opened?,
            };
            if handle.try_lock(lock)? && handle.is_still_named()? {
                return Ok(Self { handle: Some(handle), target, len: 0, written_back: 0 });
            }
        }
        Err(io::Error::new(ErrorKind::ResourceBusy, "too many saves to this path at once"))
    }

    pub(in crate::features::persist) fn len(&self) -> u64 {
        self.len
    }

    pub(in crate::features::persist) fn handle(&self) -> &Handle {
        self.handle.as_ref().expect("only methods that consume the draft take the handle")
    }

    /// Syncs the draft and renames it. The caller still has to [`Handle::sync_name`].
    pub(in crate::features::persist) fn commit(mut self) -> io::Result<Handle> {
        let draft = self.handle();
        draft.sync()?;
        draft.drop_cached(0..u64::MAX);
        draft.call(Call::Rename, |_| fs::rename(&draft.path, &self.target))?;
        let mut handle = self.handle.take().expect("committed once");
        handle.path = std::mem::take(&mut self.target);
        Ok(handle)
    }

    /// Makes it a file without a name, whose space is freed when it is closed or the process dies.
    pub(in crate::features::persist) fn into_nameless(mut self) -> io::Result<Handle> {
        self.handle().remove()?;
        Ok(self.handle.take().expect("not committed"))
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.handle().write_at(bytes, self.len)?;
        self.len += bytes.len() as u64;
        if self.len - self.written_back >= WRITEBACK_STEP {
            start_writeback(&self.handle().file, self.written_back..self.len);
            self.handle().drop_cached(0..self.written_back);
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

/// `path` with a dot and `suffix` after its whole name.
pub(in crate::features::persist) fn with_suffix(path: &Path, suffix: impl Display) -> Result<PathBuf, Error> {
    let (mut name, suffix) = (join([path])?.into_os_string(), StackText::<32>::of(format_args!(".{suffix}")));
    name.try_reserve(suffix.len()).map_err(no_memory)?;
    name.push(&*suffix);
    Ok(name.into())
}

fn draft_path(target: &Path, number: u32) -> Result<PathBuf, Error> {
    with_suffix(target, format_args!("kvcache-{number}.tmp"))
}

/// Removes the draft that a crash left beside `target`, if there is one.
pub(in crate::features::persist) fn remove_abandoned_draft(target: &Path) -> io::Result<()> {
    remove_if_abandoned(&draft_path(target, 0)?)
}

fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    // What cannot be opened is absent, or is not ours to remove. NFS locks a file exclusively only for a writer.
    match Handle::open(path, OpenOptions::new().read(true).write(true), libc::O_NOFOLLOW) {
        Ok(draft) if draft.try_lock(Lock::Exclusive)? && draft.is_still_named()? => draft.remove(),
        _ => Ok(()),
    }
}

/// Copies `file` from `offset` on to the first free name of the form `NAME.label-N`, and returns that.
pub(in crate::features::persist) fn keep_aside(file: &Handle, offset: u64, label: &str) -> io::Result<PathBuf> {
    let mut number = 1;
    let path = loop {
        let path = with_suffix(&file.path, format_args!("{label}-{number}"))?;
        if !exists(&path)? {
            break path;
        }
        number += 1;
    };
    let mut draft = Draft::beside(&path, Lock::Exclusive)?;
    io::copy(&mut file.reader(offset, u64::MAX), &mut draft)?;
    draft.commit()?.sync_name().map(|()| path)
}

/// Writes to a draft until the function says to give up.
pub(in crate::features::persist) struct Cancellable<'a, F>(
    pub(in crate::features::persist) &'a mut Draft,
    pub(in crate::features::persist) F,
);

impl<F: Fn() -> bool> Write for Cancellable<'_, F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.1() { Err(io::Error::from_raw_os_error(libc::ECANCELED)) } else { self.0.write(bytes) }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
