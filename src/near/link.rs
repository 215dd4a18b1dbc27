//! One connection to one server, with tracking on. Every thread's requests share it.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use redis::{FromRedisValue, ServerError, Value};
use tokio::time::timeout_at;

use super::copies::Copies;
use super::endpoint::{Address, Endpoint};
use super::swaps::SwapCount;
use super::trust::LinkId;
use super::wire::{Allowance, Frame, Pipeline, Wire};
use crate::stats::count;
use crate::{Error, RemoteFault, Result};

pub(super) struct Link {
    pub(super) id: LinkId,
    pub(super) address: Address,
    pub(super) greeting: Greeting,
    /// From before the first fetch. `None` in a cluster, which has no SWAPDB, or if the server will not say.
    pub(super) first_swap_count: Option<SwapCount>,
    pub(super) wire: Wire,
    /// Whether the link takes further requests.
    is_open: AtomicBool,
}

/// What a server says of itself in reply to HELLO.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Greeting {
    mode: String,
    role: String,
}

impl Greeting {
    fn parse(reply: Value) -> Option<Self> {
        let mut fields: HashMap<String, Value> = redis::from_redis_value(reply).ok()?;
        let mut text = |name| fields.remove(name).and_then(|value| redis::from_redis_value(value).ok());
        Some(Self { mode: text("mode").unwrap_or_default(), role: text("role").unwrap_or_default() })
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.mode == "cluster"
    }
}

impl Link {
    /// Connects, logs in and turns tracking on.
    pub(super) async fn open(
        id: LinkId,
        address: &Address,
        endpoint: &Endpoint,
        copies: &Arc<Copies>,
        deadline: Instant,
    ) -> Result<Self> {
        let copies = copies.clone();
        let connect = async {
            let wire = Wire::new(endpoint.dial(address).await?, move |body| invalidate(&copies, body));
            log_in(&wire, address, endpoint).await.map(|hello| (wire, hello))
        };
        let (wire, hello) = timeout_at(deadline.into(), connect).await.map_err(|_| no_answer(address))??;
        let greeting = Greeting::parse(hello).ok_or_else(|| not_a_server(address))?;
        if greeting.mode == "sentinel" {
            return Err(RemoteFault::NoTracking.because(format_args!("{address} is a sentinel, and has no keys")));
        }
        let mut link =
            Self { id, address: address.clone(), greeting, first_swap_count: None, wire, is_open: true.into() };
        if let database @ 1.. = endpoint.login.db() {
            let selected = link.ask::<()>(&[b"SELECT", database.to_string().as_bytes()], deadline).await;
            selected.map_err(reword_refusal(RemoteFault::Refused, "the URL's database cannot be used"))?;
        }
        // Not NOLOOP: it would also hide the evictions that this connection's commands cause.
        let tracking = link.ask::<()>(&[b"CLIENT", b"TRACKING", b"ON"], deadline).await;
        tracking.map_err(reword_refusal(RemoteFault::NoTracking, "CLIENT TRACKING is needed"))?;
        if !link.greeting.is_cluster() {
            link.first_swap_count = match link.count_swaps(deadline).await {
                Err(error) if is_outage(&error) => return Err(error),
                counted => counted.ok(),
            };
        }
        Ok(link)
    }

    /// HELLO, which every user may run.
    pub(super) async fn greet(&self, deadline: Instant) -> Result<Greeting> {
        Greeting::parse(self.ask(&[b"HELLO", b"3"], deadline).await?).ok_or_else(|| self.nonsense("HELLO"))
    }

    pub(super) async fn count_swaps(&self, deadline: Instant) -> Result<SwapCount> {
        SwapCount::parse(&self.ask::<String>(&SwapCount::COMMAND, deadline).await?).ok_or_else(|| self.nonsense("INFO"))
    }

