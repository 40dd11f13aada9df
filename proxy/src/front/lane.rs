//! Every connection's own task. It drives the conversation, and passes the connection to Pingora or the express and back.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Instant;

use bytes::BytesMut;
use pingora::connectors::TransportConnector;
use pingora::proxy::HttpProxy;
use pingora::server::ShutdownWatch;
use shortstop_model::time::Millis;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Sleep;

use super::channel::{Channel, Origin};
use super::conversation::{Conversation, Exit};
use super::express::Express;
use super::gateway::Gateway;
use super::relay::relay;
use super::worker::Worker;
use super::{Shared, loan};
use crate::answer::Answer;
use crate::resolve::{Method, Moment};

/// Moving to the express and back costs what it saves on about this many requests.
const PROMOTE_AFTER: usize = 16;

pub(super) struct Lane {
    pub(super) shared: Arc<Shared>,
    pub(super) gateway: Arc<HttpProxy<Gateway>>,
    pub(super) connector: TransportConnector,
    pub(super) express: Arc<Express>,
    pub(super) shutdown: ShutdownWatch,
}

struct Connection {
    channel: Channel,
    conversation: Conversation,
    /// Since it last came to the lane.
    answered: usize,
}

impl Lane {
    pub(super) async fn serve(&self, mut channel: Channel, origin: Origin) -> Option<()> {
        let shared = &*self.shared;
        let mut conversation = Conversation::new(origin, Vec::new(), shared.request_timeout);
        let mut timer = pin!(tokio::time::sleep_until(conversation.deadline.into()));
        // The other futures are boxed, to keep them out of what every idle connection holds.
        loop {
            let mut connection = Connection { channel, conversation, answered: 0 };
            let serving = poll_fn(|cx| connection.poll_serve(cx, shared, timer.as_mut()));
            let exit = shared.closed.run_until_cancelled(serving).await.unwrap_or(Exit::Close);
            Connection { channel, conversation, .. } = connection;
            match exit {
                Exit::Close => break channel.close(),
                Exit::Refuse => break Box::pin(channel.linger()).await,
                Exit::Give => {
                    break Box::pin(loan::give(self, channel, origin, conversation.unanswered[..].into())).await;
                }
                Exit::Lend(length) => {
                    let head = BytesMut::from(conversation.unanswered.drain(..length).as_slice());
                    channel = Box::pin(loan::lend(self, channel, origin, head)).await?;
                    if shared.closed.is_cancelled() {
                        break Box::pin(shared.passing.track_future(channel.linger())).await;
                    }
                    conversation = Conversation::new(origin, conversation.unanswered, shared.idle_timeout);
                }
                Exit::Relay(length) => {
                    let (_passing, (head, rest)) = (shared.passing.token(), conversation.unanswered.split_at(length));
                    let is_open = Box::pin(relay(shared, &self.connector, &mut channel, origin, head)).await;
                    if !is_open || shared.closed.is_cancelled() {
                        break Box::pin(channel.linger()).await;
                    }
                    conversation = Conversation::new(origin, rest.to_vec(), shared.idle_timeout);
                }
                Exit::Ask => Box::pin(ask(shared, &mut conversation)).await,
                Exit::Promote => (channel, conversation) = Box::pin(self.express.carry(channel, conversation)).await?,
            }
        }
        Some(())
    }
}

async fn ask(shared: &Shared, conversation: &mut Conversation) {
    if let Some(inquiry) = &mut conversation.inquiry
        && let Some((question, client)) = inquiry.open.take()
    {
        let heard = shared.waiting.track_future(shared.fallback.ask(&question, client, false)).await;
        inquiry.heard.push((question.lookup, heard));
    }
    (conversation.exit, conversation.backlog) = (None, true);
}

impl Connection {
    fn poll_serve(&mut self, cx: &mut Context<'_>, shared: &Shared, timer: Pin<&mut Sleep>) -> Poll<Exit> {
        let mut worker = shared.workers.this_thread();
        match self.poll_progress(cx, shared, &mut worker) {
            Poll::Pending => ready!(self.poll_deadline(cx, timer)),
            exit => return exit,
        }
        if !self.conversation.unanswered.is_empty() && self.conversation.unsent.is_empty() {
            // A client this slow gets one try at a last word.
            worker.desk.output.clear();
            worker.desk.write(Answer::Timeout, Method::Get, true, self.conversation.origin, Millis::now());
            self.channel.write_now(cx, &worker.desk.output);
        }
        Poll::Ready(Exit::Close)
    }

    fn poll_progress(&mut self, cx: &mut Context<'_>, shared: &Shared, worker: &mut Worker) -> Poll<Exit> {
        let (Self { channel, conversation, answered }, Worker { input, desk, .. }) = (self, worker);
        loop {
            if !conversation.unsent.is_empty() {
                let unsent = std::mem::take(&mut conversation.unsent);
                conversation.send(&unsent, |bytes| channel.write_now(cx, bytes));
                if !conversation.unsent.is_empty() {
                    return Poll::Pending;
                }
                conversation.deadline = Instant::now() + conversation.patience(shared);
            }
            if channel.needs_flush() && ready!(Pin::new(&mut *channel).poll_flush(cx)).is_err() {
                return Poll::Ready(Exit::Close);
            }
            if let Some(exit) = conversation.exit {
                return Poll::Ready(exit);
            }
            if *answered >= PROMOTE_AFTER && conversation.is_at_rest() && !channel.holds_input() {
                return Poll::Ready(Exit::Promote);
            }
            let mut fresh = ReadBuf::new(input);
            if !conversation.backlog
                && (ready!(Pin::new(&mut *channel).poll_read(cx, &mut fresh)).is_err() || fresh.filled().is_empty())
            {
                return Poll::Ready(Exit::Close);
            }
            let now = Moment::now(&shared.replica);
            let write = |bytes: &[u8], is_last| {
                if is_last { channel.write_last(cx, bytes) } else { channel.write_now(cx, bytes) }
            };
            let count = conversation.serve(shared, desk, now, fresh.filled(), write);
            desk.count_latency(now.instant, count);
            *answered += count;
        }
    }

    /// Moving a timer costs more than a redirect, so it is moved only when it fires early or would fire late.
    #[inline]
    fn poll_deadline(&self, cx: &mut Context<'_>, mut timer: Pin<&mut Sleep>) -> Poll<()> {
        let deadline = self.conversation.deadline.into();
        if timer.deadline() > deadline || (timer.is_elapsed() && timer.deadline() < deadline) {
            timer.as_mut().reset(deadline);
        }
        timer.poll(cx)
    }
}
