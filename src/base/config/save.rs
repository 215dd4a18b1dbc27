//! The value of `save`: pairs of seconds and changes.

use std::fmt::{self, Display};

use super::table::Refusal;

const MOST_RULES: usize = 16;

#[derive(Clone, Copy, Default)]
pub(crate) struct SaveRules {
    rules: [[u32; 2]; MOST_RULES],
    len: usize,
}

impl SaveRules {
    /// As in redis.conf, each `save` line adds to the `earlier` ones, and an empty one removes them.
    pub(super) fn parse(text: &str, earlier: Self) -> Result<Self, Refusal> {
        let refusal =
            || Refusal::from(r#"up to 16 pairs of seconds (from 1) and changes, such as 3600 1 300 100, or """#);
        let mut all = if text.is_empty() { Self::default() } else { earlier };
        let mut numbers = text.split_whitespace().map(|word| word.parse().ok());
        while let Some(seconds) = numbers.next() {
            let (Some(seconds @ 1..), Some(Some(changes))) = (seconds, numbers.next()) else { return Err(refusal()) };
            *all.rules.get_mut(all.len).ok_or_else(refusal)? = [seconds, changes];
            all.len += 1;
        }
        Ok(all)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether any rule asks for a save, so long and so many changes after the last one.
    pub(crate) fn are_met(&self, seconds: u64, changes: u64) -> bool {
        self.rules[..self.len].iter().any(|rule| seconds >= rule[0].into() && changes >= rule[1].into())
    }
}

impl Display for SaveRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut numbers = self.rules[..self.len].as_flattened().iter().enumerate();
        numbers.try_for_each(|(position, number)| write!(f, "{}{number}", if position == 0 { "" } else { " " }))
    }
}
