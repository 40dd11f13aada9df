//! An open loop: requests fall due at a fixed rate whatever the server does, and each is timed from when it fell due.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use shortstop_harness::Wire;

use crate::redirects::CONNECTIONS;

/// The loop rests after each round instead of spinning, so that a control plane can share its core. The kernel adds some
/// 50 microseconds, and every rest counts against the server.
const REST: Duration = Duration::from_micros(10);
/// Requests that fall due this early meet connections that are still being set up, and are not timed.
pub(crate) const WARM_UP: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_HEADERS: usize = 16;

struct Connection {
    socket: TcpStream,
    received: Vec<u8>,
}

/// One request's milliseconds.
#[derive(Clone, Copy)]
pub(crate) struct Timing {
    pub(crate) whole: f64,
    /// The part before the client saw that the request was due, which is no server's doing.
    pub(crate) unnoticed: f64,
}

/// A request that finds every connection busy waits, and the wait counts.
pub(crate) fn run(
    server: SocketAddr,
    requests: &[Vec<u8>],
    per_second: f64,
    seconds: u32,
) -> anyhow::Result<Vec<Timing>> {
    let mut free = (0..CONNECTIONS).map(|_| Connection::open(server)).collect::<anyhow::Result<VecDeque<_>>>()?;
    let (mut noticed, mut busy) = (VecDeque::new(), VecDeque::new());
    let length = WARM_UP + Duration::from_secs(seconds.into());
    let dues = (0u32..).map(|number| Duration::from_secs_f64(f64::from(number) / per_second));
    let mut schedule = dues.take_while(|due| *due < length).zip(requests.iter().cycle()).peekable();
    let (mut times, mut buffer) = (Vec::with_capacity((per_second * length.as_secs_f64()) as usize), [0; 4096]);
    let started = Instant::now();
    while schedule.peek().is_some() || !noticed.is_empty() || !busy.is_empty() {
        let now = started.elapsed();
        ensure!(now < length + PATIENCE, "{server} fell more than {PATIENCE:?} behind");
        while let Some((due, request)) = schedule.next_if(|(due, _)| *due <= now) {
            noticed.push_back((due, now - due, request));
        }
        while !free.is_empty()
            && let Some((due, unnoticed, request)) = noticed.pop_front()
            && let Some(mut connection) = free.pop_front()
        {
            connection.socket.write_all(request)?;
            busy.push_back((connection, due, unnoticed));
        }
        for _ in 0..busy.len() {
            let Some((mut connection, due, unnoticed)) = busy.pop_front() else { break };
            if !connection.is_answered(&mut buffer).with_context(|| server.to_string())? {
                busy.push_back((connection, due, unnoticed));
                continue;
            }
            if due >= WARM_UP {
                let [whole, unnoticed] = [started.elapsed() - due, unnoticed].map(|time| time.as_secs_f64() * 1000.0);
                times.push(Timing { whole, unnoticed });
            }
            free.push_back(connection);
        }
        thread::sleep(REST);
    }
    Ok(times)
}

impl Connection {
    fn open(server: SocketAddr) -> anyhow::Result<Self> {
        let socket = Wire::prepare(TcpStream::connect(server)?);
        socket.set_nonblocking(true)?;
        Ok(Self { socket, received: Vec::new() })
    }

    /// Takes what has arrived, which must be a redirect.
    fn is_answered(&mut self, buffer: &mut [u8]) -> anyhow::Result<bool> {
        match self.socket.read(buffer) {
            Ok(0) => bail!("the connection was closed"),
            Ok(bytes) => self.received.extend_from_slice(&buffer[..bytes]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            Err(error) => return Err(error.into()),
        }
        let is_whole = is_whole_redirect(&self.received)?;
        if is_whole {
            self.received.clear();
        }
        Ok(is_whole)
    }
}

fn is_whole_redirect(received: &[u8]) -> anyhow::Result<bool> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(head_bytes) = response.parse(received)? else { return Ok(false) };
    ensure!(response.code == Some(302), "a visit was answered with {:?}", response.code);
    let length = response.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
    let body_bytes: usize = str::from_utf8(length.context("an answer has no length")?.value)?.parse()?;
    Ok(received.len() >= head_bytes + body_bytes)
}
