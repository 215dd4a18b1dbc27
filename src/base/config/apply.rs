//! Applying settings text. One error reports all of its mistakes, so that one edit can mend them.

use std::fmt::{self, Display};

use super::table::names_of_settings;
use super::{Config, Setting, server, text};
use crate::base::error::{Error, Result};
use crate::base::fallible::{message, no_memory};

enum Mistake<'t> {
    /// The value is missing, badly quoted or not allowed.
    Value(Error),
    UnknownName(&'t str),
    ServersDirective(&'t str),
}

impl Config {
    /// Applies text in redis.conf syntax. The kind of an error is that of the first mistake.
    pub(crate) fn apply(&mut self, text: &str) -> Result<()> {
        let mut mistakes = Vec::new();
        for text::Statement { line, name, value } in text::statements(text) {
            let mistake = match (Setting::find(name), value) {
                (None, _) if server::has_directive(name) => Mistake::ServersDirective(name),
                (_, Err(error)) => Mistake::Value(error),
                (None, Ok(_)) => Mistake::UnknownName(name),
                (Some(setting), Ok(value)) => match setting.set(self, &value) {
                    Ok(()) => continue,
                    Err(error) => Mistake::Value(error),
                },
            };
            if let Mistake::Value(error @ Error::AllocationFailed(_)) = mistake {
                return Err(error);
            }
            mistakes.try_reserve(1).map_err(no_memory)?;
            mistakes.push((line, mistake));
        }
        match mistakes.first() {
            None => Ok(()),
            Some((_, Mistake::Value(_))) => Err(Error::InvalidSetting(message!("{}", Report(&mistakes)))),
            Some(_) => Err(Error::UnknownSetting(message!("{}", Report(&mistakes)))),
        }
    }
}

/// Each mistake with its line's number. C shows only the first kilobyte of an error, so a server's
/// directives share one line, and that and the list of settings come last.
struct Report<'m>(&'m [(usize, Mistake<'m>)]);

impl Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut separator = "";
        for (line, mistake) in self.0 {
            match mistake {
                Mistake::Value(error) => write!(f, "{separator}line {line}: {error}")?,
                Mistake::UnknownName(name) => write!(f, "{separator}line {line}: unknown setting {name:?}")?,
                Mistake::ServersDirective(_) => continue,
            }
            separator = "\n";
        }
        let directives = self.0.iter().filter_map(|(line, mistake)| match mistake {
            Mistake::ServersDirective(name) => Some((line, name)),
            _ => None,
        });
        for (position, (line, name)) in directives.enumerate() {
            match position {
                0 => write!(f, "{separator}line {line}: {name:?} {}", server::EXPLANATION)?,
                1 => write!(f, "; likewise {name} (line {line})")?,
                _ => write!(f, ", {name} (line {line})")?,
            }
        }
        if self.0.iter().any(|(_, mistake)| matches!(mistake, Mistake::UnknownName(_))) {
            let separator = if self.0.len() == 1 { "; " } else { "\n" };
            write!(f, "{separator}the settings are {}", names_of_settings())?;
        }
        Ok(())
    }
}
