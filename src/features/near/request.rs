//! One key's command: what is sent for it, and what its replies mean.

use std::fmt::Display;
use std::slice;
use std::sync::mpsc::Sender;
use std::time::Duration;

use redis::{ServerError, Value};

use super::endpoint::Address;
use super::link::Link;
use super::router::Router;
use super::trust::LinkId;
use super::wire::{Allowance, Frame, Pipeline, Unread};
use crate::base::clock::Timebase;
use crate::engine::When;
use crate::{Error, Result};

/// How long a copy may be kept if its link would not notice a SWAPDB.
pub(super) const BLIND_COPY_MS: i64 = 60_000;

/// What the requests of one call share.
#[derive(Clone)]
pub(super) struct Caller {
    pub(super) results: Sender<(usize, Result<Reply>)>,
    pub(super) allowance: Allowance,
}

pub(super) struct Request {
    pub(super) key: Box<[u8]>,
    /// The node that is importing the key's slot, if the owner has said to ask there.
    pub(super) importer: Option<Address>,
    /// One command or one transaction. `None` is a fetch.
    write: Option<Pipeline>,
    /// Tells the caller which of its requests a result is for.
    ticket: usize,
    pub(super) caller: Caller,
}

pub(super) enum Reply {
    /// A fetch's value, or `None` if there is no such key.
    Fetched(Option<Vec<u8>>, Option<Warrant>),
    /// The reply to a write. That of a transaction is an array, with no error in it.
    Written(Value),
    Unread(Unread),
}

/// The terms on which a value may be kept.
pub(super) struct Warrant {
    pub(super) link: LinkId,
    /// In monotonic milliseconds.
    deadline: Option<i64>,
}

impl Warrant {
    /// Counts the TTL from when the request was sent, so that the copy never outlives the key.
    fn new(link: &Link, exists: bool, pttl: &Value, sent_ms: u64, lease: Duration) -> Option<Self> {
        /// Both the server's clock and this one round to a millisecond.
        const ROUNDING_MS: i64 = 2;
        let ttl = match (exists, pttl) {
            (true, Value::Int(-1)) => None,
            (true, &Value::Int(ms @ 0..)) => Some(ms),
            // Once its slot starts to move, a new key is made on another node, and this one says nothing.
            (false, Value::Int(-2)) => link.is_cluster().then_some(lease.as_millis() as i64),
            _ => return None,
        };
        let ttl = ttl.into_iter().chain(link.is_blind_to_swaps().then_some(BLIND_COPY_MS)).min();
        Some(Self { link: link.id, deadline: ttl.map(|ms| ms.saturating_add_unsigned(sent_ms) - ROUNDING_MS) })
    }

    pub(super) fn expiry(&self, time: &Timebase) -> When {
        self.deadline.map_or(When::Never, |deadline| When::AtUnix(deadline.saturating_add(time.unix_offset())))
    }
}

impl Request {
    pub(super) fn new(key: &[u8], write: Option<Pipeline>, ticket: usize, caller: Caller) -> Self {
        Self { key: key.into(), importer: None, write, ticket, caller }
    }

    pub(super) fn add_to(&self, pipeline: &mut Pipeline) -> Result<()> {
        if self.importer.is_some() {
            pipeline.push(&[b"ASKING"])?;
        }
        match &self.write {
            Some(command) => pipeline.append(command)?,
            None => pipeline.push(&[b"GET", &self.key])?,
        }
        // A change between the two commands is invalidated before this one's reply.
        if self.wants_ttl() { pipeline.push(&[b"PTTL", &self.key]) } else { Ok(()) }
    }

    /// What comes from a node that does not own the slot yet is not kept.
    fn wants_ttl(&self) -> bool {
        self.write.is_none() && self.importer.is_none()
    }

    pub(super) fn is_write(&self) -> bool {
        self.write.is_some()
    }

