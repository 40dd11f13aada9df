//! Who the client is, how much each may take, and the access log.

use std::fs;

use serde_json::Value;
use shortstop_harness::{Message, Mock, Signal, Wire, eventually, wait_until};

use crate::fleet::{self, redirect_many, serve};

fn from(client: &str, path: &str) -> Message {
    Message::request("GET", path, "s.example").with("x-forwarded-for", client)
}

#[test]
fn a_proxy_header_names_the_client_only_from_a_trusted_peer() {
    let site = Mock::start(|request| Some(Message::response(200, request.header("x-real-ip")?)));
    let launch = serve().flag("--upstream", site.url()).variable("SHORTSTOP_PROXY_PROTOCOL", "true");
    let server = launch.flag("--admin-host", "admin.example").flag("--trusted-proxy", "127.0.0.0/8").start_fresh();
    let after = |server: &shortstop_harness::Node, header: &[u8], host: &str| {
        let mut wire = Wire::connect(server.redirects());
        wire.send([header, &Message::request("GET", "/", host).to_bytes()[..]].concat());
        wire.read()
    };
    let text: &[u8] = b"PROXY TCP6 2001:db8::7 ::1 5 80\r\n";
    let binary: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xcb\0\x71\x09\x7f\0\0\x01\0\x05\0\x50";
    assert_eq!(after(&server, text, "s.example").unwrap().text(), "2001:db8::7");
    assert_eq!(after(&server, binary, "s.example").unwrap().text(), "203.0.113.9");
    after(&server, binary, "admin.example").unwrap().expect(403);
    assert_eq!(after(&server, &[], "s.example"), None);
    assert_eq!(server.metric("connections_refused_total{reason=\"proxy_header\"}"), 1.0);
    let server = server.stop().flag("--trusted-proxy", "192.0.2.0/24").start_fresh();
    after(&server, text, "s.example").unwrap().expect(400);
}

#[test]
fn connections_beyond_a_limit_are_closed_until_one_ends() {
    for (flag, reason) in [("--max-connections", "overall"), ("--max-client-connections", "client")] {
        let server = serve().flag(flag, 2).start_fresh();
        let open = || {
            let mut wire = Wire::connect(server.redirects());
            wire.exchange(&Message::request("GET", "/", "s.example")).map(|_| wire)
        };
        let (first, _second) = (open().unwrap(), open().unwrap());
        assert!(open().is_none());
        assert_eq!(server.metric(&format!("connections_refused_total{{reason=\"{reason}\"}}")), 1.0);
        drop(first);
        eventually("a free place", open);
    }
}

#[test]
fn a_client_that_guesses_is_blocked_alone() {
    let server = serve().flag("--block-after-misses", 3).flag("--trusted-proxy", "127.0.0.0/8").start_fresh();
    server.alias("a", "tel:1");
    let status = |client, path| server.visit_with(&from(client, path)).status();
    let statuses = ["/a", "/a", "/a", "/a", "/b", "/c", "/d", "/e", "/f", "/a"].map(|path| status("192.0.2.1", path));
    assert_eq!(statuses, [302, 302, 302, 302, 404, 404, 404, 404, 429, 429]);
    assert_eq!((status("192.0.2.2", "/a"), server.metric("clients_blocked_total")), (302, 1.0));
}

#[test]
fn look_ups_are_limited_and_local_links_are_not() {
    for flag in ["--lookup-limit", "--client-lookup-limit"] {
        let control = fleet::control().start();
        let proxy = fleet::proxy(control.api()).flag(flag, 1).start_fresh();
        control.alias("a", "tel:1");
        control.kill();
        proxy.wait_for_metric("feed_fresh", |fresh| fresh == 0.0);
        wait_until("a refused look-up", || {
            assert_eq!(proxy.follow("/b"), Err(404));
            proxy.metric("fallback_lookups_total{result=\"limited\"}") > 0.0
        });
        assert_eq!(proxy.follow("/a").as_deref(), Ok("tel:1"));
    }
}

#[test]
fn the_access_log_survives_rotation_and_a_stuck_one_delays_nothing() {
    let launch = serve().flag("--trusted-proxy", "127.0.0.0/8");
    let (log, pipe) = (launch.scratch("access.log"), launch.scratch("pipe"));
    let server = launch.flag("--access-log", log.display()).start_fresh();
    server.alias("a", "tel:1");
    for (path, status) in [("/a", 302), ("/b", 404)] {
        server.visit_with(&from("192.0.2.1", &format!("{path}?secret")).with("user-agent", "\"quoted\""));
        let line: Value = eventually("a line", || serde_json::from_slice(&fs::read(&log).ok()?).ok());
        let wanted =
            serde_json::json!({ "client": "192.0.2.1", "path": path, "status": status, "user_agent": "\"quoted\"" });
        fleet::assert_has(&line, wanted);
        fs::rename(&log, log.with_extension("old")).unwrap();
        // As logrotate is often told to do.
        server.process.signal(Signal::USR1);
    }
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let server = server.stop().flag("--access-log", pipe.display()).start_fresh();
    redirect_many(&server, 40_000, 4, |_| Message::request("GET", "/a", "s.example"));
    assert!(server.metric("access_log_dropped_total") > 0.0);
    server.stop();
}

#[test]
fn redirects_are_served_over_ipv6() {
    let server = serve().flag("--listen", "[::1]:0").start_fresh();
    server.alias("a", "tel:1");
    let visit = Message::request("GET", "/a", &server.redirects().to_string());
    assert_eq!(server.visit_with(&visit).destination().as_deref(), Ok("tel:1"));
}
