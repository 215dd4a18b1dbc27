//! redis.conf syntax: `name value`, separated by new lines or `;`, with `#` comments and quoted values.

use std::borrow::Cow;
use std::iter;

use crate::error::{Error, Result};
use crate::fallible::{NoMemory, message};

type Statement<'t> = (&'t str, Cow<'t, str>);

/// Each name and value, with the number of its line.
pub(super) fn statements(text: &str) -> impl Iterator<Item = (usize, Result<Statement<'_>>)> {
    let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    lines.flat_map(|(mut line, number)| {
        iter::from_fn(move || statement(&mut line)).map(move |statement| (number, statement))
    })
}

fn statement<'t>(input: &mut &'t str) -> Option<Result<Statement<'t>>> {
    take(input, |c| !is_in_word(c));
    if is_at_end(input) {
        return None;
    }
    let name = take(input, is_in_word);
    Some(value(name, input).map(|value| (name, value)))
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
fn quoted(input: &mut &str, quote: char) -> Result<Option<String>, NoMemory> {
    let (mut value, mut chars) = (String::new(), input.char_indices().skip(1).peekable());
    while let Some((at, c)) = chars.next() {
        value.try_reserve(c.len_utf8())?;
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
