//! Snapshots, the log, and both ends of a replica's feed.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use super::Effect::{Atomic, Evicting, Stepwise};
use super::*;
use crate::inspect;

/// The files that these settings name.
struct Stored<'a>(&'a str);

impl Subject for Stored<'_> {
    fn contents(&self) -> Contents {
        Cache::open(self.0).unwrap().contents()
    }
}

/// A cache, and the file that it is saved to.
struct Saved<'a>(Cache, &'a Path);

impl Subject for Saved<'_> {
    fn contents(&self) -> Contents {
        let copy = Cache::open(SETTINGS).unwrap();
        copy.load(self.1).unwrap();
        assert_eq!(self.0.len(), 53);
        copy.contents()
    }
}

#[test]
fn snapshots() {
    in_own_process(|| {
        let directory = tempfile::tempdir().unwrap();
        let [path, damaged, missing] = ["dump.rdb", "damaged", "missing"].map(|name| directory.path().join(name));
        let empty = || Cache::open(SETTINGS).unwrap();
        let unsaved = || empty().save(&path).map(|()| Saved(stocked(""), &path)).unwrap();
        assert!(in_turn("save", Atomic, unsaved, |Saved(cache, path)| cache.save(path)) > 0);
        assert!(in_turn("load", Stepwise, empty, |cache| cache.load(&path).map(drop)) > 0);
        assert!(in_turn("inspect", Atomic, empty, |_| inspect(&path, |_| {}).map(drop)) > 0);

        fs::write(&damaged, &fs::read(&path).unwrap()[..5000]).unwrap();
        in_turn(
            "load, damaged",
            Atomic,
            || stocked(""),
            |cache| expecting(cache.load(&damaged), |error| matches!(error, Error::Damaged { .. })),
        );
        in_turn(
            "load, missing",
            Atomic,
            || stocked(""),
            |cache| expecting(cache.load(&missing), |error| matches!(error, Error::Io { .. })),
        );

        let settings = format!("{SETTINGS}; maintenance thread; dbfilename '{}'", path.display());
        assert!(in_turn("open and close", Atomic, || Stored(&settings), |_| Cache::open(&settings).map(drop)) > 0);
    });
}

/// A cache and its log, which has to say the same.
struct Logged<'a>(Cache, &'a Path);

impl Subject for Logged<'_> {
    fn contents(&self) -> Contents {
        let (contents, copy) = (self.0.contents(), self.1.with_extension("copy"));
        self.0.sync_log().unwrap();
        fs::copy(self.1, &copy).unwrap();
        assert!(Stored(&with_log(&copy)).contents() == contents, "the log differs from its cache");
        contents
    }
}

fn with_log(path: &Path) -> String {
    format!("{SETTINGS}; appendonly yes; appendfilename '{}'", path.display())
}

#[test]
fn the_log() {
    in_own_process(|| {
        let directory = tempfile::tempdir().unwrap();
        let (path, settings) = (directory.path().join("log"), with_log(&directory.path().join("log")));
        let reopen = |_: &Stored<'_>| Cache::open(&settings).map(drop);
        let holding = |bytes: &[u8]| fs::write(&path, bytes).map(|()| Stored(&settings)).unwrap();
        assert!(in_turn("a new log", Atomic, || holding(b""), reopen) > 0);

        drop(stocked(&settings));
        let whole = fs::read(&path).unwrap();
        let torn = [&whole[..], b"#000"].concat();
        assert!(in_turn("a torn log", Atomic, || holding(&torn), reopen) > 0);

        let logged = || Logged(Cache::open(holding(&whole).0).unwrap(), &path);
        let write =
            |Logged(cache, _): &Logged<'_>| cache.set("text", [3; 400_000], HOUR).and_then(|()| cache.sync_log());
        assert!(in_turn("a write", Atomic, logged, write) > 0);
        assert!(in_turn("rewrite_log", Atomic, logged, |Logged(cache, _)| cache.rewrite_log()) > 0);
    });
}

/// Takes a feed up to the end of its snapshot, into room that it has already.
struct Tape<'a>(&'a mut Vec<u8>);

impl Write for Tape<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Err(io::ErrorKind::BrokenPipe.into())
    }
}

#[test]
fn replicas() {
    in_own_process(|| {
        let tape = std::sync::Mutex::new(Vec::with_capacity(1 << 20));
        let feed = |cache: &Cache| {
            let mut tape = tape.lock().unwrap();
            tape.clear();
            expecting(cache.feed(Tape(&mut tape)), |error| matches!(error, Error::Io { .. }))
        };
        assert!(in_turn("feed", Atomic, || stocked(""), feed) > 0);

        // A replica goes without a key that it cannot store.
        let (tape, replica) =
            (tape.into_inner().unwrap(), || Cache::open(&format!("{SETTINGS}; replica yes")).unwrap());
        let follow = |cache: &Cache| expecting(cache.follow(&tape[..]), |error| matches!(error, Error::FeedEnded(_)));
        assert!(in_turn("follow", Evicting, replica, follow) > 0);
        in_turn("promote", Atomic, replica, Cache::promote);
    });
}
