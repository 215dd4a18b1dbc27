//! Deleting every key with a prefix, one bucket at a time.

use super::{Origin, Request};
use crate::base::error::{Error, Result};
use crate::base::fallible::try_to_vec;
use crate::engine::{Engine, Walk};

impl Engine {
    /// Returns how many live keys it has deleted.
    pub(crate) fn delete_prefix(&self, prefix: &[u8]) -> Result<u64> {
        self.check_process()?;
        self.check_role(Origin::Batch)?;
        // The loads come first: whatever one of them has stored by now, the walk will find.
        self.loads.supersede_prefix(prefix);
        let (mut walk, mut keys, mut deleted) = (Walk::new(self), Vec::new(), 0);
        while !walk.is_done() {
            walk.visit_all_of_next_bucket(|entry| {
                if entry.key().starts_with(prefix) {
                    keys.try_reserve(1).map_err(|_| Error::AllocationFailed("a list of keys to delete"))?;
                    keys.push(try_to_vec(entry.key(), "a list of keys to delete")?);
                }
                Ok(())
            })?;
            for key in keys.drain(..) {
                let request = Request::new(Origin::Batch, self.index.key(&key));
                deleted += u64::from(self.apply(request, |edit| Ok(edit.delete()))?);
            }
        }
        self.settle().map(|()| deleted)
    }
}
