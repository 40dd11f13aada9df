//! Input just past a stated limit gets a quick refusal that names the cause, from a server with little memory to spare.
//! Limits that another module tests are not repeated here.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use shortstop_harness::{FEED_TOKEN, Message, Node};
use shortstop_model::clicks::CLICKS_PATH;
use shortstop_model::feed::POLL_PATH;

use crate::fleet::{add_domain, client, control};

const MEMORY_CAP_BYTES: u64 = 512 << 20;
/// Less than the server waits for a body, so a refusal cannot come from its giving up.
const QUICK: Duration = Duration::from_secs(9);
const SITE: &str = "https://example.com/";

fn capped() -> Node {
    // The allocator would set a gigabyte aside at start, which the cap would not see being used.
    let server = control().variable("MIMALLOC_ARENA_RESERVE", "32MiB").start();
    server.process.limit_memory(MEMORY_CAP_BYTES);
    server
}

fn call(line: &str, body: Value) -> Message {
    let (method, path) = line.split_once(' ').unwrap();
    Message::api(method, path, &body)
}

/// None of the body is sent.
fn announcing(line: &str, bytes: usize) -> Message {
    call(line, Value::Null).with("content-length", bytes)
}

/// The body has no stated length, and no end.
fn streaming(line: &str, bytes: usize) -> Message {
    let body = format!("{bytes:x}\r\n{}", " ".repeat(bytes)).into_bytes();
    Message { body, ..call(line, Value::Null).with("transfer-encoding", "chunked") }
}

fn with_head_of(bytes: usize) -> Message {
    let bare = call("GET /v1/links", Value::Null).with("cookie", "");
    let room = bytes - bare.to_bytes().len();
    bare.with("cookie", "c".repeat(room))
}

fn link(mut fields: Value) -> Message {
    fields["long_url"] = SITE.into();
    call("POST /v1/links", fields)
}

fn rule(mut fields: Value) -> Message {
    fields["long_url"] = SITE.into();
    link(json!({ "rules": [fields] }))
}

fn split(variants: Vec<Value>) -> Message {
    link(json!({ "rules": [{ "split": variants }] }))
}

fn key(limit: &str, names: Vec<String>) -> Message {
    call("POST /v1/keys", json!({ "name": "many", "scopes": ["links:read"], limit: names }))
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("name-{number}")).collect()
}

/// Takes up all the room for domains' files, and makes a chain of links that is as long as allowed.
fn fill(server: &Node) {
    let files: Value = names(16).into_iter().map(|name| (name, "x".repeat(64 << 10))).collect();
    for host in names(16).iter().map(|name| format!("{name}.example")) {
        add_domain(server, &host);
        server.send(&call(&format!("PATCH /v1/domains/{host}"), json!({ "well_known": files }))).expect(200);
    }
    server.alias("hop-0", SITE);
    for hop in 1..=10 {
        server.alias(&format!("hop-{hop}"), &format!("https://s.example/hop-{}", hop - 1));
    }
}

