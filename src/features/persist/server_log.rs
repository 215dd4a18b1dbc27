//! Noticing a log of Redis 7 or Valkey, which is a directory of files that a manifest lists.
//!
//! It can hold any of the server's commands, so kvcache does not replay it. A cache that opened
//! empty beside one would look as if it had lost the data.

use std::path::{Path, PathBuf};

use super::disk::{self, with_suffix};
use super::file::failed;
use super::format::SERVER_LOG;
use crate::base::error::{Error, Result};
use crate::base::fallible::message;
use crate::base::os::file::join;

/// The servers' defaults for `appenddirname` and `appendfilename`.
const DIRECTORY: &str = "appendonlydir";
const NAME: &str = "appendonly.aof";

/// The manifest in `directory` or in its `appendonlydir`, for a log of the default name or of `name`.
pub(super) fn find_manifest(directory: &Path, name: &str) -> Result<Option<PathBuf>> {
    for (within, name) in [DIRECTORY, ""].into_iter().flat_map(|within| [(within, NAME), (within, name)]) {
        let path = with_suffix(&join([directory, within.as_ref(), name.as_ref()])?, "manifest")?;
        if disk::exists(&path).map_err(failed("look for", &path))? {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

/// Whether `path` is one of a server's files that may be empty, or a directory that has its log.
pub(super) fn is_part_of_one(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b".incr.aof") || matches!(find_manifest(path, NAME), Ok(Some(_)))
}

pub(super) fn refusal(path: &Path) -> Error {
    Error::UnsupportedFormat { offset: 0, message: message!("{} cannot be used: {SERVER_LOG}", path.display()) }
}
