//! Numbered lines of bounded length, ended by LF, CRLF or CR.

use std::io::{BufRead, BufReader, Read};

use anyhow::{Result, ensure};

/// Generous, because a line of MONITOR output holds whole values.
const MAX_LINE_BYTES: usize = 64 << 20;

/// Calls `visit` with each line's number, from 1, and its text without the ending.
pub fn each(input: impl Read, mut visit: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
    let mut input = BufReader::with_capacity(128 << 10, input);
    // The part of a line that came with earlier buffers.
    let mut carried = Vec::new();
    let mut number = 1;
    let mut after_cr = false;
    loop {
        let buffer = input.fill_buf()?;
        if buffer.is_empty() {
            return if carried.is_empty() { Ok(()) } else { visit(number, &carried) };
        }
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', buffer) {
            let line = &buffer[start..end];
            let completes_crlf = after_cr && line.is_empty() && buffer[end] == b'\n';
            after_cr = buffer[end] == b'\r';
            start = end + 1;
            if completes_crlf {
                continue;
            }
            if carried.is_empty() {
                visit(number, line)?;
            } else {
                carried.extend_from_slice(line);
                visit(number, &carried)?;
                carried.clear();
            }
            number += 1;
        }
        carried.extend_from_slice(&buffer[start..]);
        after_cr &= carried.is_empty();
        ensure!(
            carried.len() <= MAX_LINE_BYTES,
            "line {number}: longer than the limit of {} MiB",
            MAX_LINE_BYTES >> 20
        );
        let used = buffer.len();
        input.consume(used);
    }
}

/// Spreadsheets save an empty row as its delimiters alone.
pub fn is_blank(line: &[u8]) -> bool {
    line.iter().all(|byte| matches!(byte, b' ' | b'\t' | b',' | b';'))
}

/// The space is required because a key may be `#rust`.
pub fn is_comment(line: &[u8]) -> bool {
    line.starts_with(b"# ") || line == b"#"
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_may_end_anywhere() {
        let text = b"one\r\n\r\ntwo\rthree\n\nfour";
        for cut in 0..text.len() {
            let mut seen = Vec::new();
            each(text[..cut].chain(&text[cut..]), |number, line| {
                seen.push(format!("{number}:{}", line.escape_ascii()));
                Ok(())
            })
            .unwrap();
            assert_eq!(seen, ["1:one", "2:", "3:two", "4:three", "5:", "6:four"], "cut at {cut}");
        }
    }

    #[test]
    fn an_endless_line_is_refused() {
        let error = each(b"a\n".chain(std::io::repeat(b'x')), |_, _| Ok(())).unwrap_err();
        assert_eq!(error.to_string(), "line 2: longer than the limit of 64 MiB");
    }
}
