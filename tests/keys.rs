//! What each key may do, for how long, and the record of what it did.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use shortstop_harness::{Message, Node, Postgres, wait_until};

use super::{control, serve};
use crate::fleet::{add_domain, assert_has, click, each, in_parallel, link_with, listed, run, wait_for_clicks};

const READ: &str = "links:read";
const WRITE: &str = "links:write";
const STATS: &str = "stats:read";
const ADMIN: &str = "admin";
const ANY_KEY: &str = "any key";

struct Key {
    id: u64,
    secret: String,
}

impl Key {
    #[track_caller]
    fn new(server: &Node, mut fields: Value) -> Self {
        fields["name"] = "tested".into();
        let key = server.call("POST", "/v1/keys", fields).expect(201).json();
        Self { id: key["id"].as_u64().unwrap(), secret: key["key"].as_str().unwrap().to_owned() }
    }

    fn call(&self, server: &Node, method: &str, path: &str, body: Value) -> Message {
        server.send(&Message::api(method, path, &body).with("authorization", format!("Bearer {}", self.secret)))
    }

    #[track_caller]
    fn get(&self, server: &Node, path: &str) -> Value {
        self.call(server, "GET", path, Value::Null).expect(200).json()
    }
}

/// Every route, the scope it needs, a body, and its status when the calls are made in this order.
fn routes() -> Vec<(&'static str, &'static str, &'static str, Value, u16)> {
    let (none, codes) = (Value::Null, json!({ "codes": ["b"] }));
    vec![
        ("POST", "/v1/links", WRITE, json!({ "long_url": "tel:1", "custom_alias": "a" }), 201),
        ("GET", "/v1/links", READ, none.clone(), 200),
        ("GET", "/v1/links/{code}", READ, none.clone(), 200),
        ("POST", "/v1/links/{code}/match", READ, json!({}), 200),
        ("GET", "/v1/links/{code}/qr", READ, none.clone(), 200),
        ("GET", "/v1/links/{code}/stats", STATS, none.clone(), 200),
        ("PATCH", "/v1/links/{code}", WRITE, json!({ "title": "A" }), 200),
        ("POST", "/v1/links/{code}/ban", ADMIN, json!({ "reason": "phishing" }), 200),
        ("DELETE", "/v1/links/{code}/ban", ADMIN, none.clone(), 200),
        ("DELETE", "/v1/links/{code}", WRITE, none.clone(), 204),
        ("POST", "/v1/links/{code}/restore", WRITE, none.clone(), 200),
        ("DELETE", "/v1/links/{code}", WRITE, none.clone(), 204),
        ("POST", "/v1/links/{code}/purge", WRITE, none.clone(), 204),
        ("POST", "/v1/bulk/links", WRITE, json!({ "links": [{ "long_url": "tel:1", "custom_alias": "b" }] }), 200),
        ("POST", "/v1/bulk/edit", WRITE, json!({ "codes": ["b"], "patch": { "title": "B" } }), 200),
        ("POST", "/v1/bulk/delete", WRITE, codes.clone(), 200),
        ("POST", "/v1/bulk/restore", WRITE, codes.clone(), 200),
        ("POST", "/v1/bulk/purge", WRITE, codes, 200),
        ("POST", "/v1/imports", WRITE, json!({ "long_url": "tel:1" }), 200),
        ("GET", "/v1/tags", READ, none.clone(), 200),
        ("GET", "/v1/groups", READ, none.clone(), 200),
        ("GET", "/v1/owners", READ, none.clone(), 200),
        ("GET", "/v1/stats", STATS, none.clone(), 200),
        ("GET", "/v1/top", STATS, none.clone(), 200),
        ("POST", "/v1/domains", ADMIN, json!({ "host": "t.example" }), 201),
        ("GET", "/v1/domains", ANY_KEY, none.clone(), 200),
        ("GET", "/v1/domains/{host}", ANY_KEY, none.clone(), 200),
        ("PATCH", "/v1/domains/{host}", ADMIN, json!({ "robots_txt": "x" }), 200),
        ("DELETE", "/v1/domains/{host}", ADMIN, none.clone(), 204),
        ("POST", "/v1/keys", ADMIN, json!({ "name": "new", "scopes": [ADMIN] }), 201),
        ("GET", "/v1/me", ANY_KEY, none.clone(), 200),
        ("GET", "/v1/keys", ADMIN, none.clone(), 200),
        ("PATCH", "/v1/keys/{id}", ADMIN, json!({}), 200),
        ("DELETE", "/v1/keys/{id}", ADMIN, none.clone(), 204),
        ("GET", "/v1/held-entries", ADMIN, none.clone(), 200),
        ("POST", "/v1/held-entries/{id}/approve", ADMIN, none.clone(), 404),
        ("POST", "/v1/held-entries/{id}/dismiss", ADMIN, none.clone(), 404),
        ("GET", "/v1/audit", ADMIN, none.clone(), 200),
        ("GET", "/v1/status", ANY_KEY, none.clone(), 200),
        ("POST", "/v1/snapshots", ADMIN, none.clone(), 200),
        ("GET", "/v1/dead-letters", ADMIN, none.clone(), 200),
        ("POST", "/v1/dead-letters/replay", ADMIN, none, 200),
    ]
}

