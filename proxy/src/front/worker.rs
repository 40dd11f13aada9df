//! What each request thread keeps to itself: its buffers, and counts that reach the shared metrics only on a scrape.

use std::io::Write;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, UNIX_EPOCH};

use crossbeam::utils::CachePadded;
use parking_lot::{Mutex, MutexGuard};
use prometheus::core::{Collector, Desc};
use prometheus::local::{LocalHistogram, LocalIntCounter};
use prometheus::proto::MetricFamily;
use prometheus::{Histogram, HistogramOpts, IntCounterVec, Opts, Registry};
use shortstop_model::time::Millis;
use thread_local::ThreadLocal;

use super::channel::Origin;
use super::foresight::Foresight;
use crate::answer::Answer;
use crate::clicks::{Sheet, Tray, Visitor};
use crate::pages::Pages;
use crate::resolve::{Method, Resolver};
use crate::smart::RecentAgents;

pub(super) const READ_BUFFER_BYTES: usize = 16 << 10;
const LATENCY_BUCKETS: [f64; 12] = [1e-5, 2.5e-5, 5e-5, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 0.01, 0.05, 0.25, 1.0];
const TIERS: [&str; 6] = ["filter", "delta", "snapshot", "cache", "redis", "control"];

pub(super) struct Workers {
    /// Each lock is its own thread's, but for a moment when its counts or its sheet are collected.
    all: ThreadLocal<CachePadded<Mutex<Worker>>>,
    hsts_line: String,
    pub(super) pages: Arc<Pages>,
    tray: Tray,
    requests: IntCounterVec,
    lookups: IntCounterVec,
    latency: Histogram,
}

pub(super) struct Worker {
    /// Shared by the thread's connections, so that an idle one holds no buffer.
    pub(super) input: Box<[u8]>,
    pub(super) foresight: Foresight,
    pub(super) desk: Desk,
}

/// Everything needed to answer a request once it has been read.
pub(super) struct Desk {
    pub(super) resolver: Resolver,
    pub(super) agents: RecentAgents,
    pub(super) output: Vec<u8>,
    pub(super) counts: Counts,
    hsts_line: String,
    pages: Arc<Pages>,
    sheet: Box<Sheet>,
    tray: Tray,
    /// The unchanging start of each answer, for `second`.
    starts: [Vec<u8>; Answer::ALL.len()],
    second: i64,
}

pub(super) struct Counts {
    answers: [LocalIntCounter; Answer::ALL.len()],
    tiers: [LocalIntCounter; TIERS.len()],
    pub(super) upstream: LocalIntCounter,
    pub(super) upstream_errors: LocalIntCounter,
    pub(super) admin: LocalIntCounter,
    latency: LocalHistogram,
}

impl Workers {
    pub(super) fn register(
        registry: &Registry,
        hsts: Option<&str>,
        pages: Pages,
        tray: Tray,
    ) -> prometheus::Result<Arc<Self>> {
        let latency =
            HistogramOpts::new("request_duration_seconds", "From reading a request to writing the proxy's own answer");
        let workers = Arc::new(Self {
            all: ThreadLocal::new(),
            hsts_line: hsts.map(|policy| format!("\r\nStrict-Transport-Security: {policy}")).unwrap_or_default(),
            pages: Arc::new(pages),
            tray,
            requests: IntCounterVec::new(Opts::new("requests_total", "Requests at the front door"), &["outcome"])?,
            lookups: IntCounterVec::new(Opts::new("lookups_total", "Look-ups, by the tier that answered"), &["tier"])?,
            latency: Histogram::with_opts(latency.buckets(LATENCY_BUCKETS.into()))?,
        });
        // Makes every series show from the start.
        workers.counts();
        registry.register(Box::new(Scrape(workers.clone())))?;
        Ok(workers)
    }

