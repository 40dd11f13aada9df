//! The path through Pingora: unusual requests, look-ups that must be waited for, and everything bound elsewhere.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use http::Version;
use http::header::{CONTENT_LENGTH, EXPECT, UPGRADE};
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::modules::http::HttpModules;
use pingora::protocols::http::error_resp::gen_error_response;
use pingora::proxy::{FailToProxy, HttpProxy, ProxyHttp, Session, http_proxy};
use pingora::server::configuration::ServerConf;
use pingora::upstreams::peer::HttpPeer;
use pingora::{Error, ErrorSource, ErrorType, Result};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::admin::Admin;
use super::channel::Origin;
use super::pool::POOLED_CONNECTIONS;
use super::upstream::{Site, failure_status};
use super::verdict::Verdict;
use super::{MAX_HEAD_BYTES, Shared, exchange, loan};
use crate::answer::Answer;
use crate::resolve::{Found, Method, Moment};
use crate::smart::Guard;

/// A body that nobody wants is read up to here, to keep the connection; beyond, the connection is closed.
const MAX_DISCARDED_BYTES: usize = 64 << 10;
/// How long a site may be silent on a WebSocket.
const UPGRADED_TIMEOUT: Duration = Duration::from_secs(3600);

pub(super) struct Gateway {
    shared: Arc<Shared>,
    admin: Admin,
}

#[derive(Default)]
pub(super) struct Passage {
    waiting: Option<TaskTrackerToken>,
    /// Where it was passed on to, and for whom.
    passed: Option<(Destination, IpAddr)>,
    server: Option<SocketAddr>,
    unreachable: Vec<SocketAddr>,
    was_resent: bool,
}

enum Outcome {
    /// With what the resolver found, as is the next.
    Answer(Answer, Vec<u8>),
    Guarded(Box<Guard>, Found),
    Passed,
    /// To the site, unless it turns out to hold a link's password.
    PassedForm,
}

#[derive(Clone, Copy, PartialEq)]
enum Destination {
    Upstream,
    Admin,
}

pub(super) fn new(shared: Arc<Shared>, admin: Admin) -> HttpProxy<Gateway> {
    let settings = ServerConf { upstream_keepalive_pool_size: POOLED_CONNECTIONS, ..ServerConf::default() };
    http_proxy(&Arc::new(settings), Gateway { shared, admin })
}

impl Gateway {
    async fn decide(&self, request: &RequestHeader, origin: Origin, passage: &mut Passage) -> Outcome {
        let shared = &*self.shared;
        if exchange::host(request).is_none() && request.version == Version::HTTP_11 {
            return Outcome::Answer(Answer::BadRequest, Vec::new());
        }
        let visitor = exchange::visitor(request);
        let call = shared.call_from(request, &visitor, origin);
        let mut heard = Vec::new();
        loop {
            let question = {
                let desk = &mut shared.workers.this_thread().desk;
                let now = Moment::now(&shared.replica);
                match shared.judge(desk, now, &call, &heard) {
                    Verdict::Ask(question) => question,
                    Verdict::Answer(answer) => {
                        shared.record(desk, now, &call, Some(answer));
                        return Outcome::Answer(answer, desk.resolver.location().to_vec());
                    }
                    Verdict::Guarded(guard) => {
                        desk.count_lookup();
                        return Outcome::Guarded(guard, desk.resolver.found().clone());
                    }
                    verdict => {
                        shared.record(desk, now, &call, None);
                        let is_admin = matches!(verdict, Verdict::Admin);
                        let destination = if is_admin { Destination::Admin } else { Destination::Upstream };
                        passage.passed = Some((destination, call.client));
                        let is_sites_form = !is_admin && call.visit.method == Method::Form;
                        return if is_sites_form { Outcome::PassedForm } else { Outcome::Passed };
                    }
                }
            };
            passage.waiting.get_or_insert_with(|| shared.waiting.token());
            let word = shared.fallback.ask(&question, call.client, shared.sites.of(call.visit.host).is_some()).await;
            heard.push((question.lookup, word));
        }
    }

    fn site(&self, session: &Session) -> Option<&Site> {
        self.shared.sites.of(exchange::host(session.req_header()).unwrap_or_default())
    }

