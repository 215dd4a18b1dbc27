//! A Valkey server on loopback, for its memory figures. Blocks are pipelined.

use std::io::{BufRead, BufReader, BufWriter, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;

use super::{Cache, Setup, TTL, copy_out};
use crate::workload::Block;

const PROGRAM: &str = "valkey-server";
const PATIENCE: Duration = Duration::from_secs(30);

pub fn is_installed() -> bool {
    Command::new(PROGRAM).arg("--version").output().is_ok()
}

pub struct Valkey {
    connection: Mutex<Connection>,
    server: Server,
}

impl Valkey {
    pub fn open(setup: Setup) -> Result<Self> {
        let Setup::Bytes { limit, .. } = setup else {
            bail!("Valkey cannot be bounded by a number of entries");
        };
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?;
        let directory = TempDir::new()?;
        let process = Command::new(PROGRAM)
            .args(["--bind", "127.0.0.1", "--port", &address.port().to_string()])
            .args(["--maxmemory", &limit.to_string(), "--maxmemory-policy", "allkeys-lru"])
            .args(["--save", "", "--enable-debug-command", "local"])
            .current_dir(&directory)
            .stdout(Stdio::null())
            .spawn()?;
        let mut server = Server { process, _directory: directory };

        let start = Instant::now();
        let stream = loop {
            thread::sleep(Duration::from_millis(50));
            if let Some(status) = server.process.try_wait()? {
                bail!("{PROGRAM} ended with {status}");
            }
            match TcpStream::connect(address) {
                Err(_) if start.elapsed() < PATIENCE => {}
                stream => break stream.with_context(|| format!("connecting to {PROGRAM}"))?,
            }
        };
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        let connection = Mutex::new(Connection {
            replies: BufReader::new(stream.try_clone()?),
            commands: BufWriter::new(stream),
            reply: Vec::new(),
        });
        Ok(Self { connection, server })
    }

    pub fn url(&self) -> Result<String> {
        Ok(format!("redis://{}", self.connection().commands.get_ref().peer_addr()?))
    }

    /// Runs a command whose words are separated by spaces.
    pub fn command(&self, text: &str) -> Result<()> {
        let mut connection = self.connection();
        connection.send(&text.split(' ').map(str::as_bytes).collect::<Vec<_>>())?;
        connection.receive().map(drop)
    }

    fn connection(&self) -> MutexGuard<'_, Connection> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Cache for Valkey {
    fn set(&self, key: &[u8], value: &[u8]) -> Result<()> {
        let mut connection = self.connection();
        connection.send_set(key, value)?;
        connection.receive().map(drop)
    }

    fn get<'b>(&self, key: &[u8], buffer: &'b mut [u8]) -> Result<Option<&'b [u8]>> {
        let mut connection = self.connection();
        connection.send(&[b"GET", key])?;
        Ok(connection.receive()?.map(|value| copy_out(value, buffer)))
    }

    fn contains(&self, key: &[u8]) -> Result<bool> {
        let mut connection = self.connection();
        connection.send(&[b"EXISTS", key])?;
        Ok(connection.receive()? == Some(b"1"))
    }

    fn server(&self) -> Option<u32> {
        Some(self.server.process.id())
    }

    fn write(&self, block: &Block) -> Result<()> {
        let mut connection = self.connection();
        block.requests().try_for_each(|request| connection.send_set(request.key, request.value))?;
        block.requests().try_for_each(|_| connection.receive().map(drop))
    }

    fn read(&self, block: &Block, _: &mut [u8]) -> Result<usize> {
        let mut connection = self.connection();
        block.requests().try_for_each(|request| connection.send(&[b"GET", request.key]))?;
        let mut misses = 0;
        for request in block.requests() {
            match connection.receive()? {
                Some(value) => request.check(value)?,
                None => misses += 1,
            }
        }
        Ok(misses)
    }

    fn probe(&self, block: &Block, report: &mut dyn FnMut(u32, bool)) -> Result<()> {
        let mut connection = self.connection();
        block.requests().try_for_each(|request| connection.send(&[b"EXISTS", request.key]))?;
        for request in block.requests() {
            report(request.id, connection.receive()? == Some(b"1"));
        }
        Ok(())
    }
}

/// Ends the server when dropped.
struct Server {
    process: Child,
    _directory: TempDir,
}

impl Drop for Server {
    fn drop(&mut self) {
        // Either fails only if the server has ended already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// As much of the protocol as SET, GET and EXISTS need.
struct Connection {
    commands: BufWriter<TcpStream>,
    replies: BufReader<TcpStream>,
    reply: Vec<u8>,
}

impl Connection {
    fn send_set(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        let ttl = TTL.as_secs().to_string();
        self.send(&[b"SET", key, value, b"EX", ttl.as_bytes()])
    }

    fn send(&mut self, words: &[&[u8]]) -> Result<()> {
        write!(self.commands, "*{}\r\n", words.len())?;
        for word in words {
            write!(self.commands, "${}\r\n", word.len())?;
            self.commands.write_all(word)?;
            self.commands.write_all(b"\r\n")?;
        }
        Ok(())
    }

    /// The next reply's text, or `None` for nil.
    fn receive(&mut self) -> Result<Option<&[u8]>> {
        self.commands.flush()?;
        self.reply.clear();
        self.replies.read_until(b'\n', &mut self.reply)?;
        let line = self.reply.trim_ascii_end();
        if line == b"$-1" {
            return Ok(None);
        }
        if let Some(digits) = line.strip_prefix(b"$") {
            let len: usize = str::from_utf8(digits)?.parse()?;
            self.reply.resize(len + b"\r\n".len(), 0);
            self.replies.read_exact(&mut self.reply)?;
            return Ok(Some(&self.reply[..len]));
        }
        ensure!(matches!(line, [b'+' | b':', ..]), "Valkey replied \"{}\"", line.escape_ascii());
        Ok(Some(self.reply[1..].trim_ascii_end()))
    }
}
