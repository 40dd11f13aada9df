//! TLS, HTTP/2 and the admin host.

use std::fs;
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;

use rustls::{ClientConfig, ClientConnection, HandshakeKind, StreamOwned};
use serde_json::{Value, json};
use shortstop_harness::{API_KEY, Authority, Launch, Leaf, Message, Mock, Node, Wire, free_address, wait_until};
use shortstop_remote::tls;

use crate::fleet::{self, click, refusal, serve, wait_for_clicks};

pub(crate) fn with_tls(launch: Launch, leaves: &[&Leaf]) -> Launch {
    launch
        .flag("--tls-listen", free_address())
        .repeated_flag("--tls-cert", leaves.iter().map(|leaf| leaf.certificate.display()))
        .repeated_flag("--tls-key", leaves.iter().map(|leaf| leaf.key.display()))
}

pub(crate) fn trusting(authority: &Authority) -> Arc<ClientConfig> {
    Arc::new(tls::client_config_from(&authority.root).unwrap())
}

/// `None` if the certificate is not good for `host`.
pub(crate) fn connect(server: &Node, config: &Arc<ClientConfig>, host: &'static str) -> Option<(Wire, HandshakeKind)> {
    let mut socket = Wire::prepare(TcpStream::connect(server.tls()).unwrap());
    let mut session = ClientConnection::new(config.clone(), host.try_into().unwrap()).unwrap();
    session.complete_io(&mut socket).ok()?;
    let kind = session.handshake_kind()?;
    Some((Wire::through(StreamOwned::new(session, socket)), kind))
}

/// Heads and bodies, over HTTP/2.
pub(crate) fn curl(server: &Node, authority: &Authority, arguments: &[&str]) -> String {
    let mut curl = Command::new("curl");
    curl.args(["--disable", "--silent", "--show-error", "--include", "--http2", "--noproxy", "*", "--max-time", "60"]);
    curl.arg("--connect-to").arg(format!("::{}", server.tls())).arg("--cacert").arg(&authority.root);
    let output = curl.args(arguments).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into_owned()
}

#[test]
fn a_busy_tls_connection_is_answered_in_order_and_its_session_resumes() {
    let authority = Authority::generate();
    let server = with_tls(serve(), &[&authority.issue(&["s.example"])]).start_fresh();
    let target = format!("https://example.com/{}", "a".repeat(4000));
    server.alias("a", &target);
    let config = trusting(&authority);
    let (mut wire, kind) = connect(&server, &config, "s.example").unwrap();
    assert_ne!(kind, HandshakeKind::Resumed);
    // Enough single requests to reach the express, and then more at once than one record or one read holds.
    for depth in [1; 20].into_iter().chain([200, 1, 7]).cycle().take(46) {
        wire.send((0..depth).flat_map(|turn| click(&format!("/a?{turn}")).to_bytes()).collect::<Vec<_>>());
        for turn in 0..depth {
            assert_eq!(wire.read().unwrap().destination(), Ok(format!("{target}?{turn}")));
        }
    }
    let posted = wire.exchange(&Message::request("POST", "/a", "s.example").with_body("b")).unwrap().expect(405);
    assert_eq!(posted.header("strict-transport-security"), None);
    assert_eq!(connect(&server, &config, "s.example").unwrap().1, HandshakeKind::Resumed);
    wait_for_clicks(&server, "/v1/links/a/stats", 456);
}

