//! One client, from its first byte to its last.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::Instant;

use mio::net::TcpStream;

use super::{MAX_REQUEST_BYTES, PATIENCE, Response, Site, request};

/// How much of a refused request is read and thrown away.
const MAX_DISCARDED_BYTES: u64 = 1 << 20;

pub(super) struct Connection {
    stream: TcpStream,
    stage: Stage,
    pub(super) deadline: Instant,
}

enum Stage {
    Receiving {
        request: Vec<u8>,
    },
    Sending {
        answer: Vec<u8>,
        sent: usize,
    },
    /// Closing a socket that has unread bytes resets it, and the client may lose the answer. So the
    /// client closes first.
    Discarding {
        left: u64,
    },
}

impl Connection {
    pub(super) fn new(stream: TcpStream) -> Self {
        Self { stream, stage: Stage::Receiving { request: Vec::new() }, deadline: Instant::now() + PATIENCE }
    }

    /// The memory that an answer on its way out takes.
    pub(super) fn unsent_bytes(&self) -> usize {
        match &self.stage {
            Stage::Sending { answer, .. } => answer.len(),
            _ => 0,
        }
    }

    /// Goes as far as the socket allows without waiting. Returns whether there is more to come.
    pub(super) fn advance(&mut self, site: &impl Site, on_loopback: bool) -> bool {
        self.run(site, on_loopback)
            .is_err_and(|error| matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted))
    }

    fn run(&mut self, site: &impl Site, on_loopback: bool) -> io::Result<()> {
        loop {
            match &mut self.stage {
                Stage::Receiving { request } => {
                    let room = MAX_REQUEST_BYTES - request.len();
                    let reading = (&self.stream).take(room as u64).read_to_end(request);
                    let answer = match request::parse(request, on_loopback) {
                        Ok(Some(request)) => site.respond(request.target).encode(request.head_only),
                        Ok(None) => return reading.map(drop),
                        Err(refusal) => refusal.encode(request.starts_with(b"HEAD ")),
                    };
                    self.stage = Stage::Sending { answer, sent: 0 };
                }
                Stage::Sending { answer, sent } => {
                    *sent += self.stream.write(&answer[*sent..])?;
                    if *sent == answer.len() {
                        self.stream.shutdown(Shutdown::Write)?;
                        self.stage = Stage::Discarding { left: MAX_DISCARDED_BYTES };
                    }
                }
                Stage::Discarding { left } => {
                    let mut rest = (&self.stream).take(*left);
                    let discarding = io::copy(&mut rest, &mut io::sink());
                    *left = rest.limit();
                    return discarding.map(drop);
                }
            }
        }
    }

    /// Hangs up, saying why to a client that has had no answer yet.
    pub(super) fn dismiss(mut self, refusal: &Response) {
        if let Stage::Receiving { .. } = self.stage {
            // A courtesy: the connection closes whether or not the client can take it.
            let _ = self.stream.write(&refusal.encode(false));
        }
    }
}