#[test]
fn the_table_of_routes_is_the_published_one() {
    let server = control().start();
    let without_key = |path| server.send(&Message::request("GET", path, "api")).expect(200);
    assert!(without_key("/docs/").header("content-type").unwrap().starts_with("text/html"));
    let document = without_key("/openapi.json").json();
    let mut published = BTreeSet::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        let operations = item.as_object().unwrap().iter().filter(|(_, operation)| operation.get("responses").is_some());
        published.extend(operations.map(|(method, _)| format!("{} {path}", method.to_uppercase())));
    }
    published.retain(|route| !["GET /openapi.json", "GET /docs/"].contains(&route.as_str()));
    assert_eq!(published, routes().iter().map(|(method, path, ..)| format!("{method} {path}")).collect());
}

#[test]
fn every_route_admits_its_scope_and_no_other() {
    for scope in [READ, WRITE, STATS, ADMIN] {
        let server = control().start();
        let [key, spare, revoked] = [scope, READ, ADMIN].map(|scope| Key::new(&server, json!({ "scopes": [scope] })));
        server.call("DELETE", &format!("/v1/keys/{}", revoked.id), Value::Null).expect(204);
        for (method, route, needed, body, status) in routes() {
            let path =
                route.replace("{code}", "a").replace("{host}", "t.example").replace("{id}", &spare.id.to_string());
            assert_eq!(server.send(&Message::request(method, &path, "api")).status(), 401, "{method} {route}");
            assert_eq!(revoked.call(&server, method, &path, body.clone()).status(), 401, "{method} {route}");
            let is_allowed = scope == ADMIN || [scope, ANY_KEY].contains(&needed);
            let answer = key.call(&server, method, &path, body.clone());
            assert_eq!(
                answer.status(),
                if is_allowed { status } else { 403 },
                "{scope}: {method} {route}: {}",
                answer.text()
            );
            if !is_allowed {
                // The later rows need this one done.
                server.call(method, &path, body).expect(status);
            }
        }
    }
}

#[test]
fn clicks_are_shown_only_with_their_scope() {
    let server = control().start();
    server.alias("a", "tel:1");
    for (scopes, shown) in [(vec![READ], false), (vec![READ, STATS], true)] {
        let key = Key::new(&server, json!({ "scopes": scopes }));
        for link in [&key.get(&server, "/v1/links/a"), &key.get(&server, "/v1/links")["links"][0]] {
            assert_eq!(
                ["clicks", "first_click_at", "last_click_at"].map(|field| link.get(field).is_some()),
                [shown; 3]
            );
        }
    }
}

