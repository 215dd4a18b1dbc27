//! Opening a connection when it is needed, and backing off while that fails.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use tokio::time::timeout_at;

use super::connection::{Connection, no_answer};
use super::endpoint::Address;
use crate::base::os::system;
use crate::{Error, Result};

const FIRST_BACKOFF: Duration = Duration::from_millis(20);
const LAST_BACKOFF: Duration = Duration::from_secs(1);

/// What a [`Redial`] holds.
pub(super) trait Dialled {
    fn connection(&self) -> &Connection;
}

impl Dialled for Connection {
    fn connection(&self) -> &Connection {
        self
    }
}

pub(super) struct Redial<T>(Mutex<State<T>>);

enum State<T> {
    New,
    Up(Arc<T>),
    /// Requests get `error` at once until `retry`, and do not each wait for a server that is down.
    Down {
        error: Error,
        backoff: Duration,
        retry: Instant,
    },
}

impl<T> Default for Redial<T> {
    fn default() -> Self {
        Self(Mutex::new(State::New))
    }
}

impl<T: Dialled> Redial<T> {
    /// The one that is open, or else a new one from `open`.
    pub(super) async fn get<F: Future<Output = Result<Arc<T>>>>(
        &self,
        address: &Address,
        deadline: Instant,
        open: impl FnOnce() -> F,
    ) -> Result<Arc<T>> {
        let mut state = timeout_at(deadline.into(), self.0.lock()).await.map_err(|_| no_answer(address))?;
        let backoff = match &*state {
            State::Up(dialled) if dialled.connection().is_open() => return Ok(dialled.clone()),
            State::Down { error, retry, .. } if Instant::now() < *retry => return Err(error.clone()),
            State::Down { backoff, .. } => LAST_BACKOFF.min(*backoff * 2),
            State::New | State::Up(_) => FIRST_BACKOFF,
        };
        // Boxed, or the task of every request would have room for a handshake.
        let opened = Box::pin(open()).await;
        *state = match &opened {
            Ok(dialled) => State::Up(dialled.clone()),
            Err(error) => {
                // At random, so that a fleet does not come back in step.
                let pause = backoff / 2 + backoff * (system::random_seed() % 128) as u32 / 256;
                State::Down { error: error.clone(), backoff, retry: Instant::now() + pause }
            }
        };
        opened
    }

    /// The one that is open, if any.
    pub(super) fn current(&self) -> Option<Arc<T>> {
        match &*self.0.try_lock().ok()? {
            State::Up(dialled) if dialled.connection().is_open() => Some(dialled.clone()),
            _ => None,
        }
    }

    pub(super) fn is_in_use(&self) -> bool {
        self.0.try_lock().is_err() || self.current().is_some()
    }

    /// Lets go of the connection, which ends when the requests that are under way have.
    pub(super) async fn reset(&self) {
        *self.0.lock().await = State::New;
    }
}
