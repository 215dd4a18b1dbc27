//! One key's command: what is sent for it, and what its replies mean.

use std::fmt::Display;
use std::sync::mpsc::Sender;

use redis::{ServerError, Value};

use super::copies::Copies;
use super::endpoint::Address;
use super::link::Link;
use super::trust::LinkId;
use super::wire::{Allowance, Frame, Pipeline, Unread};
use crate::cache::When;
use crate::clock::Timebase;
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
    /// `None` is a fetch.
    write: Option<Pipeline>,
    /// Tells the caller which of its requests a result is for.
    ticket: usize,
    pub(super) caller: Caller,
}

pub(super) enum Reply {
    /// There was no such key to read or to delete.
    Missing,
    /// The write changed the key.
    Done,
    Value(Vec<u8>, Option<Warrant>),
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
    fn new(link: &Link, pttl: &Value, sent_ms: u64) -> Option<Self> {
        /// Both the server's clock and this one round to a millisecond.
        const ROUNDING_MS: i64 = 2;
        let ttl = match *pttl {
            Value::Int(-1) => None,
            Value::Int(ms @ 0..) => Some(ms),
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

    /// Takes this request's replies, and delivers its result. If the server refused it, it comes back.
    pub(super) fn complete(
        self,
        replies: &mut impl Iterator<Item = Frame>,
        link: &Link,
        sent_ms: u64,
        copies: &Copies,
    ) -> Option<(Self, ServerError)> {
        let asking = replies.take(self.importer.is_some().into()).flatten().last();
        let (reply, pttl) = (replies.next(), replies.take(self.wants_ttl().into()).flatten().last());
        let reply = match (asking, reply, pttl) {
            (Some(Value::ServerError(error)), Some(Ok(Value::ServerError(_))), _)
            | (_, Some(Ok(Value::ServerError(error))), _) => return Some((self, error)),
            // Without its TTL no value could ever be kept, which should not go unnoticed.
            (.., Some(Value::ServerError(error))) if error.code() == "NOPERM" => return Some((self, error)),
            (_, Some(Ok(Value::Nil | Value::Int(0))), _) => Ok(Reply::Missing),
            (_, Some(Ok(Value::Okay | Value::Int(1))), _) if self.write.is_some() => Ok(Reply::Done),
            (_, Some(Ok(Value::BulkString(value))), pttl) => {
                let warrant = pttl.and_then(|pttl| Warrant::new(link, &pttl, sent_ms));
                Ok(Reply::Value(value, warrant.filter(|_| copies.claim(&self.key, link.id))))
            }
            (_, Some(Err(unread)), _) => Ok(Reply::Unread(unread)),
            _ => Err(link.nonsense("a command")),
        };
        self.answer(reply);
        None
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