    async fn respond(&self, session: &mut Session, answer: Answer, found: &[u8]) -> Result<()> {
        let refused = matches!(answer, Answer::BadRequest | Answer::HeadTooLarge | Answer::Timeout);
        if refused || !self.discard_body(session).await? || self.shared.stopping.load(Relaxed) {
            session.set_keepalive(None);
        }
        self.shared.workers.this_thread().desk.count_answer(answer);
        let (head, body) = self.shared.render(session.req_header(), loan::origin(session), answer, found)?;
        session.write_response_header(head, body.is_none()).await?;
        if body.is_some() {
            session.write_response_body(body, true).await?;
        }
        Ok(())
    }

    /// Whether the whole body was read, so that another request can follow it.
    async fn discard_body(&self, session: &mut Session) -> Result<bool> {
        if session.is_body_done() {
            return Ok(true);
        }
        // Such a client is waiting to hear whether to send its body at all.
        if session.get_header(EXPECT).is_some() {
            return Ok(false);
        }
        let discard = async {
            while session.body_bytes_read() <= MAX_DISCARDED_BYTES && session.read_request_body().await?.is_some() {}
            Ok(session.body_bytes_read() <= MAX_DISCARDED_BYTES)
        };
        tokio::time::timeout(self.shared.request_timeout, discard).await.unwrap_or(Ok(false))
    }
}

fn is_websocket(session: &Session) -> bool {
    session.get_header(UPGRADE).is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket"))
}

#[async_trait]
impl ProxyHttp for Gateway {
    type CTX = Passage;

    fn new_ctx(&self) -> Passage {
        Passage::default()
    }

    /// Leaves out Pingora's compression module, which is off but would still be set up for every request.
    fn init_downstream_modules(&self, _modules: &mut HttpModules) {}

    async fn request_filter(&self, session: &mut Session, passage: &mut Passage) -> Result<bool> {
        let started = Instant::now();
        let is_too_large = loan::end_of_head(session) && session.to_h1_raw().len() > MAX_HEAD_BYTES;
        session.set_write_timeout(Some(self.shared.idle_timeout));
        session.set_read_timeout(Some(self.shared.idle_timeout));
        session.set_total_drain_timeout(Some(self.shared.request_timeout));
        let (request, origin) = (session.req_header(), loan::origin(session));
        let outcome = match is_too_large {
            true => Outcome::Answer(Answer::HeadTooLarge, Vec::new()),
            false => self.decide(request, origin, passage).await,
        };
        let decision = match outcome {
            Outcome::Answer(answer, found) => Some((answer, found)),
            Outcome::Guarded(guard, found) => {
                passage.waiting.get_or_insert_with(|| self.shared.waiting.token());
                Some(Box::pin(self.shared.pass_guard(session, *guard, found)).await?)
            }
            Outcome::PassedForm => {
                passage.waiting = Some(self.shared.passing.token());
                let answer = Box::pin(self.shared.hold_back_password(session)).await?;
                passage.passed = passage.passed.filter(|_| answer.is_none());
                answer.map(|answer| (answer, Vec::new()))
            }
            Outcome::Passed => None,
        };
        if let Some((answer, found)) = decision {
            self.respond(session, answer, &found).await?;
            self.shared.workers.this_thread().desk.count_latency(started, 1);
            return Ok(true);
        }
        let Some((Destination::Admin, client)) = passage.passed else {
            passage.waiting = Some(self.shared.passing.token());
            return Ok(false);
        };
        passage.waiting.get_or_insert_with(|| self.shared.waiting.token());
        Box::pin(self.admin.serve(&self.shared, session, origin, client)).await.map(|()| true)
    }

    async fn upstream_peer(&self, session: &mut Session, passage: &mut Passage) -> Result<Box<HttpPeer>> {
        let chosen = self.site(session).and_then(|site| site.choose(&passage.unreachable));
        let (address, peer) = chosen.ok_or_else(|| Error::new_up(ErrorType::ConnectNoRoute))?;
        let mut peer = peer.clone();
        passage.server = Some(address);
        if is_websocket(session) {
            peer.options.read_timeout = Some(UPGRADED_TIMEOUT);
            session.set_read_timeout(Some(UPGRADED_TIMEOUT));
        }
        Ok(Box::new(peer))
    }

