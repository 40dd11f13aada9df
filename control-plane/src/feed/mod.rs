//! The control plane's side of the feed: changes, segments and look-ups for proxies, and clicks from them.

mod building;
mod followers;
mod mirror;
mod poll;
mod reading;
mod rewind;
mod segments;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::header::CONTENT_LENGTH;
use axum::response::IntoResponse;
use axum::routing::post;
use serde::de::DeserializeOwned;
use shortstop_model::clicks::CLICKS_PATH;
use shortstop_model::feed::{
    LOOKUP_PATH, Lookup, LookupReply, MAX_MESSAGE_BYTES, POLL_PATH, SEGMENT_PATH, SegmentRequest, USE_PATH,
};
use shortstop_model::frame::{self, Versioned};
use tokio::io::AsyncReadExt;
use tokio_util::io::ReaderStream;

pub(crate) use self::followers::Followers;
pub(crate) use self::segments::Segments;
use crate::Service;
use crate::api::read_body;
use crate::error::{Error, Kind, Result};
use crate::store::Pool;

const DOWNLOAD_CHUNK_BYTES: usize = 256 << 10;
/// Of all but clicks.
const MAX_REQUEST_BYTES: usize = 2 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) fn router() -> Router<Arc<Service>> {
    Router::new()
        .route(POLL_PATH, post(poll))
        .route(SEGMENT_PATH, post(segment))
        .route(LOOKUP_PATH, post(look_up))
        .route(USE_PATH, post(use_click))
        .route(CLICKS_PATH, post(clicks))
}

async fn decode<T: Versioned + DeserializeOwned>(body: Body) -> Result<T> {
    let body = read_body(body, MAX_REQUEST_BYTES, BODY_TIMEOUT, |_| Ok(())).await?;
    frame::decode(&body).map_err(|error| Error::new(Kind::Malformed, error))
}

async fn poll(State(service): State<Arc<Service>>, body: Body) -> Result<Vec<u8>> {
    Ok(frame::encode(&service.answer_poll(decode(body).await?).await?))
}

async fn segment(State(service): State<Arc<Service>>, body: Body) -> Result<impl IntoResponse> {
    let request: SegmentRequest = decode(body).await?;
    let (file, length) = service.open_segment(request).await?;
    Ok((
        [(CONTENT_LENGTH, length)],
        Body::from_stream(ReaderStream::with_capacity(file.take(length), DOWNLOAD_CHUNK_BYTES)),
    ))
}

async fn look_up(State(service): State<Arc<Service>>, body: Body) -> Result<Vec<u8>> {
    let lookup: Lookup = decode(body).await?;
    let (identity, partition) = (service.store.catalog().identity, service.store.partition_of(lookup.key()));
    service.metrics.feed_lookups.inc();
    let read = service
        .store
        .read(Pool::Api, partition.into(), move |view| Ok((view.head(partition)?, view.encoded_record(lookup.key())?)));
    let (as_of, record) = read.await?;
    Ok(frame::encode(&LookupReply { identity, record: record.map(Bytes::from), as_of }))
}

async fn use_click(State(service): State<Arc<Service>>, body: Body) -> Result<Vec<u8>> {
    Ok(frame::encode(&service.use_click(decode(body).await?).await?))
}

async fn clicks(State(service): State<Arc<Service>>, body: Body) -> Result<()> {
    let frames = read_body(body, MAX_MESSAGE_BYTES, BODY_TIMEOUT, |_| Ok(())).await?;
    service.count_frames(&frames).await
}
