//! The calls that look after the whole cache, and loads that one call begins and another ends.

use std::{ptr, slice};

use crate::api::*;
use crate::arguments::Text;
use crate::{Run, context, found};

/// The items seen so far, and the status with which to answer the second.
struct Visits(Vec<(Vec<u8>, Vec<u8>)>, i32);

unsafe extern "C" fn visit(visits: Handle, key: Bytes, key_len: usize, value: Bytes, len: usize) -> i32 {
    let Visits(items, status) = unsafe { &mut *visits.cast() };
    items.push(unsafe { (slice::from_raw_parts(key, key_len).to_vec(), slice::from_raw_parts(value, len).to_vec()) });
    if items.len() == 2 { *status } else { OK }
}

unsafe extern "C" fn hear(ends: Handle, status: i32, value: Bytes, len: usize) {
    let value = (!value.is_null()).then(|| unsafe { slice::from_raw_parts(value, len) }.to_vec());
    unsafe { (*ends.cast::<Vec<(i32, Option<Vec<u8>>)>>()).push((status, value)) };
}

impl Run<'_> {
    pub unsafe fn peek(&mut self, cache: Handle) {
        let Text(k, len, key) = self.draw.key();
        let value = self.model.get(key).map(|entry| entry.0.clone());
        let mut buffer = self.draw.buffer(value.as_ref().map(Vec::len));
        let status = unsafe { kvcache_peek(cache, k, len, buffer.start, buffer.room, &mut buffer.len) };
        self.went(status, found(value.is_some())).then(|| buffer.assert_holds(&value.unwrap_or_default()));
    }

    pub unsafe fn for_each(&mut self, cache: Handle) {
        let mut visits = Visits(Vec::new(), self.draw.pick(&[OK, OK, 1, -1]));
        let is_cut_short = visits.1 != OK && self.model.len() >= 2;
        self.draw.fails_if(is_cut_short && visits.1 < 0, ERR_CALLBACK);
        let visit = self.draw.or_null(Some(visit as _), None);
        if self.went(unsafe { kvcache_for_each(cache, visit, context(&mut visits)) }, OK) {
            visits.0.sort();
            assert!(visits.0.is_sorted_by(|a, b| a.0 < b.0), "a key came twice");
            assert_eq!(visits.0.len(), if is_cut_short { 2 } else { self.model.len() });
        }
        assert!(visits.0.iter().all(|(key, value)| self.model[key].0 == *value));
    }

    pub unsafe fn del_prefix(&mut self, cache: Handle) {
        let (Text(start, len, prefix), before, mut deleted) = (self.draw.key(), self.model.len(), u64::MAX);
        if self.went(unsafe { kvcache_del_prefix(cache, start, len, &mut deleted) }, OK) {
            self.model.retain(|key, _| !key.starts_with(prefix));
            assert_eq!(deleted as usize, before - self.model.len());
        }
    }

    /// A second caller joins the load, and has to hear the same end.
    pub unsafe fn load_in_two_calls(&mut self, cache: Handle) {
        let (Text(k, len, key), mut load, mut no_load) = (self.draw.key(), ptr::null_mut(), ptr::null_mut());
        let (is_missing, mut ends) = (!self.model.contains_key(key), Vec::<(i32, Option<Vec<u8>>)>::new());
        let (place, heard) = (self.draw.or_null(&raw mut load, ptr::null_mut()), context(&mut ends));
        let begin = |place| unsafe { kvcache_begin_load(cache, k, len, Some(hear), heard, ptr::null_mut(), place) };
        if !self.went(begin(place), if is_missing { MUST_LOAD } else { OK }) || !is_missing {
            return assert!(load.is_null() && ends.is_empty());
        }
        assert!(begin(&raw mut no_load) == JOINED && no_load.is_null());
        let Some(verdict) = self.draw.pick(&[Some(OK), Some(OK), Some(NOT_FOUND), Some(99), None]) else {
            unsafe { kvcache_abandon_load(load) };
            return assert_eq!(ends, [(ABANDONED, None)]);
        };
        let (value, (ms, deadline)) = (self.draw.value(), self.draw.ttl_of_load(0, self.now));
        self.draw.fails_if(verdict == 99, ERR_CALLBACK);
        unsafe { kvcache_reply_value(kvcache_pending_reply(load), value.0, value.1, ms, 0) };
        let status = unsafe { kvcache_complete_load(load, verdict, ptr::null_mut()) };
        let is_stored = self.went(status, verdict) && verdict == OK;
        assert_eq!(ends, [(status, (status == OK).then(|| value.2.to_vec()))]);
        is_stored.then(|| self.store(key, value.2, deadline));
    }
}
