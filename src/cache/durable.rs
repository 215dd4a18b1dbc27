//! Many writes that wait for the disk together.

use super::Cache;
use super::expiry::When;
use super::write::put;
use crate::error::Result;

impl Cache {
    /// If every write has to wait for a sync, makes these with one, and returns their results.
    /// Otherwise, or if there is no room for the results, it leaves them to the caller.
    pub(crate) fn set_with_one_sync<'a>(
        &self,
        writes: impl ExactSizeIterator<Item = Result<(&'a [u8], &'a [u8], When)>>,
    ) -> Option<Vec<Result<()>>> {
        self.engine.journal.get().filter(|journal| journal.settles_on_disk())?;
        let mut results = Vec::new();
        results.try_reserve_exact(writes.len()).ok()?;
        results.extend(writes.map(|write| write.and_then(|(key, value, when)| self.set_unsettled(key, value, when))));
        if results.iter().any(Result::is_ok)
            && let Err(error) = self.engine.settle()
        {
            results.iter_mut().filter(|result| result.is_ok()).for_each(|result| *result = Err(error.clone()));
        }
        Some(results)
    }

    fn set_unsettled(&self, key: &[u8], value: &[u8], when: When) -> Result<()> {
        let (key, target) = (self.key_to_write(key, value.len())?, when.resolve_for_write(&self.engine.time)?);
        self.engine.admit(key.bytes.len() + value.len())?;
        self.engine.run(&[key], |writer| {
            let draft = writer.draft(key.bytes, &[value], value.len())?;
            let mut chain = writer.open(key);
            put(writer, &mut chain, key, &mut Some(draft), target)
        })
    }
}
