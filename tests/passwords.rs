//! A password link gives its target to the right password, and to nothing else.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use shortstop_harness::{Launch, Message, Mock, Node, Outage, Wire, wait_until};
use url::form_urlencoded::byte_serialize;

use crate::fleet::{self, PHONE, assert_has, click, in_parallel, link_with, serve, wait_for_clicks};
use crate::protected::{SECRET, TARGET};
use crate::ways::{Door, WAYS, assert_hides, page};

/// A form must encode most of it.
pub(crate) const PASSWORD: &str = "sesame & 100% +crème=";
const ATTEMPTS: usize = 5;
const SECONDS_FOR_ANOTHER: usize = 12;

pub(crate) fn lock(control: &Node, alias: &str, mut fields: Value) -> Value {
    fields["long_url"] = TARGET.into();
    fields["password"] = PASSWORD.into();
    link_with(control, alias, fields)
}

fn post(path: &str, form: impl Into<Vec<u8>>) -> Message {
    let request = Message::request("POST", path, "s.example").with("user-agent", PHONE);
    request.with("content-type", "application/x-www-form-urlencoded").with_body(form)
}

pub(crate) fn attempt(path: &str, password: &str) -> Message {
    post(path, format!("password={}", byte_serialize(password.as_bytes()).collect::<String>()))
}

fn from(visitor: usize, request: Message) -> Message {
    request.with("x-forwarded-for", format!("198.18.{}.{}", visitor / 256, visitor % 256))
}

fn behind_a_balancer() -> Launch {
    serve().flag("--trusted-proxy", "127.0.0.0/8")
}

#[track_caller]
fn assert_form(answer: &Message, status: u16) {
    assert!(page(answer, status).contains("name=password"), "{}", answer.text());
    assert_eq!(answer.header("cache-control"), Some("private, no-store"));
    [SECRET, "argon2", "sesame"].into_iter().for_each(|secret| assert_hides(answer, secret));
}

#[track_caller]
fn assert_opens(answer: &Message, target: &str) {
    assert_eq!((answer.status(), answer.header("location")), (303, Some(target)), "{}", answer.text());
    assert_eq!((answer.header("cache-control"), answer.header("set-cookie")), (Some("private, no-store"), None));
}

#[test]
fn no_byte_of_any_answer_has_the_target_until_the_password_is_right() {
    let door = Door::open(behind_a_balancer());
    let rules = json!([{ "os": ["ios"], "long_url": format!("{TARGET}/ios") }]);
    let link = lock(&door.node, "a", json!({ "rules": rules, "forward_path": true }));
    let in_the_query = format!("/a?{}", attempt("/a", PASSWORD).text());
    let hash = link["password_hash"].as_str().unwrap();
    for (visitor, way) in WAYS.into_iter().enumerate() {
        let visit = |request: Message| door.visit(way, &from(visitor, request));
        assert_form(&visit(click("/a")), 200);
        assert_form(&visit(click("/a/more?b")), 200);
        assert_form(&visit(click("/a").with("user-agent", "Twitterbot/1.0")), 200);
        assert_form(&visit(attempt("/a", &PASSWORD.to_uppercase())), 403);
        assert_form(&visit(attempt("/a", hash)), 403);
        for (request, status) in
            [(Message::request("HEAD", "/a", "s.example"), 200), (click("/a+"), 403), (click(&in_the_query), 200)]
        {
            let answer = visit(request).expect(status);
            assert_hides(&answer, SECRET);
        }
        assert_opens(&visit(attempt("/a/more?b", PASSWORD)), &format!("{TARGET}/ios/more?b"));
        assert_form(&visit(click("/a")), 200);
    }
    wait_for_clicks(&door.node, "/v1/links/a/stats", WAYS.len());
    let kept = format!("{}{}", door.node.get("/v1/audit"), door.node.process.output());
    assert!(!kept.contains("sesame") && !kept.contains(hash), "{kept}");
}

#[test]
fn a_form_that_is_empty_malformed_or_huge_is_refused() {
    let server = behind_a_balancer().start_fresh();
    lock(&server, "a", json!({}));
    let huge = format!("password={}", "a".repeat(30_000));
    let forms: [&[u8]; 6] = [b"", b"password=", b"other=1", b"password=%ff%", b"\xff\0&&==", huge.as_bytes()];
    for (visitor, form) in forms.into_iter().enumerate() {
        let answer = server.visit_with(&from(visitor, post("/a", form)));
        assert!((400..500).contains(&answer.status()), "form {visitor}: {answer:?}");
        assert_hides(&answer, SECRET);
    }
    server.visit_with(&Message::request("PUT", "/a", "s.example").with_body(attempt("/a", PASSWORD).body)).expect(405);
    let with_a_button = post("/a", format!("submit=Open&{}", attempt("/a", PASSWORD).text()));
    assert_opens(&server.visit_with(&with_a_button), TARGET);
}

