//! The input is what a visitor sends on a connection.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, LazyLock};

use percent_encoding::percent_decode;
use url::Url;

use crate::clicks::{TrustedProxies, Visitor};
use crate::foresight::Foresight;
use crate::head::{self, Head};
use crate::replica::Replica;
use crate::resolve::{Method, Moment, Resolver, Visit};
use crate::rig::Rig;
use crate::samples::{HOST, LINKED, PREFIXED_HOST, SITE};
use crate::{Target, relayed, visits};

pub const LANE: Target = Target { name: "lane", seeds, check };

/// Its segments stay mapped when its files have gone.
static REPLICA: LazyLock<Arc<Replica>> = LazyLock::new(|| Rig::start().keeper.replica());

fn seeds() -> Vec<Vec<u8>> {
    let request = |target: &str, host: &str, more: &str| format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n{more}\r\n");
    let targets = [
        "/",
        "/aB3dE6g?x=%20&y",
        "/DOCS).",
        "/caf%C3%89/menu%E2%80%A6",
        "/guide/a/%2e;b/c?d",
        "/guide/private/a",
        "/offer?from=a+b",
        "/locked+",
        "/over",
        "/.well-known/assetlinks.json",
    ];
    let headers = "User-Agent: Mozilla/5.0 (iPhone) Mobile\r\nAccept-Language: en;q=0.5, pt-BR;q=0.8, *\r\n\
        X-Forwarded-For: 192.0.2.1, [2001:db8::1]:80, 10.0.0.2\r\nSec-Purpose: prefetch\r\nConnection: close\r\n";
    let with_body = request("/docs", HOST, "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n");
    let for_site = "Cookie: a=b\r\nTE: trailers\r\nKeep-Alive: 5\r\nProxy-Authorization: x\r\nX_Real_IP: ::1\r\n\
        X-Forwarded-Proto: https\r\nX-Forwarded-Host: a\nForwarded: for=_a\r\nShortstop-Client:\r\n";
    let others = [
        // Long enough for guesses at the later requests too.
        request("/about?a", HOST, for_site).repeat(10),
        request("/offer/rest", "S.example.:80", headers),
        request("/to/docs", PREFIXED_HOST, "") + "HEAD /docs HTTP/1.0\n\n" + &with_body,
    ];
    targets.map(|target| request(target, HOST, "")).into_iter().chain(others).map(String::into_bytes).collect()
}

fn check(mut input: &[u8]) -> bool {
    // As whole, and as cut between two reads. A wrong guess does no harm, so it need only come back.
    let (first, second) = input.split_at(input.len() / 2);
    Foresight::new().fetch(&REPLICA, [input, first, second].into_iter());
    Foresight::new().fetch_parsed(&REPLICA, [(first, second), (second, input)].into_iter());
    let (mut resolver, mut is_answered) = (Resolver::new(false), false);
    loop {
        let mut visitor = Visitor::default();
        let length = match head::parse(input, &mut visitor) {
            Head::Incomplete | Head::Other => return is_answered,
            Head::Bodiless { length } => length,
            Head::Plain { visit, length, close } => {
                assert_eq!(lines_starting(&input[..length], "host:"), 1);
                assert!(!close || lines_starting(&input[..length], "connection:") == 1);
                check_client(&input[..length], &visit, &visitor);
                for has_upstream in [false, true] {
                    resolver.set_upstream(has_upstream);
                    check_answer(&mut resolver, &visit, &visitor);
                }
                is_answered = true;
                length
            }
        };
        let (whole, rest) = input.split_at(length);
        // Or a body would be taken for the next request.
        assert_eq!(lines_starting(whole, "content-length:") + lines_starting(whole, "transfer-encoding:"), 0);
        let is_awaited = |end: usize| matches!(head::parse(&whole[..end], &mut Visitor::default()), Head::Incomplete);
        assert!(is_awaited(length / 2) && is_awaited(length - 1), "a head that came in parts would fare otherwise");
        input = rest;
    }
}

fn lines_starting(head: &[u8], start: &str) -> usize {
    let starts = head.split(|byte| *byte == b'\n').filter_map(|line| line.get(..start.len()));
    starts.filter(|found| found.eq_ignore_ascii_case(start.as_bytes())).count()
}

fn check_client(head: &[u8], visit: &Visit<'_>, visitor: &Visitor<'_>) {
    let trusted = TrustedProxies(vec!["10.0.0.0/8".parse().expect("a network")]);
    let [stranger, balancer] = [Ipv4Addr::new(192, 0, 2, 9), Ipv4Addr::new(10, 0, 0, 1)].map(IpAddr::from);
    assert_eq!(trusted.find_address(stranger, visitor), stranger);
    let client = trusted.find_address(balancer, visitor);
    assert_eq!(client, client.to_canonical(), "one client would count as two");
    if visit.method == Method::Get {
        relayed::check(head, visit, &trusted, stranger, stranger);
        relayed::check(head, visit, &trusted, balancer, client);
    }
}

fn check_answer(resolver: &mut Resolver, visit: &Visit<'_>, visitor: &Visitor<'_>) {
    let Some(location) = visits::location(&REPLICA, resolver, Moment::now(&REPLICA), visit, visitor) else { return };
    // As a browser reads it, with dot segments resolved.
    let url = Url::parse(&location).expect("a location is a URL");
    if location.starts_with(LINKED) {
        let asked = percent_decode(visit.target).decode_utf8_lossy().to_lowercase();
        let code = String::from_utf8_lossy(&resolver.found().followed.code).to_lowercase();
        assert!(asked.contains(&code) && url.as_str().starts_with(LINKED), "{asked} led by {code} to {url}");
    } else {
        assert!(url.as_str().starts_with(SITE), "a link that is not live, or is reserved, led to {url}");
    }
}
