//! One connection to one server, with tracking on. Every thread's requests share it.

use std::collections::HashMap;
use std::future::{Future, poll_fn};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Instant;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{AsyncConnectionConfig, Cmd, ErrorKind, Pipeline, PushInfo, PushKind, RedisError, ServerError, Value};
use tokio::time::timeout_at;

use super::copies::Copies;
use super::endpoint::{Address, Endpoint};
use super::trust::LinkId;
use crate::stats::count;
use crate::{Error, RemoteFault, Result};

/// Moves the bytes of a link, and ends when its connection does.
pub(super) type Pump = Pin<Box<dyn Future<Output = ()> + Send>>;

pub(super) struct Link {
    pub(super) id: LinkId,
    pub(super) address: Address,
    pub(super) greeting: Greeting,
    connection: MultiplexedConnection,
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
    pub(super) fn is_cluster(&self) -> bool {
        self.mode == "cluster"
    }
}

/// Runs `work`, unless `pump` ends first.
pub(super) async fn while_pumping<T>(pump: &mut Pump, work: impl Future<Output = T>) -> Option<T> {
    let mut work = std::pin::pin!(work);
    poll_fn(|context| match work.as_mut().poll(context) {
        Poll::Ready(result) => Poll::Ready(Some(result)),
        Poll::Pending => pump.as_mut().poll(context).map(|()| None),
    })
    .await
}

impl Link {
    /// Connects, logs in and turns tracking on. The caller has to keep the pump running.
    pub(super) async fn open(
        id: LinkId,
        address: &Address,
        endpoint: &Endpoint,
        copies: &Arc<Copies>,
        deadline: Instant,
    ) -> Result<(Self, Pump)> {
        let copies = copies.clone();
        let config = AsyncConnectionConfig::new().set_response_timeout(None).set_push_sender(move |push| {
            invalidate(&copies, push);
            Ok::<_, ()>(())
        });
        let hung_up = |cause: &dyn std::fmt::Display| {
            RemoteFault::Unavailable.because(format_args!("{address} hung up at once ({cause}); {}", endpoint.hint()))
        };
        let log_in = async {
            let stream = endpoint.dial(address).await?;
            let opened = MultiplexedConnection::new_with_config(&endpoint.login, stream, config).await;
            opened.map_err(|error| if error.is_io_error() { hung_up(&error) } else { refused_login(address, &error) })
        };
        let (connection, pump) = timeout_at(deadline.into(), log_in).await.map_err(|_| no_answer(address))??;
        let mut link = Self {
            id,
            address: address.clone(),
            greeting: Greeting::default(),
            connection,
            is_open: AtomicBool::new(true),
        };
        let mut pump: Pump = Box::pin(pump);
        let greeting = while_pumping(&mut pump, link.start_tracking(deadline)).await;
        link.greeting = greeting.ok_or_else(|| hung_up(&"after the login"))??;
        Ok((link, pump))
    }

    async fn start_tracking(&self, deadline: Instant) -> Result<Greeting> {
        // Not NOLOOP: it would also hide the evictions that this connection's commands cause.
        match self.ask(redis::cmd("CLIENT").arg("TRACKING").arg("ON"), deadline).await {
            Ok(_) => self.greet(deadline).await,
            Err(error) if error.remote_fault() == Some(RemoteFault::Refused) => {
                Err(RemoteFault::NoTracking.because(format_args!("CLIENT TRACKING is needed, but {error}")))
            }
            Err(error) => Err(error),
        }
    }

    /// HELLO, which every user may run.
    pub(super) async fn greet(&self, deadline: Instant) -> Result<Greeting> {
        let reply = self.ask(redis::cmd("HELLO").arg(3), deadline).await?;
        let mut fields: HashMap<String, Value> = redis::from_redis_value(reply).map_err(|_| self.nonsense("HELLO"))?;
        let mut text = |name| fields.remove(name).and_then(|value| redis::from_redis_value(value).ok());
        let (mode, role) = (text("mode").unwrap_or_default(), text("role").unwrap_or_default());
        if mode == "sentinel" {
            return Err(
                RemoteFault::NoTracking.because(format_args!("{} is a sentinel, and has no keys", self.address))
            );
        }
        Ok(Greeting { mode, role })
    }

