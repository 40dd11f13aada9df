//! What the operator's signals ask for.

use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};

#[derive(PartialEq)]
pub(super) enum Order {
    Stop,
    Upgrade,
}

pub(super) struct Signals {
    interrupt: Signal,
    terminate: Signal,
    upgrade: Signal,
    /// The usual signal for a reload, which would otherwise kill the process.
    hang_up: Signal,
    /// Apart from the planes' runtime, so that a signal is not lost while they are stopped.
    runtime: Runtime,
}

impl Signals {
    pub(super) fn listen() -> std::io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let kinds =
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::user_defined2(), SignalKind::hangup()];
        let [interrupt, terminate, upgrade, hang_up] = runtime.block_on(async { kinds.map(signal) });
        // Handled from here on, these do not kill the process. A limit on file size fails a write like a full disk, and
        // the access log needs no word from logrotate, since it notices a rotation by itself.
        for ignored in [SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()), SignalKind::user_defined1()] {
            drop(runtime.block_on(async { signal(ignored) })?);
        }
        Ok(Self { interrupt: interrupt?, terminate: terminate?, upgrade: upgrade?, hang_up: hang_up?, runtime })
    }

    pub(super) fn next(&mut self) -> Order {
        let Self { interrupt, terminate, upgrade, hang_up, runtime } = self;
        let either = async {
            tokio::select! {
                _ = upgrade.recv() => {}
                _ = hang_up.recv() => {}
            }
        };
        runtime.block_on(race(interrupt, terminate, either)).map_or(Order::Stop, |()| Order::Upgrade)
    }

    /// Gives `work` up on an order to stop.
    pub(super) fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        self.runtime.block_on(race(&mut self.interrupt, &mut self.terminate, work))
    }
}

async fn race<T>(interrupt: &mut Signal, terminate: &mut Signal, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        _ = interrupt.recv() => None,
        _ = terminate.recv() => None,
        outcome = work => Some(outcome),
    }
}
