//! An HTTP/2 connection. What resolves locally is answered on the spot, and other streams each get a task in Pingora.

use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Instant;

use pingora::apps::HttpServerApp;
use pingora::protocols::http::ServerSession;
use pingora::protocols::http::v2::server::{H2Accept, H2Options, HttpSession, handshake};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::channel::{Channel, Origin};
use super::lane::Lane;
use super::verdict::Verdict;
use super::worker::Desk;
use super::{MAX_HEAD_BYTES, Shared, exchange, loan};
use crate::resolve::Moment;

const MAX_STREAMS: usize = 128;
const MAX_MALFORMED_STREAMS: usize = 32;
/// What a client may send ahead of the site's reading, on one stream or on all together.
const WINDOW_BYTES: u32 = 512 << 10;

pub(super) async fn serve(lane: &Lane, channel: Channel, origin: Origin) -> Option<()> {
    let shared = &*lane.shared;
    let mut options = H2Options::new();
    options.max_concurrent_streams(MAX_STREAMS as u32).max_header_list_size(MAX_HEAD_BYTES as u32);
    options.initial_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES);
    let (stream, digest) = loan::for_http2(channel, origin);
    let mut connection = timeout(shared.request_timeout, handshake(stream, Some(options))).await.ok()?.ok()?;

    // The protocol's own limit forgets a stream that the client resets, though its task may still be running.
    let tasks = Arc::new(Semaphore::new(2 * MAX_STREAMS));
    let is_busy = || tasks.available_permits() < 2 * MAX_STREAMS;
    let mut shutdown = lane.shutdown.clone();
    let mut stopping = pin!(async move { shutdown.changed().await.is_ok() });
    let mut timer = pin!(sleep(shared.request_timeout));
    let mut deadline = Instant::now() + shared.request_timeout;
    let (mut has_stopped, mut is_leaving, mut malformed) = (false, false, 0);
    let (mut round, mut awaited) = (Vec::new(), Vec::new());
    loop {
        let mut next = tokio::select! {
            biased;
            _ = &mut stopping, if !has_stopped => {
                has_stopped = true;
                // The stop must also wait for the last answers to be written out.
                awaited.extend(is_busy().then(|| shared.passing.token()));
                connection.graceful_shutdown();
                continue;
            }
            next = HttpSession::from_h2_conn(&mut connection, digest.clone()) => Poll::Ready(next),
            () = &mut timer => {
                let now = Instant::now();
                if is_busy() {
                    deadline = now + shared.idle_timeout;
                } else if deadline <= now {
                    if std::mem::replace(&mut is_leaving, true) {
                        return None;
                    }
                    connection.graceful_shutdown();
                    deadline = now + shared.request_timeout;
                }
                timer.as_mut().reset(deadline.into());
                continue;
            }
        };
        // Accepting a stream also writes out, so all that have come are taken before any is answered.
        while let Poll::Ready(accepted) = next {
            match accepted.ok()?? {
                H2Accept::Session(session) => round.push(session),
                H2Accept::Rejected if malformed < MAX_MALFORMED_STREAMS => malformed += 1,
                H2Accept::Rejected => return None,
            }
            if round.len() == MAX_STREAMS {
                break;
            }
            let mut accept = pin!(HttpSession::from_h2_conn(&mut connection, digest.clone()));
            next = std::future::poll_fn(|cx| Poll::Ready(accept.as_mut().poll(cx))).await;
        }
        deadline = answer_round(lane, origin, &mut round, &tasks) + shared.idle_timeout;
        if timer.deadline() > tokio::time::Instant::from(deadline) {
            timer.as_mut().reset(deadline.into());
        }
    }
}

fn answer_round(lane: &Lane, origin: Origin, round: &mut Vec<HttpSession>, tasks: &Arc<Semaphore>) -> Instant {
    let shared = &*lane.shared;
    let now = Moment::now(&shared.replica);
    let mut worker = shared.workers.this_thread();
    let requests = round.iter().map(HttpSession::req_header);
    let places = requests.filter_map(|request| Some((exchange::host(request)?, request.raw_path())));
    worker.foresight.fetch_parsed(&shared.replica, places);
    let mut answered = 0;
    for mut session in round.drain(..) {
        if answer_locally(shared, &mut worker.desk, now, origin, &mut session) {
            answered += 1;
        } else if let Ok(permit) = tasks.clone().try_acquire_owned() {
            let (gateway, shutdown) = (lane.gateway.clone(), lane.shutdown.clone());
            tokio::spawn(async move {
                gateway.process_new_http(ServerSession::new_http2(session), &shutdown).await;
                drop(permit);
            });
        } else {
            session.shutdown_with_reason(h2::Reason::REFUSED_STREAM);
        }
    }
    worker.desk.count_latency(now.instant, answered);
    now.instant
}

fn answer_locally(shared: &Shared, desk: &mut Desk, now: Moment, origin: Origin, session: &mut HttpSession) -> bool {
    if !session.is_body_done() {
        return false;
    }
    let request = session.req_header();
    let visitor = exchange::visitor(request);
    let call = shared.call_from(request, &visitor, origin);
    let Verdict::Answer(answer) = shared.judge(desk, now, &call, &[]) else { return false };
    let Ok((head, body)) = shared.render(request, origin, answer, desk.resolver.location()) else { return false };
    shared.record(desk, now, &call, Some(answer));
    desk.count_answer(answer);
    // These fail only if the client has given the stream up.
    if session.write_response_header(head, body.is_none()).is_ok()
        && let Some((body, mut stream)) = body.zip(session.take_response_body_writer())
    {
        let _ = stream.send_data(body, true);
    }
    true
}
