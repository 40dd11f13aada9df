//! A client's connection, in plain text or TLS, which a task and the express can each drive.

use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use rustix::net::SendFlags;
use tokio::io::{AsyncBufRead, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::timeout;
use tokio_rustls::server::TlsStream;

use super::conversation::Written;
use super::socket::Socket;

/// A client that has stopped reading would hold up the last bytes for ever.
pub(super) const CLOSING_TIMEOUT: Duration = Duration::from_secs(10);
const LINGER: Duration = Duration::from_secs(1);
const MAX_LINGER_BYTES: u64 = 4 << 20;

/// Where a connection comes from.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    /// The socket's peer, or whom a PROXY header names.
    pub(super) peer: IpAddr,
    pub(super) is_tls: bool,
}

#[derive(Debug)]
pub(super) enum Channel {
    Plain(Socket),
    Tls(Box<TlsStream<Socket>>),
}

impl Channel {
    pub(super) fn socket(&mut self) -> &mut Socket {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(stream) => stream.get_mut().0,
        }
    }

    /// The express's socket, if bytes pass through it as they are.
    #[inline]
    pub(super) fn plain(&self) -> Option<BorrowedFd<'_>> {
        if let Self::Plain(Socket::Bare { socket, .. }) = self { Some(socket.as_fd()) } else { None }
    }

    /// TLS accepts bytes that the socket has no room for yet.
    #[inline]
    pub(super) fn needs_flush(&self) -> bool {
        matches!(self, Self::Tls(stream) if stream.get_ref().1.wants_write())
    }

    /// Whether TLS holds input that has left the socket, and so will cause no event.
    #[inline]
    pub(super) fn holds_input(&self) -> bool {
        matches!(self, Self::Tls(stream) if !stream.get_ref().1.wants_read())
    }

    /// What has come, and whether that is all of it. `None` if the connection has ended.
    #[inline]
    pub(super) fn read_now(&mut self, buffer: &mut [u8]) -> Option<(usize, bool)> {
        let mut buffer = ReadBuf::new(buffer);
        loop {
            let before = buffer.filled().len();
            match Pin::new(&mut *self).poll_read(&mut Context::from_waker(Waker::noop()), &mut buffer) {
                Poll::Ready(Ok(())) if buffer.filled().len() > before => {}
                Poll::Ready(_) => return (before > 0).then_some((before, false)),
                Poll::Pending => return Some((before, true)),
            }
            let holds_input = self.holds_input();
            if !holds_input || buffer.remaining() == 0 {
                let is_drained = matches!(self.socket(), Socket::Bare { is_drained: true, .. });
                return Some((buffer.filled().len(), is_drained && !holds_input));
            }
        }
    }

    #[inline]
    pub(super) fn write_now(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Written {
        match Pin::new(self).poll_write(cx, bytes) {
            Poll::Ready(written) => written.map_or(Written::Failed, Written::Bytes),
            Poll::Pending => Written::WouldBlock,
        }
    }

    /// The kernel holds these bytes for the close that must follow at once, and sends both in one packet.
    pub(super) fn write_last(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Written {
        match self {
            Self::Plain(Socket::Watched(socket)) => match rustix::net::send(&*socket, bytes, SendFlags::MORE) {
                Ok(written) => Written::Bytes(written),
                Err(_) => self.write_now(cx, bytes),
            },
            _ => self.write_now(cx, bytes),
        }
    }

    /// Ready once the client has hung up with nothing left unread. It consumes nothing.
    pub(super) fn poll_hang_up(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let waiting = match self {
            Self::Plain(Socket::Watched(socket)) => socket.poll_peek(cx, &mut ReadBuf::new(&mut [0]))?,
            Self::Plain(_) => Poll::Pending,
            Self::Tls(stream) => Pin::new(&mut **stream).poll_fill_buf(cx)?.map(<[u8]>::len),
        };
        if waiting == Poll::Ready(0) { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    /// Closing with input unread resets the connection, which can destroy the answer before the client has read it.
    pub(super) async fn linger(&mut self) {
        // The connection closes whatever comes of these.
        if let Ok(Ok(())) = timeout(CLOSING_TIMEOUT, self.shutdown()).await {
            let _ = timeout(LINGER, tokio::io::copy(&mut self.take(MAX_LINGER_BYTES), &mut tokio::io::sink())).await;
        }
    }

    /// Tells a TLS client that nothing was cut off, if that takes no waiting.
    pub(super) fn close(self) {
        if let Self::Tls(mut stream) = self {
            stream.get_mut().1.send_close_notify();
            let _ = Pin::new(&mut *stream).poll_flush(&mut Context::from_waker(Waker::noop()));
        }
    }
}

macro_rules! either_way {
    ($channel:ident.$method:ident($($argument:expr),*)) => {
        match $channel.get_mut() {
            Channel::Plain(socket) => Pin::new(socket).$method($($argument),*),
            Channel::Tls(stream) => Pin::new(&mut **stream).$method($($argument),*),
        }
    };
}

impl AsyncRead for Channel {
    #[inline]
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        either_way!(self.poll_read(cx, buffer))
    }
}

impl AsyncWrite for Channel {
    #[inline]
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        either_way!(self.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        pieces: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        either_way!(self.poll_write_vectored(cx, pieces))
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either_way!(self.poll_flush(cx))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        either_way!(self.poll_shutdown(cx))
    }
}
