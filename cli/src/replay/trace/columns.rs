//! What each column of a table holds: as the user says, as the header says, or
//! as the values leave no doubt.

use std::{fmt, str::FromStr};

use anyhow::{Result, bail, ensure};

use super::fields::{self, TimeUnit};
use super::times;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Key,
    Size,
    Op,
    Ttl,
    Time,
    Ignored,
}

impl Role {
    const USED: [Self; 5] = [Self::Key, Self::Size, Self::Op, Self::Ttl, Self::Time];

    fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Size => "size",
            Self::Op => "op",
            Self::Ttl => "ttl",
            Self::Time => "time",
            Self::Ignored => "_",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Column {
    pub role: Role,
    /// Bytes or milliseconds in one unit, if the name gives it.
    pub unit: Option<f64>,
    /// A name like `id` or `url`, which is the key only if no column is named `key`.
    weak: bool,
}

impl Column {
    fn new(role: Role) -> Self {
        Self { role, unit: None, weak: false }
    }

    /// Understands a name whatever its case and punctuation: `ttl_ms`, `TTL (ms)`, `ttlMs`.
    pub fn named(name: &[u8]) -> Self {
        const SIZE_UNITS: &[(&str, f64)] =
            &[("bytes", 1.0), ("b", 1.0), ("kb", 1024.0), ("kib", 1024.0), ("mb", 1_048_576.0), ("mib", 1_048_576.0)];
        const TIME_UNITS: &[(&str, f64)] = &[
            ("s", 1e3),
            ("sec", 1e3),
            ("secs", 1e3),
            ("seconds", 1e3),
            ("min", 6e4),
            ("minutes", 6e4),
            ("ms", 1.0),
            ("millis", 1.0),
            ("milliseconds", 1.0),
            ("us", 1e-3),
            ("µs", 1e-3),
            ("ns", 1e-6),
        ];
        let full = String::from_utf8_lossy(name).to_lowercase();
        let name: String = full.chars().filter(|letter| letter.is_alphanumeric()).collect();
        let measure = |role, stems: &str, units: &[(&str, f64)]| {
            stems.split(' ').find_map(|stem| {
                let unit = match name.strip_prefix(stem)? {
                    "" => None,
                    suffix => Some(units.iter().find(|(unit, _)| *unit == suffix)?.1),
                };
                Some(Self { unit, ..Self::new(role) })
            })
        };
        match name.as_str() {
            "key" | "keys" | "cachekey" | "keyname" => Self::new(Role::Key),
            "id" | "object" | "objectid" | "obj" | "objid" | "item" | "itemid" | "url" | "uri" | "path" | "block"
            | "lba" => Self { weak: true, ..Self::new(Role::Key) },
            "op" | "operation" | "command" | "cmd" | "method" | "verb" | "action" => Self::new(Role::Op),
            "pttl" => Self { unit: Some(1.0), ..Self::new(Role::Ttl) },
            _ => measure(
                Role::Size,
                "size bytes length len valuesize value valuelen valuelength objectsize objsize",
                SIZE_UNITS,
            )
            .filter(|_| name != "value")
            .or_else(|| measure(Role::Ttl, "ttl timetolive maxage", TIME_UNITS))
            .or_else(|| measure(Role::Time, "time timestamp ts datetime date unixtime epoch", TIME_UNITS))
            .unwrap_or(Self::new(Role::Ignored)),
        }
    }
}

/// A table's columns in order: one key, and at most one of each other role.
#[derive(Clone)]
pub struct Columns(pub Vec<Column>);

impl Columns {
    fn new(columns: Vec<Column>) -> Result<Self> {
        for role in Role::USED {
            let count = columns.iter().filter(|column| column.role == role).count();
            ensure!(count <= 1, "{count} columns could be the {}", role.name());
            ensure!(count == 1 || role != Role::Key, "no column is the key");
        }
        Ok(Self(columns))
    }

    pub fn key_only() -> Self {
        Self(vec![Column::new(Role::Key)])
    }

    pub fn find(&self, role: Role) -> Option<&Column> {
        self.0.iter().find(|column| column.role == role)
    }

    pub fn from_header(names: &[Vec<u8>]) -> Result<Self> {
        let mut columns: Vec<_> = names.iter().map(|name| Column::named(name)).collect();
        if columns.iter().any(|column| column.role == Role::Key && !column.weak) {
            for column in columns.iter_mut().filter(|column| column.weak) {
                column.role = Role::Ignored;
            }
        }
        Self::new(columns)
    }

