//! The one function that turns a request into an answer, whichever way the request came in.

mod search;

use std::time::Instant;

use percent_encoding::percent_decode;
use shortstop_model::catalog::Pages;
use shortstop_model::feed::Lookup;
use shortstop_model::smart::MAX_FORWARDING_PARTS;
use shortstop_model::spelling::{Speller, Spelling};
use shortstop_model::target::is_forwardable;
use shortstop_model::time::Millis;

pub use self::search::Match;
use self::search::{Context, Search};
pub(crate) use self::search::{Followed, Found, Purpose};
use crate::answer::Answer;
use crate::question::{Heard, Question};
use crate::replica::Replica;

const NOT_FOUND: Resolution = Resolution::Answer(Answer::NotFound);
const UNCONFIRMED: Resolution = Resolution::Answer(Answer::NotFoundUnconfirmed);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Get,
    Head,
    /// A POST of a form, which may hold a link's password.
    Form,
    Other,
}

pub struct Visit<'a> {
    pub method: Method,
    pub host: &'a [u8],
    /// The path and query, as sent.
    pub target: &'a [u8],
}

impl<'a> Visit<'a> {
    #[inline]
    pub(crate) fn path_and_query(&self) -> (&'a [u8], &'a [u8]) {
        match self.target.iter().position(|byte| *byte == b'?') {
            Some(mark) => (&self.target[..mark], &self.target[mark + 1..]),
            None => (self.target, &[]),
        }
    }
}

/// The time and the proxy's standing, read once for all the requests in a buffer.
///
/// It must be read after the requests arrive and before they are looked up. A lease seen later could vouch for a miss
/// that came before the changes which earned that lease.
#[derive(Clone, Copy)]
pub struct Moment {
    pub(crate) instant: Instant,
    pub(crate) wall: Millis,
    leased: bool,
    doubted: bool,
}

impl Moment {
    #[inline]
    pub fn now(replica: &Replica) -> Self {
        let instant = Instant::now();
        Self { instant, wall: Millis::now(), leased: replica.is_leased(instant), doubted: replica.is_doubted() }
    }
}

/// Where an answer came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Filter,
    Delta,
    Snapshot,
    Cache,
    Redis,
    Control,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Resolution {
    Answer(Answer),
    Smart(Match),
    Upstream,
    /// Ask the fallback, and resolve again with what it said.
    Ask(Question),
}

/// One thread's buffers for resolving, which leave a local hit nothing to allocate.
#[derive(Default)]
pub struct Resolver {
    has_upstream: bool,
    /// The last request cannot have been for a page of a site.
    is_among_links: bool,
    speller: Speller,
    search: Search,
}

impl Resolver {
    pub fn new(has_upstream: bool) -> Self {
        Self { has_upstream, ..Self::default() }
    }

    /// Whether a site stands behind the host of the requests to come.
    #[inline]
    pub(crate) fn set_upstream(&mut self, has_upstream: bool) {
        self.has_upstream = has_upstream;
    }

    /// For a request that is settled without a link: `found` becomes the location.
    pub(crate) fn set_aside(&mut self, found: &[&[u8]]) {
        (self.search.tier, self.is_among_links) = (None, false);
        self.search.found.location.clear();
        found.iter().for_each(|part| self.search.found.location.extend_from_slice(part));
    }

    /// Whether the last request named a code, and could have meant nothing else.
    #[inline]
    pub(crate) fn was_for_a_link(&self) -> bool {
        self.is_among_links
    }

    /// Where the last redirect leads, or the contents of the last file.
    #[inline]
    pub fn location(&self) -> &[u8] {
        &self.search.found.location
    }

    #[inline]
    pub(crate) fn found(&mut self) -> &mut Found {
        &mut self.search.found
    }

    /// The tier that had the last word on the last request, if it was looked up at all.
    #[inline]
    pub fn tier(&self) -> Option<Tier> {
        self.search.tier
    }

    #[inline]
    pub fn resolve(
        &mut self,
        replica: &Replica,
        now: Moment,
        visit: &Visit<'_>,
        heard: &[(Lookup, Heard)],
    ) -> Resolution {
        (self.search.tier, self.is_among_links) = (None, false);
        (self.search.has_expired, self.search.had_password) = (false, false);
        let answer = match self.resolve_link(replica, now, visit, heard) {
            Resolution::Answer(answer) if visit.method == Method::Form => {
                // The link may have died while its password was being typed. Any other form is not for us.
                if self.search.had_password {
                    return Resolution::Answer(answer);
                }
                let is_refused = self.has_upstream || matches!(answer, Answer::Redirect(_) | Answer::File { .. });
                if is_refused { Answer::MethodNotAllowed } else { answer }
            }
            Resolution::Answer(answer) => answer,
            resolution => return resolution,
        };
        if self.leaves_to_upstream(answer) { Resolution::Upstream } else { Resolution::Answer(answer) }
    }

    /// For a link that is used up, though this proxy has yet to hear so from the feed.
    pub(crate) fn answer_as_expired(&mut self, replica: &Replica, visit: &Visit<'_>) -> Answer {
        self.search.has_expired = true;
        let table = replica.table();
        let domain = table.as_deref().and_then(|table| table.domain(visit.host, !self.has_upstream));
        // With its leading slash, the target is taken for neither the root nor one of the files.
        domain.and_then(|domain| self.page(&domain.pages, visit.target)).unwrap_or(Answer::NotFound)
    }

