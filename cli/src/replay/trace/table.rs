//! Rows of delimited text. A key a line is the table with one column.

use anyhow::{Context, Result, bail, ensure};

use super::batch::Batcher;
use super::columns::{Columns, Role};
use super::fields::{self, TimeUnit};
use super::split::Delimiter;
use super::{Op, Options, excerpt, times};

pub struct Table<'a> {
    delimiter: Delimiter,
    columns: &'a Columns,
    comma_groups: bool,
    size_unit: f64,
    ttl_unit_ms: f64,
    /// Unless given, settled by the first row.
    time_unit_ms: Option<f64>,
    assumed_seconds: bool,
}

impl<'a> Table<'a> {
    pub fn new(delimiter: Delimiter, columns: &'a Columns, comma_groups: bool, options: &Options) -> Self {
        let unit = |role| columns.find(role).and_then(|column| column.unit);
        Self {
            delimiter,
            columns,
            comma_groups,
            size_unit: unit(Role::Size).unwrap_or(1.0),
            ttl_unit_ms: options.ttl_unit.map(TimeUnit::millis).or(unit(Role::Ttl)).unwrap_or(TimeUnit::S.millis()),
            time_unit_ms: options.time_unit.map(TimeUnit::millis).or(unit(Role::Time)),
            assumed_seconds: false,
        }
    }

    pub fn parse(&mut self, row: &[u8], out: &mut Batcher) -> Result<()> {
        let mut cells = self.delimiter.split(row);
        let mut key: &[u8] = &[];
        let mut unescaped_key;
        let (mut op, mut size, mut ttl_ms) = (None, None, None);
        let mut size_is_empty = false;
        for column in &self.columns.0 {
            let Some(field) = cells.next() else { return self.wrong_width(row) };
            let field = field?;
            let cell = field.text;
            match column.role {
                Role::Key if field.has_doubled_quotes => {
                    unescaped_key = field.unescaped();
                    key = &unescaped_key;
                }
                Role::Key => key = cell,
                Role::Size if cell.is_empty() => size_is_empty = true,
                Role::Size => size = Some(fields::size(cell, self.size_unit, self.delimiter)?),
                Role::Op => op = Some(fields::op(cell)?),
                Role::Ttl => ttl_ms = fields::ttl(cell, self.ttl_unit_ms, self.comma_groups)?,
                Role::Time => out.set_time(self.time_ms(cell)?)?,
                Role::Ignored => {}
            }
        }
        for extra in cells {
            if !extra?.text.is_empty() {
                return self.wrong_width(row);
            }
        }
        ensure!(!key.is_empty(), "the key is empty");
        ensure!(!size_is_empty || matches!(op, Some(Op::Read | Op::Delete)), "the size is empty");
        // A logged read has size 0 where it missed, which says nothing about the value.
        let size = size.filter(|&size| size > 0 || op != Some(Op::Read));
        out.push(key, op.unwrap_or(Op::Read), size, ttl_ms)
    }

    fn wrong_width(&self, row: &[u8]) -> Result<()> {
        let found = self.delimiter.split(row).count();
        bail!("expected {} fields ({}), but {} has {found}", self.columns.0.len(), self.columns, excerpt(row))
    }

    fn time_ms(&mut self, cell: &[u8]) -> Result<i64> {
        let Some(count) = fields::number(cell) else {
            return times::date_time(cell)
                .with_context(|| format!("the time {} {}", excerpt(cell), times::fault(cell)));
        };
        ensure!(
            self.time_unit_ms.is_some() || !fields::may_be_serial_date(count),
            "the time {} could be seconds or a spreadsheet's date; pass --time-unit s or --time-unit days",
            excerpt(cell)
        );
        let unit_ms = *self.time_unit_ms.get_or_insert_with(|| {
            let unit = TimeUnit::of_unix_time(count);
            self.assumed_seconds = unit.is_none();
            unit.unwrap_or(TimeUnit::S).millis()
        });
        Ok(fields::whole_millis(count * unit_ms))
    }

    pub fn notes(&self) -> Option<String> {
        self.columns.find(Role::Ttl)?;
        if self.columns.find(Role::Time).is_none() {
            return Some("there are TTLs but no times, so nothing expires".into());
        }
        self.assumed_seconds.then(|| "times were read as seconds; --time-unit changes that".into())
    }
}
