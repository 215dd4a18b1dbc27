//! An answer, and its bytes on the wire.

use std::borrow::Cow;
use std::ffi::CStr;

/// Scripts and styles come only from the dashboard itself, and the page talks to nobody else.
const SECURITY_HEADERS: &str = "\
    Content-Security-Policy: default-src 'self'; base-uri 'none'; form-action 'none'\r\n\
    X-Content-Type-Options: nosniff\r\n";

/// The answer to one request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Response {
    /// The HTTP status code.
    pub status: u16,
    /// The document, or for a status other than 200 a sentence that names the cause.
    pub body: Cow<'static, str>,
    pub(crate) content_type: &'static CStr,
}

impl Response {
    pub(crate) const PLAIN_TEXT: &CStr = c"text/plain; charset=utf-8";

    pub(crate) fn ok(content_type: &'static CStr, body: impl Into<Cow<'static, str>>) -> Self {
        Self { status: 200, body: body.into(), content_type }
    }

    pub(crate) fn refusal(status: u16, cause: impl std::fmt::Display) -> Self {
        Self { status, ..Self::ok(Self::PLAIN_TEXT, format!("{cause}\n")) }
    }

    /// The value for the `Content-Type` header.
    pub fn content_type(&self) -> &'static str {
        self.content_type.to_str().unwrap_or_default()
    }

    /// The status line and headers, then the body unless `head_only`.
    pub(super) fn encode(&self, head_only: bool) -> Vec<u8> {
        let reason = match self.status {
            200 => "OK",
            400 => "Bad Request",
            403 => "Forbidden",
            404 => "Not Found",
            405 => "Method Not Allowed",
            408 => "Request Timeout",
            431 => "Request Header Fields Too Large",
            503 => "Service Unavailable",
            _ => "",
        };
        let head = format!(
            "HTTP/1.1 {} {reason}\r\nContent-Type: {}\r\nContent-Length: {}\r\n\
             Allow: GET, HEAD\r\nCache-Control: no-store\r\nConnection: close\r\n{SECURITY_HEADERS}\r\n",
            self.status,
            self.content_type(),
            self.body.len(),
        );
        let body = if head_only { "" } else { &self.body };
        [head.as_bytes(), body.as_bytes()].concat()
    }
}
