//! The replica's end.

use std::io::Read;

use crate::Cache;
use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
use crate::engine::{Buffer, Engine, FollowerEpoch};
use crate::features::persist::file::explain;
use crate::features::persist::format::rdb::{self, Item};
use crate::features::persist::format::record::{self, Decoded, Notice};
use crate::features::persist::format::{Command, Fault, Problem, Source};
use crate::features::persist::import::{Importer, Mode};
use crate::features::persist::outlets::{Outlets, Standing};

impl Cache {
    /// Makes this replica a copy of the primary whose [`feed`](Self::feed) `stream` carries, and keeps it so.
    ///
    /// The cache has to have the setting `replica yes`. It is emptied once the feed has begun, and
    /// serves reads throughout. When the stream ends or the primary asks for a new start, the error
    /// is [`Error::FeedEnded`]: the keys stay, and the next call starts again. It returns `Ok` when
    /// it finds that the cache has been promoted, or that a later call has taken over.
    ///
    /// ```
    /// # use kvcache::Cache;
    /// let (primary, replica) = (Cache::open("")?, Cache::open("replica yes")?);
    /// primary.set("greeting", "hello", None)?;
    ///
    /// let (reader, writer) = std::io::pipe().unwrap();
    /// std::thread::scope(|threads| {
    ///     threads.spawn(|| primary.feed(writer));
    ///     threads.spawn(|| replica.follow(reader));
    ///     while !replica.exists("greeting")? {
    ///         std::thread::yield_now();
    ///     }
    ///     replica.promote()
    /// })?;
    /// replica.set("greeting", "goodbye", None)?;
    /// # Ok::<(), kvcache::Error>(())
    /// ```
    pub fn follow(&self, stream: impl Read) -> Result<()> {
        let engine = &self.engine;
        engine.check_process()?;
        if !engine.is_replica() {
            return Err(Error::InvalidArgument("only a replica can follow a primary: set `replica yes` first"));
        }
        let mut source = Source::new(stream, Buffer::for_transit(Some(engine), 0)?, 0);
        let snapshot = rdb::Reader::start(&mut source).map_err(|fault| failed(&fault))?;
        let Some(follower_epoch) = engine.begin_follower_epoch() else { return Ok(()) };
        let standing = &Outlets::attach(&self.files().outlets, engine)?.standing;
        standing.reset();
        let importer = Importer::new(engine, Mode::Follow(follower_epoch))?;
        let mut follower = Follower { engine, follower_epoch, standing, source, importer };
        let result = follower.run(snapshot);
        standing.note_end(follower_epoch);
        if follower.is_current() { result } else { Ok(()) }
    }

    /// Makes a replica a primary: it takes writes, and expires keys by itself. Once this returns,
    /// nothing more that its old primary sent is applied.
    pub fn promote(&self) -> Result<()> {
        self.config_set("replica", "no")
    }
}

fn failed(fault: &Fault) -> Error {
    match fault.problem {
        Problem::Cut => Error::FeedEnded("the feed has ended"),
        _ => explain("the feed", fault),
    }
}

struct Follower<'e, R> {
    engine: &'e Arc<Engine>,
    follower_epoch: FollowerEpoch,
    standing: &'e Standing,
    source: Source<R>,
    importer: Importer<'e>,
}

impl<R: Read> Follower<'_, R> {
    fn is_current(&self) -> bool {
        self.engine.is_current(self.follower_epoch)
    }

    fn run(&mut self, snapshot: rdb::Reader) -> Result<()> {
        self.empty()?;
        // A snapshot's checksum comes last, so until then any value may be damaged, or out of date.
        self.read_snapshot(snapshot).or_else(|error| self.empty().and(Err(error)))?;
        while self.is_current() {
            let line = record::read(&mut self.source, &mut self.importer.scratch);
            if let Ok(Some(Decoded::Command(command))) = line {
                self.importer.push(command)?;
                if !self.source.is_drained() {
                    continue;
                }
            }
            // The next read may block, or there is none.
            self.importer.apply()?;
            match line.map_err(|fault| failed(&fault))? {
                Some(Decoded::Command(_)) => {}
                Some(Decoded::Notice(Notice::Offset(offset))) => self.reach(offset)?,
                Some(Decoded::Notice(Notice::Restart)) => {
                    return Err(Error::FeedEnded("this replica has fallen behind the backlog, and has to start again"));
                }
                Some(Decoded::Group(_)) => {
                    return Err(failed(&Fault::damaged(self.source.offset(), "a line that only a log has")));
                }
                None => return Err(Error::FeedEnded("the feed has ended")),
            }
        }
        Ok(())
    }

    fn empty(&self) -> Result<()> {
        self.importer.flush()
    }

    fn read_snapshot(&mut self, mut snapshot: rdb::Reader) -> Result<()> {
        while self.is_current() {
            match snapshot.next(&mut self.source, &mut self.importer.scratch).map_err(|fault| failed(&fault))? {
                Some(Item::String { key, value, deadline }) if snapshot.database() == 0 => {
                    self.importer.push(Command::Set { key, value, deadline })?;
                }
                Some(_) => return Err(failed(&Fault::unsupported(self.source.offset(), "no cache sends such a key"))),
                None => break,
            }
        }
        self.importer.apply()
    }

    fn reach(&self, offset: u64) -> Result<()> {
        self.engine.settle()?;
        self.standing.note_offset(self.engine, self.follower_epoch, offset);
        Ok(())
    }
}
