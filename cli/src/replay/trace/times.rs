//! Dates and times as logs and spreadsheets write them.

use jiff::fmt::strtime::BrokenDownTime;
use jiff::{Timestamp, civil, tz::Offset};

/// Only forms that can be read in one way: `01/02/2026` is in January for some, and in February for others.
const DATES: [&str; 13] = [
    "%Y/%m/%d",
    "%d %b %Y",
    "%Y-%m-%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d-%b-%Y",
    "%d/%b/%Y",
    "%b %d, %Y",
    "%b %d %Y",
    "%d %B %Y",
    "%B %d, %Y",
    "%B %d %Y",
    "%a, %d %b %Y",
];
/// Longer forms first, since the first that fits is taken.
const CLOCKS: [&str; 4] = ["%I:%M:%S%.f %p", "%H:%M:%S%.f", "%I:%M %p", "%H:%M"];

/// Unix milliseconds, from a date and a time. One without an offset counts as UTC.
pub fn date_time(text: &[u8]) -> Option<i64> {
    let text = str::from_utf8(text).ok()?;
    iso_8601(text).or_else(|| DATES.iter().find_map(|date| written_out(date, text))).map(Timestamp::as_millisecond)
}

/// Why [`date_time`] could not read `text`.
pub fn fault(text: &[u8]) -> &'static str {
    let starts_with = |format| BrokenDownTime::parse_prefix(format, text).is_ok();
    if ["%d/%m/", "%m/%d/", "%d-%m-", "%m-%d-"].into_iter().any(starts_with) {
        return "could have its day or its month first; write the year first, as in 2026/03/04 10:00:03";
    }
    "is neither a plain number nor like 2026-03-04T10:00:03Z, 2026/03/04 10:00:03 or 4 Mar 2026 10:00:03"
}

fn iso_8601(text: &str) -> Option<Timestamp> {
    text.parse().or_else(|_| Offset::UTC.to_timestamp(text.parse::<civil::DateTime>()?)).ok()
}

fn written_out(date_format: &str, text: &str) -> Option<Timestamp> {
    let (date, rest) = take(date_format, text)?;
    // `%Y` would take the 04 of `04/03/26` for a year.
    let date = date.to_date().ok().filter(|date| date.year() >= 1000)?;
    let rest = rest.trim_start_matches([' ', ',', ':', 'T']);
    let (clock, zone) = CLOCKS.iter().find_map(|clock| take(clock, rest))?;
    let offset = match zone.trim_start() {
        "" | "Z" | "UTC" | "GMT" => Offset::UTC,
        zone => ["%z", "%:z"].iter().find_map(|format| BrokenDownTime::parse(format, zone).ok())?.offset()?,
    };
    offset.to_timestamp(date.to_datetime(clock.to_time().ok()?)).ok()
}

/// Parses the start of `text`, and returns the rest with it.
fn take<'a>(format: &str, text: &'a str) -> Option<(BrokenDownTime, &'a str)> {
    let (parsed, len) = BrokenDownTime::parse_prefix(format, text).ok()?;
    Some((parsed, text.get(len..)?))
}
