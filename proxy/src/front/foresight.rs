//! Makes the trips to memory of many look-ups at once. One by one, in a large table, they cost more than all the rest
//! of a redirect.
//!
//! This only guesses at what a request asks for. A wrong guess wastes a little time and changes no answer.

use memchr::{memchr, memchr2, memmem};
use shortstop_model::key::{Key, KeyHash};
use shortstop_model::segment::Extent;

use crate::raw::{MappedSegment, prefetch};
use crate::replica::{Replica, Table};

const MAX_GUESSES: usize = 512;
/// A read up to this size is taken for one request.
const SINGLE_REQUEST_BYTES: usize = 1536;
const LINE_BYTES: usize = 64;
/// Enough for a bucket of links with rules. The processor follows a longer one by itself.
const MAX_LINES_PER_READ: usize = 20;

pub(super) struct Foresight {
    guesses: Vec<KeyHash>,
    addresses: Vec<usize>,
    end_of_head: memmem::Finder<'static>,
}

impl Foresight {
    pub(super) fn new() -> Self {
        Self {
            guesses: Vec::with_capacity(MAX_GUESSES),
            addresses: Vec::with_capacity(MAX_GUESSES * (MAX_LINES_PER_READ + 1)),
            end_of_head: memmem::Finder::new(b"\r\n\r\n"),
        }
    }

    /// Takes what each of several connections has sent.
    pub(super) fn fetch<'a>(&mut self, replica: &Replica, reads: impl Iterator<Item = &'a [u8]>) {
        let table = replica.table();
        let Some(table) = table.as_deref() else { return };
        for read in reads {
            self.guesses.extend(guess(table, read));
            if read.len() > SINGLE_REQUEST_BYTES {
                let later = self.end_of_head.find_iter(read).map(|end| &read[end + self.end_of_head.needle().len()..]);
                self.guesses.extend(
                    later
                        .take(MAX_GUESSES.saturating_sub(self.guesses.len()))
                        .filter_map(|request| guess(table, request)),
                );
            }
        }
        self.fetch_guesses(table);
    }

    /// Takes the host and the target of each of several requests.
    pub(super) fn fetch_parsed<'a>(&mut self, replica: &Replica, requests: impl Iterator<Item = (&'a [u8], &'a [u8])>) {
        let table = replica.table();
        let Some(table) = table.as_deref() else { return };
        self.guesses.extend(requests.take(MAX_GUESSES).filter_map(|(host, target)| {
            digest(table, host, target.strip_prefix(b"/")?.split(|byte| *byte == b'?').next()?)
        }));
        self.fetch_guesses(table);
    }

    fn fetch_guesses(&mut self, table: &Table) {
        // A lone look-up has no other to share its wait with.
        if self.guesses.len() > 1 {
            self.fetch_each(table, |segment, hash, addresses| {
                addresses.extend(segment.first_reads(hash).map(|bytes| bytes.as_ptr().addr()));
            });
            self.fetch_each(table, |segment, hash, addresses| {
                let Some(bucket) = segment.second_read(hash).map(<[u8]>::as_ptr_range) else { return };
                let lines = (bucket.start.addr() / LINE_BYTES * LINE_BYTES..bucket.end.addr()).step_by(LINE_BYTES);
                addresses.extend(lines.take(MAX_LINES_PER_READ));
            });
        }
        self.guesses.clear();
    }

    /// The processor overlaps its walks of the page table only if nothing comes between the prefetches.
    fn fetch_each(&mut self, table: &Table, add_addresses: impl Fn(&MappedSegment, KeyHash, &mut Vec<usize>)) {
        for hash in &self.guesses {
            if let Some(segment) = &table.slot(*hash).partition().segment
                && segment.extent() == Extent::Whole
            {
                add_addresses(segment, *hash, &mut self.addresses);
            }
        }
        self.addresses.drain(..).for_each(prefetch);
    }
}

/// Browsers send the host first.
#[inline]
fn guess(table: &Table, request: &[u8]) -> Option<KeyHash> {
    let path = request.strip_prefix(b"GET /")?;
    let (code, rest) = path.split_at(memchr2(b' ', b'?', path)?);
    let host = rest.get(memchr(b'\n', rest)? + "\nHost: ".len()..)?;
    digest(table, &host[..memchr(b'\r', host)?], code)
}

#[inline]
fn digest(table: &Table, host: &[u8], code: &[u8]) -> Option<KeyHash> {
    Some(Key { domain: table.domain(host, true)?.id, code }.digest())
}
