//! Where the servers are, and how to get a stream to one.
//!
//! A URL can hold a password, so no message here quotes any part of one but its host and port.

use std::fmt::{self, Display};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use redis::{ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio_native_tls::TlsConnector;
use tokio_native_tls::native_tls::{self, Certificate, Identity};

use crate::base::config::Config;
use crate::{Error, RemoteFault, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Address {
    Tcp(Arc<str>, u16),
    Unix(Arc<Path>),
}

/// One of the places that an [`Address`] resolves to.
#[derive(Clone)]
pub(super) enum Peer {
    /// The name is kept for checking the server's certificate.
    Tcp(Arc<str>, SocketAddr),
    Unix(Arc<Path>),
}

impl Address {
    /// Asks the system's resolver, and keeps its order.
    pub(super) async fn resolve(&self) -> Result<Vec<Peer>> {
        match self {
            Self::Tcp(host, port) => {
                let sockets = lookup_host((&**host, *port)).await.map_err(|cause| self.unreachable(cause))?;
                Ok(sockets.map(|socket| Peer::Tcp(host.clone(), socket)).collect())
            }
            Self::Unix(path) => Ok(vec![Peer::Unix(path.clone())]),
        }
    }

    fn unreachable(&self, cause: std::io::Error) -> Error {
        RemoteFault::Unavailable.because(format_args!("cannot connect to {self}: {cause}"))
    }

    /// An address that this node has named. An empty host means its own.
    pub(super) fn neighbour(&self, host: &str, port: u16) -> Self {
        match (host, self) {
            ("", Self::Tcp(own, _)) => Self::Tcp(own.clone(), port),
            _ => Self::Tcp(host.into(), port),
        }
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

pub(super) struct Endpoint {
    /// Never empty.
    pub(super) seeds: Vec<Address>,
    /// The user, password and database, for every node.
    pub(super) login: RedisConnectionInfo,
    uses_tls: bool,
    /// Built once, because reading the system's roots would stall every connection's thread.
    tls: Option<TlsConnector>,
}

fn bad_url(cause: impl Display) -> Error {
    RemoteFault::InvalidUrl.because(format_args!(
        "the URL is not valid ({cause}); write redis://[[user]:password@]host[:port][/database], or rediss:// for TLS"
    ))
}

impl Endpoint {
    /// Reads one URL, or several separated by white space.
    pub(super) fn parse(urls: &str) -> Result<Self> {
        let mut endpoints = urls.split_whitespace().map(Self::parse_one);
        let mut first = endpoints.next().ok_or_else(|| bad_url("it is empty"))??;
        for other in endpoints {
            let other = other?;
            if other.terms() != first.terms() {
                return Err(bad_url("the nodes of a cluster may differ only in host and port"));
            }
            first.seeds.extend(other.seeds);
        }
        Ok(first)
    }

    fn terms(&self) -> (bool, Option<&str>, Option<&str>, i64) {
        (self.uses_tls, self.login.username(), self.login.password(), self.login.db())
    }

    fn parse_one(text: &str) -> Result<Self> {
        const ESCAPE: &str = "a password's `/`, `?`, `#` and spaces must be percent-encoded";
        let url = redis::parse_redis_url(text)
            .ok_or_else(|| bad_url(format_args!("its scheme, host or port cannot be read; {ESCAPE}")))?;
        // A stray delimiter can turn the start of a password into a host and port, which messages show.
        if url.has_host() && text.contains('@') && url.username().is_empty() && url.password().is_none() {
            return Err(bad_url(ESCAPE));
        }
        if url.fragment().is_some() {
            return Err(bad_url("it has a `#` part; certificates are always verified"));
        }
        if url.has_host() && url.query_pairs().any(|(name, _)| name != "protocol") {
            return Err(bad_url("it has a `?` part; timeouts and certificates are settings"));
        }
        let info = url.into_connection_info().map_err(bad_url)?;
        let login = info.redis_settings().clone();
        if login.username().is_some() && login.password().is_none() {
            return Err(bad_url("it has a user but no password; a password alone goes after a colon"));
        }
        if login.db() < 0 {
            return Err(bad_url("its database is negative"));
        }
        let (address, uses_tls) = match info.addr() {
            ConnectionAddr::Tcp(host, port) => (Address::Tcp(host.as_str().into(), *port), false),
            ConnectionAddr::TcpTls { host, port, .. } => (Address::Tcp(host.as_str().into(), *port), true),
            ConnectionAddr::Unix(path) => (Address::Unix(path.as_path().into()), false),
            _ => return Err(bad_url("its scheme is not known")),
        };
        Ok(Self { seeds: vec![address], login, uses_tls, tls: None })
    }

    /// Loads the files that the settings name.
    pub(super) fn with_certificates(self, config: &Config) -> Result<Self> {
        let Config { tls_ca_cert_file: roots, tls_cert_file: certificate, tls_key_file: key, .. } = config;
        let refuse = |cause: &str| Err(Error::InvalidSetting(cause.into()));
        if !self.uses_tls {
            let has_files = [roots, certificate, key].iter().any(|path| !path.is_empty());
            return if has_files { refuse("the tls- settings need a rediss:// URL") } else { Ok(self) };
        }
        if certificate.is_empty() != key.is_empty() {
            return refuse("tls-cert-file and tls-key-file go together");
        }
        let mut builder = native_tls::TlsConnector::builder();
        if !roots.is_empty() {
            let pem = read("tls-ca-cert-file", roots)?;
            let found = Certificate::stack_from_pem(&pem).ok().filter(|found| !found.is_empty());
            builder.disable_built_in_roots(true);
            for root in found.ok_or_else(|| bad_file("tls-ca-cert-file", roots, "it holds no PEM certificate"))? {
                builder.add_root_certificate(root);
            }
        }
        if !key.is_empty() {
            let identity = Identity::from_pkcs8(&read("tls-cert-file", certificate)?, &read("tls-key-file", key)?);
            let explain = |cause| format!("it and tls-cert-file must be PEM, the key in PKCS #8 form: {cause}");
            builder.identity(identity.map_err(|cause| bad_file("tls-key-file", key, explain(cause)))?);
        }
        let connector =
            builder.build().map_err(|cause| RemoteFault::Tls.because(format_args!("cannot set TLS up: {cause}")))?;
        Ok(Self { tls: Some(connector.into()), ..self })
    }

    pub(super) async fn dial(&self, address: &Address, peer: &Peer) -> Result<Box<dyn Stream>> {
        let unreachable = |cause| address.unreachable(cause);
        let (host, socket) = match peer {
            Peer::Tcp(host, socket) => (host, socket),
            Peer::Unix(path) => return Ok(Box::new(UnixStream::connect(path).await.map_err(unreachable)?)),
        };
        let stream = TcpStream::connect(socket).await.map_err(unreachable)?;
        stream.set_nodelay(true).map_err(unreachable)?;
        let Some(tls) = &self.tls else { return Ok(Box::new(stream)) };
        match tls.connect(host, stream).await {
            Ok(stream) => Ok(Box::new(stream)),
            Err(cause) => {
                Err(RemoteFault::Tls.because(format_args!("the TLS handshake with {address} failed: {cause}")))
            }
        }
    }

    /// What else a connection that ends during the handshake can mean.
    pub(super) fn hint(&self) -> &'static str {
        if self.uses_tls {
            "if it asks for a client certificate, set tls-cert-file"
        } else {
            "if it uses TLS, write rediss://"
        }
    }
}

fn read(setting: &str, path: &str) -> Result<Vec<u8>> {
    std::fs::read(path).map_err(|cause| bad_file(setting, path, cause))
}

fn bad_file(setting: &str, path: &str, cause: impl Display) -> Error {
    Error::InvalidSetting(format!("{setting} cannot be {path:?}: {cause}"))
}
