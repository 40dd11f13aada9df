//! Trying one spelling of a code against the replica and what the fallback has said.

use shortstop_model::feed::Lookup;
use shortstop_model::key::{DomainId, Key, PartitionId, Sequence};
use shortstop_model::record::Status;
use shortstop_model::smart::View;
use shortstop_model::spelling::Spelling;
use shortstop_model::target::append_query;

use super::{Moment, Resolution, Tier};
use crate::answer::Answer;
use crate::question::{Heard, Question, Word};
use crate::raw::expand_target;
use crate::replica::{Held, HotRecords, Table};

#[derive(Default)]
pub(super) struct Search {
    hot: HotRecords,
    pub(super) found: Found,
    pub(super) has_expired: bool,
    /// The link that was found is not live, and asked for a password while it was.
    pub(super) had_password: bool,
    pub(super) tier: Option<Tier>,
}

#[derive(Clone, Default)]
pub(crate) struct Found {
    /// Where a redirect leads, or the contents of a file or page.
    pub(crate) location: Vec<u8>,
    pub(crate) followed: Followed,
    /// The settings of the last `Match`.
    pub(crate) smart: Vec<u8>,
}

/// The link that a redirect came from.
#[derive(Clone, Default)]
pub(crate) struct Followed {
    pub(crate) domain: DomainId,
    pub(crate) code: Vec<u8>,
    pub(crate) partition: PartitionId,
    pub(crate) born: Sequence,
    /// Empty unless a rule chose the target.
    pub(crate) variant: Vec<u8>,
}

/// What a path asks of the code in it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Follow,
    /// It ends in a plus sign.
    Inspect,
    /// So many bytes of it follow the code and a slash.
    Forward {
        rest_bytes: usize,
    },
}

/// A live link whose answer takes more than its own target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Match {
    pub(crate) purpose: Purpose,
    pub(crate) status: Status,
    pub(crate) forward_query: bool,
    pub(crate) store: u64,
}

/// What is the same for every spelling of a request.
pub(super) struct Context<'a> {
    pub(super) table: &'a Table,
    pub(super) now: Moment,
    pub(super) domain: DomainId,
    pub(super) query: &'a [u8],
    pub(super) heard: &'a [(Lookup, Heard)],
}

impl Search {
    /// `None` means that there is certainly no such link, so the next spelling may be tried.
    #[inline]
    pub(super) fn attempt(
        &mut self,
        context: &Context<'_>,
        spelling: Spelling<'_>,
        purpose: Purpose,
    ) -> Option<Resolution> {
        let Context { table, now, domain, query, heard } = *context;
        let key = Key::new(domain, spelling.code);
        // A fallback that has failed this request once is not waited for again.
        let heard = heard.iter().rfind(|(asked, heard)| asked.key() == key || matches!(heard, Heard::Nothing));
        let heard = heard.map(|(_, heard)| heard);
        let hash = key.digest();
        let slot = table.slot(hash);
        // Like the lease, this is read before the look-up.
        let behind = slot.is_behind();
        let is_fresh = now.leased && !behind;
        let partition = slot.partition();
        let (tier, held) = partition.find(key, hash, &mut self.hot);
        // A purged alias may have been made again, but no answer from before the purge will do.
        let (held, purged_at) = match held {
            Held::Record(record, _) if record.purged => (Held::Absent, record.version),
            held => (held, Sequence(0)),
        };
        // An answer from elsewhere must be at least this new.
        let floor = || partition.segment_sequence().map(|sequence| sequence.max(purged_at));
        let ask = || {
            let lookup = Lookup { domain: key.domain, code: spelling.code.to_owned() };
            let segment = floor().filter(|_| !now.doubted);
            Some(Resolution::Ask(Question { lookup, segment, is_fresh }))
        };
        let cached = match (&held, heard) {
            (Held::NotResident, None | Some(Heard::Nothing)) if !now.doubted => table.cache.find(key, hash),
            _ => None,
        };
        // A new link need not have passed through the delta, so "unknown" does not outlast its segment.
        let is_current = |word: &Word| Some(word.as_of) >= floor();
        let word = match heard {
            Some(Heard::Word(word)) if is_current(word) => Some(word),
            Some(Heard::Word(_)) => return ask(),
            _ => cached.as_ref().filter(|word| word.is_link() || (is_fresh && is_current(word))),
        };
        self.tier = Some(word.map_or(if heard.is_some() { Tier::Control } else { tier }, |word| word.tier));

        // What is held here, against what the fallback or the cache says, and whether the fallback has been asked.
        let (record, segment) = match (held, word, heard) {
            (Held::Record(local, segment), Some(word), _) if local.version > word.as_of => (local, segment),
            (_, Some(word), _) => (word.record()?, None),
            (_, _, Some(Heard::Unusable)) => return Some(Resolution::Answer(Answer::Unavailable)),
            (Held::Record(..), _, None) if now.doubted => return ask(),
            (Held::Record(record, segment), ..) => (record, segment),
            (Held::Absent, _, None) if is_fresh => return None,
            (_, _, None) => return ask(),
            (Held::Absent, ..) if !behind => return Some(Resolution::Answer(Answer::NotFoundUnconfirmed)),
            _ => return Some(Resolution::Answer(Answer::Unavailable)),
        };
        if record.purged || (spelling.custom_only && !record.custom) {
            return None;
        }
        if matches!(purpose, Purpose::Forward { .. }) && !View::read(record.smart).is_ok_and(|view| view.forward_path) {
            return None;
        }
        if !record.is_live(now.wall) {
            self.has_expired = !record.dead && record.expires_at.is_some_and(|end| end <= now.wall);
            self.had_password = View::read(record.smart).is_ok_and(|view| view.password_hash.is_some());
            return Some(Resolution::Answer(if record.banned { Answer::Banned } else { Answer::NotFound }));
        }
        let Found { location, followed, smart } = &mut self.found;
        let identity = &table.catalog.identity;
        (followed.domain, followed.partition, followed.born) =
            (domain, hash.partition(identity.partitions), record.born);
        key.code.clone_into(&mut followed.code);
        followed.variant.clear();
        location.clear();
        match segment {
            Some(segment) => expand_target(segment, record.target, location),
            None => location.extend_from_slice(record.target),
        }
        let (status, forward_query) = (record.status, record.forward_query);
        if !record.smart.is_empty() || purpose != Purpose::Follow {
            record.smart.clone_into(smart);
            return Some(Resolution::Smart(Match { purpose, status, forward_query, store: identity.store }));
        }
        if forward_query && !query.is_empty() {
            append_query(location, query);
        }
        Some(Resolution::Answer(Answer::Redirect(status)))
    }
}
