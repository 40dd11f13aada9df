//! What must hold of the request that the relay writes for a site.

use std::net::IpAddr;

use httparse::{EMPTY_HEADER, Header, Request, Status};

use crate::clicks::TrustedProxies;
use crate::forwarding::Forwarding;
use crate::head::MAX_HEADERS;
use crate::resolve::Visit;
use crate::rewrite::request_for_site;

/// These are spelled out again here, so that a slip in the proxy's own lists shows.
const NEVER_PASSED: [&str; 12] = [
    "connection",
    "content-length",
    "expect",
    "http2-settings",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
const ALWAYS_PASSED: [&str; 4] = ["authorization", "cookie", "host", "user-agent"];
const ADDED: [&str; 4] = ["x-forwarded-for", "x-real-ip", "x-forwarded-proto", "x-forwarded-host"];

pub(crate) fn check(head: &[u8], visit: &Visit<'_>, trusted: &TrustedProxies, peer: IpAddr, client: IpAddr) {
    let written = request_for_site(head, visit, Forwarding::new(trusted, peer, false), client).expect("a sound head");
    let ((_, received), (target, sent)) = (parse(head), parse(&written));
    assert_eq!(target.as_bytes(), visit.target);
    // A site may end a line at either byte alone.
    for end in [&b"\r"[..], &b"\n"[..], &b"\r\n"[..]] {
        assert_eq!(memchr::memmem::find_iter(&written, end).count(), sent.len() + 2, "{}", written.escape_ascii());
    }

    for header in &sent {
        let name = header.name.to_ascii_lowercase();
        assert!(!NEVER_PASSED.contains(&name.as_str()) && !name.starts_with("shortstop-"), "{name} was passed on");
        if !ADDED.contains(&name.as_str()) {
            assert!(received.contains(header), "{name} was made up");
            let name = name.replace('_', "-");
            let is_claim = name.starts_with("x-forwarded-") || name == "x-real-ip" || name == "forwarded";
            assert!(trusted.contain(peer) || !is_claim, "a stranger's {name} was passed on");
        }
    }
    for name in ALWAYS_PASSED {
        assert_eq!(values(&sent, name), values(&received, name), "{name}");
    }

    let ([chain, real, proto, host], address) = (ADDED.map(|name| values(&sent, name)), peer.to_string());
    assert!(chain.len() == 1 && chain[0].ends_with(address.as_bytes()), "{chain:?}");
    assert_eq!(real, [client.to_string().as_bytes()]);
    if !trusted.contain(peer) {
        assert_eq!([chain, proto, host], [[address.as_bytes()], ["http".as_bytes()], [visit.host]]);
    }
}

/// The target and the headers of one whole `GET`, with nothing after it.
fn parse(bytes: &[u8]) -> (&str, Vec<Header<'_>>) {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS + ADDED.len()];
    let mut request = Request::new(&mut headers);
    assert_eq!(request.parse(bytes), Ok(Status::Complete(bytes.len())), "{}", bytes.escape_ascii());
    assert_eq!((request.method, request.version), (Some("GET"), Some(1)));
    (request.path.expect("a target"), request.headers.to_vec())
}

fn values<'a>(headers: &[Header<'a>], name: &str) -> Vec<&'a [u8]> {
    headers.iter().filter(|header| header.name.eq_ignore_ascii_case(name)).map(|header| header.value).collect()
}
