//! Works out from the head of a trace what form it has and where its rows start.
//!
//! A wrong guess would give plausible, wrong figures. So whatever can be read
//! in two ways is an error that names the option that settles it, and every
//! line or column that is passed over is noted in the report.

use std::{cmp::Reverse, fmt};

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::columns::{Column, Columns, Kind, Role};
use super::split::Delimiter;
use super::{Options, excerpt, fields, lines, monitor};

/// The most lines of title that are looked past.
const MAX_TITLE_LINES: usize = 10;
/// In order of preference: a semicolon file may hold decimal commas.
const USUAL_DELIMITERS: [Delimiter; 3] = [Delimiter::Tab, Delimiter::Semicolon, Delimiter::Comma];
/// Common inside keys, so only a header or the user can make them delimiters.
const DOUBTFUL_DELIMITERS: [Delimiter; 2] = [Delimiter::Pipe, Delimiter::Space];
const NAME_THE_COLUMNS: &str = "name the columns in order, as in --columns time,key,size,_ (_ ignores one)";

pub struct Layout {
    pub format: Format,
    /// Number of the line that holds the first request.
    pub first_row: u64,
    pub notes: Vec<String>,
    /// Whether a size such as `1,131` shows that this file's commas separate thousands.
    pub comma_groups: bool,
}

impl Layout {
    fn new(format: Format, first_row: u64, notes: Vec<String>) -> Self {
        Self { format, first_row, notes, comma_groups: false }
    }
}

pub enum Format {
    Table(Delimiter, Columns),
    Monitor,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Table(_, columns) if columns.0.len() == 1 => f.write_str("a key a line"),
            Self::Table(delimiter, columns) => write!(f, "{}-separated {columns}", delimiter.name()),
            Self::Monitor => f.write_str("MONITOR output"),
        }
    }
}

/// A line of the head that is not blank.
struct Line {
    number: u64,
    text: Vec<u8>,
}

impl Line {
    /// The fields up to the last that holds anything; none if the quoting is broken.
    fn fields(&self, delimiter: Delimiter) -> Vec<Vec<u8>> {
        let fields = delimiter.split(&self.text).map(|field| field.map(|field| field.unescaped()));
        let mut fields: Vec<_> = fields.collect::<Result<_>>().unwrap_or_default();
        while fields.last().is_some_and(Vec::is_empty) {
            fields.pop();
        }
        fields
    }

    fn is_comment(&self) -> bool {
        lines::is_comment(&self.text)
    }

    /// The number of words in the first field.
    fn words(&self, delimiter: Delimiter) -> usize {
        let delimiter = if delimiter == Delimiter::Space { Delimiter::None } else { delimiter };
        self.fields(delimiter).first().map_or(0, |field| field.split(|&byte| byte == b' ').count())
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "line {} ({})", self.number, excerpt(&self.text))
    }
}

/// Finds the layout of a trace that starts with `head`, and goes on if `head` is `cut`.
pub fn detect(head: &[u8], cut: bool, options: &Options) -> Result<Layout> {
    let mut sample = Vec::new();
    lines::each(head, |number, text| {
        // Excel's hint, such as `sep=;`, tells nothing that the rows do not.
        let is_hint = number == 1 && text.len() == 5 && text.starts_with(b"sep=");
        if number > options.skip.unwrap_or(0) && !lines::is_blank(text) && !is_hint {
            sample.push(Line { number, text: text.to_vec() });
        }
        Ok(())
    })?;
    if cut && sample.len() > MAX_TITLE_LINES {
        sample.pop();
    }
    if sample.iter().all(Line::is_comment) {
        ensure!(!cut, "no request in the first {} KiB", head.len() >> 10);
        bail!("the trace holds no requests");
    }

    let reach = if options.skip.is_some() { 1 } else { MAX_TITLE_LINES + 1 };
    let reach = reach + sample.iter().take_while(|line| line.is_comment()).count();
    if options.columns.is_none() && options.delimiter.is_none() {
        // redis-cli starts with "OK".
        let start = sample.iter().take(reach + 1).position(|line| monitor::recognises(&line.text));
        if let Some(start) = start {
            let titles = sample[..start].iter().filter(|line| line.text.trim_ascii() != b"OK");
            return Ok(Layout::new(Format::Monitor, sample[start].number, title_notes(titles)));
        }
    }
    let mut layout = match find_header(&sample, reach, options) {
        Some((at, delimiter)) => with_header(&sample, at, delimiter, options),
        None => {
            sample.retain(|line| !line.is_comment());
            without_header(&sample, options)
        }
    }?;
    layout.comma_groups = has_grouped_size(&sample, &layout.format);
    Ok(layout)
}

