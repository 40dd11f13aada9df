//! How long a redirect takes at half of capacity: when all is quiet, and during writes and snapshot swaps.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use anyhow::{Context, ensure};
use serde_json::json;
use shortstop_harness::{Launch, Message, Node, Process, Wire};

use crate::cores::{give_way, hold_to, joined, on_core};
use crate::peers::{self, Routing};
use crate::redirects::{CONNECTIONS, check_locations, loaded_control, settle};
use crate::report::{heading, quantile, row};
use crate::wrk::{Cost, Load, phone_visit};
use crate::{CLIENT_CORE, Options, SERVER_CORE, arrivals, table};

const SWAPS: &str = "snapshot_swaps_total";
/// Enough to change every partition, so that each has a segment to rebuild.
const LINKS_PER_REBUILD: usize = 500;

#[derive(Clone, Copy, PartialEq)]
enum Trouble {
    Quiet,
    /// One create after another.
    Writes,
    /// The same, and one rebuild of all segments after another.
    Swaps,
}

struct Case<'a> {
    name: &'a str,
    address: SocketAddr,
    per_second: f64,
    trouble: Trouble,
    timings: Vec<arrivals::Timing>,
    writes: f64,
    swaps: f64,
}

pub(crate) fn run(options: &Options) -> anyhow::Result<()> {
    let (control, mut links) = loaded_control(options, options.links, 1)?;
    peers::keep_usable(&mut links, &mut HashSet::new());
    // On the client's core, its turns would otherwise be taken for the proxy's delays.
    let launch = control.stop();
    let control = on_core(CLIENT_CORE, || {
        give_way();
        launch.start()
    });
    let proxy = Launch::proxy(&options.shortstop, control.api()).on_core(SERVER_CORE).start_fresh();
    let nginx = peers::nginx(&options.nginx, &links, Routing::Path, None)?;
    let visited = table::visited(&links);
    let visits = || visited.iter().map(|link| phone_visit(&link.code));
    let (load, requests) = (Load::new(visits(), 1, CONNECTIONS)?, Vec::from_iter(visits().map(|it| it.to_bytes())));

    // `wrk` may tire first, so capacity is what a whole core would serve at the measured cost.
    let servers: [(&Process, _); 2] = [(&nginx.process, nginx.address), (&proxy.process, proxy.redirects())];
    let costs = Cost::in_turns(options.rounds.div_ceil(2), servers.len(), |turn| {
        let (process, address) = servers[turn];
        check_locations(address, &visited)?;
        let (cost, _) = load.cost(process, address, options.seconds)?;
        settle(&proxy, &control);
        Ok(cost)
    })?;
    let cases = [
        (nginx.name.as_str(), 0, Trouble::Quiet),
        ("Shortstop", 1, Trouble::Quiet),
        ("Shortstop during writes", 1, Trouble::Writes),
        ("Shortstop during writes and swaps", 1, Trouble::Swaps),
    ];
    let mut cases = cases.map(|(name, server, trouble): (_, usize, _)| {
        let (address, per_second) = (servers[server].1, 0.5e6 / costs[server].total);
        Case { name, address, per_second, trouble, timings: Vec::new(), writes: 0.0, swaps: 0.0 }
    });
    for _ in 0..options.rounds {
        for case in &mut cases {
            measure(options, case, &requests, &proxy, &control)?;
            settle(&proxy, &control);
        }
    }

    let redirects = proxy.metric("requests_total{outcome=\"redirect\"}");
    control.wait_for_metric("clicks_counted_total", |counted| counted == redirects);

    // Writes and swaps go on during each warm-up too.
    let seconds = options.rounds as f64 * (f64::from(options.seconds) + arrivals::WARM_UP.as_secs_f64());
    heading(
        &format!("Milliseconds from when a request fell due, at half of capacity, over {} links", options.links),
        &[
            "Server",
            "Requests a second",
            "Writes a second",
            "Swaps a second",
            "p50",
            "p99",
            "p99.9",
            "Target for p99",
            "The client's own p99",
        ],
    );
    for Case { name, per_second, trouble, timings, writes, swaps, .. } in cases {
        ensure!(trouble == Trouble::Quiet || writes > 0.0, "{name}: no write was made");
        ensure!(trouble != Trouble::Swaps || swaps > 0.0, "{name}: no segment was swapped");
        let [p50, p99, p999] =
            [0.5, 0.99, 0.999].map(|it| format!("{:.2}", quantile(timings.iter().map(|timing| timing.whole), it)));
        let unnoticed = format!("{:.2}", quantile(timings.iter().map(|timing| timing.unnoticed), 0.99));
        let (writes, swaps) = (format!("{:.0}", writes / seconds), format!("{:.1}", swaps / seconds));
        let target = if trouble == Trouble::Quiet { "" } else { "1" };
        row!(name, format!("{per_second:.0}"), writes, swaps, p50, p99, p999, target, unnoticed);
    }
    Ok(())
}

fn measure(
    options: &Options,
    case: &mut Case<'_>,
    requests: &[Vec<u8>],
    proxy: &Node,
    control: &Node,
) -> anyhow::Result<()> {
    let Case { address, per_second, trouble, .. } = *case;
    let (is_over, swaps_before) = (AtomicBool::new(false), proxy.metric(SWAPS));
    let goes_on = || !is_over.load(Relaxed);
    thread::scope(|scope| {
        let writer = (trouble != Trouble::Quiet).then(|| scope.spawn(|| write(options, control, goes_on)));
        let rebuilder = (trouble == Trouble::Swaps).then(|| scope.spawn(|| rebuild(options, control, goes_on)));
        let timings = on_core(CLIENT_CORE, || arrivals::run(address, requests, per_second, options.seconds));
        is_over.store(true, Relaxed);
        case.swaps += proxy.metric(SWAPS) - swaps_before;
        case.timings.extend(timings?);
        case.writes += writer.map_or(Ok(0), joined)? as f64;
        rebuilder.map_or(Ok(()), joined)
    })
}

fn write(options: &Options, control: &Node, goes_on: impl Fn() -> bool) -> anyhow::Result<usize> {
    hold_to(CLIENT_CORE);
    give_way();
    let (mut wire, mut writes) = (Wire::connect(control.api()), 0);
    for target in table::targets(options)?.take_while(|_| goes_on()) {
        let create = Message::api("POST", "/v1/links", &json!({ "long_url": target }));
        wire.exchange(&create).context("the control plane hung up")?.expect(201);
        writes += 1;
    }
    Ok(writes)
}

fn rebuild(options: &Options, control: &Node, goes_on: impl Fn() -> bool) -> anyhow::Result<()> {
    hold_to(CLIENT_CORE);
    give_way();
    while goes_on() {
        control.shorten_all(table::targets(options)?.take(LINKS_PER_REBUILD));
        control.rebuild_snapshots();
    }
    Ok(())
}
