//! One `valkey-server` process.

use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use redis::{Client, Connection, FromRedisValue, RedisResult};
use tempfile::TempDir;

use super::eventually;

pub fn free_port() -> u16 {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap().port()
}

pub fn signal(process: &Child, name: &str) {
    let script = format!("kill -{name} {}", process.id());
    assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
}

/// Ends when dropped.
pub struct Server {
    pub host: Ipv4Addr,
    pub port: u16,
    process: Child,
    settings: String,
    directory: TempDir,
}

impl Server {
    pub fn start() -> Self {
        Self::with("")
    }

    /// `settings` are lines of valkey.conf, in which `$PORT` is the server's port and `$SPARE` another.
    pub fn with(settings: &str) -> Self {
        // Something else may take a port between its choice and its use.
        let attempt = |_| Self::try_at(Ipv4Addr::LOCALHOST, free_port(), settings);
        (0..5).find_map(attempt).expect("valkey-server keeps ending at once")
    }

    /// For the same port as another server's, on another loopback address.
    pub fn at(host: Ipv4Addr, port: u16, settings: &str) -> Self {
        Self::try_at(host, port, settings).expect("valkey-server ended at once")
    }

    fn try_at(host: Ipv4Addr, port: u16, settings: &str) -> Option<Self> {
        let directory = TempDir::new().unwrap();
        let settings = format!("bind {host}\nport $PORT\nsave ''\nunixsocket socket\n{settings}\n");
        let settings = settings.replace("$PORT", &port.to_string()).replace("$SPARE", &free_port().to_string());
        let mut server = Self { host, port, process: spawn(&settings, &directory), settings, directory };
        server.comes_up().then_some(server)
    }

    fn comes_up(&mut self) -> bool {
        let mut is_up = false;
        eventually("the server listens", || {
            is_up = UnixStream::connect(self.socket()).is_ok() && TcpStream::connect((self.host, self.port)).is_ok();
            is_up || self.process.try_wait().unwrap().is_some()
        });
        is_up
    }

    pub fn socket(&self) -> std::path::PathBuf {
        self.directory.path().join("socket")
    }

    pub fn url(&self) -> String {
        format!("redis://{}:{}", self.host, self.port)
    }

    /// A connection that needs neither TLS nor the near cache.
    pub fn connect(&self) -> RedisResult<Connection> {
        let connection = Client::open(format!("unix://{}", self.socket().display()))?.get_connection()?;
        connection.set_read_timeout(Some(Duration::from_secs(30)))?;
        Ok(connection)
    }

    /// Runs a command whose words are separated by spaces.
    pub fn try_run<T: FromRedisValue>(&self, command: &str) -> RedisResult<T> {
        redis::Cmd::new().arg(command.split(' ').collect::<Vec<_>>()).query(&mut self.connect()?)
    }

    #[track_caller]
    pub fn ask<T: FromRedisValue>(&self, command: &str) -> T {
        self.try_run(command).unwrap()
    }

    #[track_caller]
    pub fn run(&self, command: &str) {
        self.ask(command)
    }

    /// How often the server has run a command, named in lower case.
    pub fn calls(&self, command: &str) -> u64 {
        let (info, prefix) = (self.ask::<String>("INFO commandstats"), format!("cmdstat_{command}:calls="));
        info.split_once(&prefix).map_or(0, |(_, rest)| rest.split(',').next().unwrap().parse().unwrap())
    }

    /// `STOP` or `CONT`.
    pub fn signal(&self, name: &str) {
        signal(&self.process, name);
    }

    pub fn kill(&mut self) {
        // Either fails only if the server has ended already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Starts again, on the same port and without keys.
    pub fn restart(&mut self) {
        self.kill();
        std::fs::remove_file(self.socket()).unwrap();
        self.process = spawn(&self.settings, &self.directory);
        assert!(self.comes_up());
    }
}

fn spawn(settings: &str, directory: &TempDir) -> Child {
    std::fs::write(directory.path().join("valkey.conf"), settings).unwrap();
    let mut command = Command::new("valkey-server");
    command
        .arg("valkey.conf")
        .current_dir(directory)
        .stdout(Stdio::null())
        .spawn()
        .expect("valkey-server is on the PATH")
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