    #[inline]
    pub(super) fn this_thread(&self) -> MutexGuard<'_, Worker> {
        self.all.get_or(|| CachePadded::new(Mutex::new(self.new_worker()))).lock()
    }

    pub(super) fn hand_in_sheets(&self) {
        self.all.iter().for_each(|worker| self.tray.hand_in(&mut worker.lock().desk.sheet));
    }

    fn new_worker(&self) -> Worker {
        let desk = Desk {
            resolver: Resolver::default(),
            agents: RecentAgents::default(),
            hsts_line: self.hsts_line.clone(),
            pages: self.pages.clone(),
            output: Vec::new(),
            counts: self.counts(),
            sheet: self.tray.empty_sheet(),
            tray: self.tray.clone(),
            starts: Default::default(),
            second: i64::MIN,
        };
        Worker { input: vec![0; READ_BUFFER_BYTES].into(), foresight: Foresight::new(), desk }
    }

    fn counts(&self) -> Counts {
        let outcome = |name| self.requests.with_label_values(&[name]).local();
        Counts {
            answers: Answer::ALL.map(|answer| outcome(answer.outcome())),
            tiers: TIERS.map(|tier| self.lookups.with_label_values(&[tier]).local()),
            upstream: outcome("upstream"),
            upstream_errors: outcome("upstream_error"),
            admin: outcome("admin"),
            latency: self.latency.local(),
        }
    }
}

impl Desk {
    /// Counts the tier that settled the last request.
    #[inline]
    pub(super) fn count_lookup(&self) {
        if let Some(tier) = self.resolver.tier() {
            self.counts.tiers[tier as usize].inc();
        }
    }

    /// Counts the redirect that the resolver has just found.
    #[inline]
    pub(super) fn count_click(&mut self, method: Method, visitor: &Visitor<'_>, address: IpAddr, now: Millis) {
        self.sheet.jot(&self.resolver.found().followed, method, visitor, address, now);
        if self.sheet.is_full() {
            self.tray.hand_in(&mut self.sheet);
        }
    }

    #[inline]
    pub(super) fn count_answer(&self, answer: Answer) {
        self.counts.answers[answer.index()].inc();
    }

    #[inline]
    pub(super) fn count_latency(&self, started: Instant, requests: usize) {
        let elapsed = if requests > 0 { started.elapsed().as_secs_f64() } else { 0.0 };
        (0..requests).for_each(|_| self.counts.latency.observe(elapsed));
    }

    /// Appends an answer to the output, in HTTP/1.1.
    #[inline]
    pub(super) fn write(&mut self, answer: Answer, method: Method, close: bool, origin: Origin, now: Millis) {
        if self.second != now.0 / 1000 {
            self.prepare_starts(now.0 / 1000);
        }
        self.count_answer(answer);
        self.output.extend_from_slice(&self.starts[answer.index()]);
        let body = answer.body(self.resolver.location(), &self.pages);
        if answer.has_found_body() {
            self.output.extend_from_slice(body.len().to_string().as_bytes());
        } else if answer.has_location() {
            self.output.extend_from_slice(b"\r\nLocation: ");
            self.output.extend_from_slice(self.resolver.location());
        }
        if origin.is_tls {
            self.output.extend_from_slice(self.hsts_line.as_bytes());
        }
        if close {
            self.output.extend_from_slice(b"\r\nConnection: close");
        }
        self.output.extend_from_slice(b"\r\n\r\n");
        if method != Method::Head {
            self.output.extend_from_slice(body);
        }
    }

    #[cold]
    fn prepare_starts(&mut self, second: i64) {
        self.second = second;
        let date = httpdate::HttpDate::from(UNIX_EPOCH + Duration::from_secs(second.unsigned_abs()));
        for answer in Answer::ALL {
            let start = &mut self.starts[answer.index()];
            start.clear();
            // The length comes last, since a file's is known only when it is sent.
            let length =
                if answer.has_found_body() { String::new() } else { answer.body(&[], &self.pages).len().to_string() };
            write!(start, "HTTP/1.1 {}\r\nDate: {date}", answer.status())
                .and_then(|()| {
                    answer.headers().iter().try_for_each(|(name, value)| write!(start, "\r\n{name}: {value}"))
                })
                .and_then(|()| write!(start, "\r\nContent-Length: {length}"))
                .expect("writing to memory cannot fail");
        }
    }
}

struct Scrape(Arc<Workers>);

impl Collector for Scrape {
    fn desc(&self) -> Vec<&Desc> {
        [self.0.requests.desc(), self.0.lookups.desc(), self.0.latency.desc()].concat()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        for worker in &self.0.all {
            let Counts { answers, tiers, upstream, upstream_errors, admin, latency } = &worker.lock().desk.counts;
            answers.iter().chain(tiers).chain([upstream, upstream_errors, admin]).for_each(LocalIntCounter::flush);
            latency.flush();
        }
        [self.0.requests.collect(), self.0.lookups.collect(), self.0.latency.collect()].concat()
    }
}
