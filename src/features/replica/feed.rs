//! The primary's end.

use std::convert::Infallible;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use crate::Cache;
use crate::base::error::{Error, Result};
use crate::engine::Buffer;
use crate::features::persist::export::write_snapshot;
use crate::features::persist::file::io_error;
use crate::features::persist::format::rdb::Purpose;
use crate::features::persist::format::record::{self, Notice};
use crate::features::persist::outlets::{Cursor, Outlets};

/// An idle feed sends its offset this often, so that both ends notice a dead stream.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A feed that has caught up looks again after this long before it asks to be woken, so that steady
/// writes reach it in batches and pay for no wake-ups.
const NAP: Duration = Duration::from_micros(250);
/// The most that is copied at once, while writers wait for the backlog's lock.
const LARGEST_STEP: usize = 64 << 10;

impl Cache {
    /// Feeds one replica through `stream`: a snapshot, and then every change as it happens.
    ///
    /// It runs until the stream fails, with [`Error::Io`], or until the replica has fallen further
    /// behind than `repl-backlog-size`, with [`Error::FeedEnded`]. So give it a thread, and stop it
    /// by shutting the stream down: an idle feed writes once a second. A slow stream never slows the
    /// cache. The other end is [`follow`](Self::follow).
    pub fn feed(&self, mut stream: impl Write) -> Result<Infallible> {
        let engine = &self.engine;
        engine.check_process()?;
        let mut cursor = Outlets::attach(&self.files().outlets, engine)?.backlog.subscribe(engine)?;
        write_snapshot(engine, Purpose::Feed, &mut stream, failed)?;
        cursor.note_snapshot_sent();
        let mut buffer = Buffer::for_transit(Some(engine), 0)?.filled();
        let step = buffer.len().min(LARGEST_STEP);
        send_changes(&mut cursor, &mut buffer[..step], &mut stream).map_err(failed)?;
        cursor.count_overrun();
        Err(Error::FeedEnded("the replica has fallen behind the backlog, and has to start again"))
    }
}

fn failed(error: io::Error) -> Error {
    io_error("write the feed", &error)
}

/// Returns once the backlog has overrun the cursor.
fn send_changes(cursor: &mut Cursor<'_>, buffer: &mut [u8], stream: &mut impl Write) -> io::Result<()> {
    // The snapshot shows changes up to this offset, so only from there on is the replica consistent.
    let snapshot_end = cursor.end();
    // The end of the record that the cursor is in, or the cursor itself.
    let mut boundary = cursor.offset;
    let mut last_notice: Option<Instant> = None;
    while let Some(available) = cursor.peek(buffer) {
        let len = whole_records(&buffer[..available], cursor.offset, &mut boundary);
        stream.write_all(&buffer[..len])?;
        cursor.offset += len as u64;
        let is_due = len > 0 || last_notice.is_none_or(|sent| sent.elapsed() >= HEARTBEAT);
        if is_due && cursor.offset == boundary && cursor.offset >= snapshot_end {
            stream.write_all(Notice::Offset(cursor.offset).line().as_bytes())?;
            last_notice = Some(Instant::now());
        }
        if available < buffer.len() {
            stream.flush()?;
            if len == 0 { cursor.sleep(HEARTBEAT) } else { std::thread::sleep(NAP) }
        }
    }
    // An error cannot be sent in the middle of a record, so the stream just ends.
    if cursor.offset == boundary {
        stream.write_all(Notice::Restart.line().as_bytes())?;
    }
    stream.flush()
}

/// How many of `bytes`, which begin at `offset`, to send so as to stop between two records if that
/// is possible. Moves `boundary` to the end of the last record that they reach into.
fn whole_records(bytes: &[u8], offset: u64, boundary: &mut u64) -> usize {
    let end = offset + bytes.len() as u64;
    while let Some(len) = bytes.get((*boundary - offset) as usize..).and_then(record::len_of) {
        if *boundary + len as u64 > end && *boundary > offset {
            break;
        }
        *boundary += len as u64;
    }
    ((*boundary).min(end) - offset) as usize
}
