//! How a loader's error reaches those who waited, whose own error types may differ from it.

use std::any::Any;
use std::io;

use crate::base::error::Error;
use crate::base::fallible::{Arc, Counted, message};
use crate::engine::Failure;

/// How errors of type `E` pass from the caller that loads to the others.
pub(crate) struct Sharing<E> {
    pub(crate) share: fn(&E) -> Failure,
    pub(crate) receive: fn(&Failure) -> E,
}

impl<E: From<Error> + 'static> Sharing<E> {
    /// An [`Error`] is passed on as it is. Nothing is known of other types, but the common ones give their text.
    pub(crate) fn of_cache_errors() -> Self {
        Self { share: |error| as_cache_error(error).and_then(failure_of), receive: |failure| error_in(failure).into() }
    }
}

fn as_cache_error(error: &dyn Any) -> Option<Error> {
    type Standard = dyn std::error::Error + 'static;
    let standard = None
        .or_else(|| error.downcast_ref::<Error>().map(|error| error as &Standard))
        .or_else(|| error.downcast_ref::<io::Error>().map(|error| error as &Standard))
        .or_else(|| error.downcast_ref::<Box<Standard>>().map(|error| &**error))
        .or_else(|| {
            error.downcast_ref::<Box<dyn std::error::Error + Send + Sync>>().map(|error| &**error as &Standard)
        })?;
    Some(standard.downcast_ref().cloned().unwrap_or_else(|| Error::LoadFailed(message!("{standard}"))))
}

/// If memory is short, the waiters hear only that the load failed.
pub(crate) fn failure_of(error: impl Any + Send + Sync) -> Failure {
    Some(Arc::<dyn Any + Send + Sync>::from_box(Counted::try_box(error).ok()?))
}

pub(crate) fn error_in(failure: &Failure) -> Error {
    failure.as_deref().and_then(|error| error.downcast_ref()).cloned().unwrap_or(Error::LoadFailed(String::new()))
}
