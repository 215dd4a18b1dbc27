//! A directory whose file calls can be failed or stalled, and which knows what a power cut would leave.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, Weak};

use tempfile::TempDir;

use crate::features::persist::disk::Call;

static DISKS: Mutex<Vec<Weak<FaultyDisk>>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Pass,
    Fail(i32),
    /// Until the rule is changed.
    Stall,
}

type Rule = Box<dyn FnMut(Call, &Path) -> Verdict + Send>;

pub(super) struct FaultyDisk {
    directory: PathBuf,
    rule: Mutex<Rule>,
    rule_changed: Condvar,
    platter: Mutex<Platter>,
    _keeper: TempDir,
}

/// What has been synced.
#[derive(Default)]
struct Platter {
    files: HashMap<u64, Inode>,
    names: HashMap<PathBuf, u64>,
}

struct Inode {
    /// Keeps the contents, and the number from being used again.
    file: File,
    synced_len: u64,
    /// After a failed sync Linux drops the pages, and later syncs succeed without them.
    has_lost_pages: bool,
}

impl Platter {
    fn inode(&mut self, file: &File) -> &mut Inode {
        self.files.entry(file.metadata().unwrap().ino()).or_insert_with(|| Inode {
            // Not a duplicate of the descriptor, which would share its lock.
            file: File::open(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap(),
            synced_len: 0,
            has_lost_pages: false,
        })
    }

    fn synced_bytes(&self, number: u64) -> Vec<u8> {
        let Some(inode) = self.files.get(&number) else { return Vec::new() };
        let mut bytes = vec![0; inode.synced_len as usize];
        inode.file.read_exact_at(&mut bytes, 0).unwrap();
        bytes
    }
}

impl FaultyDisk {
    pub(super) fn new() -> Arc<Self> {
        let keeper = tempfile::tempdir().unwrap();
        let disk = Arc::new(Self {
            directory: keeper.path().canonicalize().unwrap(),
            rule: Mutex::new(Box::new(|_, _| Verdict::Pass)),
            rule_changed: Condvar::new(),
            platter: Mutex::default(),
            _keeper: keeper,
        });
        let mut disks = DISKS.lock().unwrap();
        disks.retain(|disk| disk.strong_count() > 0);
        disks.push(Arc::downgrade(&disk));
        disk
    }

    pub(super) fn directory(&self) -> &Path {
        &self.directory
    }

    pub(super) fn set_rule(&self, rule: impl FnMut(Call, &Path) -> Verdict + Send + 'static) {
        *self.rule.lock().unwrap() = Box::new(rule);
        self.rule_changed.notify_all();
    }

    pub(super) fn on_every(&self, call: Call, verdict: Verdict) {
        self.set_rule(move |met, _| if met == call { verdict } else { Verdict::Pass });
    }

    pub(super) fn heal(&self) {
        self.set_rule(|_, _| Verdict::Pass);
    }

    /// What the file might hold after a power cut now: a rename that has not been synced may or may not survive.
    pub(super) fn after_power_cut(&self, name: &str) -> [Vec<u8>; 2] {
        let (path, platter) = (self.directory.join(name), self.platter.lock().unwrap());
        let numbers = [platter.names.get(&path).copied(), path.metadata().ok().map(|file| file.ino())];
        numbers.map(|number| number.map(|number| platter.synced_bytes(number)).unwrap_or_default())
    }

    fn failure(&self, call: Call, path: &Path) -> Option<io::Error> {
        let mut rule = self.rule.lock().unwrap();
        loop {
            match rule(call, path) {
                Verdict::Pass => return None,
                Verdict::Fail(code) => return Some(io::Error::from_raw_os_error(code)),
                Verdict::Stall => rule = self.rule_changed.wait(rule).unwrap(),
            }
        }
    }
}

pub(in crate::features::persist) fn intercept<T>(
    call: Call,
    path: &Path,
    file: Option<&File>,
    run: impl FnOnce() -> io::Result<T>,
) -> io::Result<T> {
    let disk = DISKS.lock().unwrap().iter().filter_map(Weak::upgrade).find(|disk| path.starts_with(&disk.directory));
    let Some(disk) = disk else { return run() };
    // A sync vouches only for what was written before it began.
    let before = file.map(|file| file.metadata().unwrap());
    // As on NFS, an exclusive lock needs a file that is open for writing.
    let is_read_only = |mut file: &File| file.write(b"").is_err();
    let refusal =
        (call == Call::Lock && file.is_some_and(is_read_only)).then(|| io::Error::from_raw_os_error(libc::EBADF));
    let failure = disk.failure(call, path).or(refusal);
    let result = failure.map_or_else(run, Err);
    if let (Some(file), Some(before)) = (file, before) {
        let mut platter = disk.platter.lock().unwrap();
        let inode = platter.inode(file);
        match (call, &result) {
            (Call::Sync, Ok(_)) if !inode.has_lost_pages => inode.synced_len = inode.synced_len.max(before.len()),
            (Call::Sync, Err(_)) => inode.has_lost_pages = true,
            (Call::Truncate, Ok(_)) => inode.synced_len = inode.synced_len.min(file.metadata().unwrap().len()),
            (Call::SyncDirectory, Ok(_)) => drop(platter.names.insert(path.to_owned(), before.ino())),
            _ => {}
        }
    }
    result
}
