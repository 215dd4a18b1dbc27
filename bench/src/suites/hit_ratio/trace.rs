//! Recorded traces: one request a line.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use foldhash::{HashMap, HashMapExt};

use crate::options::Options;

pub struct Trace {
    pub name: String,
    /// Ids count up from 0, in order of first use.
    pub requests: Vec<u32>,
    /// By id, the size that its first request gives.
    pub sizes: Vec<Option<u32>>,
}

/// The traces in `--traces` that `--cells` asks for, by name.
pub fn read_all(options: &Options) -> Result<Vec<Trace>> {
    let directory = options.traces.as_ref().context("give --traces DIR")?;
    read_traces(options, directory).with_context(|| directory.display().to_string())
}

fn read_traces(options: &Options, directory: &Path) -> Result<Vec<Trace>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let file_name = entry.file_name().to_string_lossy().into_owned();
        let name = file_name.strip_suffix(".txt").or(file_name.strip_suffix(".txt.xz"));
        files.extend(name.map(|name| (name.to_owned(), entry.path())));
    }
    ensure!(!files.is_empty(), "no NAME.txt or NAME.txt.xz here");
    files.sort();
    options.require_any(files.iter().map(|(name, _)| name))?;
    files.retain(|(name, _)| options.wants(name));
    let read = |(name, path): (String, PathBuf)| read_text(&path).and_then(|text| parse(&name, &text)).context(name);
    files.into_iter().map(read).collect()
}

fn read_text(path: &Path) -> Result<String> {
    if path.extension().is_some_and(|extension| extension == "txt") {
        return Ok(fs::read_to_string(path)?);
    }
    let output = Command::new("xz").args(["-dc", "--"]).arg(path).output().context("running xz")?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// One request a line: a number, and perhaps a comma and a size.
fn parse(name: &str, text: &str) -> Result<Trace> {
    let mut ids = HashMap::new();
    let (mut requests, mut sizes) = (Vec::new(), Vec::new());
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        if line.trim_ascii().is_empty() {
            continue;
        }
        let mut fields = line.split(',').map(str::trim_ascii);
        let field = fields.next().unwrap_or_default();
        let key: u64 = field.parse().with_context(|| format!("line {number}: {field:?} is not an id"))?;
        let next_id = ids.len() as u32;
        let id = *ids.entry(key).or_insert(next_id);
        requests.push(id);
        if id == next_id {
            let size = |field: &str| field.parse().with_context(|| format!("line {number}: {field:?} is not a size"));
            sizes.push(fields.next().filter(|field| !field.is_empty()).map(size).transpose()?);
        }
    }
    Ok(Trace { name: name.into(), requests, sizes })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_saved_on_windows_reads_like_a_clean_one() {
        let trace = parse("", "\u{feff}5,100\r\n\r\n9\r\n5,100\r\n").unwrap();
        assert_eq!((trace.requests, trace.sizes), (vec![0, 1, 0], vec![Some(100), None]));
    }

    #[test]
    fn a_bad_line_is_named() {
        let error = parse("", "1\nkey\n").err().unwrap();
        assert_eq!(error.to_string(), "line 2: \"key\" is not an id");
    }
}
