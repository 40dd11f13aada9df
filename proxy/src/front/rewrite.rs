//! Turns the head of a plain `GET` into the request that the relay sends to a site.

use std::convert::Infallible;
use std::net::IpAddr;

use super::forwarding::Forwarding;
use super::head::MAX_HEADERS;
use crate::resolve::Visit;

/// These are for one connection only. The lane takes no request that has the others of their kind.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "trailer",
    "http2-settings",
];

pub(super) fn request_for_site(
    head: &[u8],
    visit: &Visit<'_>,
    mut forwarding: Forwarding,
    client: IpAddr,
) -> Result<Vec<u8>, httparse::Error> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut parsed = httparse::Request::new(&mut headers);
    parsed.parse(head)?;
    let mut request = Vec::with_capacity(head.len() + 256);
    [b"GET ", visit.target, b" HTTP/1.1\r\n"].iter().for_each(|part| request.extend_from_slice(part));
    let mut put = |name: &str, value: &[u8]| put_header(&mut request, name.as_bytes(), value);
    for httparse::Header { name, value } in parsed.headers {
        if !HOP_BY_HOP.iter().any(|hop| name.eq_ignore_ascii_case(hop)) && forwarding.keeps(name, value) {
            put(name, value);
        }
    }
    let Ok(()) = forwarding.finish::<Infallible>(client, Some(visit.host), |name, value| {
        put(name, value);
        Ok(())
    });
    request.extend_from_slice(b"\r\n");
    Ok(request)
}

pub(super) fn put_header(out: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    [name, b": ", value, b"\r\n"].iter().for_each(|part| out.extend_from_slice(part));
}
