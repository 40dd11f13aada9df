//! Reading and writing links by key.

use std::sync::LazyLock;

use shortstop_model::key::{DomainId, Key, PartitionId};
use shortstop_model::smart::Smart;

use super::sql::{Param, Row, params};
use super::{Result, StoreError, Transaction, View};
use crate::links::{Link, SmartPart};

pub(super) const BY_KEY: &str = "WHERE part = ?1 AND domain = ?2 AND slot = ?3";

/// After the three of `BY_KEY`, in the order of `values` and `link`.
const COLUMNS: [&str; 26] = [
    "seq",
    "born",
    "code",
    "custom",
    "status",
    "forward_query",
    "starts_at",
    "expires_at",
    "deleted_at",
    "created_at",
    "updated_at",
    "long_url",
    "rank",
    "disabled",
    "title",
    "tags",
    "link_group",
    "owner",
    "external_id",
    "earlier_clicks",
    "stamp",
    "ban",
    "cleared",
    "smart",
    "clicks_used",
    "reuse_hash",
];

pub(super) struct Statements {
    /// What `link` reads, and then the partition.
    pub(super) columns: String,
    select: String,
    insert: String,
    update: String,
    revive: String,
}

pub(super) static SQL: LazyLock<Statements> = LazyLock::new(|| {
    let names = COLUMNS.join(", ");
    let values = (4..).take(COLUMNS.len()).map(|number| format!("?{number}")).collect::<Vec<_>>().join(", ");
    let columns = format!("links.domain, links.{}, links.part", COLUMNS.join(", links."));
    let update = format!("UPDATE links SET ({names}) = ({values}) {BY_KEY}");
    Statements {
        select: format!("SELECT {columns} FROM links {BY_KEY}"),
        insert: format!(
            "INSERT INTO links (part, domain, slot, {names}) VALUES (?1, ?2, ?3, {values})
             ON CONFLICT (part, domain, slot) DO NOTHING"
        ),
        revive: format!("{update} AND rank IS NULL"),
        update,
        columns,
    }
});

/// Where a key lies in the unique index.
pub(super) struct Place {
    pub(super) partition: PartitionId,
    domain: DomainId,
    pub(super) slot: Vec<u8>,
}

impl Place {
    pub(super) fn params(&self) -> [Param<'_>; 3] {
        params![self.partition, self.domain, &self.slot[..]]
    }
}

impl View<'_> {
    /// A code is indexed by the counter number that its first seven characters stand for. Generated codes then land at
    /// the end of the index, not all over it, and a create costs the same in a table of any size.
    pub(super) fn place(self, key: Key<'_>) -> Place {
        let numbered = key
            .code
            .split_first_chunk()
            .and_then(|(start, rest)| Some((self.published.permutation.number(start)?, rest)));
        let slot = match numbered {
            // The number's first byte is zero, which no code starts with.
            Some((number, rest)) => [&number.to_be_bytes()[1..], rest].concat(),
            None => [&[1], key.code].concat(),
        };
        Place { partition: key.digest().partition(self.published.partitions), domain: key.domain, slot }
    }

    /// Links in the bin are found, and so is what remains of a purged one.
    pub(crate) fn rows<'k>(self, keys: impl IntoIterator<Item = Key<'k>>) -> Result<Vec<Option<Link>>> {
        let places: Vec<_> = keys.into_iter().map(|key| self.place(key)).collect();
        self.db.first_of_each(&SQL.select, places.iter().map(Place::params), |row| link(&row))
    }

    /// Links in the bin are found, and purged ones are not.
    pub(crate) fn links<'k>(self, keys: impl IntoIterator<Item = Key<'k>>) -> Result<Vec<Option<Link>>> {
        Ok(self.rows(keys)?.into_iter().map(|row| row.filter(|link| link.rank.is_some())).collect())
    }
}

