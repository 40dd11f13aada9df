//! Reading bodies, queries and paths, with errors that name the field at fault.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use axum::http::Uri;
use axum::http::request::Parts;
use futures_util::StreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::error::Category;
use utoipa::IntoParams;

use super::auth::{ANY_KEY, Allowed};
use super::strict::Strict;
use crate::Service;
use crate::error::{Error, Kind, Result};
use crate::keys::ApiKey;
use crate::links::LinkName;

const MAX_BODY_BYTES: usize = 256 << 10;
const DEFAULT_PAGE_SIZE: u32 = 100;
const MAX_PAGE_SIZE: u32 = 1000;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// A JSON object, whatever its `Content-Type` says: `curl -d` calls it a form.
pub(super) struct JsonBody<T>(pub(super) T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = Error;

    async fn from_request(request: Request, _: &S) -> Result<Self> {
        parse_object(&read_small_body(request.into_body()).await?).map(Self)
    }
}

pub(super) async fn read_small_body(body: Body) -> Result<Vec<u8>> {
    read_body(body, MAX_BODY_BYTES, BODY_TIMEOUT, |_| Ok(())).await
}

/// `admit` is asked about each piece as it arrives.
pub(crate) async fn read_body(
    body: Body,
    limit: usize,
    patience: Duration,
    mut admit: impl FnMut(usize) -> Result<()>,
) -> Result<Vec<u8>> {
    let within_limit = |bytes: u64| match bytes <= limit as u64 {
        true => Ok(()),
        false => Err(Error::new(Kind::TooLarge, format_args!("the body is over the limit of {limit} bytes"))),
    };
    within_limit(body.size_hint().lower())?;
    let read = async {
        let (mut pieces, mut whole) = (body.into_data_stream(), Vec::new());
        while let Some(piece) = pieces.next().await {
            let piece = piece.map_err(|_| Error::new(Kind::Malformed, "the body was cut short"))?;
            within_limit((whole.len() + piece.len()) as u64).and_then(|()| admit(piece.len()))?;
            whole.extend_from_slice(&piece);
        }
        Ok(whole)
    };
    tokio::time::timeout(patience, read)
        .await
        .map_err(|_| Error::new(Kind::Timeout, "the body took too long to arrive"))?
}

pub(crate) fn parse_object<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    if !json.trim_ascii_start().starts_with(b"{") {
        let is_json = serde_json::from_slice::<serde::de::IgnoredAny>(json).is_ok();
        return Err(Error::new(if is_json { Kind::Invalid } else { Kind::Malformed }, "expected a JSON object"));
    }
    serde_json::from_slice::<Strict<T>>(json).map(|parsed| parsed.0).map_err(|error| {
        // Tracking the path is slow, so it waits for a failure.
        match (
            error.classify(),
            serde_path_to_error::deserialize::<_, Strict<T>>(&mut serde_json::Deserializer::from_slice(json)),
        ) {
            (Category::Data, Err(tracked)) => field_error(&tracked),
            _ => Error::new(Kind::Malformed, format_args!("the body is not valid JSON: {error}")),
        }
    })
}

fn field_error(error: &serde_path_to_error::Error<impl std::fmt::Display>) -> Error {
    let message = error.inner().to_string();
    let reason = message.rsplit_once(" at line ").map_or(&*message, |(reason, _)| reason);
    // Serde places a missing or repeated field at the object around it, and names it only in its message.
    let named =
        ["missing field `", "duplicate field `"].iter().find_map(|start| reason.strip_prefix(start)?.strip_suffix('`'));
    let field = match (error.path().iter().next(), named) {
        (None, Some(name)) => name.to_owned(),
        (Some(_), Some(name)) => format!("{}.{name}", error.path()),
        (_, None) => error.path().to_string(),
    };
    Error::invalid(&field, format_args!("is not valid: {}", in_json_terms(reason)))
}

/// Serde names Rust's types, which mean nothing to a caller.
fn in_json_terms(reason: &str) -> String {
    let Some((found, expected)) = reason.rsplit_once(", expected ") else { return reason.to_owned() };
    let found = match found {
        "invalid type: sequence" => "invalid type: array",
        "invalid type: map" => "invalid type: object",
        other => other,
    };
    let expected = match expected {
        "u16" => "a whole number from 0 to 65535",
        "u32" => "a whole number from 0 to 4294967295",
        "u64" | "usize" => "a whole number that is not negative",
        "f64" => "a number",
        "a sequence" => "an array",
        other if other == "a map" || other.starts_with("struct ") => "an object",
        other => other,
    };
    format!("{found}, expected {expected}")
}

