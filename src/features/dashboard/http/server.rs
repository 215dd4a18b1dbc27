//! The listening socket and the loop that serves it.

use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token, Waker};

use super::connection::Connection;
use super::{DUTY_CYCLE, MAX_CONNECTIONS, MAX_UNSENT_BYTES, PATIENCE, Response, request};
use crate::base::os::unshared::Unshared;

/// What a [`Server`] serves.
pub(crate) trait Site {
    /// Answers a GET of `target`, a path and perhaps a query.
    fn respond(&self, target: &str) -> Response;
}

/// Connections are numbered upwards from the token after this one.
const NO_CONNECTION: Token = Token(0);

/// Accepting pauses after this many, so that those accepted are heard before they can be pushed out.
const ACCEPTS_PER_TURN: usize = MAX_CONNECTIONS / 4;

/// Work that may be done ahead of the duty cycle, so that loading the page is not slowed.
const BURST: Duration = Duration::from_millis(250);

pub(crate) struct Server {
    poll: Poll,
    events: Events,
    listener: Unshared<TcpListener>,
    address: SocketAddr,
    /// Oldest first.
    connections: BTreeMap<Token, Connection>,
    last_token: Token,
    /// Whether the listener's queue may hold more. Readiness is announced only when it changes.
    backlog: bool,
    /// When the work done so far will have been paid for with rest.
    rested_at: Instant,
}

impl Server {
    /// Listens on `address`. The waker ends a [`Server::turn`] from another thread.
    pub(crate) fn bind(address: SocketAddr) -> io::Result<(Self, Waker)> {
        let poll = Poll::new()?;
        let mut listener = TcpListener::bind(address)?;
        poll.registry().register(&mut listener, NO_CONNECTION, Interest::READABLE)?;
        let listener = Unshared::listener(listener);
        let waker = Waker::new(poll.registry(), NO_CONNECTION)?;
        let server = Self {
            poll,
            events: Events::with_capacity(MAX_CONNECTIONS + 2),
            address: listener.local_addr()?,
            listener,
            connections: BTreeMap::new(),
            last_token: NO_CONNECTION,
            backlog: false,
            rested_at: Instant::now(),
        };
        Ok((server, waker))
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Waits for clients, until `wake_at` at the latest, and serves those that are ready.
    pub(crate) fn turn(&mut self, site: &impl Site, wake_at: Instant) {
        let first_deadline = self.connections.values().next().map_or(wake_at, |oldest| oldest.deadline);
        let wait = wake_at.min(first_deadline).saturating_duration_since(Instant::now());
        if self.poll.poll(&mut self.events, Some(if self.backlog { Duration::ZERO } else { wait })).is_err() {
            // Not to spin, should the failure last.
            thread::sleep(wait.min(BURST));
        }

        let start = Instant::now();
        let ready: Vec<Token> = self.events.iter().map(|event| event.token()).collect();
        for token in ready {
            self.advance(token, site);
        }
        while self.connections.values().next().is_some_and(|oldest| oldest.deadline <= start) {
            self.dismiss_oldest(408, format!("a request must arrive within {PATIENCE:?}"));
        }
        self.accept();
        self.rest(start);
    }

    fn advance(&mut self, token: Token, site: &impl Site) {
        let Some(connection) = self.connections.get_mut(&token) else { return };
        if !connection.advance(site, request::is_loopback(self.address.ip())) {
            self.connections.remove(&token);
        }
        // The newest answer is spared, however large: otherwise nobody could ever read it.
        let mut unsent = 0;
        let slow: Vec<Token> = (self.connections.iter().rev())
            .filter(|(_, connection)| connection.unsent_bytes() > 0)
            .skip_while(|(_, connection)| {
                let first = unsent == 0;
                unsent += connection.unsent_bytes();
                first || unsent <= MAX_UNSENT_BYTES
            })
            .map(|(token, _)| *token)
            .collect();
        for token in slow {
            self.connections.remove(&token);
        }
    }

    fn accept(&mut self) {
        for _ in 0..ACCEPTS_PER_TURN {
            // After a real failure, such as a host out of descriptors, the next turn tries again.
            let Ok((mut stream, _)) = self.listener.accept() else {
                self.backlog = false;
                return;
            };
            if self.connections.len() == MAX_CONNECTIONS {
                self.dismiss_oldest(503, format!("more than {MAX_CONNECTIONS} connections are open"));
            }
            self.last_token.0 += 1;
            let interest = Interest::READABLE | Interest::WRITABLE;
            if self.poll.registry().register(&mut stream, self.last_token, interest).is_ok() {
                self.connections.insert(self.last_token, Connection::new(stream));
            }
        }
        self.backlog = true;
    }

    fn dismiss_oldest(&mut self, status: u16, cause: String) {
        if let Some((_, connection)) = self.connections.pop_first() {
            connection.dismiss(&Response::refusal(status, cause));
        }
    }

    /// Keeps to the duty cycle, given work that began at `start`.
    fn rest(&mut self, start: Instant) {
        // A long turn mostly means that the thread was descheduled, which costs the host nothing.
        let worked = start.elapsed().min(BURST / DUTY_CYCLE);
        self.rested_at = self.rested_at.max(start) + worked * DUTY_CYCLE;
        thread::sleep(self.rested_at.saturating_duration_since(Instant::now() + BURST));
    }
}