fn has_grouped_size(sample: &[Line], format: &Format) -> bool {
    let Format::Table(delimiter @ (Delimiter::Comma | Delimiter::Tab), columns) = format else { return false };
    let Some(place) = columns.0.iter().position(|column| column.role == Role::Size) else { return false };
    let mut sizes = sample.iter().filter_map(|line| line.fields(*delimiter).into_iter().nth(place));
    sizes.any(|size| fields::may_group_thousands(&size, b','))
}

fn title_notes<'a>(titles: impl IntoIterator<Item = &'a Line>) -> Vec<String> {
    let titles = titles.into_iter().filter(|line| !line.is_comment());
    titles.map(|line| format!("{line} was skipped as a title")).collect()
}

/// The line among the first `reach` that names the most columns, and its delimiter.
fn find_header(sample: &[Line], reach: usize, options: &Options) -> Option<(usize, Delimiter)> {
    if options.no_header {
        return None;
    }
    let delimiters = match options.delimiter {
        Some(delimiter) => vec![delimiter],
        None => [&[Delimiter::None][..], &USUAL_DELIMITERS, &DOUBTFUL_DELIMITERS].concat(),
    };
    let candidates =
        (0..reach.min(sample.len())).flat_map(|at| delimiters.iter().map(move |&delimiter| (at, delimiter)));
    let scored = candidates.map(|(at, delimiter)| (header_score(sample, at, delimiter), at, delimiter));
    let (score, at, delimiter) = scored.min_by_key(|&(score, ..)| Reverse(score))?;
    (score > 0).then_some((at, delimiter))
}

/// A header may be commented out, as in `# key,size`.
fn header_names(line: &Line, delimiter: Delimiter) -> Vec<Vec<u8>> {
    let text = line.text.strip_prefix(b"# ").unwrap_or(&line.text).to_vec();
    Line { text, ..*line }.fields(delimiter)
}

/// How many known columns line `at` names, or 0 if it cannot be a header.
fn header_score(sample: &[Line], at: usize, delimiter: Delimiter) -> usize {
    let line = &sample[at];
    let names = header_names(line, delimiter);
    let known = names.iter().filter(|name| Column::named(name).role != Role::Ignored).count();
    let mut below = sample[at + 1..].iter().filter(|line| !line.is_comment());
    let fits = match &names[..] {
        // A lone name may be a key like any other, unless only titles come before it.
        [name] => {
            Column::named(name).role == Role::Key
                && (delimiter == Delimiter::None) == (usual_delimiter(&sample[at..]) == Delimiter::None)
                && sample[..at].iter().all(|title| title.is_comment() || title.words(Delimiter::None) > 1)
                && below.all(|row| row.text != line.text)
        }
        _ => {
            let doubtful = line.is_comment() || delimiter == Delimiter::Space;
            let width_below = below.next().map_or(names.len(), |row| row.fields(delimiter).len());
            !names.iter().any(|name| fields::number(name).is_some() || (name.len() > 1 && fields::op(name).is_ok()))
                && if doubtful { known > 1 && width_below == names.len() } else { known > 1 || width_below > 1 }
        }
    };
    if fits { known } else { 0 }
}

fn with_header(sample: &[Line], at: usize, delimiter: Delimiter, options: &Options) -> Result<Layout> {
    let header = &sample[at];
    let names = header_names(header, delimiter);
    let mut notes = title_notes(&sample[..at]);
    let columns = match &options.columns {
        Some(columns) => columns.clone().with_units_of(&names),
        None => {
            let columns =
                Columns::from_header(&names).map_err(|cause| anyhow!("{header}: {cause}; {NAME_THE_COLUMNS}"))?;
            let ignored =
                names.iter().zip(&columns.0).filter(|(name, column)| column.role == Role::Ignored && !name.is_empty());
            notes.extend(
                ignored.map(|(name, _)| format!("the column {} was ignored; --columns gives it a role", excerpt(name))),
            );
            columns
        }
    };
    Ok(Layout::new(Format::Table(delimiter, columns), header.number + 1, notes))
}

/// The usual delimiter that splits most of the lines, if any does.
fn usual_delimiter(sample: &[Line]) -> Delimiter {
    USUAL_DELIMITERS.into_iter().find(|&delimiter| splits_most(sample, delimiter)).unwrap_or(Delimiter::None)
}

fn splits_most(sample: &[Line], delimiter: Delimiter) -> bool {
    let split = sample.iter().filter(|line| matches!(delimiter.split(&line.text).nth(1), Some(Ok(_))));
    split.count() * 2 > sample.len()
}

