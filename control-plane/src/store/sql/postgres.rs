//! PostgreSQL's driver, behind the same blocking calls as SQLite's.

use std::cell::RefCell;
use std::collections::HashMap;
use std::error::Error;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use tokio::runtime::Runtime;
use tokio::sync::{Notify, mpsc};
use tokio_postgres::types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{AsyncMessage, Client, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Param, Row, Server, Visit};
use crate::store::{Result, StoreError};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_NOTICES: usize = 1024;
/// Every query was written for one index, and must keep to it when the tables are new and their statistics say nothing.
const SETTINGS: &str = "SET search_path = shortstop; SET jit = off; SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET enable_sort = off; SET enable_material = off; SET max_parallel_workers_per_gather = 0; SET client_min_messages = error;
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub(crate) struct Postgres {
    client: Client,
    /// By SQL, for one set of parameters and for many.
    statements: [RefCell<HashMap<String, Statement>>; 2],
    driver: Driver,
    notices: RefCell<mpsc::Receiver<String>>,
}

/// A runtime of the connection's own, so that a statement crosses to no other thread.
struct Driver {
    runtime: Option<Runtime>,
    patience: Duration,
    /// Signalled when the database is found not to answer.
    give_up: Arc<Notify>,
}

/// Parameters by position, and how many sets there were.
pub(super) struct Columns<'a>(Vec<Vec<Param<'a>>>, usize);

pub(super) fn columns<'a>(sets: impl IntoIterator<Item = impl AsRef<[Param<'a>]>>) -> Columns<'a> {
    let mut columns = Columns(Vec::new(), 0);
    for set in sets {
        columns.0.resize_with(set.as_ref().len(), Vec::new);
        columns.0.iter_mut().zip(set.as_ref()).for_each(|(column, param)| column.push(*param));
        columns.1 += 1;
    }
    columns
}

impl Columns<'_> {
    fn params(&self) -> impl ExactSizeIterator<Item = &dyn ToSql> {
        self.0.iter().enumerate().map(|(position, column)| match &column[..] {
            [only] => only as &dyn ToSql,
            // The server pads a missing array with nulls, to the length of the first.
            _ if position > 0 && column.iter().all(|param| matches!(param, Param::Null)) => &Param::Null,
            _ => column,
        })
    }
}