    /// In front of a site, what is not a link's or a domain's own answer is the site's to give.
    #[inline]
    pub(crate) fn leaves_to_upstream(&self, answer: Answer) -> bool {
        use Answer::{MethodNotAllowed, NotFound, NotFoundUnconfirmed, Unavailable};
        self.has_upstream && matches!(answer, NotFound | NotFoundUnconfirmed | Unavailable | MethodNotAllowed)
    }

    #[inline]
    fn resolve_link(
        &mut self,
        replica: &Replica,
        now: Moment,
        visit: &Visit<'_>,
        heard: &[(Lookup, Heard)],
    ) -> Resolution {
        if visit.method == Method::Other {
            return Resolution::Answer(Answer::MethodNotAllowed);
        }
        let table = replica.table();
        let Some(table) = table.as_deref() else { return Resolution::Answer(Answer::Unavailable) };
        let Some(domain) = table.domain(visit.host, !self.has_upstream) else { return NOT_FOUND };
        let (path, query) = visit.path_and_query();
        let Some(path) = path.strip_prefix(b"/") else { return NOT_FOUND };
        let (pages, context) = (&domain.pages, Context { table, now, domain: domain.id, query, heard });
        let code = pages.link_prefix.as_deref().map_or(Some(path), |prefix| below(prefix, path));
        let found = code.and_then(|code| match self.find(&context, pages, code, Purpose::Follow) {
            missing @ (None | Some(UNCONFIRMED)) => self.find_within(&context, pages, code).or(missing),
            found => found,
        });
        match found.unwrap_or(NOT_FOUND) {
            missing @ (NOT_FOUND | UNCONFIRMED) => self.page(pages, path).map_or(missing, Resolution::Answer),
            resolution => resolution,
        }
    }

    #[inline]
    fn find(&mut self, context: &Context<'_>, pages: &Pages, code: &[u8], purpose: Purpose) -> Option<Resolution> {
        self.speller.find(code, !self.has_upstream, |spelling: Spelling<'_>| {
            if spelling.is_trimmed && matches!(purpose, Purpose::Forward { .. }) {
                return None;
            }
            if pages.reservation(spelling.code).is_some() {
                return Some(NOT_FOUND);
            }
            self.is_among_links = !self.has_upstream || pages.link_prefix.is_some();
            self.search.attempt(context, spelling, purpose)
        })
    }

    /// For a path that is no code: tries the code before a final plus sign, and then each start of the path that ends at a
    /// slash, longest first, for a link that forwards the rest.
    ///
    /// A miss that only the filter vouches for will do, since a proxy must serve the links that it holds on its own.
    fn find_within(&mut self, context: &Context<'_>, pages: &Pages, path: &[u8]) -> Option<Resolution> {
        let inspected = [&b"+"[..], b"%2B", b"%2b"].into_iter().find_map(|plus| path.strip_suffix(plus));
        let mut slashes = [None; MAX_FORWARDING_PARTS];
        slashes.iter_mut().zip(memchr::memchr_iter(b'/', path)).for_each(|(slot, slash)| *slot = Some(slash));
        let forwarded = slashes.into_iter().rev().flatten();
        let forwarded = forwarded.map(|end| (&path[..end], Purpose::Forward { rest_bytes: path.len() - end - 1 }));
        let mut tries = inspected.map(|code| (code, Purpose::Inspect)).into_iter().chain(forwarded);
        let found = tries.find_map(|(code, purpose)| {
            self.find(context, pages, code, purpose).filter(|found| *found != UNCONFIRMED)
        })?;
        // A path too long to be a code has not been held against the reserved ones yet.
        let is_allowed = is_forwardable(path) && pages.reservation(&percent_decode(path).decode_utf8_lossy()).is_none();
        is_allowed.then_some(found)
    }

    /// What the domain has set up for a path that is no live link.
    fn page(&mut self, pages: &Pages, path: &[u8]) -> Option<Answer> {
        let (answer, found) = match (path, path.strip_prefix(b".well-known/")) {
            (b"robots.txt", _) => (Answer::File { json: false }, pages.robots_txt.as_ref()),
            (_, Some(name)) => {
                let name = percent_decode(name).decode_utf8().ok()?;
                (
                    Answer::File { json: name.ends_with(".json") || name == "apple-app-site-association" },
                    pages.well_known.get(&*name),
                )
            }
            _ => {
                let particular = if path.is_empty() {
                    &pages.root_url
                } else if self.search.has_expired {
                    &pages.expired_url
                } else {
                    &None
                };
                // In front of a site, an unknown path is one of its pages.
                (Answer::Elsewhere, particular.as_ref().or(pages.not_found_url.as_ref().filter(|_| !self.has_upstream)))
            }
        };
        found?.as_bytes().clone_into(&mut self.search.found.location);
        Some(answer)
    }
}

/// What follows `prefix` and a slash in a percent-encoded path.
fn below<'a>(prefix: &str, path: &'a [u8]) -> Option<&'a [u8]> {
    let end = memchr::memchr_iter(b'/', path).nth(prefix.matches('/').count())?;
    percent_decode(&path[..end]).eq(prefix.bytes()).then(|| &path[end + 1..])
}
