//! Passes a plain `GET` to the site with Pingora's HTTP/1.1 client alone. Its whole proxy costs twice as much.
//!
//! The lane has understood the request, which has no body, and the client checks the response and finds its end. What is
//! left to do here is to copy.

mod request;

use std::future::poll_fn;
use std::io::Write;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use futures_util::FutureExt;
use http::HeaderValue;
use http::header::{CONTENT_LENGTH, DATE, STRICT_TRANSPORT_SECURITY, TRANSFER_ENCODING};
use pingora::connectors::TransportConnector;
use pingora::http::ResponseHeader;
use pingora::protocols::http::error_resp::gen_error_response;
use pingora::{Error, ErrorSource, ErrorType, OrErr, Result};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use self::request::ask;
use super::channel::{Channel, Origin};
use super::forwarding::Forwarding;
use super::head::{self, Head};
use super::rewrite::{put_header, request_for_site};
use super::upstream::{Site, failure_status};
use super::verdict::Call;
use super::{Shared, exchange};
use crate::clicks::Visitor;

/// What has come is gathered up to here before it is sent.
const MAX_GATHERED_BYTES: usize = 16 << 10;
const MAX_INTERIM_RESPONSES: usize = 16;

/// Answers the request that is all of `head`, and returns whether the connection is good for another.
pub(super) async fn relay(
    shared: &Shared,
    connector: &TransportConnector,
    channel: &mut Channel,
    origin: Origin,
    head: &[u8],
) -> bool {
    let mut visitor = Visitor::default();
    let Head::Plain { visit, close, .. } = head::parse(head, &mut visitor) else { return false };
    let Some(site) = shared.sites.of(visit.host) else { return false };
    let call = shared.call(visit, "GET", &visitor, origin);
    let mut reply = Reply { shared, channel, origin, close, status: 0, has_sent: false, output: Vec::new() };
    let failure = reply.pass(site, connector, &call, head).await.err();
    let is_site_at_fault = failure.as_ref().is_some_and(|error| error.esource() != &ErrorSource::Downstream);
    if let Some(error) = failure.as_ref().filter(|_| is_site_at_fault) {
        // The whole error may quote the response.
        tracing::debug!(cause = error.etype().as_str(), "the upstream failed a request");
        reply.fail(error).await;
    }
    shared.access_log.iter().for_each(|log| log.note(&call, reply.status));
    let counts = &shared.workers.this_thread().desk.counts;
    if is_site_at_fault { &counts.upstream_errors } else { &counts.upstream }.inc();
    failure.is_none() && !reply.close
}

/// The visitor's side.
struct Reply<'a> {
    shared: &'a Shared,
    channel: &'a mut Channel,
    origin: Origin,
    close: bool,
    /// Of the final head, or zero.
    status: u16,
    /// Whether any of the final response has gone out.
    has_sent: bool,
    output: Vec<u8>,
}