    /// Nothing has been sent yet, so any request may go to another server.
    fn fail_to_connect(
        &self,
        session: &mut Session,
        _: &HttpPeer,
        passage: &mut Passage,
        mut error: Box<Error>,
    ) -> Box<Error> {
        passage.unreachable.extend(passage.server);
        error.set_retry(self.site(session).is_some_and(|site| passage.unreachable.len() < site.servers()));
        error
    }

    /// Pingora would try every pooled connection, though it may be the request that breaks them.
    fn error_while_proxy(
        &self,
        _: &HttpPeer,
        session: &mut Session,
        mut error: Box<Error>,
        passage: &mut Passage,
        was_reused: bool,
    ) -> Box<Error> {
        let may_resend = session.req_header().method.is_idempotent() && !session.as_ref().retry_buffer_truncated();
        match may_resend && !std::mem::replace(&mut passage.was_resent, true) {
            true => error.retry.decide_reuse(was_reused),
            false => error.set_retry(false),
        }
        error
    }

    async fn upstream_request_filter(
        &self,
        session: &mut Session,
        request: &mut RequestHeader,
        passage: &mut Passage,
    ) -> Result<()> {
        let origin = loan::origin(session);
        let client = passage.passed.map_or(origin.peer, |(_, client)| client);
        exchange::prepare_for_site(&self.shared, request, session.req_header(), origin, client)
    }

    async fn response_filter(
        &self,
        session: &mut Session,
        response: &mut ResponseHeader,
        _: &mut Passage,
    ) -> Result<()> {
        if self.shared.stopping.load(Relaxed) {
            session.set_keepalive(None);
        }
        // Such a client knows no chunks, so the close has to end the body.
        if session.req_header().version == http::Version::HTTP_10
            && response.remove_header("transfer-encoding").is_some()
        {
            session.set_keepalive(None);
        }
        if let Some(length) = exchange::sole_length(response).map(<[u8]>::to_vec) {
            response.insert_header(CONTENT_LENGTH, length)?;
        }
        if response.status.is_success() {
            loan::send_head_with_body(session);
        }
        self.shared.add_hsts(response, loan::origin(session))
    }

    async fn fail_to_proxy(&self, session: &mut Session, error: &Error, _: &mut Passage) -> FailToProxy {
        use ErrorType::{ConnectionClosed, HTTPStatus, ReadError, ReadTimedout, WriteError, WriteTimedout};
        let status = match (error.esource(), error.etype()) {
            (_, HTTPStatus(status)) => *status,
            (ErrorSource::Downstream, ReadError | WriteError | WriteTimedout | ConnectionClosed) => 0,
            (ErrorSource::Downstream, ReadTimedout) => 408,
            (ErrorSource::Downstream, _) => 400,
            (ErrorSource::Upstream, _) => failure_status(error),
            _ => 500,
        };
        if status != 0 && session.response_written().is_none_or(|head| exchange::is_interim(head.status)) {
            let mut head = gen_error_response(status);
            // The connection closes whatever comes of these.
            let _ = self.shared.add_hsts(&mut head, loan::origin(session));
            let _ = session.as_mut().write_error_response(head, Bytes::new()).await;
        }
        FailToProxy { error_code: status, can_reuse_downstream: false }
    }

    async fn logging(&self, session: &mut Session, error: Option<&Error>, passage: &mut Passage) {
        let Some((destination, _)) = passage.passed else { return };
        if let Some(log) = &self.shared.access_log {
            let visitor = exchange::visitor(session.req_header());
            let call = self.shared.call_from(session.req_header(), &visitor, loan::origin(session));
            log.note(&call, session.response_written().map_or(0, |head| head.status.as_u16()));
        }
        let counts = &self.shared.workers.this_thread().desk.counts;
        match error {
            _ if destination == Destination::Admin => counts.admin.inc(),
            Some(error) if error.esource() == &ErrorSource::Upstream => counts.upstream_errors.inc(),
            _ => counts.upstream.inc(),
        }
    }
}
