//! The set-ups that the tests share.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Output;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};
use shortstop_harness::{Launch, Message, Node, Wire, eventually};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_shortstop");
/// Few enough that a small test fills every segment.
pub(crate) const PARTITIONS: usize = 4;

/// A connection that has had this many redirects is in the express.
pub(crate) const BUSY_AFTER: usize = 20;

pub(crate) fn serve() -> Launch {
    Launch::serve(BINARY).flag("--domain", "s.example").flag("--partitions", PARTITIONS)
}

/// With no flags but its addresses.
pub(crate) fn serve_with_defaults() -> Launch {
    Launch::serve(BINARY)
}

pub(crate) fn control() -> Launch {
    Launch::control(BINARY).flag("--domain", "s.example").flag("--partitions", PARTITIONS)
}

pub(crate) fn proxy(control: SocketAddr) -> Launch {
    Launch::proxy(BINARY, control)
}

pub(crate) fn control_and_proxy() -> (Node, Node) {
    with_proxy(control())
}

pub(crate) fn with_proxy(control: Launch) -> (Node, Node) {
    let control = control.start();
    let proxy = proxy(control.api()).start_fresh();
    (control, proxy)
}

/// Lets a control plane call the test's own servers.
pub(crate) fn calling_loopback(launch: Launch) -> Launch {
    std::fs::write(launch.scratch("loopback.toml"), "allow_private = [\"127.0.0.0/8\"]").unwrap();
    launch.flag("--config", "loopback.toml")
}

/// Runs a command that ends by itself, in a server's directory and with its variables.
pub(crate) fn run(launch: &Launch, arguments: &[&str]) -> Output {
    launch.command().args(arguments).output().unwrap()
}

/// What a server says as it refuses to start.
#[track_caller]
pub(crate) fn refusal(launch: &Launch) -> String {
    let mut process = launch.spawn();
    assert_eq!(process.wait().code(), Some(1), "{}", process.output());
    process.output()
}

pub(crate) fn segment_files(launch: &Launch) -> Vec<PathBuf> {
    let mut files: Vec<_> =
        launch.data_dir().join("snapshot").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

pub(crate) fn target(number: usize) -> String {
    format!("https://example.com/page/{number}?from=test")
}

/// Creates links and returns each one's path and target.
pub(crate) fn numbered_links(control: &Node, count: usize) -> Vec<(String, String)> {
    let codes = control.shorten_all((0..count).map(target));
    codes.into_iter().enumerate().map(|(number, code)| (format!("/{code}"), target(number))).collect()
}

#[track_caller]
pub(crate) fn assert_serves(proxy: &Node, links: &[(String, String)]) {
    for (path, target) in links {
        assert_eq!(proxy.follow(path).as_ref(), Ok(target), "{path}");
    }
}

pub(crate) const PHONE: &str = "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/17.5 Mobile/15E148 Safari/604.1";

pub(crate) fn click(path: &str) -> Message {
    Message::request("GET", path, "s.example").with("user-agent", PHONE)
}

/// Sends `count` requests over as many connections, a few at a time on each, and expects a redirect for every one.
pub(crate) fn redirect_many(proxy: &Node, count: usize, connections: usize, request: impl Fn(usize) -> Message + Sync) {
    in_parallel(connections, |connection| {
        let mut wire = Wire::connect(proxy.redirects());
        for numbers in (connection..count).step_by(connections).collect::<Vec<_>>().chunks(16) {
            wire.send(numbers.iter().flat_map(|number| request(*number).to_bytes()).collect::<Vec<_>>());
            numbers.iter().for_each(|_| drop(wire.read().unwrap().expect(302)));
        }
    });
}

/// Waits until the report at `path` has that many clicks, and fails at once on more.
#[track_caller]
pub(crate) fn wait_for_clicks(control: &Node, path: &str, clicks: usize) -> Value {
    eventually(&format!("{clicks} clicks at {path}"), || {
        let report = control.get(path);
        assert!(report["clicks"].as_u64() <= Some(clicks as u64), "{} clicks, not {clicks}", report["clicks"]);
        (report["clicks"] == clicks).then_some(report)
    })
}

/// A breakdown as `name=clicks`, in its order.
pub(crate) fn shares(breakdown: &Value) -> Vec<String> {
    let shares = breakdown.as_array().unwrap().iter().filter(|share| share["clicks"] != 0);
    shares
        .map(|share| format!("{}={}", share.get("local").unwrap_or(&share["name"]).as_str().unwrap(), share["clicks"]))
        .collect()
}

/// Runs a client command against a node, and returns whether it succeeded and all that it printed.
pub(crate) fn client(node: &Node, arguments: &[&str]) -> (bool, String) {
    let output = run(
        &node.launch.clone().variable("SHORTSTOP_API_URL", format!("http://{}", node.api())).variable("TZ", "UTC"),
        arguments,
    );
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

pub(crate) fn in_parallel<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (work, start) = (&work, &std::sync::Barrier::new(count));
    std::thread::scope(|scope| {
        let spawn = |number| {
            scope.spawn(move || {
                start.wait();
                work(number)
            })
        };
        (0..count).map(spawn).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

pub(crate) fn seeded(cases: u32) -> TestRunner {
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    })
}

/// Creates a link to `tel:1` with this alias and these other fields.
#[track_caller]
pub(crate) fn link_with(control: &Node, alias: &str, mut fields: Value) -> Value {
    fields["custom_alias"] = alias.into();
    fields["long_url"] = fields.get("long_url").cloned().unwrap_or("tel:1".into());
    control.create(fields)
}

/// One text field of each object in a list.
#[track_caller]
pub(crate) fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}

/// The codes that a list gives, through all its pages.
#[track_caller]
pub(crate) fn listed(control: &Node, query: &str) -> Vec<String> {
    let (mut codes, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = control.get(&format!("/v1/links?{query}{cursor}"));
        codes.extend(each(&page["links"], "code").into_iter().map(str::to_owned));
        let Some(next) = page["next_cursor"].as_str() else { return codes };
        cursor = format!("&cursor={}", utf8_percent_encode(next, NON_ALPHANUMERIC));
    }
}

#[track_caller]
pub(crate) fn add_domain(control: &Node, host: &str) -> Value {
    control.call("POST", "/v1/domains", json!({ "host": host })).expect(201).json()
}

/// Fails unless the object has each of these fields with that value.
#[track_caller]
pub(crate) fn assert_has(object: &Value, fields: Value) {
    for (name, value) in fields.as_object().unwrap() {
        assert_eq!(object.get(name), Some(value), "{name} in {object}");
    }
}
