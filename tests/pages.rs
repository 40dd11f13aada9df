//! The pages that a proxy writes: social previews, `/{code}+`, and those that an operator may replace.

use std::fs;

use serde_json::json;
use shortstop_harness::{Launch, Message, Node};

use crate::fleet::{PHONE, click, link_with, refusal, serve, wait_for_clicks};
use crate::passwords::{PASSWORD, attempt, lock};
use crate::protected::{SECRET, TARGET};
use crate::ways::{Door, WAYS, assert_hides, page};

const PREVIEW_BOTS: [&str; 7] = [
    "facebookexternalhit/1.1 (+http://www.facebook.com/externalhit_uatext.php)",
    "Twitterbot/1.0",
    "Slackbot-LinkExpanding 1.0 (+https://api.slack.com/robots)",
    "LinkedInBot/1.0 (compatible; Mozilla/5.0; Apache-HttpClient +http://www.linkedin.com)",
    "WhatsApp/2.23.20.0",
    "TelegramBot (like TwitterBot)",
    "Mozilla/5.0 (compatible; Discordbot/2.0; +https://discordapp.com)",
];
const OTHERS: [&str; 4] = [
    PHONE,
    // A person, in Facebook's own browser.
    "Mozilla/5.0 (iPhone; CPU iPhone OS 17_5 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Mobile/21F79 [FBAN/FBIOS;FBAV/470.0.0.38.108]",
    "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)",
    "curl/8.5.0",
];
const FORM: &str = r#"<form method="post"><p>{{problem}}</p><input name="password"><input type="hidden" name="shortstop-link"></form>"#;

fn unfurl(path: &str) -> Message {
    click(path).with("user-agent", PREVIEW_BOTS[0])
}

/// The content of an Open Graph tag, as it is written.
fn tag<'a>(page: &'a str, name: &str) -> Option<&'a str> {
    let tag = page.split('<').find(|tag| tag.contains(&format!("\"og:{name}\"")))?;
    tag.split_once("content=\"")?.1.split('"').next()
}

#[test]
fn preview_bots_get_the_social_preview_and_all_others_the_redirect() {
    let door = Door::open(serve());
    let preview =
        json!({ "title": "Spring sale", "description": "Crème for all", "image": "https://example.com/a.png" });
    link_with(&door.node, "a", json!({ "long_url": "https://example.com/", "preview": preview }));
    door.node.alias("plain", "tel:1");
    for way in WAYS {
        for bot in PREVIEW_BOTS {
            let page = page(&door.visit(way, &click("/a").with("user-agent", bot)), 200);
            for (name, value) in preview.as_object().unwrap() {
                assert_eq!(tag(&page, name), value.as_str(), "{way:?}, {bot}: {page}");
            }
        }
        for other in OTHERS {
            let answer = door.visit(way, &click("/a").with("user-agent", other));
            assert_eq!(answer.destination().as_deref(), Ok("https://example.com/"), "{way:?}, {other}");
        }
        door.visit(way, &unfurl("/plain")).expect(302);
    }
    wait_for_clicks(&door.node, "/v1/links/a/stats", 2 * WAYS.len());

    door.node.edit("a", json!({ "preview": { "image": null } }));
    let answer = door.node.visit_with(&unfurl("/a"));
    // A shared cache would give the page to people.
    assert!(answer.header("cache-control").unwrap().contains("private"));
    assert_eq!(["title", "image"].map(|name| tag(&answer.text(), name).is_some()), [true, false]);
    door.node.ban("a");
    assert_hides(&door.node.visit_with(&unfurl("/a")).expect(410), "Spring");
}

#[test]
fn a_plus_shows_where_a_live_link_leads_and_counts_nothing() {
    let door = Door::open(serve());
    let server = &door.node;
    server.alias("a", TARGET);
    server.alias("c", "tel:1");
    server.alias("c+", "tel:2");
    link_with(server, "disabled", json!({ "long_url": TARGET, "disabled": true }));
    link_with(server, "expired", json!({ "long_url": TARGET, "expires_at": "2020-01-01T00:00:00Z" }));
    link_with(server, "early", json!({ "long_url": TARGET, "starts_at": "2100-01-01T00:00:00Z" }));
    server.alias("banned", TARGET);
    server.ban("banned");
    for way in WAYS {
        assert!(page(&door.visit(way, &click("/a+")), 200).contains(TARGET), "{way:?}");
        for (code, status) in [("disabled", 404), ("expired", 404), ("early", 404), ("missing", 404), ("banned", 410)] {
            let answer = door.visit(way, &click(&format!("/{code}+")));
            page(&answer, status);
            assert_hides(&answer, SECRET);
        }
    }
    lock(server, "locked", json!({}));
    assert!(page(&server.visit_with(&click("/locked+")), 403).contains("no + at the end"));
    assert!(page(&server.visit("/c++"), 200).contains("tel:2"));
    assert_eq!(server.visit_with(&click("/c+")).destination().as_deref(), Ok("tel:2"));
    server.visit_with(&click("/a")).expect(302);
    wait_for_clicks(server, "/v1/links/a/stats", 1);
    wait_for_clicks(server, "/v1/stats", 2);
}

