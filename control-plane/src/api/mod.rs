//! The HTTP API. A handler parses, calls one operation and formats.

mod admission;
mod auth;
mod bulk;
mod domains;
mod dry_run;
mod held_entries;
mod imports;
mod input;
mod keys;
mod link_body;
mod links;
mod lists;
mod openapi;
mod problem;
mod qr;
mod report_csv;
mod share;
mod stats;
mod strict;
mod system;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::middleware::from_fn_with_state;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

pub(crate) use self::input::{parse_object, read_body};
pub(crate) use self::link_body::LinkBody;
use crate::error::{Error, Kind};
use crate::{Service, dashboard, feed};

type App = State<Arc<Service>>;

pub(crate) fn router(service: Arc<Service>, feed_token: Option<&str>) -> Router {
    let (management, document) = OpenApiRouter::with_openapi(openapi::outline())
        .routes(routes!(links::create_link, lists::list_links))
        .routes(routes!(links::read_link, links::edit_link, links::delete_link))
        .routes(routes!(dry_run::match_link))
        .routes(routes!(qr::link_qr))
        .routes(routes!(links::restore_link))
        .routes(routes!(links::purge_link))
        .routes(routes!(links::ban_link, links::unban_link))
        .routes(routes!(held_entries::list_held_entries))
        .routes(routes!(held_entries::approve_entry))
        .routes(routes!(held_entries::dismiss_entry))
        .routes(routes!(bulk::create_links))
        .routes(routes!(bulk::edit_links))
        .routes(routes!(bulk::delete_links))
        .routes(routes!(bulk::restore_links))
        .routes(routes!(bulk::purge_links))
        .routes(routes!(imports::import_file))
        .routes(routes!(lists::list_tags))
        .routes(routes!(lists::list_groups))
        .routes(routes!(lists::list_owners))
        .routes(routes!(stats::link_stats))
        .routes(routes!(stats::scope_stats))
        .routes(routes!(stats::top))
        .routes(routes!(stats::dead_letters))
        .routes(routes!(stats::replay_dead_letters))
        .routes(routes!(domains::list_domains, domains::add_domain))
        .routes(routes!(domains::read_domain, domains::edit_domain, domains::remove_domain))
        .routes(routes!(keys::read_own_key))
        .routes(routes!(keys::list_keys, keys::add_key))
        .routes(routes!(keys::edit_key, keys::revoke_key))
        .routes(routes!(system::audit))
        .routes(routes!(system::status))
        .routes(routes!(system::rebuild_snapshots))
        .split_for_parts();
    let feed_token = feed_token.map(|token| crate::keys::hash(token.as_bytes()));
    management
        .route_layer(from_fn_with_state((service.clone(), feed_token), admission::admit))
        .merge(feed::router().route_layer(from_fn_with_state(feed_token, auth::require_feed_token)))
        .merge(openapi::reference(document))
        .merge(dashboard::router())
        .fallback(async || Error::new(Kind::Absent, "there is no such API call; a slash in a code is written %2F"))
        .method_not_allowed_fallback(async || Error::new(Kind::MethodNotAllowed, "this path does not take that method"))
        .with_state(service)
}
