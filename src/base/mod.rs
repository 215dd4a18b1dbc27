//! What every other part stands on. Nothing here knows about entries.

pub(crate) mod choices;
pub(crate) mod clock;
pub(crate) mod config;
pub(crate) mod error;
pub(crate) mod fallible;
pub(crate) mod os;
pub(crate) mod policy;
