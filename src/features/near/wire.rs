//! A connection's bytes: pipelines out, and replies back in order, in bounded memory.
//!
//! A client library buffers a reply whole, whatever its size, and aborts if it cannot. So replies
//! are told apart here. A value is kept only if the call that asked for it has room and is still
//! waiting, and is otherwise passed over. Any other reply has a cap, and the `redis` crate decodes it.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use redis::{PushKind, Value};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::task::AbortHandle;

use super::endpoint::Stream;
use crate::{Error, Result};

/// The longest reply that is not a value. A cluster's slot map at its most scattered takes half of this.
const LONGEST_MESSAGE: usize = 8 << 20;
const READ_BUFFER: usize = 32 << 10;

/// Commands, as they are sent.
#[derive(Default)]
pub(super) struct Pipeline {
    bytes: Vec<u8>,
    commands: usize,
}

impl Pipeline {
    pub(super) fn of(words: &[&[u8]]) -> Result<Self> {
        let mut pipeline = Self::default();
        pipeline.push(words).map(|()| pipeline)
    }

    /// `commands` between MULTI and EXEC.
    pub(super) fn transaction(commands: &[&[&[u8]]]) -> Result<Self> {
        let mut pipeline = Self::of(&[b"MULTI"])?;
        commands.iter().try_for_each(|words| pipeline.push(words))?;
        pipeline.push(&[b"EXEC"]).map(|()| pipeline)
    }

    pub(super) fn commands(&self) -> usize {
        self.commands
    }

    pub(super) fn push(&mut self, words: &[&[u8]]) -> Result<()> {
        /// More than a count or a length takes, with its line ends.
        const FRAMING: usize = 32;
        self.reserve(words.iter().fold(FRAMING, |len, word| len + word.len() + FRAMING))?;
        let mut digits = itoa::Buffer::new();
        let mut put = |pieces: &[&[u8]]| pieces.iter().for_each(|piece| self.bytes.extend_from_slice(piece));
        put(&[b"*", digits.format(words.len()).as_bytes(), b"\r\n"]);
        words.iter().for_each(|word| put(&[b"$", digits.format(word.len()).as_bytes(), b"\r\n", word, b"\r\n"]));
        self.commands += 1;
        Ok(())
    }

    pub(super) fn append(&mut self, other: &Self) -> Result<()> {
        self.reserve(other.bytes.len())?;
        self.bytes.extend_from_slice(&other.bytes);
        self.commands += other.commands;
        Ok(())
    }

    fn reserve(&mut self, len: usize) -> Result<()> {
        self.bytes.try_reserve(len).map_err(|_| Error::AllocationFailed("a command for the server"))
    }
}

/// The bytes of values that one call may still take in. Clones share them.
#[derive(Clone)]
pub(super) struct Allowance(Arc<AtomicUsize>);

impl Allowance {
    pub(super) fn of(bytes: usize) -> Self {
        Self(Arc::new(bytes.into()))
    }

    /// For a command that reads no key.
    pub(super) fn for_message() -> Self {
        Self::of(LONGEST_MESSAGE)
    }

    /// An empty vector with room for `len` bytes, if they are allowed and can be had.
    pub(super) fn take(&self, len: usize) -> Option<Vec<u8>> {
        self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(len)).ok()?;
        let mut room = Vec::new();
        room.try_reserve_exact(len).ok().map(|()| room)
    }
}

/// A value of this many bytes that there was no room for.
pub(super) struct Unread(pub(super) usize);

pub(super) type Frame = Result<Value, Unread>;

/// The replies that one pipeline is owed.
struct Owed {
    count: usize,
    allowance: Allowance,
    caller: oneshot::Sender<Vec<Frame>>,
}

/// Dropping it closes the connection.
pub(super) struct Wire {
    outbox: UnboundedSender<(Vec<u8>, Owed)>,
    failure: Arc<OnceLock<io::Error>>,
    task: AbortHandle,
}

impl Wire {
    /// `invalidate` gets the body of each invalidation, before any later reply is delivered.
    pub(super) fn new(stream: Box<dyn Stream>, invalidate: impl Fn(&[Value]) + Send + 'static) -> Self {
        let ((outbox, mut unsent), failure) = (unbounded_channel(), Arc::new(OnceLock::new()));
        let noted = failure.clone();
        let task = tokio::spawn(async move {
            let ((input, output), (sent, owed)) = (tokio::io::split(stream), unbounded_channel());
            let reader = Reader { input: BufReader::with_capacity(READ_BUFFER, input), message: Vec::new() };
            let ending = first_of(write(output, &mut unsent, sent), reader.run(owed, invalidate)).await;
            ending.unwrap_or_else(|cause| drop(noted.set(cause)));
        });
        Self { outbox, failure, task: task.abort_handle() }
    }

    /// Returns a reply for each command. After an error, it is not known which of them ran.
    pub(super) async fn send(&self, pipeline: Pipeline, allowance: Allowance) -> io::Result<Vec<Frame>> {
        let (caller, replies) = oneshot::channel();
        // If the connection has ended, this drops `caller`.
        let _ = self.outbox.send((pipeline.bytes, Owed { count: pipeline.commands, allowance, caller }));
        match replies.await {
            Ok(replies) => Ok(replies),
            Err(_) => Err(self.ended().await),
        }
    }

    /// Waits for the connection to end, and says why it did.
    pub(super) async fn ended(&self) -> io::Error {
        self.outbox.closed().await;
        let copy = |cause: &io::Error| io::Error::new(cause.kind(), cause.to_string());
        self.failure.get().map_or_else(|| io::Error::other("it was given up"), copy)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.outbox.is_closed()
    }