fn without_header(sample: &[Line], options: &Options) -> Result<Layout> {
    let delimiter = match (options.delimiter, &options.columns) {
        (Some(delimiter), _) => delimiter,
        (None, Some(columns)) if columns.0.len() == 1 => Delimiter::None,
        (None, Some(_)) => {
            let mut all = USUAL_DELIMITERS.into_iter().chain(DOUBTFUL_DELIMITERS);
            all.find(|&delimiter| splits_most(sample, delimiter))
                .context("--columns names several columns, but most lines have no delimiter")?
        }
        (None, None) => usual_delimiter(sample),
    };
    let rows: Vec<_> = sample.iter().map(|line| line.fields(delimiter)).collect();
    let titles = if options.skip.is_some() { 0 } else { count_titles(sample, &rows, delimiter)? };
    let (rows, first) = (&rows[titles..], &sample[titles]);

    let columns = match &options.columns {
        Some(columns) => columns.clone(),
        None if delimiter == Delimiter::None => {
            if options.delimiter.is_none() {
                refuse_hidden_columns(&sample[titles..])?;
            }
            Columns::key_only()
        }
        None => Columns::from_values(rows, usual_width(&sample[titles..], rows, delimiter)).with_context(|| {
            format!(
                "{first}: there is no header, and the values leave the columns in doubt; {NAME_THE_COLUMNS}, \
                 or pass --delimiter none if each whole line is a key"
            )
        })?,
    };
    if options.skip.is_none() && !options.no_header {
        let wordy = |field: &[u8]| !field.is_empty() && !field.iter().any(u8::is_ascii_digit);
        let mut measures = columns
            .0
            .iter()
            .zip(&rows[0])
            .filter(|(column, _)| matches!(column.role, Role::Size | Role::Ttl | Role::Time))
            .peekable();
        if measures.peek().is_some() && measures.all(|(_, field)| wordy(field)) {
            bail!(
                "{first} has words where numbers belong; if it is a header, pass --skip {} --columns {columns}",
                first.number
            );
        }
    }
    Ok(Layout::new(Format::Table(delimiter, columns), first.number, title_notes(&sample[..titles])))
}

/// The median number of fields in a line, less the columns at the end that are always empty.
fn usual_width(sample: &[Line], rows: &[Vec<Vec<u8>>], delimiter: Delimiter) -> usize {
    let mut widths: Vec<_> = sample.iter().map(|line| delimiter.split(&line.text).count()).collect();
    widths.sort_unstable();
    widths[widths.len() / 2].min(rows.iter().map(Vec::len).max().unwrap_or(0)).max(1)
}

/// Counts the lines at the top that are prose where the rest are not.
fn count_titles(sample: &[Line], rows: &[Vec<Vec<u8>>], delimiter: Delimiter) -> Result<usize> {
    let is_number = |row: &Vec<Vec<u8>>| row.first().is_some_and(|key| fields::number(key).is_some());
    let is_prose = |line: &Line| line.words(delimiter) > 1;
    let width = usual_width(sample, rows, delimiter);
    let is_table = width > 1;
    let is_value = |field: &Vec<u8>| fields::number(field).is_some() || fields::op(field).is_ok();
    let is_row = |row: &Vec<Vec<u8>>| {
        is_table && (row.iter().any(is_value) || (row.len() == width && !row.iter().all(|field| field.contains(&b' '))))
    };
    let titles = sample.iter().zip(rows).take_while(|(line, row)| is_prose(line) && !is_row(row)).count();
    if titles > MAX_TITLE_LINES || titles == sample.len() || (!is_table && sample[titles..].iter().any(is_prose)) {
        return Ok(0);
    }
    if is_table {
        return Ok(titles);
    }

    // In a list of keys, a short phrase, or a lone word above numbers, may be either.
    let numbers_follow = |at: usize| at < rows.len() && rows[at..].iter().all(is_number);
    let short = sample[..titles].iter().all(|line| line.words(delimiter) == 2);
    let set_apart = |at: usize| sample[at].number > sample[at - 1].number + 1;
    let doubtful = if titles > 0 && short && !set_apart(titles) && !numbers_follow(titles) {
        titles - 1
    } else if !is_number(&rows[titles]) && !rows[titles].is_empty() && numbers_follow(titles + 1) {
        titles
    } else {
        return Ok(titles);
    };
    let line = &sample[doubtful];
    bail!("{line} could be a title or a key; pass --skip {} to drop it, or --skip 0 to keep it", line.number)
}

/// Refuses lines like `17 user:1 300`, which as whole keys would never hit.
fn refuse_hidden_columns(sample: &[Line]) -> Result<()> {
    for delimiter in DOUBTFUL_DELIMITERS.into_iter().filter(|&delimiter| splits_most(sample, delimiter)) {
        let rows: Vec<_> = sample.iter().map(|line| line.fields(delimiter)).collect();
        let width = usual_width(sample, &rows, delimiter);
        ensure!(
            (0..width).all(|index| Kind::of(&rows, index) == Kind::Text),
            "{} could be one key or several columns; pass --delimiter none or --delimiter {}",
            sample[0],
            delimiter.name()
        );
    }
    Ok(())
}
