//! Says where a made-up visit would go, by the same code as a proxy.

use std::net::{IpAddr, Ipv4Addr};

use axum::Json;
use axum::extract::State;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use shortstop_model::agent::{Device, System};
use shortstop_model::smart::{Smart, View, Visitor};
use shortstop_model::target::{append_path, append_query, is_forwardable};
use shortstop_model::time::Millis;
use utoipa::ToSchema;

use super::App;
use super::auth::{Allowed, READ_LINKS};
use super::input::{Code, JsonBody, OnDomain};
use crate::error::{Error, Kind, Result};
use crate::links::{Country, Link, LinkName, LinkState, RuleFields, Rules};
use crate::time::Time;

/// With all that is not ASCII, what no browser would send as it is.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'<').add(b'>');

/// What is left out is unknown, and meets no condition.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Visit {
    user_agent: Option<String>,
    /// This and the next override what user_agent gives.
    device: Option<Device>,
    os: Option<System>,
    #[schema(value_type = Option<String>, example = "DE")]
    country: Option<Country>,
    accept_language: Option<String>,
    #[schema(example = "utm_source=mail")]
    query: Option<String>,
    /// What follows the code, for a link with forward_path.
    path: Option<String>,
    /// Now by default.
    at: Option<Time>,
    /// With user_agent, it picks the variant of a split. It does not give the country.
    #[schema(value_type = Option<String>, example = "192.0.2.1")]
    address: Option<IpAddr>,
    /// Tried in place of the link's own, and not saved.
    #[schema(value_type = Option<Vec<RuleFields>>, max_items = 20)]
    rules: Option<Rules>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Match {
    /// From zero. Null if no rule matches.
    rule: Option<usize>,
    /// The rule's.
    name: Option<String>,
    variant: Option<String>,
    /// With any forwarded path and query.
    long_url: String,
    device: Option<Device>,
    os: Option<System>,
    /// At the time of the visit. Only an active link redirects.
    state: LinkState,
}

/// Say which rule a visit would match, without counting or using a click
#[utoipa::path(post, path = "/v1/links/{code}/match", tag = "links", params(Code, OnDomain), request_body = Visit,
    responses((status = 200, description = "Where the visit would go", body = Match)))]
pub(super) async fn match_link(
    State(service): App,
    Allowed(caller): Allowed<READ_LINKS>,
    name: LinkName,
    JsonBody(mut visit): JsonBody<Visit>,
) -> Result<Json<Match>> {
    let mut link = service.link(&caller, name).await?;
    if let Some(rules) = visit.rules.take() {
        link = service.with_rules(link, rules)?;
    }
    follow(&link, &visit).map(Json)
}

fn follow(link: &Link, visit: &Visit) -> Result<Match> {
    let (rest, query) = (as_sent(visit.path.as_deref(), '/'), as_sent(visit.query.as_deref(), '?'));
    check_rest(link, &rest)?;
    let user_agent = visit.user_agent.as_deref().unwrap_or_default();
    let visitor = Visitor {
        address: visit.address.map_or(Ipv4Addr::UNSPECIFIED.into(), |address| address.to_canonical()),
        user_agent: user_agent.as_bytes(),
        device: visit.device.or_else(|| Device::of(user_agent)),
        system: visit.os.or_else(|| System::of(user_agent)),
        accept_language: visit.accept_language.as_deref().unwrap_or_default().as_bytes(),
        query: query.as_bytes(),
        now: visit.at.map_or_else(Millis::now, Millis::from),
    };
    let encoded = link.settings().map(Smart::encode).unwrap_or_default();
    let view = View::read(&encoded).map_err(|error| Error::new(Kind::Unavailable, error))?;
    let choice = view.choose(link.key(), &visitor, || visit.country.map(|country| country.0));
    let mut location = choice.map_or(link.long_url.as_bytes(), |choice| choice.target).to_vec();
    if !rest.is_empty() {
        append_path(&mut location, rest.as_bytes());
    }
    if link.forward_query && !query.is_empty() {
        append_query(&mut location, query.as_bytes());
    }
    let text = |bytes: &[u8]| (!bytes.is_empty()).then(|| String::from_utf8_lossy(bytes).into_owned());
    Ok(Match {
        rule: choice.map(|choice| choice.rule),
        name: choice.and_then(|choice| text(choice.name)),
        variant: choice.and_then(|choice| text(choice.variant)),
        long_url: text(&location).unwrap_or_default(),
        device: visitor.device,
        os: visitor.system,
        state: link.state(visitor.now),
    })
}

/// Part of a URL, which may be given with the `mark` that starts it or without.
fn as_sent(part: Option<&str>, mark: char) -> String {
    let part = part.unwrap_or_default();
    utf8_percent_encode(part.strip_prefix(mark).unwrap_or(part), ESCAPED).to_string()
}

fn check_rest(link: &Link, rest: &str) -> Result<()> {
    if rest.contains('?') {
        Err(Error::invalid("path", "must not contain '?'; give the query as query"))
    } else if !rest.is_empty() && !link.forwards_path() {
        Err(Error::invalid("path", "would not reach this link, which lacks forward_path"))
    } else if !is_forwardable(rest.as_bytes()) {
        Err(Error::invalid("path", "has a part that is '.' or '..', so a visitor would get 404"))
    } else {
        Ok(())
    }
}
