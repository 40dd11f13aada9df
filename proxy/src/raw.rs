//! All of Shortstop's `unsafe`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::fd::{AsRawFd, BorrowedFd};

use io_uring::types::Fd;
use io_uring::{IoUring, opcode};
use memmap2::Mmap;
use rustix::net::SendFlags;
use shortstop_model::segment::Segment;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub type MappedSegment = Segment<Mmap>;

/// Maps a segment and reads its header.
pub fn open_segment(file: &File) -> anyhow::Result<MappedSegment> {
    // SAFETY: a mapping is sound while its file does not change. Segments are written whole before they are mapped and
    // are replaced by renaming, never in place, and the data directory is private to the proxy that has locked it.
    let mapping = unsafe { Mmap::map(file)? };
    Ok(Segment::open(mapping)?)
}

/// Appends a target from `segment` to `out`. FSST's only safe decoder allocates, which a redirect must not.
#[inline]
pub(crate) fn expand_target(segment: &MappedSegment, compressed: &[u8], out: &mut Vec<u8>) {
    let decompressor = segment.decompressor();
    out.reserve(decompressor.max_decompression_capacity(compressed));
    let written = decompressor.decompress_into(compressed, out.spare_capacity_mut());
    // SAFETY: the decoder has initialised the first `written` bytes of the spare capacity.
    unsafe { out.set_len(out.len() + written) };
}

/// Asks the processor to start loading the memory at `address`, which need not be mapped any more.
#[inline]
pub(crate) fn prefetch(_address: usize) {
    // SAFETY: every x86-64 processor has this instruction, and it neither faults nor changes anything.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(_address));
    }
}

/// Tokio's own listener would register each accepted socket with the accepting thread, and not the one that serves it.
pub(crate) fn watch_listener(listener: TcpListener) -> std::io::Result<AsyncFd<TcpListener>> {
    // SAFETY: a `TcpListener` owns its descriptor, and keeps it open and unchanged until it is dropped.
    Ok(unsafe { AsyncFd::register_with_interest(listener, Interest::READABLE) }?)
}

pub(crate) enum Transfer<'a> {
    In(BorrowedFd<'a>, &'a mut [u8]),
    Out(BorrowedFd<'a>, &'a [u8]),
}

/// Reads or writes up to `N` sockets in one system call. Where the kernel or a sandbox bars io_uring, it moves nothing.
pub(crate) struct Ring<const N: usize>(Option<IoUring>);

impl<const N: usize> Ring<N> {
    pub(crate) fn new() -> Self {
        // Kernels older than this feature lack the operations.
        let is_recent = |ring: &IoUring| ring.params().is_feature_fast_poll();
        let ring =
            IoUring::new(N as u32).and_then(|ring| Some(ring).filter(is_recent).ok_or(ErrorKind::Unsupported.into()));
        Self(
            ring.inspect_err(|error| tracing::info!(%error, "no io_uring: busy connections will cost a little more"))
                .ok(),
        )
    }

    /// Returns the bytes that each moved. Zero may mean anything: not tried, blocked, ended or failed.
    pub(crate) fn transfer<'a>(
        &mut self,
        transfers: impl ExactSizeIterator<Item = Option<Transfer<'a>>>,
    ) -> [usize; N] {
        let mut moved = [0; N];
        // A lone transfer is cheaper as a plain call.
        let Some(mut ring) = self.0.take_if(|_| transfers.len() > 1) else { return moved };
        let without_waiting = SendFlags::DONTWAIT.bits().cast_signed();
        let (mut queue, mut outstanding) = (ring.submission(), 0);
        for (number, transfer) in (0..N as u64).zip(transfers) {
            let entry = match transfer {
                Some(Transfer::In(socket, buffer)) => {
                    let (socket, length) = (Fd(socket.as_raw_fd()), buffer.len() as u32);
                    opcode::Recv::new(socket, buffer.as_mut_ptr(), length).flags(without_waiting).build()
                }
                Some(Transfer::Out(socket, bytes)) => {
                    let (socket, length) = (Fd(socket.as_raw_fd()), bytes.len() as u32);
                    opcode::Send::new(socket, bytes.as_ptr(), length).flags(without_waiting).build()
                }
                None => continue,
            };
            // SAFETY: the socket and the bytes are borrowed for the whole of this call, and the kernel is done with an
            // entry that may not wait by the time it returns from taking it. An error or a panic drops the ring, and
            // with it every entry that the kernel has not taken.
            outstanding += usize::from(unsafe { queue.push(&entry.user_data(number)) }.is_ok());
        }
        drop(queue);
        while outstanding > 0 {
            let outcome = ring.submit_and_wait(outstanding);
            for done in ring.completion() {
                moved[done.user_data() as usize] = done.result().try_into().unwrap_or(0);
                outstanding -= 1;
            }
            if let Some(error) = outcome.err().filter(|error| error.kind() != ErrorKind::Interrupted) {
                tracing::warn!(%error, "io_uring has failed: busy connections will cost a little more");
                return moved;
            }
        }
        self.0 = Some(ring);
        moved
    }
}

/// Connections make up for whatever the ring leaves undone, so no test through a server would notice it doing nothing.
#[test]
fn a_ring_moves_what_it_can_without_waiting_and_a_barred_one_moves_nothing() -> std::io::Result<()> {
    use std::os::fd::AsFd;

    let (near, far) = std::os::unix::net::UnixStream::pair()?;
    let (mut ring, mut buffer) = (Ring::<4>::new(), [0; 8]);
    let length = if IoUring::new(4).is_ok() { 5 } else { 0 };
    let transfers = [Some(Transfer::In(near.as_fd(), &mut buffer)), None, Some(Transfer::Out(near.as_fd(), b"hello"))];
    assert_eq!(ring.transfer(transfers.into_iter()), [0, 0, length, 0]);
    assert_eq!(ring.transfer([None, Some(Transfer::In(far.as_fd(), &mut buffer))].into_iter()), [0, length, 0, 0]);
    assert_eq!(buffer[..length], b"hello"[..length]);
    Ok(())
}