#[test]
fn certificates_are_chosen_by_name_and_only_a_sound_one_replaces_another() {
    let (old, new) = (Authority::generate(), Authority::generate());
    let (first, second) = (old.issue(&["s.example"]), old.issue(&["*.t.example"]));
    let said = refusal(&with_tls(serve(), &[&first]).flag("--tls-key", second.key.display()));
    assert!(said.contains("the key is not the certificate's"), "{said}");
    let server = with_tls(serve(), &[&first, &second]).start_fresh();
    let is_served = |authority: &Authority, host| connect(&server, &trusting(authority), host).is_some();
    assert!(is_served(&old, "s.example") && is_served(&old, "go.t.example") && !is_served(&old, "u.example"));
    assert!(server.metric("tls_certificate_expiry_timestamp_seconds").is_finite());

    let renewed = new.issue(&["s.example"]);
    fs::copy(&renewed.certificate, &first.certificate).unwrap();
    server.wait_for_metric("tls_reload_errors_total", |errors| errors > 0.0);
    assert!(is_served(&old, "s.example"));
    fs::copy(&renewed.key, &first.key).unwrap();
    wait_until("the renewed certificate", || is_served(&new, "s.example"));
    assert!(is_served(&old, "go.t.example"));
}

#[test]
fn http2_serves_links_and_the_site_and_plain_requests_are_sent_to_it() {
    let authority = Authority::generate();
    let site = Mock::start(|request| Some(Message::response(200, request.to_bytes())));
    let launch = with_tls(serve(), &[&authority.issue(&["s.example"])]).flag("--https-port", 443);
    let server = launch.flag("--upstream", site.url()).start_fresh();
    server.alias("a", "tel:1");
    server.alias("banned", "tel:2");
    server.ban("banned");
    let assert_says = |arguments: &[&str], parts: &[&str]| {
        let said = curl(&server, &authority, arguments);
        let hsts = "strict-transport-security: max-age=2592000";
        assert!(parts.iter().chain([&hsts]).all(|part| said.contains(part)), "{said}");
    };
    assert_says(&["https://s.example/a?b"], &["HTTP/2 302", "location: tel:1?b"]);
    assert_says(&["https://s.example/banned"], &["HTTP/2 410", "blocked"]);
    let seen = ["HTTP/2 200", "x-forwarded-proto: https", "x-forwarded-host: s.example", "cookie: a=1; b=2", "hello"];
    assert_says(&["https://s.example/a", "-d", "hello", "-H", "cookie: a=1", "-H", "cookie: b=2"], &seen);
    assert!(curl(&server, &authority, &["https://s.example/a", "--http1.1"]).contains("Strict-Transport-Security"));

    let plain = server.visit_with(&Message::request("GET", "/a?b", "S.example:80").with("x-forwarded-proto", "https"));
    assert_eq!((plain.status(), plain.header("location")), (308, Some("https://s.example/a?b")));
    assert_eq!(plain.header("strict-transport-security"), None);
    server.visit_with(&Message::request("GET", "/a", "uncertified.example")).expect(200);
    server.visit("/.well-known/acme-challenge/the-site-s").expect(200);
}

#[test]
fn the_admin_host_serves_the_api_but_not_the_feed() {
    let (authority, control) = (Authority::generate(), fleet::control().start());
    let leaf = authority.issue(&["admin.example"]);
    for launch in [serve(), fleet::proxy(control.api())] {
        let front = with_tls(launch, &[&leaf]).flag("--admin-host", "Admin.example").start_fresh();
        let (mut wire, _) = connect(&front, &trusting(&authority), "admin.example").unwrap();
        let call = |method, path, body| Message::api(method, path, &body).with("host", "admin.example");
        let links = vec![json!({ "long_url": "https://example.com/" }); 5000];
        let created = wire.exchange(&call("POST", "/v1/bulk/links", json!({ "links": links }))).unwrap().expect(200);
        let path = format!("/{}", created.json()["results"][4999]["code"].as_str().unwrap());
        assert_eq!(front.follow(&path).as_deref(), Ok("https://example.com/"));
        wire.exchange(&Message::request("GET", "/v1/links", "admin.example")).unwrap().expect(401);
        wire.exchange(&call("POST", "/feed/poll", Value::Null)).unwrap().expect(404);
        let key = format!("authorization: Bearer {API_KEY}");
        let listed = curl(&front, &authority, &["https://admin.example/v1/links", "-H", &key]);
        assert!(listed.starts_with("HTTP/2 200") && listed.contains("next_cursor"), "{listed}");
        assert_eq!(front.follow("/v1/links"), Err(404));
    }
}
