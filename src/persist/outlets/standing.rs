//! How far a replica has followed its primary.

use std::sync::Mutex;

use crate::engine::{Engine, JournalStats, Tenure};
use crate::os::lock::unpoisoned;

#[derive(Default)]
pub(crate) struct Standing(Mutex<State>);

#[derive(Default)]
struct State {
    /// The follower that has caught up with its snapshot, and still has its stream.
    up: Option<Tenure>,
    offset: u64,
}

impl Standing {
    pub(crate) fn reset(&self) {
        *unpoisoned(self.0.lock()) = State::default();
    }

    /// Ignores a follower whose tenure is over.
    pub(crate) fn note_offset(&self, engine: &Engine, tenure: Tenure, offset: u64) {
        let mut state = unpoisoned(self.0.lock());
        if engine.is_current(tenure) {
            *state = State { up: Some(tenure), offset };
        }
    }

    pub(crate) fn note_end(&self, tenure: Tenure) {
        unpoisoned(self.0.lock()).up.take_if(|up| *up == tenure);
    }

    pub(super) fn add_to(&self, stats: &mut JournalStats) {
        let state = unpoisoned(self.0.lock());
        (stats.link_is_up, stats.replica_offset) = (state.up.is_some(), state.offset);
    }
}