#[test]
fn input_past_a_limit_is_refused_quickly_and_by_name() {
    let server = capped();
    fill(&server);
    let (edit_domain, variant) = ("PATCH /v1/domains/s.example", json!({ "long_url": SITE }));
    let (clicks, poll) = (format!("POST {CLICKS_PATH}"), format!("POST {POLL_PATH}"));
    let from_a_proxy = |request: Message| request.with("authorization", format!("Bearer {FEED_TOKEN}"));
    // Each would take many times its size, were it kept.
    let tiny_links = format!("{{\"links\":[{}{{}}]}}", "{},".repeat(2_000_000));
    let long_name = json!({ "long_url": SITE, "name": "n".repeat(65) });
    let cases = [
        (with_head_of((64 << 10) + 1), 431, "Header Fields Too Large"),
        (announcing("POST /v1/links", (256 << 10) + 1), 413, "limit of 262144 bytes"),
        (streaming("POST /v1/links", (256 << 10) + 1), 413, "limit of 262144 bytes"),
        (announcing(edit_domain, (2 << 20) + 1), 413, "limit of 2097152 bytes"),
        (streaming("POST /v1/bulk/delete", (4 << 20) + 1), 413, "limit of 4194304 bytes"),
        (announcing("POST /v1/bulk/links", (96 << 20) + 1), 413, "limit of 100663296 bytes"),
        (streaming("POST /v1/bulk/links", (96 << 20) + 1), 413, "limit of 100663296 bytes"),
        (call("POST /v1/bulk/links", Value::Null).with_body(tiny_links), 413, "links has more than 10000 items"),
        (from_a_proxy(announcing(&poll, (2 << 20) + 1)), 413, "limit of 2097152 bytes"),
        (from_a_proxy(announcing(&clicks, (64 << 20) + 1)), 413, "limit of 67108864 bytes"),
        (from_a_proxy(streaming(&clicks, (64 << 20) + 1)), 413, "limit of 67108864 bytes"),
        (call(edit_domain, json!({ "robots_txt": "x" })), 413, "files over 16777216 bytes"),
        (call(edit_domain, json!({ "reserved_paths": names(257) })), 422, "reserved_paths has more than 256"),
        (key("groups", names(1001)), 422, "groups has more than 1000"),
        (key("domains", vec!["s.example".to_owned(); 1001]), 422, "domains has more than 1000"),
        (call("GET /v1/stats?limit=1001", Value::Null), 422, "limit must be from 1 to 1000"),
        (
            call("POST /v1/links", json!({ "custom_alias": "a", "long_url": "https://s.example/hop-10" })),
            422,
            "more than 10",
        ),
        (link(json!({ "owner": "o".repeat(65) })), 422, "owner is 65 long"),
        (link(json!({ "created_at": jiff::Timestamp::now() + Duration::from_hours(25) })), 422, "in the future"),
        (link(json!({ "preview": { "description": "d".repeat(1001) } })), 422, "preview.description is 1001 long"),
        (rule(json!({ "country": vec!["DE"; 251] })), 422, "country has more than 250"),
        (rule(json!({ "language": vec!["de"; 51] })), 422, "language has more than 50"),
        (rule(json!({ "query": { "name": "q", "value": "v".repeat(501) } })), 422, "query.value is 501 long"),
        (split(vec![variant.clone(); 11]), 422, "from 2 to 10 variants"),
        (split(vec![variant, long_name]), 422, "name is 65 long"),
    ];
    for (request, status, cause) in cases {
        let started = Instant::now();
        let answer = server.send(&request);
        let (took, said) = (started.elapsed(), format!("{} {}", answer.first_line, answer.text()));
        assert!(answer.status() == status && said.contains(cause), "{}, for {cause:?}: {said}", request.first_line);
        assert!(took < QUICK, "{cause:?} took {took:?}");
    }
    server.send(&with_head_of(64 << 10)).expect(200);
    server.alias("after", SITE);
}

#[test]
fn an_import_names_the_row_that_is_past_a_limit() {
    let server = capped();
    let row = |custom_links: &[String], tags: &str| {
        format!("long_url,custom_link,tags\n{SITE},{},{tags}\n", custom_links.join("|"))
    };
    let files = [
        (format!("{SITE}{}", "a".repeat((1 << 20) + 1 - SITE.len())), "line 1 is over 1048576 bytes"),
        (format!("long_url,title\n{SITE},\"{}\"\n", "\n".repeat(1000)), "never closed"),
        (row(&names(51), ""), "more than 50 short links"),
        // A copy of the tags for each link would take tens of gigabytes.
        (row(&names(20_000), &"t|".repeat(100_000)), "more than 50 short links"),
    ];
    for (file, cause) in files {
        std::fs::write(server.launch.scratch("links.csv"), file).unwrap();
        let started = Instant::now();
        let (succeeded, said) = client(&server, &["import", "links.csv"]);
        assert!(!succeeded && said.contains(cause), "for {cause:?}: {said}");
        assert!(started.elapsed() < QUICK, "{cause:?} took {:?}", started.elapsed());
    }
}
