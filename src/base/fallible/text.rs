//! Text: on the heap if there is room, or on the stack.

use std::fmt::{self, Display, Write};
use std::ops::Deref;

use super::{Arc, NO_MEMORY};
use crate::base::error::Error;

/// `to_string`.
pub(crate) fn try_to_string(text: impl Display) -> Result<String, Error> {
    struct Growing(String);

    impl Write for Growing {
        fn write_str(&mut self, piece: &str) -> fmt::Result {
            self.0.try_reserve(piece.len()).map(|()| self.0.push_str(piece)).map_err(|_| fmt::Error)
        }
    }

    let mut out = Growing(String::new());
    write!(out, "{text}").map(|()| out.0).map_err(|_| NO_MEMORY)
}

/// `format!` for the text of an error. Without memory it is empty, and the error still has its kind.
macro_rules! message {
    ($($format:tt)*) => {
        $crate::base::fallible::try_to_string(format_args!($($format)*)).unwrap_or_default()
    };
}
pub(crate) use message;

/// Text that is cloned without allocating.
#[derive(Clone, Default)]
pub(crate) struct SharedText(Option<Arc<String>>);

impl SharedText {
    pub(crate) fn try_new(text: &str) -> Result<Self, Error> {
        (!text.is_empty()).then(|| Arc::try_new(try_to_string(text)?)).transpose().map(Self)
    }
}

impl Deref for SharedText {
    type Target = str;

    fn deref(&self) -> &str {
        self.0.as_ref().map_or("", |text| text)
    }
}

impl Display for SharedText {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

/// Text on the stack, cut short at `N` bytes.
pub(crate) struct StackText<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> StackText<N> {
    pub(crate) fn of(text: impl Display) -> Self {
        let mut line = Self { bytes: [0; N], len: 0 };
        let _ = write!(line, "{text}");
        line
    }
}

impl<const N: usize> Write for StackText<N> {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        let len = piece.floor_char_boundary(N - self.len);
        self.bytes[self.len..][..len].copy_from_slice(&piece.as_bytes()[..len]);
        self.len += len;
        if len == piece.len() { Ok(()) } else { Err(fmt::Error) }
    }
}

impl<const N: usize> Deref for StackText<N> {
    type Target = str;

    fn deref(&self) -> &str {
        str::from_utf8(&self.bytes[..self.len]).expect("only whole characters are written")
    }
}
