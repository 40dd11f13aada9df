//! `POST /v1/imports`, which must do as `shortstop import` does, and `GET /v1/me`.

use serde_json::{Value, json};
use shortstop_harness::{Message, Node};

use crate::fleet::{assert_has, control, each, link_with, listed};
use crate::import::{LAYOUTS, import, links, read};

fn request(query: &str, file: impl AsRef<[u8]>) -> Message {
    Message::api("POST", &format!("/v1/imports?{query}"), &Value::Null).with_body(file.as_ref())
}

#[track_caller]
fn upload(node: &Node, query: &str, file: impl AsRef<[u8]>) -> Value {
    node.send(&request(query, file)).expect(200).json()
}

fn bearer(node: &Node, mut fields: Value) -> String {
    fields["name"] = "uploader".into();
    format!("Bearer {}", node.call("POST", "/v1/keys", fields).expect(201).json()["key"].as_str().unwrap())
}

fn urls(count: usize) -> String {
    (0..count).map(|number| format!("https://example.org/{number}\n")).collect::<Vec<_>>().concat()
}

/// Less what two stores cannot share: generated codes, and the time of the import.
fn comparable(node: &Node) -> Vec<Value> {
    let mut links = links(node);
    for link in links.iter_mut().map(|link| link.as_object_mut().unwrap()) {
        let is_generated = !link["external_id"].is_null();
        link.retain(|field, _| match field.as_str() {
            "created_at" | "updated_at" => false,
            "code" | "short_url" => !is_generated,
            _ => true,
        });
    }
    links
}

#[test]
fn each_layout_gives_the_commands_links_and_neither_way_repeats_the_other() {
    for file in LAYOUTS {
        let (by_command, by_call) = (control().start(), control().start());
        assert!(import(&by_command, file, &[]).0, "{file}");
        let count = links(&by_command).len();
        assert_has(&upload(&by_call, "dry_run=true", file), json!({ "imported": count, "rejects_file": null }));
        assert!(links(&by_call).is_empty() && each(&by_call.get("/v1/domains")["domains"], "host") == ["s.example"]);
        assert_has(&upload(&by_call, "", file), json!({ "imported": count, "existing": 0, "rejected": 0 }));
        assert_eq!(comparable(&by_call), comparable(&by_command), "{file}");
        for (node, query) in [(&by_call, ""), (&by_command, "dry_run=true"), (&by_command, "")] {
            assert_has(&upload(node, query, file), json!({ "imported": 0, "existing": count, "rejected": 0 }));
        }
    }
}

#[test]
fn bad_rows_get_the_commands_errors_and_file_in_a_dry_run_too() {
    let file = "code,url,title,external_id,created,Notes\n\
                good,https://example.org/1,Tea,,,\n\
                bare,example.org/2,,,,\n\
                mine,https://example.org/3,,,,\n\
                ,https://example.org/4,,7,,\n\
                late,https://example.org/5,,,03/02/2021,\n\
                open,https://example.org/6,\"Tea,,,\n";
    let (by_command, by_call) = (control().start(), control().start());
    for node in [&by_command, &by_call] {
        link_with(node, "mine", json!({ "external_id": "7" }));
    }
    let (_, printed) = import(&by_command, file, &[]);
    let reported: Vec<_> = printed.lines().filter(|line| line.starts_with("line ")).collect();
    let mut preview = json!({ "line": 2, "long_url": "https://example.org/1", "custom_alias": "good", "title": "Tea" });
    for query in ["dry_run=true", ""] {
        let report = upload(&by_call, query, file);
        let errors = report["errors"].as_array().unwrap().iter();
        let errors = errors.map(|error| format!("line {}: {}", error["line"], error["message"].as_str().unwrap()));
        assert_eq!(errors.collect::<Vec<_>>(), reported, "{query}");
        assert_has(&report, json!({ "layout": "csv", "rows": 6, "imported": 1, "rejected": 5, "preview": [preview] }));
        assert_eq!(report["rejects_file"], read(&by_command, "in.rejected.csv"));
        assert_eq!(report["columns"][5], json!({ "name": "Notes", "field": null }));
        preview["short_url"] = "https://s.example/good".into();
    }
}

#[test]
fn the_commands_options_are_parameters() {
    let node = control().start();
    let file = b"Page,Was,Name,Created\nhttps://example.org/,https://old.example/a,Stra\xdfe,03/02/2021\n";
    let query =
        "map=long_url=Page,short_url=2,title=Name&encoding=windows-1252&date_order=dmy&tz=Asia/Kolkata&format=csv";
    let report = upload(&node, &format!("{query}&domain=New.example"), file);
    assert_has(&report, json!({ "imported": 1, "domains_added": ["new.example"] }));
    let link = node.get("/v1/links/a?domain=new.example");
    assert_has(&link, json!({ "title": "Straße", "created_at": "2021-02-02T18:30:00Z" }));
    for field in ["map", "encoding", "date_order", "tz", "format", "dry_run"] {
        let answer = node.send(&request(&format!("{field}=nonsense"), urls(1))).expect(422);
        assert_has(&answer.json(), json!({ "field": field }));
    }
}