#[test]
fn a_limit_holds_on_every_route() {
    for (field, inside, outside) in [("domain", "t.example", "s.example"), ("group", "ours", "theirs")] {
        let server = serve().start_fresh();
        add_domain(&server, "t.example");
        let mine = link_with(&server, "mine", json!({ field: inside, "tags": ["x"] }));
        let hidden = link_with(&server, "hidden", json!({ field: outside, "tags": ["x"], "external_id": "row" }));
        link_with(&server, "binned", json!({ field: outside, "tags": ["x"] }));
        server.delete("binned");
        server.visit_with(&click("/hidden")).expect(302);
        server.visit_with(&click("/mine").with("host", mine["domain"].as_str().unwrap())).expect(302);
        wait_until("both clicks", || each(&server.get("/v1/top?window=all")["links"], "code").len() == 2);
        let key = Key::new(&server, json!({ "scopes": [READ, WRITE, STATS], format!("{field}s"): [inside] }));
        let call = |method: &str, path: &str, body| key.call(&server, method, path, body);

        for (method, route, needed, body, _) in routes() {
            let (path, status) = match route {
                _ if needed == ADMIN => {
                    (route.replace("{code}", "mine").replace("{host}", "t.example").replace("{id}", "1"), 403)
                }
                _ if route.ends_with("}/restore") || route.ends_with("}/purge") => {
                    (route.replace("{code}", "binned") + "?domain=s.example", 404)
                }
                _ if route.contains("{code}") => (route.replace("{code}", "hidden") + "?domain=s.example", 404),
                "/v1/tags" | "/v1/groups" | "/v1/owners" | "/v1/stats" => (route.to_owned(), 403),
                _ => continue,
            };
            assert_eq!(call(method, &path, body).status(), status, "{field}: {method} {path}");
        }
        for path in
            [format!("/v1/links?{field}={outside}"), format!("/v1/stats?{field}={outside}"), "/v1/stats?tag=x".into()]
        {
            assert_eq!(call("GET", &path, Value::Null).status(), 403, "{path}");
        }
        for path in ["/v1/links", "/v1/links?tag=x", "/v1/links?q=i", "/v1/top?window=all"] {
            assert_eq!(each(&key.get(&server, path)["links"], "code"), ["mine"], "{field}: {path}");
        }
        assert_eq!(key.get(&server, "/v1/links?state=deleted")["links"], json!([]));
        wait_for_clicks(&server, &format!("/v1/stats?{field}={inside}"), 1);
        assert_has(&key.get(&server, &format!("/v1/stats?{field}={inside}")), json!({ "clicks": 1, "links": 1 }));

        for (action, changed) in [("edit", 1), ("restore", 0), ("delete", 1), ("purge", 1)] {
            let bulk = |mut body: Value| {
                if action == "edit" {
                    body["patch"] = json!({ "title": "changed" });
                }
                call("POST", &format!("/v1/bulk/{action}"), body)
            };
            let by_codes = bulk(json!({ "codes": ["hidden", "binned"], "domain": "s.example" }));
            assert!(by_codes.status() == 403 || by_codes.json()["changed"] == 0, "{action}: {}", by_codes.text());
            bulk(json!({ "filter": { field: outside } })).expect(403);
            assert_has(&bulk(json!({ "filter": { "tag": "x" } })).json(), json!({ "changed": changed, "failed": 0 }));
        }

        let stray = json!({ "long_url": "tel:1", field: outside });
        call("POST", "/v1/links", stray.clone()).expect(403);
        assert_eq!(
            call("POST", "/v1/bulk/links", json!({ "links": [stray] })).json()["results"][0]["error"]["status"],
            403
        );
        // Neither way of finding an existing link may reveal one outside the limit.
        for claim in [
            json!({ "long_url": "tel:1", "external_id": "row" }),
            json!({ "long_url": "tel:1", "custom_alias": "hidden", "reuse_existing": true }),
        ] {
            assert_ne!(call("POST", "/v1/links", claim).status(), 200, "{field}");
        }
        let new = call("POST", "/v1/links", json!({ "long_url": "tel:1", "custom_alias": "new" })).expect(201);
        assert_eq!(new.json()[field], inside);
        if field == "group" {
            for group in [json!(outside), Value::Null] {
                call("PATCH", "/v1/links/new", json!({ "group": group })).expect(403);
                call("POST", "/v1/bulk/edit", json!({ "codes": ["new"], "patch": { "group": group } }));
                assert_eq!(server.get("/v1/links/new")["group"], inside);
            }
        } else {
            assert_eq!(each(&key.get(&server, "/v1/domains")["domains"], "host"), [inside]);
            call("GET", "/v1/domains/s.example", Value::Null).expect(404);
        }
        assert_has(&server.get("/v1/links/hidden"), json!({ "version": hidden["version"], "title": null }));
        assert_eq!(listed(&server, "state=deleted"), ["binned"]);
    }
}

#[test]
fn a_bad_key_is_not_made() {
    let server = control().start();
    let cases = [
        json!({ "name": "k", "scopes": ["links:everything"] }),
        json!({ "name": "k", "scopes": [ADMIN], "groups": ["spring"] }),
        json!({ "name": "k", "scopes": [ADMIN], "domains": ["s.example"] }),
        json!({ "name": "k", "scopes": [READ], "domains": ["unknown.example"] }),
        json!({ "name": "k", "scopes": [READ], "expires_at": "soon" }),
        json!({ "scopes": [READ] }),
    ];
    let before = server.get("/v1/keys");
    cases.into_iter().for_each(|body| drop(server.call("POST", "/v1/keys", body).expect(422)));
    assert_eq!(server.get("/v1/keys"), before);
}

