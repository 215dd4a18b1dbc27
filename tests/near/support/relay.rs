//! A stand-in for a slow or failing network between a near cache and a server.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use super::Server;

/// Its threads end with the connections, and its listener with the tests.
pub struct Relay {
    port: u16,
    is_holding: Arc<(Mutex<bool>, Condvar)>,
    clients: Arc<Mutex<Vec<TcpStream>>>,
}

impl Relay {
    pub fn to(server: &Server) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let relay =
            Self { port: listener.local_addr().unwrap().port(), is_holding: Arc::default(), clients: Arc::default() };
        let (port, is_holding, clients) = (server.port, relay.is_holding.clone(), relay.clients.clone());
        thread::spawn(move || -> io::Result<()> {
            loop {
                let (mut client, mut server) = (listener.accept()?.0, TcpStream::connect((Ipv4Addr::LOCALHOST, port))?);
                clients.lock().unwrap().push(client.try_clone()?);
                let (mut from, mut to, is_holding) = (client.try_clone()?, server.try_clone()?, is_holding.clone());
                thread::spawn(move || io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Both)));
                thread::spawn(move || -> io::Result<()> {
                    let mut bytes = [0; 4096];
                    while server.peek(&mut bytes)? > 0 {
                        drop(is_holding.1.wait_while(is_holding.0.lock().unwrap(), |is_holding| *is_holding));
                        let len = server.read(&mut bytes)?;
                        client.write_all(&bytes[..len])?;
                    }
                    client.shutdown(Shutdown::Both)
                });
            }
        });
        relay
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Keeps back what the server sends, or lets it all through at once. Commands still reach the server.
    pub fn hold(&self, is_holding: bool) {
        *self.is_holding.0.lock().unwrap() = is_holding;
        self.is_holding.1.notify_all();
    }

    /// Ends the connections. What was held is lost.
    pub fn cut(&self) {
        self.clients.lock().unwrap().drain(..).for_each(|client| drop(client.shutdown(Shutdown::Both)));
        self.hold(false);
    }
}
