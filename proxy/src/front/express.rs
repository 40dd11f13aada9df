//! Threads that serve busy connections in rounds.
//!
//! A task, a timer and a reading of the clock for every request cost more than the redirect itself. The express does
//! without them by taking the easy case only. A connection that is left mid-request, falls silent or needs Pingora goes
//! back to its task.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam::channel::{Receiver, Sender, unbounded};
use mio::{Events, Interest, Token, Waker};
use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::oneshot;

use super::Shared;
use super::channel::Channel;
use super::conversation::Conversation;
use super::pace::{PAUSE, Pace};
use super::round::{MAX_ARRIVALS, Round};

const WAKE: Token = Token(usize::MAX);
/// How often connections are checked against their deadlines.
const SWEEP_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Express {
    /// The queue holds no more than there are connections. `None` stops the thread.
    threads: Vec<(Sender<Option<Seat>>, Waker)>,
    handles: Mutex<Vec<JoinHandle<()>>>,
    turn: AtomicUsize,
}

pub(super) struct Seat {
    pub(super) channel: Channel,
    pub(super) conversation: Conversation,
    last_seen: Instant,
    back: oneshot::Sender<(Channel, Conversation)>,
}

struct Thread {
    shared: Arc<Shared>,
    poll: mio::Poll,
    seats: Slab<Seat>,
}

impl Express {
    pub(super) fn start(shared: &Arc<Shared>, threads: usize) -> io::Result<Self> {
        let start = |_| {
            let (poll, (queue, queued)) = (mio::Poll::new()?, unbounded());
            let waker = Waker::new(poll.registry(), WAKE)?;
            let thread = Thread { shared: shared.clone(), poll, seats: Slab::new() };
            Ok(((queue, waker), thread::Builder::new().name("express".to_owned()).spawn(move || thread.run(&queued))?))
        };
        let (threads, handles) = (0..threads).map(start).collect::<io::Result<_>>()?;
        Ok(Self { threads, handles: Mutex::new(handles), turn: AtomicUsize::new(0) })
    }

    /// Serves a connection for as long as that is easy. `None` if it has been closed.
    pub(super) async fn carry(
        &self,
        mut channel: Channel,
        conversation: Conversation,
    ) -> Option<(Channel, Conversation)> {
        channel.socket().bare().ok()?;
        let (back, returned) = oneshot::channel();
        let (queue, waker) = &self.threads[self.turn.fetch_add(1, Relaxed) % self.threads.len()];
        queue.send(Some(Seat { channel, conversation, last_seen: Instant::now(), back })).ok()?;
        waker.wake().ok()?;
        let (mut channel, conversation) = returned.await.ok()?;
        channel.socket().watch().ok()?;
        Some((channel, conversation))
    }

    pub(super) fn stop(&self) {
        let told = self.threads.iter().map(|(queue, waker)| queue.send(None).is_ok() && waker.wake().is_ok());
        // A thread that panicked has already said so.
        self.handles.lock().drain(..).zip(told).filter(|(_, told)| *told).for_each(|(handle, _)| drop(handle.join()));
    }
}

impl Thread {
    fn run(mut self, queued: &Receiver<Option<Seat>>) {
        let (mut events, mut round) = (Events::with_capacity(MAX_ARRIVALS), Round::new());
        let (mut pace, mut next_sweep) = (Pace::new(Instant::now()), Instant::now());
        loop {
            // The only failure of a sound poll is a signal, which leaves no events.
            let _ = self.poll.poll(&mut events, (!self.seats.is_empty()).then_some(SWEEP_INTERVAL));
            pace.start_round(Instant::now());
            for event in &events {
                let Some(seat) = self.seats.get_mut(event.token().0) else { continue };
                pace.note_arrival(&mut seat.last_seen);
                round.add(event.token().0, event.is_read_closed());
            }
            let now = round.serve(&self.shared, &mut self.seats);
            while let Some(unfinished) = round.pop_unfinished() {
                self.send_back(unfinished);
            }
            // Seats change hands only between rounds, so that an event never finds another connection in its seat.
            if events.iter().any(|event| event.token() == WAKE) {
                for seat in queued.try_iter() {
                    let Some(seat) = seat else { return };
                    self.admit(seat);
                }
            }
            if next_sweep <= now {
                next_sweep = now + SWEEP_INTERVAL;
                let overdue: Vec<_> = self
                    .seats
                    .iter()
                    .filter(|(_, seat)| seat.conversation.deadline <= now)
                    .map(|(number, _)| number)
                    .collect();
                overdue.into_iter().for_each(|number| self.send_back(number));
            }
            if pace.should_pause() {
                thread::sleep(PAUSE);
            }
        }
    }

    fn admit(&mut self, seat: Seat) {
        let number = self.seats.insert(seat);
        let socket = self.seats[number].channel.socket().bare();
        if socket.and_then(|socket| self.poll.registry().register(socket, Token(number), Interest::READABLE)).is_err() {
            self.send_back(number);
        }
    }

    fn send_back(&mut self, number: usize) {
        let Seat { mut channel, conversation, back, .. } = self.seats.remove(number);
        let left = channel.socket().bare().and_then(|socket| self.poll.registry().deregister(socket));
        // If the socket cannot leave, or its task has gone, dropping it closes the connection.
        if left.err().is_none_or(|error| error.kind() == ErrorKind::NotFound) {
            drop(back.send((channel, conversation)));
        }
    }
}