/// Every page that may repeat an owner's or a visitor's text, for links that are made of `text`.
fn pages_with(server: &Node, name: &str, text: &str) -> Vec<String> {
    let (code, locked) = (format!("{name}{text}"), format!("locked-{name}{text}"));
    // The URL standard leaves these characters as they are in such a path.
    let target = format!("mailto:{text}");
    let preview = json!({ "title": text, "description": text, "image": format!("https://example.com/{text}") });
    let rules = json!([{ "name": text, "os": ["ios"], "long_url": target }]);
    link_with(server, &code, json!({ "long_url": target, "title": text, "preview": preview, "rules": rules }));
    lock(server, &locked, json!({ "title": text }));
    let path = |code: &str| format!("/{}", shortstop_model::alias::in_path(code));
    let visits = [
        (unfurl(&path(&code)), 200),
        (click(&format!("{}+", path(&code))), 200),
        (click(&path(&locked)), 200),
        (attempt(&path(&locked), text), 403),
        (click(&path(&format!("missing{text}"))), 404),
    ];
    let visit = |(request, status): (Message, u16)| {
        let answer = server.visit_with(&request.with("referer", text));
        let policy = answer.header("content-security-policy").unwrap_or_default();
        assert!(status == 404 || policy.starts_with("default-src 'none'"), "{answer:?}");
        page(&answer, status)
    };
    visits.into_iter().map(visit).collect()
}

#[test]
fn hostile_text_stays_text_on_every_page() {
    let server = serve().start_fresh();
    let harmless = pages_with(&server, "a", "harmless");
    let hostile = pages_with(&server, "b", "\"'></title><script>alert(1)</script>&lt;mark{{problem}}");
    let markup = |page: &str| page.replace(|character: char| !"<>\"".contains(character), "");
    for (harmless, hostile) in harmless.iter().zip(&hostile) {
        assert_eq!(markup(hostile), markup(harmless), "{hostile}");
        assert!(!hostile.contains("&lt;mark"), "an ampersand went through as it was: {hostile}");
    }
    assert!(tag(&hostile[0], "title").unwrap().contains("alert(1)") && hostile[1].contains("alert(1)"));
}

fn with_pages(files: &[(&str, &str)]) -> Launch {
    let launch = serve().flag("--pages", "pages");
    let folder = launch.scratch("pages");
    fs::create_dir(&folder).unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.join(name), text).unwrap());
    launch
}

#[test]
fn an_operators_pages_replace_the_built_in_ones() {
    let largest = "n".repeat(64 << 10);
    let files = [("not-found.html", largest.as_str()), ("banned.html", "<p>Gesperrt</p>"), ("password.html", FORM)];
    let door = Door::open(with_pages(&files));
    lock(&door.node, "locked", json!({}));
    door.node.alias("banned", TARGET);
    door.node.ban("banned");
    let blank = FORM.replace("{{problem}}", "");
    for way in WAYS {
        assert!(page(&door.visit(way, &click("/missing")), 404) == largest, "{way:?}");
        assert_eq!(page(&door.visit(way, &click("/banned")), 410), "<p>Gesperrt</p>");
        assert_eq!(page(&door.visit(way, &click("/locked")), 200), blank);
        assert_eq!(page(&door.visit(way, &Message::request("HEAD", "/missing", "s.example")), 404), "");
    }
    let again = page(&door.node.visit_with(&attempt("/locked", "wrong")), 403);
    let (before, after) = FORM.split_once("{{problem}}").unwrap();
    let problem = again.strip_prefix(before).and_then(|rest| rest.strip_suffix(after));
    assert!(problem.is_some_and(|problem| problem.contains("password")), "{again}");
    door.node.visit_with(&attempt("/locked", PASSWORD)).expect(303);
}

#[test]
fn a_page_that_is_left_out_stays_the_built_in_one() {
    let servers = [serve(), with_pages(&[("banned.html", "<p>Gesperrt</p>")])].map(Launch::start_fresh);
    let [built_in, ours] = servers.each_ref().map(|server| page(&server.visit("/missing"), 404));
    assert!(built_in.contains("<title>"), "{built_in}");
    assert_eq!(ours, built_in);
}

#[test]
fn pages_that_cannot_be_used_stop_the_start_and_are_named() {
    let cases = [
        (serve().flag("--pages", "absent"), "absent"),
        (with_pages(&[("not-found.html", "n".repeat((64 << 10) + 1).as_str())]), "not-found.html"),
        (with_pages(&[("404.html", "<p>Misnamed</p>")]), "not-found.html"),
        (with_pages(&[("password.html", FORM.replace("post", "get").as_str())]), "password.html"),
        (with_pages(&[("password.html", FORM.replace("name=", "type=").as_str())]), "password.html"),
        (with_pages(&[("password.html", FORM.replace("shortstop-link", "other").as_str())]), "shortstop-link"),
        (
            with_pages(&[("password.html", FORM.replace("<form", "<form enctype=multipart/form-data").as_str())]),
            "enctype",
        ),
    ];
    for (launch, name) in cases {
        let said = refusal(&launch);
        assert!(said.contains(name), "{said}");
    }
}
