//! `/v1/imports`.

use std::sync::Arc;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;
use jiff::tz::TimeZone;
use serde::Deserialize;
use shortstop_import::{DateOrder, Format, Options};
use utoipa::IntoParams;

use super::App;
use super::auth::{Allowed, WRITE_LINKS};
use super::input::Query;
use super::share::Share;
use crate::error::{Error, Kind, Result};
use crate::imports::{Import, Report};
use crate::limits::Ticket;

const MAX_FILE_BYTES: usize = 16 << 20;
/// Leaves room in an error for the cause.
const MAX_NAME_CHARACTERS: usize = 100;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct ImportQuery {
    /// Says what would happen, and writes nothing.
    dry_run: Option<bool>,
    /// Puts every link on this domain, whatever host its row names.
    domain: Option<String>,
    /// What errors call the file. The layout is told from the content.
    filename: Option<String>,
    /// FIELD=COLUMN, by the column's name or number, with commas between several. FIELD= leaves a field out.
    map: Option<String>,
    /// The zone of times that name none; UTC by default.
    tz: Option<String>,
    /// How to read a date such as 01/02/2030.
    #[param(value_type = Option<String>, pattern = "^(dmy|mdy|ymd)$")]
    date_order: Option<DateOrder>,
    /// Such as windows-1252. By default UTF-8, or what a byte-order mark says.
    encoding: Option<String>,
    /// By default it is told from the first lines.
    #[param(value_type = Option<String>, pattern = "^(csv|jsonl|nginx|cloudflare|urls)$")]
    format: Option<Format>,
}

fn parse<T, E: std::fmt::Display>(field: &str, text: &str, read: fn(&str) -> Result<T, E>) -> Result<T> {
    read(text).map_err(|reason| Error::invalid(field, format_args!("is not valid: {reason}")))
}

impl ImportQuery {
    fn options(&self) -> Result<Options> {
        let pairs = self.map.iter().flat_map(|map| map.split(','));
        let tz = self.tz.as_deref().map(|name| parse("tz", name, shortstop_import::zone)).transpose()?;
        Ok(Options {
            domain: self.domain.as_deref().map(|host| parse("domain", host, shortstop_import::host)).transpose()?,
            map: pairs.map(|pair| parse("map", pair, shortstop_import::mapping)).collect::<Result<_>>()?,
            tz: tz.unwrap_or(TimeZone::UTC),
            date_order: self.date_order,
            encoding: self
                .encoding
                .as_deref()
                .map(|name| parse("encoding", name, shortstop_import::encoding))
                .transpose()?,
            format: self.format,
            check_offline: false,
            keep_cells: false,
        })
    }
}

/// Import a file of links, of up to 16 MiB
#[utoipa::path(post, path = "/v1/imports", tag = "bulk", params(ImportQuery),
    request_body(content = String, content_type = "text/plain", description = "CSV, JSON Lines, an nginx map or a list of URLs"),
    responses((status = 200, description = "What became of the rows", body = Report)))]
pub(super) async fn import_file(
    State(service): App,
    Allowed(caller): Allowed<WRITE_LINKS>,
    Extension(ticket): Extension<Arc<Ticket>>,
    Query(query): Query<ImportQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response> {
    let mut share = Share::new(&caller);
    // A client that is still sending would miss a refusal, so the type and the options are checked afterwards.
    let file = share.read(body, MAX_FILE_BYTES).await?;
    if headers.get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().to_ascii_lowercase().starts_with(b"multipart/")) {
        let advice = "send the file itself as the body, not a multipart form: curl --data-binary @FILE, not -F";
        return Err(Error::new(Kind::UnsupportedType, advice));
    }
    let name = query.filename.as_deref().filter(|name| !name.is_empty()).unwrap_or("the file");
    let import = Import {
        file: file.into(),
        name: name.chars().take(MAX_NAME_CHARACTERS).collect(),
        options: query.options()?,
        dry_run: query.dry_run.unwrap_or_default(),
    };
    let report = service.import(&caller, &ticket, &import).await?;
    share.respond(|| report)
}
