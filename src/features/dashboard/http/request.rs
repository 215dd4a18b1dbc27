//! Deciding whether some bytes are a request worth answering.

use std::net::IpAddr;

use super::{MAX_HEADERS, MAX_REQUEST_BYTES, Response};

pub(super) struct Request<'a> {
    /// The path and query.
    pub(super) target: &'a str,
    pub(super) head_only: bool,
}

/// Returns `None` while more bytes may complete the request, and the refusal when none can.
pub(super) fn parse(bytes: &[u8], on_loopback: bool) -> Result<Option<Request<'_>>, Response> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match request.parse(bytes) {
        Ok(httparse::Status::Complete(_)) => {}
        Ok(httparse::Status::Partial) if bytes.len() < MAX_REQUEST_BYTES => return Ok(None),
        Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            let cause = format!("a request may have {MAX_REQUEST_BYTES} bytes and {MAX_HEADERS} headers");
            return Err(Response::refusal(431, cause));
        }
        Err(error) => return Err(Response::refusal(400, format!("not an HTTP/1 request: {error}"))),
    }

    let mut hosts = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case("host"));
    match (hosts.next(), hosts.next()) {
        // A web page can point a name of its own at 127.0.0.1 and then read from it as its own origin.
        // The name in this header is what gives it away.
        (Some(host), None) if on_loopback && !names_loopback(host.value) => {
            let cause = "this dashboard is on loopback, and answers only to localhost and loopback addresses";
            return Err(Response::refusal(403, cause));
        }
        (Some(_), None) => {}
        (None, _) if request.version == Some(0) => {}
        _ => return Err(Response::refusal(400, "a request needs exactly one Host header")),
    }

    match (request.method, request.path) {
        (Some(method @ ("GET" | "HEAD")), Some(target)) => Ok(Some(Request { target, head_only: method == "HEAD" })),
        _ => Err(Response::refusal(405, "the dashboard is read-only: it answers GET and HEAD")),
    }
}

/// Any port will do, because a tunnel changes it.
fn names_loopback(host: &[u8]) -> bool {
    let host = str::from_utf8(host).unwrap_or_default();
    let name = match host.rsplit_once(':') {
        Some((name, port)) if port.parse::<u16>().is_ok() => name,
        _ => host,
    };
    let address = name.strip_prefix('[').and_then(|name| name.strip_suffix(']')).unwrap_or(name);
    name.eq_ignore_ascii_case("localhost") || address.parse().is_ok_and(is_loopback)
}

pub(super) fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}
