//! Serves the page and its answers on loopback, to whoever has the token.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Builder;
use std::time::{Duration, Instant};

use crate::answers::{self, changes, event, flame, kernel, path, picture, scan};
use crate::http::{self, Head, Response};
use crate::page;
use crate::request::{Refusal, Request};
use crate::side::Side;
use crate::source::Source;
use crate::threads::lower_priority;

/// A browser opens six.
const MOST_CONNECTIONS: usize = 256;
/// What has not been read by then is left to the page's next question, for which it can wait longer.
const PROMPT: Duration = Duration::from_millis(20);
const PATIENT: Duration = Duration::from_millis(250);

pub struct Server {
    listener: TcpListener,
    token: String,
}

struct Site {
    token: String,
    page: String,
    sides: Vec<Side>,
}

impl Server {
    /// With port 0, any that is free.
    pub fn listen(port: u16) -> io::Result<Self> {
        let mut token = [0; 16];
        getrandom::fill(&mut token).map_err(|error| io::Error::other(error.to_string()))?;
        let token = format!("{:032x}", u128::from_ne_bytes(token));
        Ok(Self { listener: TcpListener::bind((Ipv4Addr::LOCALHOST, port))?, token })
    }

    pub fn port(&self) -> io::Result<u16> {
        Ok(self.listener.local_addr()?.port())
    }

    pub fn url(&self) -> io::Result<String> {
        Ok(format!("http://127.0.0.1:{}/?token={}", self.port()?, self.token))
    }

    /// It never returns.
    pub fn serve(self, sources: Vec<Source>) {
        let site = Site {
            token: self.token,
            page: page::with(None),
            sides: sources.into_iter().map(Side::of).collect(),
        };
        let connections = AtomicUsize::new(0);
        std::thread::scope(|scope| {
            let _ = Builder::new().spawn_scoped(scope, || site.prepare());
            for stream in self.listener.incoming() {
                let Ok(stream) = stream else {
                    // Descriptors have run out, until some connection ends.
                    std::thread::sleep(PATIENT);
                    continue;
                };
                let (site, connections) = (&site, &connections);
                let converse = move || {
                    let _ = http::converse(&stream, |head| site.respond(head));
                    connections.fetch_sub(1, Relaxed);
                };
                if connections.fetch_add(1, Relaxed) >= MOST_CONNECTIONS
                    || Builder::new().spawn_scoped(scope, converse).is_err()
                {
                    connections.fetch_sub(1, Relaxed);
                }
            }
        });
    }
}

/// Any port will do, as a tunnel may have another. A page that has rebound its own name to us still sends that name.
fn is_loopback(host: &str) -> bool {
    let name =
        host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// Its time says nothing of how much of the token was right.
fn is_same_secret(given: &str, token: &str) -> bool {
    let differences =
        given.bytes().zip(token.bytes()).fold(0, |sum, (a, b)| std::hint::black_box(sum | (a ^ b)));
    given.len() == token.len() && differences == 0
}

impl Site {
    /// On a busy machine, work that gives way may take very long. So it does that only where it would hold pictures up.
    fn give_way(&self) {
        if self.sides.iter().any(|side| side.first.is_slow_to_read()) {
            lower_priority();
        }
    }

    fn in_background<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let lowered = || {
            self.give_way();
            work()
        };
        std::thread::scope(|scope| scope.spawn(lowered).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn prepare(&self) {
        self.sides.iter().for_each(|side| side.first.digest_timeline());
        self.give_way();
        self.sides.iter().for_each(|side| _ = side.first.summary());
    }

    fn respond(&self, head: &Head) -> Response<'_> {
        let (request, status) = (Request::of(head), "200 OK");
        if !is_loopback(head.host) {
            return Response::refusal(
                "403 Forbidden",
                "The viewer answers only as localhost. From another machine, use `ssh -L`.",
            );
        }
        if !is_same_secret(request.text("token").unwrap_or_default(), &self.token) {
            return Response::refusal(
                "403 Forbidden",
                "The token is missing or wrong. Open the address that `lanescope view` printed.",
            );
        }
        if head.path == "/" {
            return Response { status, kind: "text/html", body: self.page.as_bytes().into() };
        }
        match catch_unwind(AssertUnwindSafe(|| self.answer(head.path, &request))) {
            Ok(Ok(Some(body))) => Response { status, kind: "application/json", body: body.into() },
            Ok(Ok(None)) => Response::refusal("404 Not Found", "The viewer has no such page."),
            Ok(Err(refusal)) => Response::refusal("400 Bad Request", &refusal),
            Err(_) => Response::refusal(
                "500 Internal Server Error",
                "lanescope has a bug here; its terminal says where.",
            ),
        }
    }

    fn answer(&self, question: &str, request: &Request) -> Result<Option<Vec<u8>>, Refusal> {
        let side =
            || self.sides.get(request.number::<usize>("side")?).ok_or(Refusal::from("there is no such side"));
        let subject = || side()?.chosen_by(request);
        let value = match question {
            "/opening" => {
                let describe = |side: &Side| {
                    let subject = side.chosen_by(request)?;
                    Ok(answers::side(
                        &side.first,
                        &subject,
                        &Vec::from_iter(subject.rows.rows.iter().enumerate()),
                    ))
                };
                answers::opening(self.sides.iter().map(describe).collect::<Result<_, Refusal>>()?)
            }
            "/picture" => {
                let (subject, patience) =
                    (subject()?, if request.text("patient").is_some() { PATIENT } else { PROMPT });
                let (rows, deadline) = (request.rows(&subject.rows)?, Some(Instant::now() + patience));
                let picture = picture::answer(
                    &subject,
                    &rows,
                    &request.window()?,
                    request.width()?,
                    request.number("lanes")?,
                    deadline,
                );
                return serde_json::to_vec(&picture).map(Some).map_err(|error| error.to_string());
            }
            "/event" => event::answer(&*subject()?, request)?,
            "/summary" => return self.in_background(|| Ok(Some(side()?.first.summary().into()))),
            "/flame" if request.text("from").is_none() => {
                return self.in_background(|| Ok(Some(subject()?.whole_flame().into())));
            }
            "/flame" => self.in_background(|| flame::of_area(&*subject()?, request))?,
            "/curves" => self.in_background(|| subject().map(|subject| picture::await_curves(&subject)))?,
            "/path" => self.in_background(|| path::of_request(&*subject()?, request))?,
            "/statistics" => self.in_background(|| scan::statistics(&*subject()?, request))?,
            "/search" => self.in_background(|| scan::search(&*subject()?, request))?,
            "/kernel" => self.in_background(|| kernel::answer(&*subject()?, request))?,
            "/changes" => {
                let [a, b] = &self.sides[..] else { return Err("there is only one recording".into()) };
                let (a, b) = (a.chosen_by(request)?, b.chosen_by(request)?);
                self.in_background(|| changes::answer(&a, &b))
            }
            _ => return Ok(None),
        };
        Ok(Some(value.to_string().into_bytes()))
    }
}
