//! Logging in, and what a server says of itself in reply to HELLO.

use std::collections::HashMap;
use std::io::ErrorKind;

use redis::{ServerError, Value};

use super::connection::refusal;
use super::endpoint::{Address, Endpoint};
use super::wire::{Allowance, Pipeline, Wire};
use crate::{Error, RemoteFault, Result};

/// Earlier versions report a flush as a change to the key "\0", which cannot be told from a real one.
const OLDEST_VERSION: [u32; 3] = [6, 0, 6];
const SUPPORTED: &str = "Valkey, or Redis 6.0.6 or later";

#[derive(PartialEq, Eq)]
pub(super) struct Greeting {
    mode: String,
    role: String,
    version: String,
}

impl Greeting {
    /// Sends HELLO, and refuses a server that could not keep copies coherent.
    pub(super) async fn log_in(wire: &Wire, address: &Address, endpoint: &Endpoint) -> Result<Self> {
        let greeting = Self::parse(hello(wire, address, endpoint).await?).ok_or_else(|| not_a_server(address))?;
        if greeting.mode == "sentinel" {
            return Err(RemoteFault::NoTracking.because(format_args!("{address} is a sentinel, and has no keys")));
        }
        if is_too_old(&greeting.version) {
            return Err(RemoteFault::NoTracking.because(format_args!(
                "{address} runs version {}, which is too old to report a flush; a near cache needs {SUPPORTED}",
                greeting.version
            )));
        }
        Ok(greeting)
    }

    pub(super) fn parse(reply: Value) -> Option<Self> {
        let mut fields: HashMap<String, Value> = redis::from_redis_value(reply).ok()?;
        let mut text =
            |name| fields.remove(name).and_then(|value| redis::from_redis_value(value).ok()).unwrap_or_default();
        Some(Self { mode: text("mode"), role: text("role"), version: text("version") })
    }

    pub(super) fn is_cluster(&self) -> bool {
        self.mode == "cluster"
    }

    pub(super) fn is_replica(&self) -> bool {
        self.role == "replica"
    }
}

/// A version that is not just numbers is not one of Redis's own, and passes.
fn is_too_old(version: &str) -> bool {
    let numbers: Result<Vec<u32>, _> = version.split('.').map(str::parse).collect();
    numbers.is_ok_and(|numbers| numbers[..] < OLDEST_VERSION[..])
}

async fn hello(wire: &Wire, address: &Address, endpoint: &Endpoint) -> Result<Value> {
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

fn not_a_server(address: &Address) -> Error {
    RemoteFault::NoTracking.because(format_args!("{address} is not a Valkey or Redis server"))
}

/// HELLO carries the password and some servers quote it back, so their words are shown only where they are known.
fn refused_login(address: &Address, error: &ServerError) -> Error {
    match error.code() {
        "NOAUTH" | "WRONGPASS" | "NOPERM" | "DENIED" | "LOADING" | "BUSY" => refusal(address, error),
        _ if error.details().is_some_and(|detail| detail.starts_with("max number of clients")) => {
            RemoteFault::Unavailable.because(format_args!("{address} has reached its maxclients"))
        }
        _ => RemoteFault::NoTracking.because(format_args!(
            "{address} refused HELLO 3; tracking needs {SUPPORTED}, with no proxy that hides it"
        )),
    }
}
