//! The listeners, their threads, and the ways through: the lane and HTTP/2 for redirects, and Pingora for the rest.

mod access_log;
mod admin;
mod certificates;
mod channel;
mod conversation;
mod door;
mod exchange;
mod express;
mod foresight;
mod forwarding;
mod gateway;
mod guarded;
mod guessers;
mod head;
mod health;
mod http2;
mod lane;
mod loan;
mod occupancy;
mod pace;
mod pool;
mod proxy_protocol;
mod relay;
mod rewrite;
mod round;
mod settings;
mod socket;
mod threads;
mod upstream;
mod verdict;
mod worker;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::HeaderValue;
use pingora::connectors::TransportConnector;
use prometheus::Registry;
use shortstop_remote::tls;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::access_log::AccessLog;
use self::admin::Admin;
pub use self::certificates::CertificateFiles;
use self::certificates::Certificates;
use self::door::{Door, HTTP_2};
use self::express::Express;
use self::guessers::Guessers;
use self::lane::Lane;
use self::occupancy::Occupancy;
pub use self::settings::{Doors, FrontSettings};
use self::threads::Threads;
use self::upstream::Sites;
pub use self::upstream::Upstream;
use self::verdict::HTTPS_PORT;
use self::worker::Workers;
use crate::Settings;
use crate::clicks::{Atlas, ClickPath, TrustedProxies};
use crate::feed::{Control, Fallback};
use crate::metrics::counter;
use crate::replica::Replica;
use crate::smart::{ClickLimits, Passwords};

/// The request line and headers together.
const MAX_HEAD_BYTES: usize = 32 << 10;
/// How long requests under way get when the proxy stops.
const GRACE: Duration = Duration::from_secs(3);
/// Before that, how long an open connection gets to send one more request, and be told that it is the last.
const LAST_CALL: Duration = Duration::from_secs(1);
const USUAL_HSTS_SECONDS: u32 = 30 * 24 * 3600;

/// What every way through shares.
struct Shared {
    replica: Arc<Replica>,
    fallback: Arc<Fallback>,
    workers: Arc<Workers>,
    atlas: Option<Arc<Atlas>>,
    click_limits: Arc<ClickLimits>,
    passwords: Arc<Passwords>,
    trusted: TrustedProxies,
    expects_proxy_header: bool,
    occupancy: Occupancy,
    certificates: Arc<Certificates>,
    /// Where plain requests are sent, if they are.
    https_port: Option<u16>,
    hsts: Option<HeaderValue>,
    admin_host: Option<String>,
    sites: Arc<Sites>,
    guessers: Option<Guessers>,
    access_log: Option<AccessLog>,
    request_timeout: Duration,
    idle_timeout: Duration,
    stopping: AtomicBool,
    /// What a stop waits for: the accept loops, and requests that are waiting for the control plane.
    waiting: TaskTracker,
    /// Requests that are with the upstream. They need nothing else of this process, so they can outlast the rest.
    passing: TaskTracker,
    /// Closes idle connections, once their clicks could no longer be counted.
    closed: CancellationToken,
}

pub(crate) struct Front {
    shared: Arc<Shared>,
    threads: Threads,
    express: Arc<Express>,
    shutdown: watch::Sender<bool>,
    runtime: Handle,
}

