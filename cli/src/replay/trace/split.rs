//! Splits one line into fields.
//!
//! Stricter than a CSV library, on purpose. Those accept a stray quote by
//! joining the lines up to the next one into a single key, which would change
//! the miss ratio without a word; here it is an error on its own line.

use anyhow::{Context, Result, ensure};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Delimiter {
    #[value(alias = ",")]
    Comma,
    #[value(alias = ";")]
    Semicolon,
    #[value(aliases = ["\t", "\\t"])]
    Tab,
    #[value(alias = "|")]
    Pipe,
    #[value(alias = " ")]
    Space,
    None,
}

impl Delimiter {
    pub fn name(self) -> &'static str {
        match self {
            Self::Comma => "comma",
            Self::Semicolon => "semicolon",
            Self::Tab => "tab",
            Self::Pipe => "pipe",
            Self::Space => "space",
            Self::None => "none",
        }
    }

    fn byte(self) -> u8 {
        match self {
            Self::Comma => b',',
            Self::Semicolon => b';',
            Self::Tab => b'\t',
            Self::Pipe => b'|',
            Self::Space => b' ',
            // No line holds one.
            Self::None => b'\n',
        }
    }

    /// The fields of `line`, without their quotes or the spaces around them.
    pub fn split(self, line: &[u8]) -> Fields<'_> {
        Fields { rest: Some(line), delimiter: self.byte() }
    }
}

pub struct Field<'a> {
    /// With any quotes inside a quoted field still doubled.
    pub text: &'a [u8],
    pub has_doubled_quotes: bool,
}

impl Field<'_> {
    pub fn unescaped(&self) -> Vec<u8> {
        let mut bytes = self.text.to_vec();
        let mut is_second = false;
        bytes.retain(|&byte| {
            let keep = !is_second;
            is_second = keep && byte == b'"' && self.has_doubled_quotes;
            keep
        });
        bytes
    }
}

pub struct Fields<'a> {
    rest: Option<&'a [u8]>,
    delimiter: u8,
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<Field<'a>>;

    // Returning a field through memory would cost more than finding it.
    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let mut text = self.rest.take()?;
        while let [b' ', rest @ ..] = text {
            text = rest;
        }
        Some(match text {
            [b'"', rest @ ..] => self.quoted(rest),
            _ => Ok(Field { text: self.up_to_delimiter(text), has_doubled_quotes: false }),
        })
    }
}

impl<'a> Fields<'a> {
    #[inline(always)]
    fn up_to_delimiter(&mut self, text: &'a [u8]) -> &'a [u8] {
        let end = memchr::memchr(self.delimiter, text).unwrap_or(text.len());
        self.rest = text.get(end + 1..);
        text[..end].trim_ascii()
    }

    /// Reads a field whose opening quote came just before `text`.
    #[inline(always)]
    fn quoted(&mut self, text: &'a [u8]) -> Result<Field<'a>> {
        let closing = |text| memchr::memchr(b'"', text).context("a quote is not closed");
        let first = closing(text)?;
        let mut end = first;
        while text.get(end + 1) == Some(&b'"') {
            end += 2 + closing(&text[end + 2..])?;
        }
        ensure!(
            self.up_to_delimiter(&text[end + 1..]).is_empty(),
            "text follows a closing quote; write a quote inside quotes twice"
        );
        Ok(Field { text: &text[..end], has_doubled_quotes: end > first })
    }
}
