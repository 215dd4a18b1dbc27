//! The error of a typed load, which carries the loader's own to everybody who waited.

use std::fmt;
use std::sync::Arc;

use crate::base::error::Error;
use crate::cache::load::{Sharing, error_in, failure_of};

/// Why a [`TypedCache`](super::TypedCache) could not load a value.
#[derive(Debug, PartialEq, Eq)]
pub enum LoadError<E> {
    /// The loader failed: this caller's, or the one that it waited for.
    Source(Arc<E>),
    /// The cache or the codec failed, or a loader with another type of error did.
    Cache(Error),
}

impl<E: Send + Sync + 'static> LoadError<E> {
    pub(super) fn sharing() -> Sharing<Self> {
        Sharing {
            share: |error| match error {
                Self::Source(error) => failure_of(error.clone()),
                Self::Cache(error) => failure_of(error.clone()),
            },
            receive: |failure| {
                let own = failure.as_deref().and_then(|error| error.downcast_ref()).cloned();
                own.map_or_else(|| Self::Cache(error_in(failure)), Self::Source)
            },
        }
    }
}

impl<E> From<Error> for LoadError<E> {
    fn from(error: Error) -> Self {
        Self::Cache(error)
    }
}

impl<E: fmt::Display> fmt::Display for LoadError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(error) => error.fmt(f),
            Self::Cache(error) => error.fmt(f),
        }
    }
}

// Not `E: Error`, which a `Box<dyn Error>` or a string is not.
impl<E: fmt::Display + fmt::Debug> std::error::Error for LoadError<E> {}