#[test]
fn a_change_of_password_holds_at_once_and_needs_no_control_plane_afterwards() {
    let (control, proxy) = fleet::control_and_proxy();
    lock(&control, "a", json!({}));
    lock(&control, "b", json!({}));
    control.rebuild_snapshots();
    assert_opens(&proxy.visit_with(&attempt("/a", PASSWORD)), TARGET);
    control.edit("a", json!({ "password": "new" }));
    control.edit("b", json!({ "password": null }));
    control.kill();
    assert_form(&proxy.visit_with(&attempt("/a", PASSWORD)), 403);
    assert_opens(&proxy.visit_with(&attempt("/a", "new")), TARGET);
    assert_eq!(proxy.follow("/b").as_deref(), Ok(TARGET));
    proxy.visit_with(&attempt("/b", PASSWORD)).expect(405);
}

#[test]
fn an_address_gets_five_attempts_even_at_once_and_others_are_not_shut_out() {
    let server = behind_a_balancer().start_fresh();
    lock(&server, "a", json!({}));
    let started = Instant::now();
    let earned = || started.elapsed().as_secs() as usize / SECONDS_FOR_ANOTHER;
    let statuses = in_parallel(12, |guess| server.visit_with(&from(0, attempt("/a", &guess.to_string()))).status());
    let checked = statuses.iter().filter(|status| **status == 403).count();
    assert!((ATTEMPTS..=ATTEMPTS + earned()).contains(&checked), "{statuses:?}");
    assert!(statuses.iter().all(|status| [403, 429].contains(status)), "{statuses:?}");

    let right = server.visit_with(&from(0, attempt("/a", PASSWORD)));
    assert!(right.status() == 429 || earned() > 0, "{right:?}");
    assert_form(&server.visit_with(&from(0, click("/a"))), 200);
    assert_opens(&server.visit_with(&from(1, attempt("/a", PASSWORD))), TARGET);
}

#[test]
fn a_flood_from_many_addresses_is_cut_short_on_that_link_alone() {
    const WRONG_BY_LINK: usize = 200;
    let server = behind_a_balancer().start_fresh();
    lock(&server, "a", json!({}));
    lock(&server, "b", json!({}));
    // The allowance refills while the guesses are checked, so a slow machine gets through more.
    let refused = (0..5 * WRONG_BY_LINK).find(|visitor| {
        let answer = server.visit_with(&from(*visitor, attempt("/a", "wrong")));
        assert_hides(&answer, SECRET);
        answer.status() == 429 && answer.header("retry-after").is_some()
    });
    assert!(refused >= Some(WRONG_BY_LINK), "{refused:?}");
    assert_opens(&server.visit_with(&from(0, attempt("/b", PASSWORD))), TARGET);
}

#[test]
fn hashing_holds_up_no_redirect() {
    const GUESSERS: usize = 4;
    let server = behind_a_balancer().flag("--threads", 1).start_fresh();
    server.alias("plain", "tel:1");
    (0..GUESSERS).for_each(|guesser| drop(lock(&server, &format!("a{guesser}"), json!({}))));
    let guess = |guesser: usize| {
        for _ in 0..ATTEMPTS {
            server.visit_with(&from(guesser, attempt(&format!("/a{guesser}"), "wrong"))).expect(403);
        }
    };
    let redirects = std::thread::scope(|scope| {
        let guessing = scope.spawn(|| in_parallel(GUESSERS, guess));
        // Pingora keeps this connection, so it shares the one thread with the guesses and never moves to the express.
        let (mut wire, mut redirects) = (Wire::connect(server.redirects()), 0);
        while !guessing.is_finished() {
            wire.exchange(&click("/plain").with_body("")).unwrap().expect(302);
            redirects += 1;
        }
        redirects
    });
    // On a thread that hashed, redirects and guesses would take turns.
    assert!(redirects > 3 * GUESSERS * ATTEMPTS, "{redirects}");
}

#[test]
fn in_front_of_a_site_only_a_password_links_posts_are_kept() {
    let site = Mock::start(|request| Some(Message::response(200, request.to_bytes())));
    let door = Door::open(serve().flag("--upstream", site.url()));
    lock(&door.node, "a", json!({}));
    door.node.alias("plain", "tel:1");
    for way in WAYS {
        assert_form(&door.visit(way, &click("/a")), 200);
        assert_form(&door.visit(way, &attempt("/a", "wrong")), 403);
        assert_opens(&door.visit(way, &attempt("/a", PASSWORD)), TARGET);
        for path in ["/plain", "/login"] {
            let seen = door.visit(way, &attempt(path, "for-the-site")).expect(200).text();
            assert!(seen.starts_with(&format!("POST {path} ")) && seen.contains("password=for-the-site"), "{seen}");
        }
    }
}

