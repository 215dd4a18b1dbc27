//! How far a replica has followed its primary.

use std::sync::Mutex;

use crate::base::os::lock::unpoisoned;
use crate::engine::{Engine, FollowerEpoch, JournalStats};

#[derive(Default)]
pub(crate) struct Standing(Mutex<State>);

#[derive(Default)]
struct State {
    /// The follower that has caught up with its snapshot, and still has its stream.
    up: Option<FollowerEpoch>,
    offset: u64,
}

impl Standing {
    pub(crate) fn reset(&self) {
        *unpoisoned(self.0.lock()) = State::default();
    }

    /// Ignores a follower whose epoch is over.
    pub(crate) fn note_offset(&self, engine: &Engine, follower_epoch: FollowerEpoch, offset: u64) {
        let mut state = unpoisoned(self.0.lock());
        if engine.is_current(follower_epoch) {
            *state = State { up: Some(follower_epoch), offset };
        }
    }

    pub(crate) fn note_end(&self, follower_epoch: FollowerEpoch) {
        unpoisoned(self.0.lock()).up.take_if(|up| *up == follower_epoch);
    }

    pub(super) fn add_to(&self, stats: &mut JournalStats) {
        let state = unpoisoned(self.0.lock());
        (stats.link_is_up, stats.replica_offset) = (state.up.is_some(), state.offset);
    }
}
