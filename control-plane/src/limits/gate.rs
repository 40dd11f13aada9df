//! Bounds the calls under way. The surplus waits outside, where it costs nothing, so the work inside stays at its best pace.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MIN_PATIENCE: Duration = Duration::from_millis(500);
/// Clients that retry at once would spend the processor on refusals. While the queue has room, this holds those to
/// 4,000 a second.
const PATIENCE_PER_WAITING_CALL: Duration = Duration::from_micros(250);
const MAX_WAITING: usize = 16_384;

pub(super) struct Gate {
    places: Arc<Semaphore>,
    queue: Semaphore,
}

/// Held for as long as a call is being worked on.
pub(super) struct Place {
    gate: Arc<Gate>,
    of_key: OwnedSemaphorePermit,
    _of_gate: OwnedSemaphorePermit,
}

impl Place {
    /// Lets other calls have it for a time, and then queues for it again.
    pub(super) async fn give_up_for(self, time: Duration) -> Option<Self> {
        let (gate, of_key) = (self.gate.clone(), self.of_key.semaphore().clone());
        drop(self);
        tokio::time::sleep(time).await;
        gate.enter(of_key).await
    }
}

impl Gate {
    pub(super) fn new(places: usize) -> Arc<Self> {
        Arc::new(Self { places: Arc::new(Semaphore::new(places)), queue: Semaphore::new(MAX_WAITING) })
    }

    /// A key queues for its own places first, so that its backlog is not in the way of other keys.
    pub(super) async fn enter(self: &Arc<Self>, of_key: Arc<Semaphore>) -> Option<Place> {
        if let (Ok(own), Ok(shared)) = (of_key.clone().try_acquire_owned(), self.places.clone().try_acquire_owned()) {
            return Some(Place { gate: self.clone(), of_key: own, _of_gate: shared });
        }
        let _queued = self.queue.try_acquire().ok()?;
        let waiting = (MAX_WAITING - self.queue.available_permits()) as u32;
        let wait = async {
            let own = of_key.acquire_owned().await.ok()?;
            Some(Place { gate: self.clone(), of_key: own, _of_gate: self.places.clone().acquire_owned().await.ok()? })
        };
        tokio::time::timeout(MIN_PATIENCE.max(PATIENCE_PER_WAITING_CALL * waiting), wait).await.ok()?
    }
}

#[tokio::test]
async fn a_call_far_back_in_the_queue_waits_longer_for_its_refusal() {
    let (gate, of_key, started) = (Gate::new(0), Arc::new(Semaphore::new(1)), std::time::Instant::now());
    let calls = (0..4000).map(|_| gate.enter(of_key.clone()));
    assert!(futures_util::future::join_all(calls).await.iter().all(Option::is_none));
    assert!(started.elapsed() >= 2 * MIN_PATIENCE);
}
