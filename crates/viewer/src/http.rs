//! As much of HTTP as one page on loopback needs: GET, with no bodies in requests.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

/// Browsers send all of `localhost`'s cookies, whichever port set them.
const MOST_HEAD_BYTES: u64 = 256 << 10;
const PATIENCE: Duration = Duration::from_secs(30);

pub(crate) struct Head<'a> {
    pub(crate) path: &'a str,
    pub(crate) query: &'a str,
    pub(crate) host: &'a str,
    pub(crate) stream: &'a TcpStream,
}

/// A browser closes the connection of a request that the page has given up.
pub(crate) fn is_closed(stream: &TcpStream) -> bool {
    let peeked = stream.set_nonblocking(true).and_then(|()| stream.peek(&mut [0]));
    let is_open = peeked.map_or_else(|error| error.kind() == io::ErrorKind::WouldBlock, |bytes| bytes > 0);
    stream.set_nonblocking(false).is_err() || !is_open
}

pub(crate) struct Response<'a> {
    pub(crate) status: &'static str,
    pub(crate) kind: &'static str,
    pub(crate) body: Cow<'a, [u8]>,
}

impl Response<'_> {
    pub(crate) fn refusal(status: &'static str, why: &str) -> Self {
        Self { status, kind: "text/plain", body: format!("{why}\n").into_bytes().into() }
    }

    fn send(&self, mut stream: &TcpStream) -> io::Result<()> {
        let Self { status, kind, body } = self;
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: {kind}; charset=utf-8\r\nContent-Length: {}\r\nCache-Control: no-store\r\n\
             X-Content-Type-Options: nosniff\r\nReferrer-Policy: no-referrer\r\nX-Frame-Options: DENY\r\n\
             Cross-Origin-Resource-Policy: same-origin\r\n\r\n",
            body.len()
        );
        stream.write_all(head.as_bytes()).and_then(|()| stream.write_all(body))
    }
}

/// Answers a connection's requests until it is closed, idle or refused.
pub(crate) fn converse<'a>(stream: &TcpStream, answer: impl Fn(&Head) -> Response<'a>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))?;
    let mut reader = BufReader::new(stream);
    loop {
        let (mut bytes, mut limited) = (Vec::new(), (&mut reader).take(MOST_HEAD_BYTES));
        while limited.read_until(b'\n', &mut bytes)? > 2 {}
        if bytes.is_empty() {
            return Ok(());
        }
        let response = match parse(&bytes, stream) {
            Some(head) => answer(&head),
            None => Response::refusal(
                "400 Bad Request",
                "The viewer takes only plain GET requests, with one Host.",
            ),
        };
        response.send(stream)?;
        if !response.status.starts_with('2') {
            return Ok(());
        }
    }
}

fn parse<'a>(bytes: &'a [u8], stream: &'a TcpStream) -> Option<Head<'a>> {
    let mut headers = [httparse::EMPTY_HEADER; 100];
    let mut request = httparse::Request::new(&mut headers);
    request.parse(bytes).ok().filter(|status| status.is_complete() && request.method == Some("GET"))?;
    let target = request.path?;
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let mut hosts = request.headers.iter().filter(|header| header.name.eq_ignore_ascii_case("host"));
    let host = hosts.next().filter(|_| hosts.next().is_none())?;
    Some(Head { path, query, host: str::from_utf8(host.value).ok()?, stream })
}
