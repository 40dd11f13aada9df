//! Between Pingora's requests and responses and the proxy's own, for HTTP/2 and the gateway alike.

use std::net::IpAddr;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, COOKIE, HOST, STRICT_TRANSPORT_SECURITY};
use http::{StatusCode, Version};
use pingora::Result;
use pingora::http::{RequestHeader, ResponseHeader};

use super::channel::Origin;
use super::forwarding::Forwarding;
use super::verdict::Call;
use super::{Shared, head};
use crate::answer::Answer;
use crate::clicks::Visitor;
use crate::resolve::{Method, Visit};

pub(super) fn host(request: &RequestHeader) -> Option<&[u8]> {
    let authority = request.uri.authority().filter(|_| request.version == Version::HTTP_2);
    authority.map(|host| host.as_str().as_bytes()).or_else(|| Some(request.headers.get(HOST)?.as_bytes()))
}

/// The path and query, from a request that may have spelled out a whole URL.
pub(super) fn origin_form(request: &RequestHeader) -> &[u8] {
    match request.raw_path() {
        raw @ [b'/', ..] => raw.split(|byte| *byte == b'#').next().unwrap_or(raw),
        _ => request.uri.path_and_query().map_or(&[], |target| target.as_str().as_bytes()),
    }
}

pub(super) fn visitor(request: &RequestHeader) -> Visitor<'_> {
    let mut visitor = Visitor::default();
    request.headers.iter().for_each(|(name, value)| visitor.note(name.as_str(), value.as_bytes()));
    visitor
}

/// Pingora lets a site repeat a length, which clients need not accept.
pub(super) fn sole_length(response: &ResponseHeader) -> Option<&[u8]> {
    response.headers.get(CONTENT_LENGTH)?.as_bytes().split(|byte| *byte == b',').next().map(<[u8]>::trim_ascii)
}

pub(super) fn is_interim(status: StatusCode) -> bool {
    status.is_informational() && status != StatusCode::SWITCHING_PROTOCOLS
}

fn is_form(request: &RequestHeader) -> bool {
    let is_urlencoded = |kind: &http::HeaderValue| {
        let mut parts = kind.as_bytes().split(|byte| *byte == b';');
        parts.next().is_some_and(|kind| kind.trim_ascii().eq_ignore_ascii_case(b"application/x-www-form-urlencoded"))
    };
    request.method == http::Method::POST && request.headers.get(CONTENT_TYPE).is_some_and(is_urlencoded)
}

impl Shared {
    pub(super) fn call_from<'a>(
        &self,
        request: &'a RequestHeader,
        visitor: &'a Visitor<'a>,
        origin: Origin,
    ) -> Call<'a> {
        let method = request.method.as_str();
        let visit = Visit {
            method: if is_form(request) { Method::Form } else { head::method(method) },
            host: host(request).unwrap_or_default(),
            target: origin_form(request),
        };
        self.call(visit, method, visitor, origin)
    }

    /// The head of an answer, and its body if one is to be sent. `found` is what the resolver left.
    pub(super) fn render(
        &self,
        request: &RequestHeader,
        origin: Origin,
        answer: Answer,
        found: &[u8],
    ) -> Result<(Box<ResponseHeader>, Option<Bytes>)> {
        let mut response = match request.version {
            Version::HTTP_2 => ResponseHeader::build_no_case(answer.status(), None)?,
            _ => ResponseHeader::build(answer.status(), None)?,
        };
        let body = answer.body(found, &self.workers.pages);
        // HTTP/2 says where a message ends by itself.
        if !body.is_empty() || request.version != Version::HTTP_2 {
            response.insert_header(CONTENT_LENGTH, body.len())?;
        }
        for (name, value) in answer.headers() {
            response.insert_header(*name, http::HeaderValue::from_static(value))?;
        }
        if answer.has_location() {
            response.insert_header(http::header::LOCATION, found)?;
        }
        self.add_hsts(&mut response, origin)?;
        let has_body = !body.is_empty() && head::method(request.method.as_str()) != Method::Head;
        Ok((Box::new(response), has_body.then(|| Bytes::copy_from_slice(body))))
    }

    pub(super) fn add_hsts(&self, response: &mut ResponseHeader, origin: Origin) -> Result<()> {
        let policy = self.hsts_for(response, origin);
        policy.map_or(Ok(()), |policy| response.insert_header(STRICT_TRANSPORT_SECURITY, policy.clone()))
    }

    /// A site's own policy stands.
    pub(super) fn hsts_for(&self, response: &ResponseHeader, origin: Origin) -> Option<&http::HeaderValue> {
        self.hsts.as_ref().filter(|_| origin.is_tls && !response.headers.contains_key(STRICT_TRANSPORT_SECURITY))
    }
}

/// `received` is the request as it came.
pub(super) fn prepare_for_site(
    shared: &Shared,
    request: &mut RequestHeader,
    received: &RequestHeader,
    origin: Origin,
    client: IpAddr,
) -> Result<()> {
    let mut forwarding = Forwarding::new(&shared.trusted, origin.peer, origin.is_tls);
    for (name, value) in &received.headers {
        if !forwarding.keeps(name.as_str(), value.as_bytes()) {
            request.remove_header(name);
        }
    }
    forwarding.finish(client, host(received), |name, value| request.insert_header(name, value))?;
    // HTTP/2 may split what HTTP/1.1 wants in one line.
    if received.version == Version::HTTP_2 && request.headers.contains_key(COOKIE) {
        let lines: Vec<_> = request.headers.get_all(COOKIE).iter().map(|line| line.as_bytes()).collect();
        let cookies = lines.join(&b"; "[..]);
        request.insert_header(COOKIE, cookies)?;
    }
    Ok(())
}
