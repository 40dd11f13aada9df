//! One round of the express: read every connection that is ready, fetch their records together, answer each, and write.
//!
//! Each step is done for all before the next begins, so that its code stays in the processor's cache and one system call
//! can do the reads, or the writes. Whatever that call leaves undone, each connection then does for itself.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::{Context, Waker};
use std::time::Instant;

use slab::Slab;

use super::Shared;
use super::conversation::Written;
use super::express::Seat;
use super::worker::{Desk, READ_BUFFER_BYTES};
use crate::raw::{Ring, Transfer};
use crate::resolve::Moment;

pub(super) const MAX_ARRIVALS: usize = 64;
/// Were it a power of two, every request would start in the same few lines of the processor's cache.
const SLOT_BYTES: usize = READ_BUFFER_BYTES - 576;
/// Answers beyond this are written at once.
const MAX_HELD_BYTES: usize = 256 << 10;

pub(super) struct Round {
    arrivals: Vec<Arrival>,
    /// A slot for each arrival.
    input: Box<[u8]>,
    output: Vec<u8>,
    ring: Ring<MAX_ARRIVALS>,
}

/// One connection's share of a round.
struct Arrival {
    seat: usize,
    input: Range<usize>,
    output: Range<usize>,
    /// No further event need come for what is left in the socket, so its task must read on.
    more_to_read: bool,
}

impl Round {
    pub(super) fn new() -> Self {
        Self {
            arrivals: Vec::with_capacity(MAX_ARRIVALS),
            input: vec![0; MAX_ARRIVALS * SLOT_BYTES].into(),
            output: Vec::with_capacity(MAX_HELD_BYTES),
            ring: Ring::new(),
        }
    }

    #[inline]
    pub(super) fn add(&mut self, seat: usize, has_hung_up: bool) {
        self.arrivals.push(Arrival { seat, input: 0..0, output: 0..0, more_to_read: has_hung_up });
    }

    /// Removes the connections that have ended, and returns the time.
    pub(super) fn serve(&mut self, shared: &Shared, seats: &mut Slab<Seat>) -> Instant {
        self.read(seats);
        let now = Moment::now(&shared.replica);
        let mut worker = shared.workers.this_thread();
        worker.foresight.fetch(&shared.replica, self.arrivals.iter().map(|arrival| &self.input[arrival.input.clone()]));
        let answered = self.answer(shared, &mut worker.desk, now, seats);
        self.write(shared, now.instant, seats);
        worker.desk.count_latency(now.instant, answered);
        now.instant
    }

    /// After `serve`, gives each seat that needs its task.
    pub(super) fn pop_unfinished(&mut self) -> Option<usize> {
        self.arrivals.pop().map(|arrival| arrival.seat)
    }

    fn read(&mut self, seats: &mut Slab<Seat>) {
        let slots = self.arrivals.iter().zip(self.input.chunks_exact_mut(SLOT_BYTES));
        let receive = |(arrival, slot): (&Arrival, _)| Some(Transfer::In(seats[arrival.seat].channel.plain()?, slot));
        let mut received = self.ring.transfer(slots.map(receive)).into_iter().zip((0..).step_by(SLOT_BYTES));
        self.arrivals.retain_mut(|arrival| {
            let Some((length, start)) = received.next() else { return false };
            let read = match length {
                0 => seats[arrival.seat].channel.read_now(&mut self.input[start..][..SLOT_BYTES]),
                _ => Some((length, length < SLOT_BYTES)),
            };
            let Some((length, is_all)) = read else {
                seats.remove(arrival.seat);
                return false;
            };
            arrival.input = start..start + length;
            arrival.more_to_read |= !is_all;
            length > 0
        });
    }

    fn answer(&mut self, shared: &Shared, desk: &mut Desk, now: Moment, seats: &mut Slab<Seat>) -> usize {
        let Self { arrivals, input, output, .. } = self;
        let mut answered = 0;
        output.clear();
        arrivals.retain_mut(|arrival| {
            let Seat { channel, conversation, .. } = &mut seats[arrival.seat];
            let start = output.len();
            let write = |bytes: &[u8], _| {
                if output.len() + bytes.len() > MAX_HELD_BYTES {
                    return channel.write_now(&mut Context::from_waker(Waker::noop()), bytes);
                }
                output.extend_from_slice(bytes);
                Written::Bytes(bytes.len())
            };
            let serve = || conversation.serve(shared, desk, now, &input[arrival.input.clone()], write);
            // One request's bug closes one connection, here as in a task.
            let Ok(count) = catch_unwind(AssertUnwindSafe(serve)) else {
                seats.remove(arrival.seat);
                return false;
            };
            answered += count;
            arrival.output = start..output.len();
            true
        });
        answered
    }

    /// Keeps the arrivals that are unfinished.
    fn write(&mut self, shared: &Shared, now: Instant, seats: &mut Slab<Seat>) {
        let Self { arrivals, output, ring, .. } = self;
        let send = |arrival: &Arrival| {
            let socket = seats[arrival.seat].channel.plain().filter(|_| !arrival.output.is_empty())?;
            Some(Transfer::Out(socket, &output[arrival.output.clone()]))
        };
        let mut sent = ring.transfer(arrivals.iter().map(send)).into_iter();
        arrivals.retain(|arrival| {
            let Seat { channel, conversation, .. } = &mut seats[arrival.seat];
            let rest = &output[arrival.output.clone()][sent.next().unwrap_or(0)..];
            conversation.send(rest, |bytes| channel.write_now(&mut Context::from_waker(Waker::noop()), bytes));
            if !conversation.unsent.is_empty() {
                conversation.deadline = now + conversation.patience(shared);
            }
            arrival.more_to_read || !conversation.is_at_rest() || channel.needs_flush()
        });
    }
}
