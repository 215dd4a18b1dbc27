//! The file or pipe that a trace comes from, which can be read more than once.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::trace::{self, Batch, Snapshot, Summary};

pub struct Source<'a> {
    name: String,
    file: File,
    /// Fixed when a file is opened, so that every pass over a growing log sees
    /// the same requests. A pipe has none.
    extent: Option<Range<u64>>,
    options: &'a trace::Options,
    snapshot: Option<Snapshot>,
}

impl<'a> Source<'a> {
    /// Opens `path`, or standard input.
    pub fn open(path: Option<&Path>, options: &'a trace::Options, snapshot: Option<Snapshot>) -> Result<Self> {
        let (name, file) = match path {
            Some(path) => (path.display().to_string(), File::open(path)),
            None => {
                ensure!(!io::stdin().is_terminal(), "name a trace file, or pipe one in; see kvcache replay --help");
                ("standard input".to_owned(), io::stdin().as_fd().try_clone_to_owned().map(File::from))
            }
        };
        let mut file = file.with_context(|| name.clone())?;
        let metadata = file.metadata()?;
        let extent = if metadata.is_file() { Some(file.stream_position()?..metadata.len()) } else { None };
        Ok(Self { name, file, extent, options, snapshot })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Reads the whole trace, showing progress if standard error is a terminal.
    ///
    /// If it will be read `again`, a pipe is copied to a nameless temporary file on the way.
    pub fn read(&mut self, task: String, again: bool, deliver: &mut dyn FnMut(Batch) -> Result<()>) -> Result<Summary> {
        let length = self.extent.as_ref().map(|extent| extent.end.saturating_sub(extent.start));
        let progress = progress_bar(task, length)?;
        let mut copy = None;
        match &self.extent {
            Some(extent) => drop(self.file.seek(SeekFrom::Start(extent.start))?),
            None if again => copy = Some(tempfile::tempfile().context(COPY_FAILED)?),
            None => {}
        }
        let input = Tee { input: (&self.file).take(length.unwrap_or(u64::MAX)), copy: copy.as_mut() };
        let summary = trace::read(progress.wrap_read(input), self.options, self.snapshot.as_ref(), deliver)
            .with_context(|| self.name.clone())?;
        if let Some(mut copy) = copy {
            self.extent = Some(0..copy.stream_position()?);
            self.file = copy;
        }
        Ok(summary)
    }
}

const COPY_FAILED: &str = "cannot keep a temporary copy of the input (set TMPDIR, or name a file)";

fn progress_bar(task: String, length: Option<u64>) -> Result<ProgressBar> {
    let (bar, template) = match length {
        Some(length) => (ProgressBar::new(length), "{msg} {wide_bar} {percent:>3}%, {eta} left"),
        None => (ProgressBar::no_length(), "{msg} {spinner} {bytes} in {elapsed}"),
    };
    Ok(bar.with_style(ProgressStyle::with_template(template)?).with_message(task).with_finish(ProgressFinish::AndClear))
}

struct Tee<'a, R> {
    input: R,
    copy: Option<&'a mut File>,
}

impl<R: Read> Read for Tee<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        if let Some(copy) = &mut self.copy {
            copy.write_all(&buffer[..count]).map_err(|error| io::Error::other(format!("{COPY_FAILED}: {error}")))?;
        }
        Ok(count)
    }
}