impl Driver {
    fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.as_ref().expect("it is taken only when dropped").block_on(work)
    }

    fn wait<T>(&self, patience: Duration, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        self.block_on(async {
            tokio::select! {
                biased;
                outcome = work => Ok(outcome?),
                () = self.give_up.notified() => Err(StoreError::unreachable("it has stopped answering")),
                () = tokio::time::sleep(patience) => Err(StoreError::unreachable("it did not answer in time")),
            }
        })
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        // A plain drop would panic inside another runtime.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

impl Postgres {
    /// The server ends a transaction that sits idle for `may_idle`, so that a paused node holds no lock for long.
    pub(super) fn connect(
        server: &Server,
        patience: Duration,
        may_idle: Duration,
        give_up: Arc<Notify>,
    ) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(StoreError::new)?;
        let driver = Driver { runtime: Some(runtime), patience, give_up };
        let tls = MakeRustlsConnect::new(server.tls().map_err(|error| StoreError::new(format_args!("{error:#}")))?);
        let (noticed, notices) = mpsc::channel(MAX_NOTICES);
        let client = driver.wait(CONNECT_TIMEOUT, async {
            let (client, mut connection) = server.config.connect(tls).await?;
            tokio::spawn(std::future::poll_fn(move |cx| {
                while let Some(Ok(message)) = std::task::ready!(connection.poll_message(cx)) {
                    if let AsyncMessage::Notification(notice) = message {
                        // Whoever is left waiting asks again.
                        let _ = noticed.try_send(notice.payload().to_owned());
                    }
                }
                Poll::Ready(())
            }));
            let idle = may_idle.as_millis();
            client.batch_execute(&format!("SET idle_in_transaction_session_timeout = {idle}; {SETTINGS}")).await?;
            Ok(client)
        });
        let client = client.map_err(StoreError::unreachable)?;
        Ok(Self { client, statements: Default::default(), driver, notices: notices.into() })
    }

    /// Waits for a `NOTIFY`, unless `other` is ready first.
    pub(super) fn notice_or<T>(&self, other: impl Future<Output = T>) -> Result<String, T> {
        let mut notices = self.notices.borrow_mut();
        self.driver.block_on(async {
            tokio::select! {
                Some(notice) = notices.recv() => Ok(notice),
                value = other => Err(value),
            }
        })
    }

    pub(super) fn run(&self, script: &str) -> Result<()> {
        self.wait(self.client.batch_execute(script))
    }

    pub(super) fn execute_each(&self, sql: &str, columns: &Columns<'_>) -> Result<usize> {
        if columns.1 == 0 {
            return Ok(0);
        }
        Ok(self.wait(self.client.execute_raw(&self.statement(sql, columns.1 > 1)?, columns.params()))? as usize)
    }

    pub(super) fn scan_each(&self, sql: &str, columns: &Columns<'_>, each: Visit<'_>) -> Result<bool> {
        if columns.1 == 0 {
            return Ok(true);
        }
        let statement = self.statement(sql, columns.1 > 1)?;
        let mut rows = pin!(self.wait(self.client.query_raw(&statement, columns.params()))?);
        // Most rows have arrived already, and need no turn of the runtime.
        while let Some(row) = match rows.next().now_or_never() {
            Some(ready) => ready.transpose()?,
            None => self.wait(rows.try_next())?,
        } {
            let number: i64 = if columns.1 > 1 { row.try_get(row.len() - 1)? } else { 1 };
            if each(number as usize - 1, Row::Postgres(&row))?.is_break() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn wait<T>(&self, work: impl Future<Output = Result<T, tokio_postgres::Error>>) -> Result<T> {
        self.driver.wait(self.driver.patience, work)
    }

    fn statement(&self, sql: &str, for_many: bool) -> Result<Statement> {
        let prepared = &self.statements[usize::from(for_many)];
        if let Some(statement) = prepared.borrow().get(sql) {
            return Ok(statement.clone());
        }
        let text =
            if for_many { over_arrays(sql, self.statement(sql, false)?.params())? } else { sql.replace('?', "$") };
        let statement = self.wait(self.client.prepare(&text))?;
        prepared.borrow_mut().insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

/// Rewrites a statement to take an array for each parameter. A query gains a last column, the number of the set.
fn over_arrays(sql: &str, types: &[Type]) -> Result<String> {
    let arrays: Vec<_> = (1..).zip(types).map(|(number, kind)| format!("${number}::{}[]", kind.name())).collect();
    let names: String = (1..=types.len()).map(|number| format!("p{number}, ")).collect();
    let sets = format!("unnest({}) WITH ORDINALITY AS sets ({names}set_number)", arrays.join(", "));
    let sql = sql.replace('?', "sets.p");
    let joined =
        |word: &str| sql.split_once("WHERE ").map(|(start, rest)| format!("{start} {word} {sets} WHERE {rest}"));
    let rewritten = match sql.split_whitespace().next() {
        // The offset keeps the planner from reordering the sets.
        Some("SELECT") => Some(format!("SELECT found.*, set_number FROM {sets}, LATERAL ({sql} OFFSET 0) AS found")),
        Some("INSERT") => sql.split_once("VALUES (").and_then(|(start, rest)| {
            // In a select list the arrays are read as they are, and in `FROM` each is first copied to a table.
            let columns: Vec<_> =
                (1..).zip(&arrays).map(|(number, array)| format!("unnest({array}) AS p{number}")).collect();
            let (values, rest) = rest.split_once(')')?;
            Some(format!("{start} SELECT {values} FROM (SELECT {}) AS sets {rest}", columns.join(", ")))
        }),
        Some("UPDATE") => joined("FROM"),
        _ => joined("USING"),
    };
    rewritten.ok_or_else(|| StoreError::new(format_args!("cannot run for many rows: {sql}")))
}

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        match (error.as_db_error(), error.source()) {
            (Some(refusal), _) if refusal.severity() == "ERROR" => Self::new(refusal.message()),
            (_, Some(cause)) => Self::unreachable(format_args!("{error}: {cause}")),
            (_, None) => Self::unreachable(error),
        }
    }
}

type Converted<T> = Result<T, Box<dyn Error + Sync + Send>>;

impl ToSql for Param<'_> {
    fn to_sql(&self, kind: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        match *self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql_checked(kind, out),
            // PostgreSQL would refuse it, and with it everything else in the transaction.
            Self::Text(text) if text.contains('\0') => text.replace('\0', "\u{fffd}").to_sql_checked(kind, out),
            Self::Text(text) => text.to_sql_checked(kind, out),
            Self::Bytes(bytes) => bytes.to_sql_checked(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl<'a> FromSql<'a> for Param<'a> {
    fn from_sql(kind: &Type, raw: &'a [u8]) -> Converted<Self> {
        Ok(match *kind {
            Type::INT8 => Self::Integer(i64::from_sql(kind, raw)?),
            Type::INT4 => Self::Integer(i32::from_sql(kind, raw)?.into()),
            Type::BOOL => Self::Integer(bool::from_sql(kind, raw)?.into()),
            Type::TEXT => Self::Text(str::from_utf8(raw)?),
            _ => Self::Bytes(raw),
        })
    }

    fn from_sql_null(_: &Type) -> Converted<Self> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}
