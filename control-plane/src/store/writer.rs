//! The thread that writes to one database. Writes that arrive during a commit all share the next.

use std::any::{Any, TypeId};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use shortstop_model::key::PartitionId;
use tokio::sync::{mpsc, oneshot};

use super::sql::{Checkpoints, Session};
use super::{Home, Published, Result, StoreError, Transaction};

const MAX_QUEUED_WRITES: usize = 4096;
const MAX_WRITES_PER_COMMIT: usize = 512;
const LARGE_COMMIT_ROWS: usize = 4096;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(1);

/// Something to write. Those of one type run together, whoever sent them, so that they can share statements too.
pub(crate) trait Operation: Send + Sized + 'static {
    fn home(&self, partitions: u32) -> Home;

    /// Their partitions are locked. Each keeps its own outcome; an `Err` fails the whole transaction.
    fn run_all(transaction: &mut Transaction<'_>, all: Vec<&mut Self>) -> Result<()>;
}

/// A `Vec` of one type of operation.
type Operations = Box<dyn Any + Send>;

/// One caller's share of a transaction.
struct Write {
    operations: Operations,
    kind: TypeId,
    run: fn(&mut Transaction<'_>, &mut [&mut Write]) -> Result<()>,
    /// One for each operation that has one.
    partitions: Vec<PartitionId>,
    refusal: Option<StoreError>,
    answer: oneshot::Sender<(Operations, Result<u64>)>,
}

pub(super) struct Writer(mpsc::Sender<Write>, JoinHandle<()>);

impl Writer {
    pub(super) fn start(
        mut session: Session,
        mut checkpoints: Option<Checkpoints>,
        published: Arc<Published>,
    ) -> Result<Self> {
        let (queue, mut queued) = mpsc::channel(MAX_QUEUED_WRITES);
        let run = move || {
            let mut writes = Vec::<Write>::new();
            while queued.blocking_recv_many(&mut writes, MAX_WRITES_PER_COMMIT) > 0 {
                // These take a lock that writes to partitions must not queue for.
                let apart = writes.extract_if(.., |write| published.is_shared && write.partitions.is_empty()).collect();
                for together in [std::mem::take(&mut writes), apart].into_iter().filter(|it| !it.is_empty()) {
                    let is_large = together.iter().map(|it| it.partitions.len()).sum::<usize>() >= LARGE_COMMIT_ROWS;
                    commit_and_answer(&mut session, &published, together, is_large);
                    checkpoints.iter_mut().filter(|_| is_large).for_each(Checkpoints::after_large_commit);
                }
            }
        };
        Ok(Self(
            queue,
            std::thread::Builder::new().name("store-writer".to_owned()).spawn(run).map_err(StoreError::new)?,
        ))
    }

    pub(super) fn close(self) {
        drop(self.0);
        // A thread that panicked has already said so.
        drop(self.1.join());
    }

    /// Hands the operations back, with this process's count of news after their commit.
    pub(super) async fn write<O: Operation>(&self, operations: Vec<O>, partitions: u32) -> (Vec<O>, Result<u64>) {
        let Ok(Ok(place)) = tokio::time::timeout(QUEUE_TIMEOUT, self.0.reserve()).await else {
            return (operations, Err(StoreError::new("too many writes are waiting")));
        };
        let (answer, answered) = oneshot::channel();
        place.send(Write {
            partitions: operations.iter().filter_map(|it| it.home(partitions).partition()).collect(),
            operations: Box::new(operations),
            kind: TypeId::of::<O>(),
            run: |transaction, writes| {
                let lists = writes.iter_mut().filter_map(|write| write.operations.downcast_mut::<Vec<O>>());
                O::run_all(transaction, lists.flatten().collect())
            },
            refusal: None,
            answer,
        });
        let (operations, outcome) = answered.await.expect("the writer answers whatever it takes");
        (*operations.downcast().expect("they come back as they went"), outcome)
    }
}

fn commit_and_answer(session: &mut Session, published: &Published, mut writes: Vec<Write>, is_large: bool) {
    let _timer = published.metrics.commit_seconds.start_timer();
    published.metrics.store_writes.inc_by(writes.len() as u64);
    let outcome = catch_unwind(AssertUnwindSafe(|| commit(session, published, &mut writes, is_large)));
    let outcome = outcome.unwrap_or_else(|_| Err(StoreError::new("a write panicked")));
    if let Some(error) = outcome.as_ref().err().filter(|error| !error.is_refusal()) {
        published.metrics.store_errors.inc();
        tracing::error!(%error, "a transaction failed");
    }
    for write in writes {
        // The caller may have stopped waiting.
        let _ = write.answer.send((write.operations, write.refusal.map_or(outcome.clone(), Err)));
    }
}

fn commit(session: &mut Session, published: &Published, writes: &mut [Write], is_large: bool) -> Result<u64> {
    let (heads, catalog) = session.write(|db| {
        db.set_checkpoints(!is_large)?;
        let partitions = writes.iter().flat_map(|write| &write.partitions).copied();
        let mut transaction = Transaction::lock(published.view(db), partitions.collect())?;
        for write in writes.iter_mut() {
            write.refusal = write.partitions.iter().find_map(|partition| transaction.refusal(*partition));
        }
        let mut admitted: Vec<_> = writes.iter_mut().filter(|write| write.refusal.is_none()).collect();
        admitted.sort_by_key(|write| write.kind);
        for alike in admitted.chunk_by_mut(|a, b| a.kind == b.kind) {
            (alike[0].run)(&mut transaction, alike)?;
        }
        transaction.finish()
    })?;
    Ok(published.announce(&heads, catalog))
}

/// A closure as an operation.
pub(super) struct Once<W, T> {
    home: Home,
    work: Option<W>,
    value: Option<T>,
}

impl<W: FnOnce(&mut Transaction<'_>) -> Result<T>, T> Once<W, T> {
    pub(super) fn new(home: Home, work: W) -> Self {
        Self { home, work: Some(work), value: None }
    }

    pub(super) fn value(self) -> Result<T> {
        self.value.ok_or_else(|| StoreError::new("the write was abandoned"))
    }
}

impl<W: FnOnce(&mut Transaction<'_>) -> Result<T> + Send + 'static, T: Send + 'static> Operation for Once<W, T> {
    fn home(&self, _: u32) -> Home {
        self.home
    }

    fn run_all(transaction: &mut Transaction<'_>, all: Vec<&mut Self>) -> Result<()> {
        for once in all {
            once.value = once.work.take().map(|work| work(transaction)).transpose()?;
        }
        Ok(())
    }
}
