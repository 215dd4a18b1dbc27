//! redis.conf syntax: `name value`, separated by new lines or `;`, with `#` comments and quoted values.

use std::borrow::Cow;
use std::iter;

use crate::base::error::{Error, Result};
use crate::base::fallible::{message, no_memory};

pub(super) struct Statement<'t> {
    /// From 1.
    pub(super) line: usize,
    pub(super) name: &'t str,
    pub(super) value: Result<Cow<'t, str>>,
}

pub(super) fn statements(text: &str) -> impl Iterator<Item = Statement<'_>> {
    // Any line end that an editor shows has to end a comment, or that would swallow the settings after it.
    const LINE_ENDS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
    let lines = text.split("\r\n").flat_map(|text| text.split(LINE_ENDS)).zip(1..);
    lines.flat_map(|(mut input, line)| iter::from_fn(move || statement(line, &mut input)))
}

fn statement<'t>(line: usize, input: &mut &'t str) -> Option<Statement<'t>> {
    // Files that were joined have a byte order mark at the start of each.
    take(input, |c| !is_in_word(c) || c == '\u{feff}');
    if is_at_end(input) {
        return None;
    }
    let name = take(input, is_in_word);
    let value = value(name, input);
    // After a stray quote there is no telling where the line's next statement starts.
    if !is_at_end(input) {
        *input = "";
    }
    Some(Statement { line, name, value })
}

fn value<'t>(name: &str, input: &mut &'t str) -> Result<Cow<'t, str>> {
    let refusal = |cause| Error::InvalidSetting(message!("{name:?} {cause}"));
    take(input, char::is_whitespace);
    if let Some(quote) = input.chars().next().filter(|&c| c == '"' || c == '\'') {
        let value = quoted(input, quote)?.ok_or_else(|| refusal("has a value whose quote is not closed"))?;
        take(input, char::is_whitespace);
        return if is_at_end(input) { Ok(value.into()) } else { Err(refusal("has text after its quoted value")) };
    }
    let start = *input;
    // Only a `#` that starts a word starts a comment.
    while !is_at_end(input) {
        take(input, is_in_word);
        take(input, char::is_whitespace);
    }
    match start[..start.len() - input.len()].trim_end() {
        "" => Err(refusal("has no value: write `name value`")),
        value => Ok(value.into()),
    }
}

/// `input` starts with `quote`. `None` if no other closes it.
fn quoted(input: &mut &str, quote: char) -> Result<Option<String>, Error> {
    let (mut value, mut chars) = (String::new(), input.char_indices().skip(1).peekable());
    while let Some((at, c)) = chars.next() {
        value.try_reserve(c.len_utf8()).map_err(no_memory)?;
        match c {
            '\\' => value.push(chars.next_if(|&(_, c)| c == quote || c == '\\').map_or('\\', |(_, c)| c)),
            _ if c != quote => value.push(c),
            _ => {
                *input = &input[at + 1..];
                return Ok(Some(value));
            }
        }
    }
    Ok(None)
}

fn is_in_word(c: char) -> bool {
    !c.is_whitespace() && c != ';'
}

fn is_at_end(input: &str) -> bool {
    input.is_empty() || input.starts_with([';', '#'])
}

fn take<'t>(input: &mut &'t str, wanted: impl Fn(char) -> bool) -> &'t str {
    let taken;
    (taken, *input) = input.split_at(input.find(|c| !wanted(c)).unwrap_or(input.len()));
    taken
}