/// With a site that answers 200 and the body that it got.
fn in_front_of_a_site() -> (Door, Mock) {
    let site = Mock::start(|request| Some(Message::response(200, request.body)));
    (Door::open(serve().flag("--upstream", site.url())), site)
}

#[test]
fn a_password_for_a_link_that_has_died_is_kept_from_the_site() {
    let (door, _site) = in_front_of_a_site();
    let server = &door.node;
    for alias in ["expired", "deleted", "disabled", "banned", "used"] {
        lock(server, alias, json!({ "max_clicks": 1, "forward_path": alias == "deleted" }));
    }
    server.edit("expired", json!({ "expires_at": jiff::Timestamp::now() + Duration::from_secs(2) }));
    server.delete("deleted");
    server.edit("disabled", json!({ "disabled": true }));
    server.ban("banned");
    assert_opens(&server.visit_with(&attempt("/used", PASSWORD)), TARGET);
    server.alias("login", "tel:1");
    server.delete("login");
    for path in ["/expired", "/used"] {
        wait_until("the site to get a visit", || server.visit(path).body.is_empty());
    }
    for way in WAYS {
        for path in ["/expired", "/deleted", "/deleted/more", "/disabled", "/used"] {
            page(&door.visit(way, &attempt(path, PASSWORD)), 404);
        }
        page(&door.visit(way, &attempt("/banned", PASSWORD)), 410);
        assert_eq!(door.visit(way, &attempt("/login", "theirs")).expect(200).text(), "password=theirs");
    }
}

#[test]
fn a_links_own_form_is_kept_from_the_site_even_where_no_password_link_is_left() {
    let (door, _site) = in_front_of_a_site();
    let (server, form) = (&door.node, "shortstop-link=&password=sesame");
    for alias in ["purged", "opened"] {
        lock(server, alias, json!({}));
    }
    assert!(server.visit("/purged").text().contains("<input type=hidden name=shortstop-link>"));
    server.delete("purged");
    server.call("POST", "/v1/links/purged/purge", Value::Null).expect(204);
    server.edit("opened", json!({ "password": null }));
    for way in WAYS {
        for path in ["/purged", "/opened"] {
            page(&door.visit(way, &post(path, form)), 404);
        }
        for theirs in [String::new(), "next=shortstop-link&a=%zz".to_owned(), "a".repeat(4096), "a".repeat(70_000)] {
            let seen = door.visit(way, &post("/purged", theirs.as_str())).expect(200).text();
            assert!(seen == theirs, "{way:?}: {} bytes of {}", seen.len(), theirs.len());
        }
    }
}

#[test]
fn with_a_limit_only_the_right_password_uses_a_click() {
    let (mut control, proxy) = fleet::control_and_proxy();
    lock(&control, "a", json!({ "max_clicks": 1 }));
    assert_form(&proxy.visit_with(&click("/a")), 200);
    assert_form(&proxy.visit_with(&attempt("/a", "wrong")), 403);
    control.fail(Outage::Killed);
    assert_hides(&proxy.visit_with(&attempt("/a", PASSWORD)).expect(503), SECRET);
    control.recover();
    proxy.wait_until_fresh();
    assert_has(&control.get("/v1/links/a"), json!({ "state": "active" }));

    assert_opens(&proxy.visit_with(&attempt("/a", PASSWORD)), TARGET);
    assert_hides(&proxy.visit_with(&attempt("/a", PASSWORD)), SECRET);
    wait_until("the form to go", || proxy.follow("/a") == Err(404));
    assert_has(&control.get("/v1/links/a"), json!({ "clicks_used": 1, "state": "used_up" }));
}

#[test]
fn the_stored_hash_of_a_call_with_a_password_depends_on_the_callers_secret() {
    let server = crate::fleet::control().start();
    let call = Message::api("POST", "/v1/links", &json!({ "long_url": "tel:1", "password": "sesame" }))
        .with("idempotency-key", "once");
    let other = server.call("POST", "/v1/keys", json!({ "name": "other", "scopes": ["links:write"] })).json();
    let theirs = call.clone().with("authorization", format!("Bearer {}", other["key"].as_str().unwrap()));
    for call in [call, theirs] {
        let code = || server.send(&call).expect(201).json()["code"].clone();
        assert_eq!(code(), code());
    }
    let launch = server.stop();
    let database = rusqlite::Connection::open(launch.data_dir().join("control/links.db")).unwrap();
    let distinct = "SELECT count(request) FROM (SELECT request FROM claims UNION SELECT request FROM recent_claims)";
    assert_eq!(database.query_row(distinct, [], |row| row.get::<_, i64>(0)).unwrap(), 2);
}
