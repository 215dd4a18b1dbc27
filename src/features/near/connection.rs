//! One connection to one server. Every thread's requests share it.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use redis::{FromRedisValue, ServerError, Value};
use tokio::time::timeout_at;

use super::endpoint::{Address, Endpoint, Peer};
use super::greeting::Greeting;
use super::wire::{Allowance, Frame, Pipeline, Wire};
use crate::{Error, RemoteFault, Result};

pub(super) struct Connection {
    pub(super) address: Address,
    /// Which of the name's addresses answered.
    pub(super) peer: Peer,
    pub(super) greeting: Greeting,
    pub(super) wire: Wire,
    /// Whether the connection takes further requests.
    is_open: AtomicBool,
    has_run_transaction: AtomicBool,
}

impl Connection {
    /// Connects, logs in and selects the database. `invalidate` is as for [`Wire::new`].
    pub(super) async fn open(
        address: &Address,
        peer: Peer,
        endpoint: &Endpoint,
        invalidate: impl Fn(&[Value]) + Send + 'static,
        deadline: Instant,
    ) -> Result<Self> {
        let connect = async {
            let wire = Wire::new(endpoint.dial(address, &peer).await?, invalidate);
            Greeting::log_in(&wire, address, endpoint).await.map(|greeting| (wire, greeting))
        };
        let (wire, greeting) = timeout_at(deadline.into(), connect).await.map_err(|_| no_answer(address))??;
        let (address, is_open, has_run_transaction) = (address.clone(), true.into(), false.into());
        let connection = Self { address, peer, greeting, wire, is_open, has_run_transaction };
        if let database @ 1.. = endpoint.login.db() {
            let selected = connection.ask::<()>(&[b"SELECT", database.to_string().as_bytes()], deadline).await;
            selected.map_err(reword_refusal(RemoteFault::Refused, "the URL's database cannot be used"))?;
        }
        Ok(connection)
    }

    /// HELLO, which every user may run.
    pub(super) async fn greet(&self, deadline: Instant) -> Result<Greeting> {
        Greeting::parse(self.ask(&[b"HELLO", b"3"], deadline).await?).ok_or_else(|| self.nonsense("HELLO"))
    }

    /// Tries an empty transaction, until one works. If the server refused the MULTI of a real one,
    /// it would run the commands after it one by one.
    pub(super) async fn check_transactions(&self, deadline: Instant) -> Result<()> {
        if self.has_run_transaction.load(Relaxed) {
            return Ok(());
        }
        let empty = Pipeline::transaction(&[])?;
        let replies = self.send(empty, Allowance::for_message(), deadline).await?;
        match &replies[..] {
            [Ok(Value::ServerError(error)), _] => return Err(refusal(&self.address, error)),
            [_, Ok(Value::ServerError(error))] => {
                // The transaction may still be open, and would swallow every later write.
                self.close();
                return Err(refusal(&self.address, error));
            }
            _ => {}
        }
        self.has_run_transaction.store(true, Relaxed);
        Ok(())
    }

    /// Runs one command. The server's refusal is an error.
    pub(super) async fn ask<T: FromRedisValue>(&self, words: &[&[u8]], deadline: Instant) -> Result<T> {
        match self.send(Pipeline::of(words)?, Allowance::for_message(), deadline).await?.pop().and_then(Result::ok) {
            Some(Value::ServerError(error)) => Err(refusal(&self.address, &error)),
            reply => (reply.and_then(|reply| redis::from_redis_value(reply).ok()))
                .ok_or_else(|| self.nonsense(&String::from_utf8_lossy(words[0]))),
        }
    }

    /// Returns a reply for each command. After an error, it is not known which of them ran.
    pub(super) async fn send(&self, pipeline: Pipeline, allowance: Allowance, deadline: Instant) -> Result<Vec<Frame>> {
        let replies = timeout_at(deadline.into(), self.wire.send(pipeline, allowance)).await;
        replies.map_err(|_| no_answer(&self.address))?.map_err(|cause| self.broke(&cause))
    }

    pub(super) fn broke(&self, cause: &io::Error) -> Error {
        self.close();
        RemoteFault::Unavailable.because(format_args!("the connection to {} broke: {cause}", self.address))
    }

    /// Takes no further requests. Those under way still get their replies.
    pub(super) fn close(&self) {
        self.is_open.store(false, Relaxed);
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_open.load(Relaxed) && !self.wire.has_ended()
    }

    pub(super) fn nonsense(&self, command: &str) -> Error {
        RemoteFault::Refused.because(format_args!("{} sent a reply to {command} that makes no sense", self.address))
    }
}

/// Whether another node, or a later try, might do better.
pub(super) fn is_outage(error: &Error) -> bool {
    matches!(error.remote_fault(), Some(RemoteFault::Unavailable | RemoteFault::Timeout))
}

pub(super) fn reword_refusal(fault: RemoteFault, context: &str) -> impl Fn(Error) -> Error {
    move |error| match error.remote_fault() {
        Some(RemoteFault::Refused) => fault.because(format_args!("{context}: {error}")),
        _ => error,
    }
}

pub(super) fn no_answer(address: &Address) -> Error {
    RemoteFault::Timeout.because(format_args!("{address} did not answer within near-timeout"))
}

/// The error for a command that the server did not run.
pub(super) fn refusal(address: &Address, error: &ServerError) -> Error {
    // The complaint about an unknown command goes on to quote its arguments.
    let detail = error.details().and_then(|detail| detail.split(", with args").next()).unwrap_or_default();
    let code = error.code();
    let fault = match code {
        "ERR" if detail.starts_with("value is not an integer") => return Error::NotAnInteger,
        "ERR" if detail.starts_with("increment or decrement would overflow") => return Error::IntegerOverflow,
        "WRONGTYPE" => return RemoteFault::WrongType.because(format_args!("the key on {address} is not a string")),
        "NOAUTH" => return RemoteFault::AccessDenied.because(format_args!("{address} needs a password in the URL")),
        "WRONGPASS" | "NOPERM" | "DENIED" => RemoteFault::AccessDenied,
        "EXECABORT" if detail.contains("NOPERM") => RemoteFault::AccessDenied,
        "LOADING" | "BUSY" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN" => RemoteFault::Unavailable,
        _ => RemoteFault::Refused,
    };
    fault.because(format_args!("{address} said: {code} {detail}"))
}
