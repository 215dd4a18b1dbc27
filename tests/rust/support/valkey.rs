//! A real Valkey on loopback.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use tempfile::{TempDir, tempdir};

use super::eventually;

/// The reply for a missing value.
pub const NIL: &str = "$-1";

pub struct Server {
    process: Child,
    connection: Option<BufReader<TcpStream>>,
    pub directory: TempDir,
}

impl Server {
    /// Starts on a copy of `file`, if there is one, because a server moves a log as it loads it.
    pub fn start(file: Option<&Path>) -> Self {
        let directory = tempdir().unwrap();
        file.map(|file| fs::copy(file, directory.path().join(file.file_name().unwrap())).unwrap());
        let address = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().unwrap();
        let process = Command::new("valkey-server")
            .args(["--bind", "127.0.0.1", "--port", &address.port().to_string(), "--save", ""])
            .args([
                "--appendonly",
                if file.is_some_and(|file| file.extension().is_some_and(|kind| kind == "aof")) { "yes" } else { "no" },
            ])
            .args(["--aof-load-truncated", "no", "--maxmemory-policy", "allkeys-lfu"])
            .current_dir(&directory)
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let mut server = Self { process, connection: None, directory };
        eventually(|| {
            assert_eq!(server.process.try_wait().unwrap(), None, "the server refused the file");
            server.connection = TcpStream::connect(address).ok().map(BufReader::new);
            server.connection.is_some() && !server.call(&[b"DBSIZE"])[0].starts_with(b"-LOADING")
        });
        server
    }

    /// The reply's strings. Those of one line keep their first character.
    pub fn call(&mut self, words: &[&[u8]]) -> Vec<Vec<u8>> {
        let connection = self.connection.as_mut().unwrap();
        let mut request = format!("*{}\r\n", words.len()).into_bytes();
        for word in words {
            request.extend([format!("${}\r\n", word.len()).as_bytes(), word, b"\r\n"].concat());
        }
        connection.get_mut().write_all(&request).unwrap();
        let (mut strings, mut awaited) = (Vec::new(), 1);
        while awaited > 0 {
            let mut line = String::new();
            connection.read_line(&mut line).unwrap();
            awaited -= 1;
            match line.trim_end().split_at(1) {
                ("*", count) => awaited += count.parse::<usize>().unwrap(),
                ("$", len) if len != "-1" => {
                    let mut string = vec![0; len.parse().unwrap()];
                    connection.read_exact(&mut string).and_then(|()| connection.read_exact(&mut [0; 2])).unwrap();
                    strings.push(string);
                }
                _ => strings.push(line.trim_end().into()),
            }
        }
        strings
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Either fails only if the server has ended already.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
