//! Redis's MATCH patterns over bytes: `*`, `?`, `[a-z]`, `[^a]`, and `\` before a literal.

/// Takes time in proportion to the product of the lengths at worst: only the last `*` is ever retried.
pub(super) fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    let mut retry: Option<(&[u8], &[u8])> = None;
    loop {
        if let [b'*', rest @ ..] = pattern {
            (pattern, retry) = (rest, Some((rest, text)));
            continue;
        }
        let Some((&byte, after)) = text.split_first() else { return pattern.is_empty() };
        (pattern, text) = match (step(pattern, byte), retry) {
            (Some(rest), _) => (rest, after),
            (None, Some((rest, [_, skipped @ ..]))) => *retry.insert((rest, skipped)),
            (None, _) => return false,
        };
    }
}

/// The rest of the pattern, if its first item matches `byte`.
fn step(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (is_match, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', set @ ..] => {
            let (is_member, rest) = in_set(set, byte);
            (!is_member, rest)
        }
        [b'[', set @ ..] => in_set(set, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    is_match.then_some(rest)
}

/// A set that is never closed runs to the end of the pattern, as in Redis.
fn in_set(mut set: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut is_member = false;
    loop {
        let (first, last, rest) = match set {
            [] => return (is_member, set),
            [b']', rest @ ..] => return (is_member, rest),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [first, b'-', last, rest @ ..] => (first.min(last), first.max(last), rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        is_member |= (first..=last).contains(&&byte);
        set = rest;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn patterns_mean_what_they_do_in_redis() {
        for (pattern, matching, other) in [
            ("h?llo", "hello", "hllo"),
            ("h*llo", "hllo", "hlloo"),
            ("*a*b", "xaxab", "xbxa"),
            ("h[ae]llo", "hallo", "hillo"),
            ("h[^e]llo", "hallo", "hello"),
            ("h[c-a]llo", "hbllo", "hdllo"),
            (r"\*[\]]", "*]", "a]"),
            ("a[bc", "ac", "a["),
            ("", "", "a"),
        ] {
            assert!(super::matches(pattern.as_bytes(), matching.as_bytes()), "{pattern} on {matching}");
            assert!(!super::matches(pattern.as_bytes(), other.as_bytes()), "{pattern} on {other}");
        }
    }

    #[test]
    fn many_stars_do_not_take_exponential_time() {
        assert!(!super::matches(&[&b"a*".repeat(200)[..], b"b"].concat(), &[b'a'; 10_000]));
    }
}