#[test]
fn a_file_that_cannot_be_read_to_its_end_changes_nothing() {
    let node = control().start();
    let cases = [
        ([urls(12_000).as_bytes(), b"https://example.org/Stra\xdfe\n"].concat(), 422, "line 12001 is not UTF-8"),
        (b"PK\x03\x04".to_vec(), 422, "workbook"),
        (b"Page,Short\nhttps://example.org/1,https://s.example/a\n".to_vec(), 422, "which column"),
        (format!("url,code\n{}", ",a\n".repeat(500_001)).into_bytes(), 413, "500000 rows"),
    ];
    for (file, status, cause) in cases {
        let detail = node.send(&request("filename=old.csv", file)).expect(status).json()["detail"].to_string();
        assert!(detail.contains("old.csv") && detail.contains(cause), "{detail}");
    }
    let oversize = request("", "").with("content-length", (16 << 20) + 1);
    node.send(&oversize).expect(413);
    assert!(links(&node).is_empty());
}

#[test]
fn a_file_of_several_batches_has_a_bounded_report() {
    let node = control().start();
    let report = upload(&node, "", urls(11_000) + &"javascript://x\n".repeat(1100));
    assert_has(&report, json!({ "layout": "urls", "rows": 12_100, "imported": 11_000, "rejected": 1100 }));
    assert_eq!(["preview", "errors"].map(|list| report[list].as_array().unwrap().len()), [20, 1000]);
    assert_eq!(report["errors"][0]["line"], 11_001);
    assert_eq!(report["rejects_file"].as_str().unwrap().lines().count(), 1100);
    assert_eq!(node.get("/v1/status")["links"], 11_000);
}

#[test]
fn a_keys_limits_hold_and_its_links_are_audited() {
    let node = control().start();
    let key = bearer(&node, json!({ "scopes": ["links:write"], "groups": ["ours"], "owner": "ana" }));
    let file = "code,url,group,owner,domain\na,tel:1,,,\nb,tel:1,theirs,,\nc,tel:1,,bo,\nd,tel:1,,,new.example\n";
    for query in ["dry_run=true", ""] {
        let report = node.send(&request(query, file).with("authorization", &key)).expect(200).json();
        assert_has(&report, json!({ "imported": 1, "rejected": 3, "domains_added": [] }));
        let causes = ["group is outside", "owner can be chosen", "cannot register the domain new.example"];
        assert!(
            each(&report["errors"], "message").iter().zip(causes).all(|(said, cause)| said.contains(cause)),
            "{report}"
        );
    }
    assert_has(&node.get("/v1/links/a"), json!({ "group": "ours", "owner": "ana" }));
    let entry = node.get("/v1/audit?limit=1")["entries"][0].to_string();
    assert!(entry.contains("link.create") && entry.contains("uploader"), "{entry}");
}

#[test]
fn an_import_costs_its_size_and_a_refused_one_changes_nothing() {
    let node = control().start();
    let key = bearer(&node, json!({ "scopes": ["links:write"], "rate_limit": { "per_second": 0.001, "burst": 100 } }));
    // The query, the rows, the status, and what is left of the limit.
    let steps = [
        ("dry_run=true", 101, 422, None),
        ("", 101, 422, None),
        ("dry_run=true", 60, 200, Some("92")),
        ("", 60, 200, Some("32")),
        ("", 70, 429, Some("32")),
    ];
    for (query, rows, status, remaining) in steps {
        let answer = node.send(&request(query, urls(rows)).with("authorization", &key)).expect(status);
        assert!(remaining.is_none() || answer.header("ratelimit-remaining") == remaining, "{answer:?}");
    }
    assert_eq!(listed(&node, "limit=1000").len(), 60);
}

#[test]
fn a_multipart_form_is_refused_with_the_way_to_send_the_file() {
    let node = control().start();
    let form = format!("--edge\r\nContent-Disposition: form-data; name=\"file\"\r\n\r\n{}\r\n--edge--\r\n", urls(3));
    let answer = node.send(&request("", form).with("content-type", "multipart/form-data; boundary=edge")).expect(415);
    assert!(answer.json()["detail"].as_str().unwrap().contains("--data-binary"), "{}", answer.text());
    assert!(links(&node).is_empty());
}

#[test]
fn a_key_can_read_itself() {
    let node = control().start();
    let key = bearer(&node, json!({ "scopes": ["stats:read"], "owner": "ana", "groups": ["ours"] }));
    let own = node.send(&Message::api("GET", "/v1/me", &Value::Null).with("authorization", key)).expect(200).json();
    assert_has(&own, json!({ "name": "uploader", "scopes": ["stats:read"], "owner": "ana" }));
    assert_eq!(own, node.get("/v1/keys")["keys"][1]);
}