    pub(super) fn is_transaction(&self) -> bool {
        self.write.as_ref().is_some_and(|write| write.commands() > 1)
    }

    /// Takes this request's replies, and delivers its result. If the server refused it, it comes back.
    pub(super) fn complete(
        self,
        replies: &mut impl Iterator<Item = Frame>,
        link: &Link,
        sent_ms: u64,
        router: &Router,
    ) -> Option<(Self, ServerError)> {
        let asking = replies.take(self.importer.is_some().into()).flatten().last();
        let outcome = match &self.write {
            Some(write) => self.write_outcome(replies.take(write.commands()), link),
            None => self.fetch_outcome(replies, link, sent_ms, router),
        };
        match (outcome, asking) {
            (Ok(result), _) => {
                self.answer(result);
                None
            }
            (Err(_), Some(Value::ServerError(error))) | (Err(error), _) => Some((self, error)),
        }
    }

    fn fetch_outcome(
        &self,
        replies: &mut impl Iterator<Item = Frame>,
        link: &Link,
        sent_ms: u64,
        router: &Router,
    ) -> Result<Result<Reply>, ServerError> {
        let (reply, pttl) = (replies.next(), replies.take(self.wants_ttl().into()).flatten().last());
        let value = match (reply, &pttl) {
            (Some(Ok(Value::ServerError(error))), _) => return Err(error),
            // Without its TTL no value could ever be kept, which should not go unnoticed.
            (_, Some(Value::ServerError(error))) if error.code() == "NOPERM" => return Err(error.clone()),
            (Some(Ok(Value::Nil)), _) => None,
            (Some(Ok(Value::BulkString(value))), _) => Some(value),
            (Some(Err(unread)), _) => return Ok(Ok(Reply::Unread(unread))),
            _ => return Ok(Err(link.reads.nonsense("GET"))),
        };
        let warrant = pttl.and_then(|pttl| Warrant::new(link, value.is_some(), &pttl, sent_ms, router.lease));
        Ok(Ok(Reply::Fetched(value, warrant.filter(|_| router.copies.claim(&self.key, link.id)))))
    }

    fn write_outcome(&self, replies: impl Iterator<Item = Frame>, link: &Link) -> Result<Result<Reply>, ServerError> {
        let mut replies: Vec<_> = replies.collect();
        // A transaction is refused as its commands are queued, or else in the array that EXEC returns.
        let mut results = replies.iter().flatten().flat_map(|reply| match reply {
            Value::Array(results) => results,
            reply => slice::from_ref(reply),
        });
        let refusal = results.find_map(|reply| if let Value::ServerError(error) = reply { Some(error) } else { None });
        match (refusal, &replies[..]) {
            (Some(error), [Ok(Value::ServerError(_)), Ok(Value::Okay | Value::Nil | Value::Int(_)), ..]) => {
                let cause = format_args!("{} refused MULTI ({}), and ran what followed", link.address(), error.code());
                Ok(Err(Self::unknown_outcome(&cause)))
            }
            (Some(error), _) => Err(error.clone()),
            (None, _) => Ok(match replies.pop() {
                Some(frame) => Ok(frame.map_or_else(Reply::Unread, Reply::Written)),
                None => Err(Self::unknown_outcome(&link.reads.nonsense("a write"))),
            }),
        }
    }

    /// The request was sent and no reply came. A fetch comes back, to be tried again.
    pub(super) fn lose(self, cause: &Error) -> Option<Self> {
        if self.write.is_none() {
            return Some(self);
        }
        self.answer(Err(Self::unknown_outcome(cause)));
        None
    }

    pub(super) fn unknown_outcome(cause: &dyn Display) -> Error {
        Error::OutcomeUnknown(format!("the write may or may not take effect: {cause}"))
    }

    pub(super) fn answer(self, result: Result<Reply>) {
        // The caller may have given up.
        let _ = self.caller.results.send((self.ticket, result));
    }
}