    /// Runs one command. The server's refusal is an error.
    pub(super) async fn ask(&self, command: &Cmd, deadline: Instant) -> Result<Value> {
        match self.send(redis::pipe().add_command(command.clone()), deadline).await?.pop() {
            Some(Value::ServerError(error)) => Err(refusal(&self.address, &error)),
            reply => reply.ok_or_else(|| self.nonsense("a command")),
        }
    }

    /// Returns a reply for each command. After an error, it is not known which of them ran.
    pub(super) async fn send(&self, pipeline: &Pipeline, deadline: Instant) -> Result<Vec<Value>> {
        let mut connection = self.connection.clone();
        let replies = timeout_at(deadline.into(), connection.req_packed_commands(pipeline, 0, pipeline.len())).await;
        replies.map_err(|_| no_answer(&self.address))?.map_err(|cause| {
            self.close();
            RemoteFault::Unavailable.because(format_args!("the connection to {} broke: {cause}", self.address))
        })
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

/// Runs as the message is parsed, and so before any later reply is delivered.
fn invalidate(copies: &Copies, push: PushInfo) {
    match (push.kind, push.data.first()) {
        (PushKind::Invalidate, Some(Value::Array(keys))) => {
            for key in keys {
                if let Value::BulkString(key) = key {
                    copies.forget(key);
                }
            }
            count(&copies.counters.invalidations, keys.len() as u64);
        }
        (PushKind::Invalidate, _) => copies.forget_all(),
        _ => {}
    }
}

pub(super) fn no_answer(address: &Address) -> Error {
    RemoteFault::Timeout.because(format_args!("{address} did not answer within near-timeout"))
}

/// The error for a command that the server did not run.
pub(super) fn refusal(address: &Address, error: &ServerError) -> Error {
    explain(address, error.code(), error.details())
}

fn explain(address: &Address, code: &str, detail: Option<&str>) -> Error {
    let fault = match code {
        "WRONGTYPE" => return RemoteFault::WrongType.because(format_args!("the key on {address} is not a string")),
        "NOAUTH" => return RemoteFault::AccessDenied.because(format_args!("{address} needs a password in the URL")),
        "WRONGPASS" | "NOPERM" | "DENIED" => RemoteFault::AccessDenied,
        "LOADING" | "BUSY" | "MASTERDOWN" | "CLUSTERDOWN" | "TRYAGAIN" => RemoteFault::Unavailable,
        _ => RemoteFault::Refused,
    };
    // The complaint about an unknown command goes on to quote its arguments.
    let detail = detail.and_then(|detail| detail.split(", with args").next()).unwrap_or_default();
    fault.because(format_args!("{address} said: {code} {detail}"))
}

/// HELLO carries the password and some servers quote it back, so their words are shown only where they are known.
fn refused_login(address: &Address, error: &RedisError) -> Error {
    let detail = error.detail().unwrap_or_default();
    match error.code() {
        Some(code @ ("NOAUTH" | "WRONGPASS" | "NOPERM" | "DENIED" | "LOADING" | "BUSY")) => {
            explain(address, code, Some(detail))
        }
        _ if detail.starts_with("max number of clients") => {
            RemoteFault::Unavailable.because(format_args!("{address} has reached its maxclients"))
        }
        _ if error.to_string().contains("switch database") => {
            RemoteFault::Refused.because(format_args!("{address} refused the URL's database: {detail}"))
        }
        _ if error.kind() == ErrorKind::Parse => {
            RemoteFault::NoTracking.because(format_args!("{address} is not a Valkey or Redis server"))
        }
        _ => RemoteFault::NoTracking.because(format_args!(
            "{address} refused HELLO 3; tracking needs Valkey or Redis 6 or later, with no proxy that hides it"
        )),
    }
}
