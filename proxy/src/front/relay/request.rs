//! The site's side of a relay: the connection that a request goes on.

use std::net::SocketAddr;

use pingora::connectors::TransportConnector;
use pingora::protocols::Stream;
use pingora::protocols::http::v1::client::HttpSession;
use pingora::upstreams::peer::HttpPeer;
use pingora::{Error, ErrorType, OrErr, Result};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::front::upstream::Site;

/// A session that has the head of a response, and its server.
pub(super) async fn ask(
    site: &Site,
    connector: &TransportConnector,
    request: &[u8],
) -> Result<(HttpSession, SocketAddr)> {
    let (mut unreachable, mut may_reuse) = (Vec::new(), true);
    let mut failure = None;
    while let Some((server, peer)) = site.choose(&unreachable) {
        if let Some(stream) = may_reuse.then(|| site.pool.take(server)).flatten() {
            match send_request(stream, peer, request).await {
                // The site may have been closing the connection, and a GET can be sent twice.
                Err(error) if error.retry != false.into() => may_reuse = false,
                session => return Ok((session?, server)),
            }
        }
        match Box::pin(connector.new_stream(peer)).await {
            Ok(stream) => return Ok((send_request(stream, peer, request).await?, server)),
            Err(error) => failure = Some(error),
        }
        unreachable.push(server);
    }
    Err(failure.unwrap_or_else(|| Error::new(ErrorType::ConnectNoRoute)))
}

async fn send_request(mut stream: Stream, peer: &HttpPeer, request: &[u8]) -> Result<HttpSession> {
    let sending = async {
        stream.write_all(request).await?;
        stream.flush().await
    };
    let sent = timeout(peer.options.write_timeout.unwrap_or_default(), sending).await;
    sent.or_err(ErrorType::WriteTimedout, "sending a request")?.map_err(|cause| {
        let mut error = Error::because(ErrorType::WriteError, "sending a request", cause);
        error.set_retry(true);
        error
    })?;
    let mut session = HttpSession::new(stream);
    session.read_timeout = peer.options.read_timeout;
    session.read_response().await?;
    Ok(session)
}