#[test]
fn a_key_is_shown_once_and_ends_when_revoked_or_expired_but_its_owner_stays() {
    let server = control().start();
    let key = Key::new(&server, json!({ "scopes": [WRITE], "owner": "ana", "expires_at": "2100-01-01T00:00:00Z" }));
    let expiry = Timestamp::now() + SignedDuration::from_secs(2);
    let brief = Key::new(&server, json!({ "scopes": [READ], "expires_at": expiry }));
    let server = server.kill().start();
    key.call(&server, "POST", "/v1/links", json!({ "long_url": "tel:1", "custom_alias": "a" })).expect(201);
    key.call(&server, "POST", "/v1/links", json!({ "long_url": "tel:1", "owner": "bo" })).expect(403);

    let store = server.launch.postgres().map_or(server.launch.data_dir().join("control"), Postgres::log_directory);
    let files = store.read_dir().unwrap();
    let stored = files.filter_map(|entry| std::fs::read(entry.unwrap().path()).ok()).collect::<Vec<_>>().concat();
    let shown = format!("{}{}{}", server.get("/v1/keys"), server.get("/v1/audit"), server.process.output());
    assert!(!shown.contains(&key.secret) && !String::from_utf8_lossy(&stored).contains(&key.secret));

    server.call("DELETE", &format!("/v1/keys/{}", key.id), Value::Null).expect(204);
    key.call(&server, "GET", "/v1/status", Value::Null).expect(401);
    let server = server.kill().start();
    key.call(&server, "GET", "/v1/status", Value::Null).expect(401);
    assert_eq!(listed(&server, "owner=ana"), ["a"]);
    wait_until("the key to expire", || brief.call(&server, "GET", "/v1/status", Value::Null).status() == 401);
}

#[test]
fn the_audit_log_says_who_changed_what() {
    let server = control().start();
    let key = Key::new(&server, json!({ "scopes": [ADMIN] }));
    let spare = Key::new(&server, json!({ "scopes": [READ] }));
    for (method, route, _, body, status) in routes().into_iter().filter(|(_, route, ..)| !route.contains("/bulk/")) {
        let path = route.replace("{code}", "a").replace("{host}", "t.example").replace("{id}", &spare.id.to_string());
        key.call(&server, method, &path, body).expect(status);
    }
    key.call(&server, "POST", "/v1/links", json!({ "long_url": "refused" })).expect(422);
    key.call(&server, "POST", "/v1/bulk/links", json!({ "links": vec![json!({ "long_url": "tel:1" }); 100] }))
        .expect(200);

    let server = server.kill().start();
    let first = server.get("/v1/audit?limit=5");
    let rest = server.get(&format!("/v1/audit?cursor={}", first["next_cursor"].as_str().unwrap()));
    let entries = [first, rest].map(|page| page["entries"].as_array().unwrap().clone()).concat();
    let entries: Value = entries.into_iter().rev().filter(|entry| entry["key_id"] == key.id).collect();
    // Each shard writes an entry for its share of a bulk call.
    let mut actions = each(&entries, "action");
    actions.dedup();
    assert_eq!(
        actions.join(" "),
        "link.create link.edit link.ban link.unban link.delete link.restore link.delete link.purge \
         link.create domain.add domain.edit domain.remove key.add key.revoke link.bulk_create"
    );
    assert_has(
        &entries[1],
        json!({ "key_name": "tested", "subject": "s.example/a", "details": { "title": [null, "A"] } }),
    );
    let shares = each(&entries, "subject").into_iter().filter_map(|subject| subject.strip_suffix(" links"));
    assert_eq!(shares.map(|count| count.parse::<usize>().unwrap()).sum::<usize>(), 100);
}

#[test]
fn a_lost_admin_key_is_replaced_on_the_servers_machine() {
    let server = control().start();
    let lost = server.get("/v1/status")["key"]["id"].to_string();
    let server = server.stop().without("SHORTSTOP_API_KEY").start();
    let file = server.launch.data_dir().join("control/local.json");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let access: Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();

    let added = run(&server.launch, &["key", "add", "new", "--scope", "admin", "--data-dir", "data"]);
    assert!(run(&server.launch, &["key", "revoke", &lost, "--data-dir", "data"]).status.success());
    let launch = server.stop();
    assert!(!file.exists());

    let server = launch.start();
    let status = |secret: &str| {
        server
            .send(&Message::request("GET", "/v1/keys", "api").with("authorization", format!("Bearer {secret}")))
            .status()
    };
    assert_eq!(status(String::from_utf8(added.stdout).unwrap().trim()), 200);
    assert_eq!([shortstop_harness::API_KEY, access["api_key"].as_str().unwrap()].map(status), [401, 401]);
}

#[test]
fn simultaneous_edits_of_a_rate_limit_all_hold() {
    let server = control().start();
    let key = Key::new(&server, json!({ "scopes": [READ] }));
    let path = format!("/v1/keys/{}", key.id);
    for round in 1..=20_u32 {
        let fields = [("burst", json!(round)), ("warm_up_seconds", json!(round)), ("priority", json!(round % 2 == 1))];
        in_parallel(fields.len(), |index| {
            let (name, value) = fields[index].clone();
            server.call("PATCH", &path, json!({ "rate_limit": { name: value } })).expect(200)
        });
        assert_has(&server.get("/v1/keys")["keys"][1]["rate_limit"], fields.into_iter().collect());
    }
}
