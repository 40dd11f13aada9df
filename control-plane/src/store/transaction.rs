//! A write transaction on one database, and the partitions that it has locked.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::ControlFlow;
use std::sync::Arc;

use shortstop_model::key::{PartitionId, Sequence};
use shortstop_model::time::Millis;

use super::audit::{self, Entry};
use super::lists::{Counted, store_counts};
use super::sql::{Connection, FOR_UPDATE, params};
use super::{Catalog, Result, StoreError, View};

type Heads = Vec<(PartitionId, Sequence)>;

pub(crate) struct Transaction<'a> {
    pub(crate) view: View<'a>,
    pub(crate) now: Millis,
    /// The locked partitions' sequences: as they were, and as they are now.
    sequences: BTreeMap<PartitionId, (Sequence, Sequence)>,
    /// Those that have lost changes which this process has seen.
    rewound: BTreeSet<PartitionId>,
    /// This and the next are written once, at the end.
    pub(super) counts: HashMap<Counted, i64>,
    pub(super) audit_entries: Vec<Entry>,
    catalog_changed: bool,
}

/// Has the rest of the transaction note the rows that it changes in a partition that is being moved.
pub(super) fn note_changes_in(db: &Connection, moving: PartitionId) -> Result<()> {
    db.execute("SELECT set_config('shortstop.moving', ?1, true)", &params![&*moving.to_string()]).map(drop)
}

impl<'a> Transaction<'a> {
    pub(super) fn lock(view: View<'a>, partitions: BTreeSet<PartitionId>) -> Result<Self> {
        if partitions.is_empty() && view.db.is_shared() {
            // Leases and the catalog's rows are locked in whatever order their writes came, so nodes must take turns.
            view.db.scan(&format!("SELECT id FROM shard{FOR_UPDATE}"), &[], |_| Ok(ControlFlow::Continue(())))?;
        }
        let mut transaction = Self {
            view,
            now: Millis::now(),
            sequences: BTreeMap::new(),
            rewound: BTreeSet::new(),
            counts: HashMap::new(),
            audit_entries: Vec::new(),
            catalog_changed: false,
        };
        transaction.lock_more(partitions).map(|()| transaction)
    }

    /// Takes the counter rows in ascending order. Holding them until the commit is what puts sequences in commit order.
    fn lock_more(&mut self, partitions: BTreeSet<PartitionId>) -> Result<()> {
        let sql =
            format!("SELECT seq, moving_to IS NOT NULL FROM partitions WHERE part = ?1 AND owned = 1{FOR_UPDATE}");
        let keys = partitions.iter().map(|partition| params![*partition]);
        let rows = self.view.db.first_of_each(&sql, keys, |row| Ok((row.get(0)?, row.get(1)?)))?;
        for (partition, (head, is_moving)) in partitions.into_iter().zip(rows).filter_map(|(id, row)| Some((id, row?)))
        {
            self.sequences.entry(partition).or_insert((head, head));
            if head < self.view.published.progress.borrow().heads[partition.index()] {
                self.rewound.insert(partition);
            }
            if is_moving {
                note_changes_in(self.view.db, partition)?;
            }
        }
        Ok(())
    }

    /// Waits for every write that is under way in this database.
    pub(crate) fn lock_all(&mut self) -> Result<()> {
        self.lock_more(PartitionId::all(self.view.published.partitions).collect())
    }

    pub(super) fn refusal(&self, partition: PartitionId) -> Option<StoreError> {
        if self.rewound.contains(&partition) {
            return Some(StoreError::new("the database has gone back in time, and a new epoch is being started"));
        }
        (!self.sequences.contains_key(&partition)).then(|| StoreError::moved(partition))
    }

    pub(crate) fn next_sequence(&mut self, partition: PartitionId) -> Result<Sequence> {
        let (_, head) = self
            .sequences
            .get_mut(&partition)
            .ok_or_else(|| StoreError::new("a write strayed outside its partitions"))?;
        head.0 += 1;
        Ok(*head)
    }

    /// Gives back a sequence that went unused, if it was the last drawn, so that a refused write is no news to proxies.
    pub(super) fn return_sequence(&mut self, partition: PartitionId, unused: Sequence) {
        if let Some((_, head)) = self.sequences.get_mut(&partition).filter(|(_, head)| *head == unused) {
            head.0 -= 1;
        }
    }

    pub(super) fn skip_sequences(&mut self, count: u64) -> Result<()> {
        self.lock_all()?;
        self.sequences.values_mut().for_each(|(_, head)| head.0 += count);
        Ok(())
    }

    /// Locks the catalog, and gives it as it is now, with the changes of other nodes and of this transaction.
    pub(crate) fn catalog(&self) -> Result<Arc<Catalog>> {
        let sql = format!("SELECT rewinds, catalog_version FROM store{FOR_UPDATE}");
        let (recency, known) = (self.view.db.one(&sql, [], |row| Ok((row.get(0)?, row.get(1)?)))?, self.view.catalog());
        if self.catalog_changed || recency != known.recency() {
            Catalog::load(self.view.db).map(Arc::new)
        } else {
            Ok(known)
        }
    }

    pub(super) fn change_catalog(&mut self) -> &'a Connection {
        self.catalog_changed = true;
        self.view.db
    }

    pub(super) fn finish(self) -> Result<(Heads, Option<Catalog>)> {
        let db = self.view.db;
        let moved = self.sequences.iter().filter(|(_, (before, after))| before != after);
        let moved = moved.map(|(partition, (_, head))| params![*partition, *head]);
        db.execute_each("UPDATE partitions SET seq = ?2 WHERE part = ?1", moved)?;
        audit::store(self.view, &self.audit_entries)?;
        if self.catalog_changed {
            db.execute("UPDATE store SET catalog_version = catalog_version + 1", &[])?;
        }
        store_counts(db, self.counts)?;
        // Those that did not move go too: a write that found another node's link must wait for it like its own.
        let heads = self.sequences.into_iter().map(|(partition, (_, head))| (partition, head)).collect();
        Ok((heads, self.catalog_changed.then(|| Catalog::load(db)).transpose()?))
    }
}
