//! redis.conf syntax: `name value`, separated by new lines or `;`, with `#` comments and quoted values.

use std::iter::{self, Peekable};
use std::str::Chars;

use crate::error::{Error, Result};

type Input<'t> = Peekable<Chars<'t>>;

/// Each name and value, with the number of its line.
pub(super) fn statements(text: &str) -> impl Iterator<Item = (usize, Result<(String, String)>)> {
    let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    lines.flat_map(|(line, number)| {
        let mut input = line.chars().peekable();
        iter::from_fn(move || statement(&mut input)).map(move |statement| (number, statement))
    })
}

fn statement(input: &mut Input<'_>) -> Option<Result<(String, String)>> {
    skip(input, |c| c.is_whitespace() || c == ';');
    input.peek().filter(|&&c| c != '#')?;
    let name = take(input, |c| !c.is_whitespace() && c != ';');
    Some(value(input).map_err(|cause| Error::InvalidSetting(format!("{name:?} {cause}"))).map(|value| (name, value)))
}

fn value(input: &mut Input<'_>) -> Result<String, &'static str> {
    skip(input, char::is_whitespace);
    let is_at_end = |input: &mut Input<'_>| input.peek().is_none_or(|&c| c == ';' || c == '#');
    if let Some(quote) = input.next_if(|&c| c == '"' || c == '\'') {
        let value = quoted(input, quote).ok_or("has a value whose quote is not closed")?;
        skip(input, char::is_whitespace);
        return if is_at_end(input) { Ok(value) } else { Err("has text after its quoted value") };
    }
    let mut value = String::new();
    // Only a `#` that starts a word starts a comment.
    while !is_at_end(input) {
        value += &take(input, |c| !c.is_whitespace() && c != ';');
        value += &take(input, char::is_whitespace);
    }
    if value.is_empty() { Err("has no value: write `name value`") } else { Ok(value.trim_end().to_owned()) }
}

fn quoted(input: &mut Input<'_>, quote: char) -> Option<String> {
    let mut value = String::new();
    loop {
        match input.next()? {
            c if c == quote => return Some(value),
            '\\' => value.push(input.next_if(|&c| c == quote || c == '\\').unwrap_or('\\')),
            c => value.push(c),
        }
    }
}

fn take(input: &mut Input<'_>, wanted: impl Fn(char) -> bool) -> String {
    iter::from_fn(|| input.next_if(|&c| wanted(c))).collect()
}

fn skip(input: &mut Input<'_>, unwanted: impl Fn(char) -> bool) {
    while input.next_if(|&c| unwanted(c)).is_some() {}
}