    /// Whether a SWAPDB could go unnoticed.
    pub(super) fn is_blind_to_swaps(&self) -> bool {
        self.first_swap_count.is_none() && !self.greeting.is_cluster()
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

    pub(super) fn close(&self) {
        self.is_open.store(false, Relaxed);
    }

    pub(super) fn is_open(&self) -> bool {
        self.is_open.load(Relaxed)
    }

    pub(super) fn nonsense(&self, command: &str) -> Error {
        RemoteFault::Refused.because(format_args!("{} sent a reply to {command} that makes no sense", self.address))
    }
}

/// Returns the reply to HELLO.
async fn log_in(wire: &Wire, address: &Address, endpoint: &Endpoint) -> Result<Value> {
    let (login, hint) = (&endpoint.login, endpoint.hint());
    let mut words = vec!["HELLO", "3"];
    if let Some(password) = login.password() {
        words.extend(["AUTH", login.username().unwrap_or("default"), password]);
    }
    words.extend(["SETNAME", "kvcache"]);
    let hello = Pipeline::of(&Vec::from_iter(words.into_iter().map(str::as_bytes)))?;
    match wire.send(hello, Allowance::for_message()).await.map(|mut replies| replies.pop()) {
        Ok(Some(Ok(Value::ServerError(error)))) => Err(refused_login(address, &error)),
        Ok(Some(Ok(reply))) => Ok(reply),
        Err(cause) if cause.kind() != ErrorKind::InvalidData => {
            Err(RemoteFault::Unavailable.because(format_args!("{address} hung up at once ({cause}); {hint}")))
        }
        _ => Err(not_a_server(address)),
    }
}

fn invalidate(copies: &Copies, body: &[Value]) {
    let [Value::Array(keys), ..] = body else { return copies.forget_all() };
    for key in keys {
        if let Value::BulkString(key) = key {
            copies.forget(key);
        }
    }
    count(&copies.counters.invalidations, keys.len() as u64);
}

/// Whether another node, or a later try, might do better.
pub(super) fn is_outage(error: &Error) -> bool {
    matches!(error.remote_fault(), Some(RemoteFault::Unavailable | RemoteFault::Timeout))
}

fn reword_refusal(fault: RemoteFault, context: &str) -> impl Fn(Error) -> Error {
    move |error| match error.remote_fault() {
        Some(RemoteFault::Refused) => fault.because(format_args!("{context}: {error}")),
        _ => error,
    }
}

fn not_a_server(address: &Address) -> Error {
    RemoteFault::NoTracking.because(format_args!("{address} is not a Valkey or Redis server"))
}

pub(super) fn no_answer(address: &Address) -> Error {
    RemoteFault::Timeout.because(format_args!("{address} did not answer within near-timeout"))
}

/// The error for a command that the server did not run.
pub(super) fn refusal(address: &Address, error: &ServerError) -> Error {
    let code = error.code();
    let fault = match code {
        "WRONGTYPE" => return RemoteFault::WrongType.because(format_args!("the key on {address} is not a string")),
        "NOAUTH" => return RemoteFault::AccessDenied.because(format_args!("{address} needs a password in the URL")),
        "WRONGPASS" | "NOPERM" | "DENIED" => RemoteFault::AccessDenied,
        "LOADING" | "BUSY" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN" => RemoteFault::Unavailable,
        _ => RemoteFault::Refused,
    };
    // The complaint about an unknown command goes on to quote its arguments.
    let detail = error.details().and_then(|detail| detail.split(", with args").next()).unwrap_or_default();
    fault.because(format_args!("{address} said: {code} {detail}"))
}

/// HELLO carries the password and some servers quote it back, so their words are shown only where they are known.
fn refused_login(address: &Address, error: &ServerError) -> Error {
    match error.code() {
        "NOAUTH" | "WRONGPASS" | "NOPERM" | "DENIED" | "LOADING" | "BUSY" => refusal(address, error),
        _ if error.details().is_some_and(|detail| detail.starts_with("max number of clients")) => {
            RemoteFault::Unavailable.because(format_args!("{address} has reached its maxclients"))
        }
        _ => RemoteFault::NoTracking.because(format_args!(
            "{address} refused HELLO 3; tracking needs Valkey or Redis 6 or later, with no proxy that hides it"
        )),
    }
}