pub(super) struct Query<T>(pub(super) T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parse_pairs(&parts.uri, |_| true).map(Self)
    }
}

/// Parses those of the query's parameters whose names are `wanted`.
pub(super) fn parse_pairs<T: DeserializeOwned>(uri: &Uri, wanted: impl Fn(&str) -> bool) -> Result<T> {
    let pairs =
        uri.query().unwrap_or_default().split('&').filter(|pair| wanted(pair.split('=').next().unwrap_or_default()));
    let query = pairs.collect::<Vec<_>>().join("&");
    let pairs = serde_urlencoded::Deserializer::new(url::form_urlencoded::parse(query.as_bytes()));
    serde_path_to_error::deserialize(pairs).map_err(|error| field_error(&error))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct Paging {
    /// The next_cursor of the page before.
    #[param(min_length = 1)]
    pub(super) cursor: Option<String>,
    #[param(minimum = 1, maximum = 1000)]
    pub(super) limit: Option<u32>,
}

pub(super) fn page_size(limit: Option<u32>) -> Result<u32> {
    let size = Some(limit.unwrap_or(DEFAULT_PAGE_SIZE)).filter(|size| (1..=MAX_PAGE_SIZE).contains(size));
    size.ok_or_else(|| Error::invalid("limit", format_args!("must be from 1 to {MAX_PAGE_SIZE}")))
}

/// Refuses any other parameter: a misspelt `domain` must not fall back to the default one's link.
#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct OnDomain {
    /// Another domain than the default.
    #[param(min_length = 1)]
    pub(super) domain: Option<String>,
}

/// The one parameter in the path: a link's code, or else a host or an id.
#[derive(IntoParams)]
#[into_params(parameter_in = Path, names("code"))]
pub(super) struct Code(
    /// Percent-encoded, slashes included.
    pub(super) String,
);

impl<S: Send + Sync> FromRequestParts<S> for Code {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        Path::from_request_parts(parts, state)
            .await
            .map(|Path(code)| Self(code))
            .map_err(|_| Error::invalid("code", "is not UTF-8"))
    }
}

impl Code {
    pub(super) fn on(self, caller: &ApiKey, domain: Option<&str>, service: &Service) -> Result<LinkName> {
        Ok(LinkName { domain: service.known_domain(caller, domain)?, code: self.0 })
    }
}

/// From `/{code}` and `?domain=`.
impl FromRequestParts<Arc<Service>> for LinkName {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Result<Self> {
        let Query(OnDomain { domain }) = Query::from_request_parts(parts, service).await?;
        let Allowed::<ANY_KEY>(caller) = Allowed::from_request_parts(parts, service).await?;
        Code::from_request_parts(parts, service).await?.on(&caller, domain.as_deref(), service)
    }
}

#[cfg(test)]
mod tests {
    use super::parse_object;
    use crate::error::Kind;
    use crate::links::NewLink;

    #[test]
    fn a_value_of_the_wrong_type_is_refused_at_any_depth_and_in_the_terms_of_json() {
        for (member, field, ending) in [
            (r#""preview": ["a"]"#, "preview", "array, expected an object"),
            (r#""rules": [[]]"#, "rules[0]", "array, expected an object"),
            (r#""rules": [{"query": ["a", "b"]}]"#, "rules[0].query", "array, expected an object"),
            (r#""rules": [{"device": [1]}]"#, "rules[0].device[0]", "expected a string"),
            (r#""status": "301""#, "status", "expected a whole number from 0 to 65535"),
        ] {
            let body = format!(r#"{{"long_url": "tel:1", {member}}}"#);
            let Err(error) = parse_object::<NewLink>(body.as_bytes()) else { panic!("{member} was accepted") };
            assert_eq!((error.kind, error.field.as_deref()), (Kind::Invalid, Some(field)));
            assert!(error.detail.ends_with(ending), "{error}");
        }
    }
}