impl Transaction<'_> {
    /// Gives each link its version, and stores it. Returns, for each, whether its code was free.
    pub(crate) fn insert_links(&mut self, mut links: Vec<&mut Link>) -> Result<Vec<bool>> {
        let mut places = Vec::with_capacity(links.len());
        for link in &mut links {
            let place = self.view.place(link.key());
            link.version = self.next_sequence(place.partition)?;
            link.born = link.version;
            places.push((place, Packed::of(link)));
        }
        let rows = || places.iter().zip(&links);
        // Each partition's rows then share pages, which makes them cheaper to write, and to read for the feed and segments.
        let mut by_partition: Vec<_> = rows().collect();
        by_partition.sort_by_key(|((place, _), _)| place.partition);
        let sets = by_partition.into_iter().map(|((place, packed), link)| values(place, packed, link));
        let count = self.view.db.execute_each(&SQL.insert, sets)?;
        let mut inserted = vec![true; links.len()];
        if count < links.len() {
            let versions = rows().map(|((place, _), link)| params![place.partition, link.version]);
            let found =
                self.view
                    .db
                    .first_of_each("SELECT seq FROM links WHERE part = ?1 AND seq = ?2", versions, |_| Ok(()))?;
            inserted = found.iter().map(Option::is_some).collect();
            for (((place, _), link), _) in rows().zip(&inserted).rev().filter(|(_, inserted)| !**inserted) {
                self.return_sequence(place.partition, link.version);
            }
            let taken: Vec<_> = (0..links.len()).filter(|index| !inserted[*index] && links[*index].custom).collect();
            for (index, row) in taken.iter().zip(self.view.rows(taken.iter().map(|index| links[*index].key()))?) {
                if row
                    .is_some_and(|row| row.rank.is_none() && (row.stamp.is_none() || row.stamp != links[*index].stamp))
                {
                    inserted[*index] = self.revive(&places[*index].0, &places[*index].1, links[*index])?;
                }
            }
        }
        let changes = places.iter().zip(&links).zip(&inserted).filter(|(_, inserted)| **inserted);
        self.reindex(&changes.map(|(((place, _), link), _)| (place, None, &**link)).collect::<Vec<_>>())?;
        Ok(inserted)
    }

    /// Takes over the row of a purged link. The version is set apart from the birth, so that the feed counts this among
    /// the edits, which every proxy gets.
    fn revive(&mut self, place: &Place, packed: &Packed, link: &mut Link) -> Result<bool> {
        (link.born, link.version) = (self.next_sequence(place.partition)?, self.next_sequence(place.partition)?);
        Ok(self.view.db.execute(&SQL.revive, &values(place, packed, link))? > 0)
    }

    /// Stores new versions of distinct links that were read in this transaction. Each pair is before and after.
    pub(crate) fn update_links(&mut self, mut links: Vec<(&Link, &mut Link)>) -> Result<()> {
        let mut places = Vec::with_capacity(links.len());
        for (_, after) in &mut links {
            let place = self.view.place(after.key());
            (after.version, after.updated_at) = (self.next_sequence(place.partition)?, self.now);
            places.push((place, Packed::of(after)));
        }
        let rows = || places.iter().zip(&links);
        self.view
            .db
            .execute_each(&SQL.update, rows().map(|((place, packed), (_, after))| values(place, packed, after)))?;
        self.reindex(&rows().map(|((place, _), (before, after))| (place, Some(*before), &**after)).collect::<Vec<_>>())
    }

    /// Stores the counts of distinct links that were read in this transaction, and makes no new versions. A move still
    /// finds these rows, since it notes every row that changes.
    pub(crate) fn store_clicks_used<'l>(&self, links: impl Iterator<Item = &'l Link>) -> Result<()> {
        let counts: Vec<_> = links.map(|link| (self.view.place(link.key()), link.clicks_used())).collect();
        let rows = counts.iter().map(|(place, used)| params![place.partition, place.domain, &place.slot[..], *used]);
        self.view.db.execute_each(&format!("UPDATE links SET clicks_used = ?4 {BY_KEY}"), rows).map(drop)
    }
}

/// The columns that each hold several of a link's values.
struct Packed {
    tags: Option<String>,
    smart: Option<Vec<u8>>,
}

impl Packed {
    fn of(link: &Link) -> Self {
        Self { tags: (!link.tags.is_empty()).then(|| link.tags.join(",")), smart: link.settings().map(Smart::encode) }
    }
}

fn values<'a>(place: &'a Place, packed: &'a Packed, link: &'a Link) -> [Param<'a>; 3 + COLUMNS.len()] {
    params![
        place.partition,
        place.domain,
        &place.slot[..],
        link.version,
        link.born,
        &*link.code,
        link.custom,
        link.status,
        link.forward_query,
        link.starts_at,
        link.expires_at,
        link.deleted_at,
        link.created_at,
        link.updated_at,
        &*link.long_url,
        link.rank,
        link.disabled,
        link.title.as_deref(),
        packed.tags.as_deref(),
        link.group.as_deref(),
        link.owner.as_deref(),
        link.external_id.as_deref(),
        link.earlier_clicks,
        link.stamp,
        link.ban.as_deref(),
        link.cleared,
        packed.smart.as_deref(),
        link.clicks_used(),
        link.reuse_hash.as_ref().map(|hash| &hash[..]),
    ]
}

pub(super) const PARTITION_COLUMN: usize = 1 + COLUMNS.len();

pub(super) fn link(row: &Row<'_>) -> Result<Link> {
    Ok(Link {
        domain: row.get(0)?,
        version: row.get(1)?,
        born: row.get(2)?,
        code: row.get(3)?,
        custom: row.get(4)?,
        status: row.get(5)?,
        forward_query: row.get(6)?,
        starts_at: row.get(7)?,
        expires_at: row.get(8)?,
        deleted_at: row.get(9)?,
        created_at: row.get(10)?,
        updated_at: row.get(11)?,
        long_url: row.get(12)?,
        rank: row.get(13)?,
        disabled: row.get(14)?,
        title: row.get(15)?,
        tags: row.get::<Option<String>>(16)?.map_or(Vec::new(), |tags| tags.split(',').map(str::to_owned).collect()),
        group: row.get(17)?,
        owner: row.get(18)?,
        external_id: row.get(19)?,
        earlier_clicks: row.get(20)?,
        stamp: row.get(21)?,
        reuse_hash: row.get(26)?,
        ban: row.get(22)?,
        cleared: row.get(23)?,
        smart: match (row.get::<Option<&[u8]>>(24)?, row.get::<Option<u64>>(25)?) {
            (None, None) => None,
            (encoded, used) => {
                SmartPart::new(encoded.map(settings).transpose()?.unwrap_or_default(), used.unwrap_or_default())
            }
        },
    })
}

pub(super) fn settings(encoded: &[u8]) -> Result<Smart> {
    Smart::decode(encoded).map_err(|error| StoreError::new(format_args!("a link's settings are damaged: {error}")))
}