    /// Takes the units that a header gives, for columns that the user named without one.
    pub fn with_units_of(mut self, names: &[Vec<u8>]) -> Self {
        for (column, name) in self.0.iter_mut().zip(names) {
            let named = Column::named(name);
            if named.role == column.role {
                column.unit = column.unit.or(named.unit);
            }
        }
        self
    }

    /// Reads the roles off `rows` of `width` fields, unless there is more than one way to.
    pub fn from_values(rows: &[Vec<Vec<u8>>], width: usize) -> Option<Self> {
        let kinds: Vec<_> = (0..width).map(|index| Kind::of(rows, index)).collect();
        let roles = match kinds[..] {
            [_] => vec![Role::Key],
            // An operation in third place marks the documented order.
            [Kind::Text | Kind::Number, Kind::Number | Kind::Rising, Kind::Op, Kind::Number]
            | [
                Kind::Text | Kind::Number,
                Kind::Number | Kind::Rising,
                Kind::Op,
                Kind::Number | Kind::Rising,
                Kind::Rising | Kind::Time,
            ] => Role::USED[..width].to_vec(),
            _ => {
                let mut key_seen = false;
                let roles = kinds.iter().map(|kind| match kind {
                    Kind::Op => Some(Role::Op),
                    Kind::Time => Some(Role::Time),
                    Kind::Number if key_seen => Some(Role::Size),
                    Kind::Number | Kind::Text => {
                        key_seen = true;
                        Some(Role::Key)
                    }
                    Kind::Rising => None,
                });
                roles.collect::<Option<_>>()?
            }
        };
        Self::new(roles.into_iter().map(Column::new).collect()).ok()
    }
}

/// What the values of a column look like.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Op,
    /// Dates, or Unix times in order.
    Time,
    /// Numbers that never fall: a relative time, or something else by chance.
    Rising,
    Number,
    Text,
}

impl Kind {
    /// Goes by most of the values, so that a bad one is reported on its own line.
    pub fn of(rows: &[Vec<Vec<u8>>], index: usize) -> Self {
        let values: Vec<_> = rows.iter().filter_map(|row| row.get(index)).filter(|value| !value.is_empty()).collect();
        let most = |count: usize| count * 2 > values.len();
        let numbers: Vec<_> = values.iter().filter_map(|value| fields::number(value)).collect();
        // `1,500` is no valid number, but it is meant as one.
        let numeral = |value: &[u8]| {
            value[0].is_ascii_digit() && value.iter().all(|byte| b"0123456789., \xc2\xa0".contains(byte))
        };
        if most(numbers.len()) || most(values.iter().filter(|value| numeral(value)).count()) || values.is_empty() {
            // Logs merged from several threads are only nearly in order.
            let steps = |keep: fn(&[f64]) -> bool| numbers.windows(2).filter(|pair| keep(pair)).count();
            let (rises, falls) = (steps(|pair| pair[1] > pair[0]), steps(|pair| pair[1] < pair[0]));
            let unix = !numbers.is_empty() && numbers.iter().all(|&time| TimeUnit::of_unix_time(time).is_some());
            if unix && falls * 10 <= rises {
                Self::Time
            } else if falls == 0 && rises > 2 {
                Self::Rising
            } else {
                Self::Number
            }
        // A single letter is as likely to be a key.
        } else if most(
            values.iter().filter(|value| (value.len() > 1 || index > 0) && fields::op(value).is_ok()).count(),
        ) {
            Self::Op
        } else if most(values.iter().filter(|value| times::date_time(value).is_some()).count()) {
            Self::Time
        } else {
            Self::Text
        }
    }
}

impl FromStr for Columns {
    type Err = anyhow::Error;

    fn from_str(list: &str) -> Result<Self> {
        let columns = list.split(',').map(|name| match Column::named(name.as_bytes()) {
            column if column.role != Role::Ignored || matches!(name.trim(), "_" | "-" | "") => Ok(column),
            _ => bail!("{name:?} is not key, size, op, ttl, time or _"),
        });
        Self::new(columns.collect::<Result<_>>()?)
    }
}

impl fmt::Display for Columns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.0.iter().map(|column| column.role.name()).collect();
        f.write_str(&names.join(","))
    }
}
