//! Typed keys and values.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use kvcache::{Error, LoadError, Loaded, TypedCache};

use crate::support::{HOUR, manual};

#[test]
fn views_share_a_cache_and_keep_to_their_prefixes() {
    let (cache, _) = manual("");
    let (counts, names): (TypedCache<String, i64>, TypedCache<u32, String>) =
        (cache.typed("count:"), cache.typed("name:"));
    counts.set("visits", &-5, None).and(names.set(&7, &"Ada".into(), HOUR)).unwrap();
    cache.incr_by("count:visits", 7).unwrap();
    assert_eq!((counts.get("visits"), counts.get("other")), (Ok(Some(2)), Ok(None)));
    cache.set("count:text", "many", None).unwrap();
    assert!(matches!(counts.get("text"), Err(Error::Codec(cause)) if cause.contains("invalid digit")));
    assert_eq!((counts.clear(), names.get(&7)), (Ok(2), Ok(Some("Ada".into()))));
    assert_eq!((names.delete(&7), cache.len()), (Ok(true), 0));
}

#[test]
fn those_who_waited_share_an_error_that_knows_nothing_of_the_cache() {
    #[derive(Debug)]
    struct Down;
    type Answer = Result<Loaded<u8>, Down>;

    let (numbers, mut context) = (manual("").0.typed::<u8, u8, kvcache::Plain>(""), Context::from_waker(Waker::noop()));
    let mut answers = [Poll::Pending, Poll::Ready(Answer::Err(Down))].into_iter();
    let mut leader = pin!(numbers.get_or_load_async(&1, poll_fn(|_| answers.next().unwrap())));
    let mut waiter = pin!(numbers.get_or_load_async(&1, pending::<Answer>()));
    assert!(leader.as_mut().poll(&mut context).is_pending() && waiter.as_mut().poll(&mut context).is_pending());
    match (leader.poll(&mut context), waiter.poll(&mut context)) {
        (Poll::Ready(Err(LoadError::Source(own))), Poll::Ready(Err(LoadError::Source(shared)))) => {
            assert!(Arc::ptr_eq(&own, &shared))
        }
        other => panic!("{other:?}"),
    }
    for answer in [Ok(Loaded::found(9, HOUR)), Err(Down)] {
        assert_eq!(numbers.get_or_load(&1, None, || answer).unwrap(), Some(9));
    }
}

#[test]
#[cfg(feature = "serde")]
fn serde_converts_compound_keys_and_values() {
    let lists = manual("").0.typed::<(u8, String), Vec<Option<bool>>, kvcache::Json>("list:");
    lists.set(&(1, "a".into()), &vec![Some(true), None], None).unwrap();
    assert_eq!(lists.get(&(1, "a".into())), Ok(Some(vec![Some(true), None])));
    assert_eq!(*lists.bytes().get(r#"list:[1,"a"]"#).unwrap().unwrap(), *b"[true,null]");
}