impl Reply<'_> {
    async fn pass(&mut self, site: &Site, connector: &TransportConnector, call: &Call<'_>, head: &[u8]) -> Result<()> {
        let forwarding = Forwarding::new(&self.shared.trusted, call.origin.peer, call.origin.is_tls);
        let request = request_for_site(head, &call.visit, forwarding, call.client)
            .or_err(ErrorType::InvalidHTTPHeader, "in a request that was parsed before")?;
        let (mut session, server) = self.unless_left(ask(site, connector, &request)).await?;
        // The request has gone, so its buffer is free for the response.
        self.output = request;
        self.output.clear();
        for _ in 0..MAX_INTERIM_RESPONSES {
            let Some(interim) = session.resp_header().filter(|head| exchange::is_interim(head.status)) else { break };
            self.put_head(interim, false);
            self.send().await?;
            self.unless_left(session.read_response()).await?;
        }
        let is_done = session.get_status().is_none_or(|status| status.is_informational()) || session.is_body_done();
        let head = session.resp_header().filter(|head| is_fit(head));
        let head = head.ok_or_else(|| Error::explain(ErrorType::InvalidHTTPHeader, "an answer that fits no GET"))?;
        let is_chunked = !is_done && !head.headers.contains_key(CONTENT_LENGTH);
        self.put_head(head, is_chunked);
        while !session.is_body_done() {
            let mut reading = pin!(session.read_body_ref());
            let piece = match reading.as_mut().now_or_never() {
                Some(piece) => piece?,
                None => {
                    self.send().await?;
                    self.unless_left(reading).await?
                }
            };
            let Some(piece) = piece else { break };
            self.put_piece(piece, is_chunked);
            if self.output.len() >= MAX_GATHERED_BYTES {
                self.send().await?;
            }
        }
        if is_chunked {
            self.output.extend_from_slice(b"0\r\n\r\n");
        }
        self.send().await?;
        session.respect_keepalive();
        if session.will_keepalive()
            && let Some(stream) = session.reuse().await
        {
            site.pool.put(server, stream);
        }
        Ok(())
    }

    /// Once a response has begun, only the close can tell that it is cut short.
    async fn fail(&mut self, error: &Error) {
        if !self.has_sent {
            let mut head = gen_error_response(failure_status(error));
            head.remove_header(&DATE);
            self.output.clear();
            self.close = true;
            self.put_head(&head, false);
        }
        // The connection closes whatever comes of it.
        let _ = self.send().await;
    }

    /// Gives `work` up if the visitor hangs up.
    async fn unless_left<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            outcome = work => outcome,
            _ = poll_fn(|cx| self.channel.poll_hang_up(cx)) => Err(Error::new_down(ErrorType::ConnectionClosed)),
        }
    }

    fn put_head(&mut self, head: &ResponseHeader, is_chunked: bool) {
        let out = &mut self.output;
        let line = ["HTTP/1.1 ", head.status.as_str(), " ", head.get_reason_phrase().unwrap_or_default(), "\r\n"];
        line.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
        for (name, value) in head.case_header_iter() {
            let is = |wanted: &str| name.as_slice().eq_ignore_ascii_case(wanted.as_bytes());
            if !["connection", "keep-alive", "transfer-encoding", "content-length"].into_iter().any(is) {
                put_header(out, name.as_slice(), value.as_bytes());
            }
        }
        exchange::sole_length(head).into_iter().for_each(|length| put_header(out, b"Content-Length", length));
        if !head.status.is_informational() {
            self.status = head.status.as_u16();
            self.close |= self.shared.stopping.load(Relaxed);
            if !head.headers.contains_key(DATE) {
                put_header(out, b"Date", httpdate::fmt_http_date(SystemTime::now()).as_bytes());
            }
            if let Some(policy) = self.shared.hsts_for(head, self.origin) {
                put_header(out, STRICT_TRANSPORT_SECURITY.as_str().as_bytes(), policy.as_bytes());
            }
            out.extend_from_slice(if is_chunked { b"Transfer-Encoding: chunked\r\n" } else { b"" });
            out.extend_from_slice(if self.close { b"Connection: close\r\n" } else { b"" });
        }
        out.extend_from_slice(b"\r\n");
    }

    fn put_piece(&mut self, piece: &[u8], is_chunked: bool) {
        // An empty chunk would end the body.
        if is_chunked && !piece.is_empty() {
            write!(self.output, "{:x}\r\n", piece.len()).expect("writing to memory cannot fail");
            [piece, b"\r\n"].iter().for_each(|part| self.output.extend_from_slice(part));
        } else {
            self.output.extend_from_slice(piece);
        }
    }

    async fn send(&mut self) -> Result<()> {
        self.has_sent = self.status != 0;
        let sending = async {
            self.channel.write_all(&self.output).await?;
            self.channel.flush().await
        };
        let sent = timeout(self.shared.idle_timeout, sending).await;
        self.output.clear();
        sent.ok().and_then(Result::ok).ok_or_else(|| Error::new_down(ErrorType::WriteError))
    }
}

/// Chunks are the one transfer coding that a site may use unasked.
fn is_fit(head: &ResponseHeader) -> bool {
    let is_chunked = |coding: &HeaderValue| coding.as_bytes().eq_ignore_ascii_case(b"chunked");
    !head.status.is_informational() && head.headers.get_all(TRANSFER_ENCODING).iter().all(is_chunked)
}
