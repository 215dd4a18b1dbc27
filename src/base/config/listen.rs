//! Where the dashboard listens.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::str::FromStr;

use crate::base::error::{Error, Result};
use crate::base::fallible::message;

/// `None` is off.
#[derive(Clone, Copy, Default)]
pub(crate) struct Listen(pub(crate) Option<SocketAddr>);

impl FromStr for Listen {
    type Err = Error;

    /// No name but `localhost` is taken: looking one up could block the host, or ask the network.
    fn from_str(text: &str) -> Result<Self> {
        if text.eq_ignore_ascii_case("off") {
            return Ok(Self(None));
        }
        let refuse = |reason| Err(Error::InvalidSetting(message!("dashboard cannot be {text:?}: {reason}")));
        let on_loopback = |port: u16| (Ipv4Addr::LOCALHOST, port).into();
        let after_localhost = text.split_once(':').filter(|(host, _)| host.eq_ignore_ascii_case("localhost"));
        match after_localhost.map_or(text, |(_, port)| port).parse().map(on_loopback).or_else(|_| text.parse()) {
            Ok(address) if cfg!(feature = "dashboard") => Ok(Self(Some(address))),
            Ok(_) => refuse("the library was built without the `dashboard` feature"),
            Err(_) => refuse("it is off, a port up to 65535, or an address such as 127.0.0.1:9121 or [::1]:9121"),
        }
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(address) => address.fmt(f),
            None => f.write_str("off"),
        }
    }
}
