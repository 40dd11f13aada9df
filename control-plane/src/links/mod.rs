//! Links, and the operations on them.

mod change;
mod claims;
mod conditions;
mod counts;
mod create;
mod draft;
mod insert;
mod list;
mod loops;
mod password;
mod patch;
mod preview;
mod rehearsal;
mod release;
mod request;
mod retention;
mod rules;
mod smart;
mod staking;
pub(crate) mod text;
mod update;
mod uses;

use serde::{Deserialize, Serialize};
use shortstop_model::key::{DomainId, Key, Sequence};
use shortstop_model::record::Status;
use shortstop_model::time::Millis;
use utoipa::ToSchema;

pub(crate) use self::change::{Change, LINKS_AT_A_TIME, Selected};
pub(crate) use self::claims::{Claim, Claimed, Idempotency, Promise};
pub(crate) use self::conditions::Country;
pub(crate) use self::counts::Names;
pub(crate) use self::create::Created;
pub(crate) use self::list::{Cursor, Filter, FilterQuery, Page};
pub(crate) use self::patch::{LinkPatch, present};
pub(crate) use self::preview::PreviewFields;
pub(crate) use self::request::NewLink;
pub use self::retention::Retention;
pub(crate) use self::rules::{RuleFields, Rules};
pub(crate) use self::smart::{SmartPart, targets};
use crate::Service;
use crate::error::{Error, Kind, Result};
use crate::keys::ApiKey;
use crate::store::{self, Pool};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Link {
    pub(crate) domain: DomainId,
    pub(crate) code: String,
    pub(crate) version: Sequence,
    /// Its version when it was created, which tells it from an earlier link with the same code.
    pub(crate) born: Sequence,
    /// Its place in lists, by when it was created. A purged link has none.
    pub(crate) rank: Option<i64>,
    /// Its code is an alias, and was not generated.
    pub(crate) custom: bool,
    pub(crate) long_url: String,
    pub(crate) title: Option<String>,
    pub(crate) tags: Vec<String>,
    pub(crate) group: Option<String>,
    pub(crate) owner: Option<String>,
    pub(crate) external_id: Option<String>,
    pub(crate) status: Status,
    pub(crate) forward_query: bool,
    pub(crate) disabled: bool,
    pub(crate) starts_at: Option<Millis>,
    pub(crate) expires_at: Option<Millis>,
    /// Set while the link is in the bin.
    pub(crate) deleted_at: Option<Millis>,
    pub(crate) created_at: Millis,
    pub(crate) updated_at: Millis,
    /// Counted by the service that it was imported from.
    pub(crate) earlier_clicks: u64,
    /// What the claims that it was made under know it by.
    pub(crate) stamp: Option<u32>,
    /// The hash that `reuse_existing` finds it by. After an edit it could not be worked out again.
    pub(crate) reuse_hash: Option<[u8; 16]>,
    /// Why it is banned, if it is.
    pub(crate) ban: Option<String>,
    /// Someone has lifted a ban on these targets, so no list may ban them again.
    pub(crate) cleared: bool,
    /// None for a plain link.
    pub(crate) smart: Option<Box<SmartPart>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum LinkState {
    Active,
    Scheduled,
    Expired,
    UsedUp,
    Disabled,
    Banned,
    Deleted,
}

/// The kinds of name that links are gathered under.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Facet {
    Group,
    Tag,
    Owner,
}

/// A link's key, owned.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct LinkName {
    pub(crate) domain: DomainId,
    pub(crate) code: String,
}

impl LinkName {
    pub(crate) fn key(&self) -> Key<'_> {
        Key::new(self.domain, &self.code)
    }
}

impl Facet {
    pub(crate) fn name(self) -> &'static str {
        ["group", "tag", "owner"][self as usize]
    }
}

impl Link {
    pub(crate) fn key(&self) -> Key<'_> {
        Key::new(self.domain, &self.code)
    }

    pub(crate) fn name(&self) -> LinkName {
        LinkName { domain: self.domain, code: self.code.clone() }
    }

    pub(crate) fn state(&self, now: Millis) -> LinkState {
        match self {
            Self { deleted_at: Some(_), .. } => LinkState::Deleted,
            Self { ban: Some(_), .. } => LinkState::Banned,
            Self { disabled: true, .. } => LinkState::Disabled,
            Self { expires_at: Some(end), .. } if *end <= now => LinkState::Expired,
            Self { smart: Some(smart), .. } if smart.is_used_up() => LinkState::UsedUp,
            Self { starts_at: Some(start), .. } if now < *start => LinkState::Scheduled,
            _ => LinkState::Active,
        }
    }

    pub(crate) fn facets(&self) -> impl Iterator<Item = (Facet, &str)> {
        let group = self.group.iter().map(|name| (Facet::Group, &**name));
        let owner = self.owner.iter().map(|name| (Facet::Owner, &**name));
        group.chain(owner).chain(self.tags.iter().map(|name| (Facet::Tag, &**name)))
    }

    /// What must hold between its fields, whether it is new or edited.
    fn check(&self) -> Result<()> {
        match self.starts_at.zip(self.expires_at) {
            Some((start, end)) if end <= start => Err(Error::invalid("expires_at", "must be later than starts_at")),
            _ => self.check_smart(),
        }
    }
}

/// To a key, a link beyond its limits does not exist.
fn visible(link: Option<Link>, caller: &ApiKey) -> Result<Link> {
    link.filter(|link| caller.reaches(link)).ok_or_else(|| Error::new(Kind::Absent, "there is no such link"))
}

fn outside_bin(link: Link) -> Result<Link> {
    match link.deleted_at {
        None => Ok(link),
        Some(_) => Err(Error::new(Kind::Absent, "the link is in the bin; restore it to use it again")),
    }
}

impl Service {
    pub(crate) async fn link(&self, caller: &ApiKey, name: LinkName) -> Result<Link> {
        visible(self.find_links([name]).await.swap_remove(0)?, caller).and_then(outside_bin)
    }

    /// In the order of the names, and in the bin or not.
    pub(crate) async fn find_links(
        &self,
        names: impl IntoIterator<Item = LinkName>,
    ) -> Vec<store::Result<Option<Link>>> {
        let names = names.into_iter().map(|name| (self.store.partition_of(name.key()), name));
        self.store.read_each(Pool::Api, names, |view, names| view.links(names.map(LinkName::key))).await
    }

    /// The link as it would be with other rules.
    pub(crate) fn with_rules(&self, link: Link, rules: Rules) -> Result<Link> {
        let SmartPart { mut settings, clicks_used } = link.smart.as_deref().cloned().unwrap_or_default();
        settings.rules = self.check_rules(rules)?;
        let link = Link { smart: SmartPart::new(settings, clicks_used), ..link };
        link.check().map(|()| link)
    }

    pub(crate) fn parse_target(&self, field: &str, text: &str) -> Result<url::Url> {
        self.target_rules.parse(text).map_err(|error| Error::invalid(field, error))
    }
}

/// The status of a redirect.
#[derive(ToSchema)]
#[repr(u16)]
enum RedirectStatus {
    MovedPermanently = 301,
    Found = 302,
    TemporaryRedirect = 307,
    PermanentRedirect = 308,
}
