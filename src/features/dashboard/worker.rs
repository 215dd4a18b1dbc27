//! A dashboard's one thread: it takes a sample each second, and in between serves the port, if any.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;

use mio::Waker;

use super::board::Board;
use super::http::Server;
use crate::base::os::thread::Thread;
use crate::base::os::wakeup::Wakeup;
use crate::base::os::{self, fork};
use crate::{Error, Result};

/// Dropping it ends the thread and closes the port.
pub(super) struct Worker {
    shared: Arc<Shared>,
    thread: Option<Thread>,
    waker: Option<Waker>,
    process: fork::Process,
}

struct Shared {
    board: Board,
    is_stopping: AtomicBool,
    wakeup: Wakeup,
}

impl Worker {
    pub(super) fn start(server: Option<(Server, Waker)>) -> Result<Self> {
        let (server, waker) = server.unzip();
        let shared =
            Arc::new(Shared { board: Board::new(), is_stopping: AtomicBool::new(false), wakeup: Wakeup::default() });
        let theirs = Arc::clone(&shared);
        let thread = os::thread::spawn(c"kvcache-dash", move || run(&theirs, server))
            .map_err(|_| Error::AllocationFailed("the dashboard's thread"))?;
        Ok(Self { shared, thread: Some(thread), waker, process: fork::Process::current() })
    }

    pub(super) fn board(&self) -> Result<&Board> {
        if self.process.has_forked() { Err(Error::Forked) } else { Ok(&self.shared.board) }
    }
}

fn run(Shared { board, is_stopping, wakeup }: &Shared, mut server: Option<Server>) {
    let mut due = Instant::now() + board.until_next_sample();
    while !is_stopping.load(Acquire) {
        match &mut server {
            Some(server) => server.turn(board, due),
            None => wakeup.wait(due.saturating_duration_since(Instant::now())),
        }
        if Instant::now() >= due {
            board.sample();
            due = Instant::now() + board.until_next_sample();
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        let Some(thread) = self.thread.take() else { return };
        if self.process.has_forked() {
            // The thread stayed with the parent. On macOS so did the waker's descriptor, whose number
            // may be another file's by now.
            return mem::forget((thread, self.waker.take()));
        }
        self.shared.is_stopping.store(true, Release);
        self.shared.wakeup.wake();
        // Should waking fail, the thread still notices at its next sample.
        let _ = self.waker.as_ref().map(Waker::wake);
        thread.join();
    }
}
