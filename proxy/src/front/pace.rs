//! When the express lets requests gather, as a network card does with packets. A thread that keeps up with a steady
//! stream finds only two or three in each round, and spends much of its time on the rounds themselves.

use std::time::{Duration, Instant};

/// Linux adds up to 50 microseconds.
pub(super) const PAUSE: Duration = Duration::from_micros(50);
/// With requests further apart than this, too few would gather to pay for the timer.
const WIDEST_GAP: Duration = Duration::from_micros(25);
/// A round of this many already shares its costs well.
const FULL_ROUND: u32 = 16;
/// A client that comes back sooner is waiting on each answer to send the next, and pauses would hold it up.
const SHORTEST_ABSENCE: Duration = Duration::from_micros(500);

pub(super) struct Pace {
    started: Instant,
    since_last_round: Duration,
    arrivals: u32,
    is_anyone_hurried: bool,
}

impl Pace {
    pub(super) fn new(now: Instant) -> Self {
        Self { started: now, since_last_round: Duration::MAX, arrivals: 0, is_anyone_hurried: false }
    }

    #[inline]
    pub(super) fn start_round(&mut self, now: Instant) {
        *self = Self { since_last_round: now - self.started, ..Self::new(now) };
    }

    /// Takes, and moves on, the time of the connection's last round.
    #[inline]
    pub(super) fn note_arrival(&mut self, last_seen: &mut Instant) {
        self.arrivals += 1;
        self.is_anyone_hurried |= self.started - std::mem::replace(last_seen, self.started) < SHORTEST_ABSENCE;
    }

    #[inline]
    pub(super) fn should_pause(&self) -> bool {
        self.arrivals < FULL_ROUND && self.since_last_round < WIDEST_GAP * self.arrivals && !self.is_anyone_hurried
    }
}

#[test]
fn only_a_fast_stream_of_small_rounds_from_unhurried_clients_is_paused() {
    let micros = Duration::from_micros;
    for (gap, absences, pauses) in [
        (30, &[2000, 900][..], true),
        (150, &[2000; 15], true),
        (150, &[2000; 16], false),
        (60, &[2000, 900], false),
        (30, &[2000, 100], false),
        (0, &[], false),
    ] {
        let now = Instant::now() + Duration::from_secs(1);
        let mut pace = Pace::new(now - micros(gap));
        pace.start_round(now);
        absences.iter().for_each(|absence| pace.note_arrival(&mut (now - micros(*absence))));
        assert_eq!(pace.should_pause(), pauses, "{gap} {absences:?}");
    }
}