    /// Hangs up, and gives `cause` to those who wait for replies.
    pub(super) fn fail(&self, cause: io::Error) {
        self.failure.get_or_init(|| cause);
        self.hang_up();
    }

    pub(super) fn hang_up(&self) {
        self.task.abort();
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.hang_up();
    }
}

/// Runs both until either ends.
pub(super) async fn first_of<T>(one: impl Future<Output = T>, other: impl Future<Output = T>) -> T {
    let (mut one, mut other) = (pin!(one), pin!(other));
    poll_fn(|context| match one.as_mut().poll(context) {
        Poll::Pending => other.as_mut().poll(context),
        ready => ready,
    })
    .await
}

async fn write(
    output: impl AsyncWrite + Unpin,
    unsent: &mut UnboundedReceiver<(Vec<u8>, Owed)>,
    sent: UnboundedSender<Owed>,
) -> io::Result<()> {
    let mut output = BufWriter::new(output);
    while let Some((bytes, owed)) = unsent.recv().await {
        if !owed.caller.is_closed() && sent.send(owed).is_ok() {
            output.write_all(&bytes).await?;
        }
        if unsent.is_empty() {
            output.flush().await?;
        }
    }
    Ok(())
}

struct Reader<R> {
    input: BufReader<R>,
    /// The reply so far, unless it is a value: then just the line before that.
    message: Vec<u8>,
}

/// What a line of the protocol says is to follow it.
enum Sequel {
    Bytes(usize),
    Elements(usize),
}

impl<R: AsyncRead + Unpin> Reader<R> {
    async fn run(mut self, mut sent: UnboundedReceiver<Owed>, invalidate: impl Fn(&[Value])) -> io::Result<()> {
        let (mut current, mut replies) = (None, Vec::new());
        loop {
            self.message.clear();
            self.message.shrink_to(READ_BUFFER);
            let sequel = self.line().await?;
            if self.message[0] == b'>' {
                if let Value::Push { kind: PushKind::Invalidate, data } = self.rest_of_message(sequel).await? {
                    invalidate(&data);
                }
                continue;
            }
            let owed = current.take().or_else(|| sent.try_recv().ok()).ok_or_else(|| garbled("a reply to nothing"))?;
            replies.push(match (self.message[0], sequel) {
                (b'$', Sequel::Bytes(len)) => {
                    let room = if owed.caller.is_closed() { None } else { owed.allowance.take(len) };
                    self.value(len, room).await?
                }
                (_, sequel) => Ok(self.rest_of_message(sequel).await?),
            });
            if replies.len() < owed.count {
                current = Some(owed);
            } else {
                // The caller may have given up.
                let _ = owed.caller.send(std::mem::take(&mut replies));
            }
        }
    }

    async fn value(&mut self, len: usize, mut room: Option<Vec<u8>>) -> io::Result<Frame> {
        pass(&mut self.input, len, room.as_mut()).await?;
        pass(&mut self.input, 2, None).await?;
        Ok(room.map(Value::BulkString).ok_or(Unread(len)))
    }

    async fn rest_of_message(&mut self, mut sequel: Sequel) -> io::Result<Value> {
        let mut lines_left = 0_usize;
        loop {
            match sequel {
                Sequel::Elements(count) => lines_left = lines_left.saturating_add(count),
                Sequel::Bytes(len) if self.message.len().saturating_add(len) > LONGEST_MESSAGE => {
                    return Err(garbled("a reply that is too long"));
                }
                Sequel::Bytes(len) => pass(&mut self.input, len + 2, Some(&mut self.message)).await?,
            }
            if lines_left == 0 {
                return redis::parse_redis_value(&self.message).map_err(|_| garbled("a malformed reply"));
            }
            lines_left -= 1;
            sequel = self.line().await?;
        }
    }

    /// Adds a line to the message.
    async fn line(&mut self) -> io::Result<Sequel> {
        let start = self.message.len();
        let room = LONGEST_MESSAGE.saturating_sub(start);
        let len = (&mut self.input).take(room as u64).read_until(b'\n', &mut self.message).await?;
        let Some([kind, text @ ..]) = self.message[start..].strip_suffix(b"\r\n") else {
            let is_cut = len < room && !self.message[start..].ends_with(b"\n");
            return Err(if is_cut { closed() } else { garbled("a line that is too long, or malformed") });
        };
        let number = || str::from_utf8(text).ok()?.parse::<usize>().ok();
        let sequel = match kind {
            b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'(' => Some(Sequel::Elements(0)),
            b'$' | b'=' | b'!' => number().map(Sequel::Bytes),
            b'*' | b'~' | b'>' => number().map(Sequel::Elements),
            b'%' => number().map(|pairs| Sequel::Elements(pairs.saturating_mul(2))),
            _ => None,
        };
        sequel.ok_or_else(|| garbled("a malformed reply"))
    }
}

/// Reads `len` bytes, and adds them to `out` if there is one.
async fn pass(
    input: &mut BufReader<impl AsyncRead + Unpin>,
    mut len: usize,
    mut out: Option<&mut Vec<u8>>,
) -> io::Result<()> {
    while len > 0 {
        let arrived = input.fill_buf().await?;
        let step = arrived.len().min(len);
        if step == 0 {
            return Err(closed());
        }
        if let Some(out) = &mut out {
            out.extend_from_slice(&arrived[..step]);
        }
        input.consume(step);
        len -= step;
    }
    Ok(())
}

fn closed() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the server closed it")
}

fn garbled(what: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("the server sent {what}"))
}
