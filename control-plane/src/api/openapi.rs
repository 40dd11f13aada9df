//! `/openapi.json` and the reference page, with what every call has in common added once.

use axum::Router;
use axum::http::header::CONTENT_SECURITY_POLICY;
use axum::middleware::map_response;
use axum::response::Response;
use utoipa::OpenApi as _;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, RefOr, ResponseBuilder};
use utoipa_swagger_ui::{Config, SwaggerUi};

use super::problem::Problem;
use crate::links::{Facet, LinkState};
use crate::stats::{Format, Interval, Window};

/// The page shares its origin with the dashboard, which keeps a key there.
const POLICY: &str = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; base-uri 'none'; \
                      frame-ancestors 'none'";
const ERRORS: [(&str, &str); 3] = [
    (
        "4XX",
        "Refused, and nothing changed: 401 no or bad key, 403 out of scope, 404 absent, 409 taken, 412 changed, 413 too large, 415 multipart, 422 invalid",
    ),
    ("429", "Over a rate limit, and nothing changed. Try again after Retry-After"),
    ("503", "Try again after Retry-After"),
];

#[derive(utoipa::OpenApi)]
#[openapi(
    info(title = "Shortstop", description = "Manage short links and read their statistics."),
    components(schemas(Problem, LinkState, Format, Interval, Window)),
    security(("key" = []))
)]
struct Outline;

pub(super) fn outline() -> OpenApi {
    Outline::openapi()
}

pub(super) fn reference<S: Clone + Send + Sync + 'static>(mut document: OpenApi) -> Router<S> {
    document.info.license = None;
    document
        .components
        .get_or_insert_default()
        .add_security_scheme("key", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    // It shares its query with the wider reports, and refuses these.
    let link_stats = document.paths.paths.get_mut("/v1/links/{code}/stats");
    if let Some(parameters) = link_stats.and_then(|path| path.get.as_mut()?.parameters.as_mut()) {
        let facets = [Facet::Group, Facet::Tag, Facet::Owner].map(Facet::name);
        parameters.retain(|parameter| !matches!(parameter, RefOr::T(it) if facets.contains(&it.name.as_str())));
    }
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.patch, &mut path.delete].into_iter().flatten() {
            for (status, meaning) in ERRORS {
                let problem = Content::new(Some(Ref::from_schema_name("Problem")));
                let response = ResponseBuilder::new().description(meaning).content("application/problem+json", problem);
                operation.responses.responses.insert(status.to_owned(), response.into());
            }
        }
    }
    // The page would otherwise send the document's address to an outside validator.
    let page = SwaggerUi::new("/docs").url("/openapi.json", document).config(Config::default().validator_url("none"));
    Router::from(page).layer(map_response(async |response: Response| ([(CONTENT_SECURITY_POLICY, POLICY)], response)))
}