impl Front {
    /// Pingora's `Server` is not used, since it would take over the process's signals and bind by itself.
    pub(crate) fn start(
        settings: Settings,
        doors: Doors,
        replica: Arc<Replica>,
        fallback: Arc<Fallback>,
        control: Control,
        clicks: &ClickPath,
        registry: &Registry,
    ) -> anyhow::Result<Self> {
        let front = settings.front;
        let tls_address = doors.tls.as_ref().map(|listener| listener.local_addr()).transpose()?;
        let https_port = tls_address.map(|address| front.https_port.unwrap_or(address.port()));
        let is_public = https_port == Some(HTTPS_PORT);
        let hsts_seconds = front.hsts_seconds.or(is_public.then_some(USUAL_HSTS_SECONDS));
        let hsts = hsts_seconds.map(|seconds| format!("max-age={seconds}"));
        let blocked = counter(registry, "clients_blocked_total", "Times that a client was blocked for guessing")?;
        let dropped = counter(registry, "access_log_dropped_total", "Lines that the access log could not take")?;
        let sites = Sites::new(&front, registry)?;
        let shared = Arc::new(Shared {
            certificates: Certificates::start(front.certificates, replica.clone(), https_port.is_some(), registry)?,
            replica,
            fallback,
            workers: Workers::register(registry, hsts.as_deref(), front.pages, clicks.tray.clone())?,
            atlas: clicks.atlas.clone(),
            click_limits: Arc::new(ClickLimits::new(control.clone(), &settings.breakers)),
            passwords: Arc::new(Passwords::new()),
            trusted: TrustedProxies(settings.trusted_proxies),
            expects_proxy_header: front.proxy_protocol,
            occupancy: Occupancy::new(front.max_connections, front.client_connections, registry)?,
            https_port: https_port.filter(|_| front.https_redirect.unwrap_or(is_public)),
            hsts: hsts.map(HeaderValue::try_from).transpose()?,
            admin_host: front.admin_host,
            sites: sites.clone(),
            guessers: front.misses_per_minute.map(|misses| Guessers::new(misses, blocked)),
            access_log: front.access_log.map(|path| AccessLog::start(path, dropped)).transpose()?,
            request_timeout: settings.request_timeout,
            idle_timeout: settings.idle_timeout,
            stopping: AtomicBool::new(false),
            waiting: TaskTracker::new(),
            passing: TaskTracker::new(),
            closed: CancellationToken::new(),
        });

        let runtime = Handle::current();
        let admin = Admin { local_api: doors.local_api, control, runtime: runtime.clone() };
        let gateway = Arc::new(gateway::new(shared.clone(), admin));
        let express = Arc::new(Express::start(&shared, settings.threads)?);
        let (shutdown, watch) = watch::channel(false);
        let lane = Arc::new(Lane {
            shared: shared.clone(),
            gateway,
            connector: TransportConnector::new(None),
            express: express.clone(),
            shutdown: watch,
        });
        let threads = Threads::start(settings.threads)?;
        threads.handles[0].spawn(sites.clone().keep_sweeping());
        threads.handles[0].spawn(sites.keep_checking(front.upstream_check_interval));
        let mut listeners = vec![(doors.plain, None)];
        if let Some(listener) = doors.tls {
            let config = tls::serving_visitors(shared.certificates.clone(), &[HTTP_2, b"http/1.1"])?;
            listeners.push((listener, Some(TlsAcceptor::from(Arc::new(config)))));
        }
        for (listener, tls) in listeners {
            let thread = &threads.handles[0];
            let _inside = thread.enter();
            shared
                .waiting
                .spawn_on(Door { lane: lane.clone(), tls, threads: threads.handles.clone() }.open(listener)?, thread);
        }
        Ok(Self { shared, threads, express, shutdown, runtime })
    }

    /// A function that hands in every thread's sheet of clicks.
    pub(crate) fn sheet_collector(&self) -> impl Fn() + Send + 'static {
        let workers = self.shared.workers.clone();
        move || workers.hand_in_sheets()
    }

    pub(crate) fn stop(self) -> Passing {
        self.shared.stopping.store(true, Relaxed);
        self.shutdown.send_replace(true);
        let (open, waiting) = (&self.shared.occupancy.open, &self.shared.waiting);
        open.close();
        waiting.close();
        self.runtime.block_on(async {
            // Those that are still open after this are idle, or are waited for next.
            let _ = timeout(LAST_CALL, open.wait()).await;
            if timeout(GRACE, waiting.wait()).await.is_err() {
                tracing::warn!(requests = waiting.len(), "cutting off requests that are still under way");
            }
        });
        self.shared.closed.cancel();
        self.express.stop();
        Passing { shared: self.shared, threads: self.threads }
    }
}

/// What is left of a proxy that has stopped: the requests that it has passed to the site.
#[must_use]
pub struct Passing {
    shared: Arc<Shared>,
    threads: Threads,
}

impl Passing {
    /// It blocks until they have ended, or cuts them off.
    pub fn finish(self, patience: Duration) {
        let passing = &self.shared.passing;
        passing.close();
        if self.threads.handles[0].block_on(async { timeout(patience, passing.wait()).await }).is_err() {
            tracing::warn!(requests = passing.len(), "cutting off requests that are still with the upstream");
        }
        self.threads.stop();
        self.shared.access_log.iter().for_each(AccessLog::stop);
    }
}
