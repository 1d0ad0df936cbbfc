//! Follows tables of PostgreSQL.
//!
//! `run` starts one `session` after another. A session checks the database against the stored `position`,
//! takes a `snapshot` of the tables that need one, and then reads the `stream`. `decode` turns what arrives
//! into records, on a thread and without the network, and `commit` writes those.

mod catalog;
mod commit;
mod decode;
mod fault;
mod format;
mod lookout;
mod names;
mod position;
mod publication;
mod run;
mod server;
mod session;
mod snapshot;
mod stream;
mod topics;
mod value;
mod wire;

use std::fmt;
use std::sync::Arc;

use semel_operators::Topic;
use semel_operators::codec::struct_fields;
use semel_operators::engine::{Preparation, TopicSpec};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) use run::Until;

use self::format::{Changes, Format, Rows};
use crate::postgres::Address;
use crate::{Error, ErrorKind};

/// A place in PostgreSQL's log. As a position, it comes after every transaction whose commit starts before it.
type Lsn = u64;

/// Copies tables of PostgreSQL to topics, and then follows their changes, each exactly once.
///
/// A transaction of the database commits whole, across all of the topics. Give the source to
/// [`App::capture`](crate::App::capture), or to a program.
///
/// ```no_run
/// # use semel::{App, Topic, source::Postgres};
/// #[derive(serde::Serialize, serde::Deserialize)]
/// struct Order {
///     customer_id: Option<i64>,
/// }
///
/// # async fn run(app: App) -> Result<(), semel::Error> {
/// let orders = Topic::<i64, Order>::json("orders");
/// let source = Postgres::new("postgres://shop@localhost/shop")?.table("orders", &orders);
/// app.capture(&source).await
/// # }
/// ```
///
/// One table can go to both a [`table`](Self::table) and a [`changes`](Self::changes) topic.
///
/// # Memory and disk
///
/// A transaction or a copy of any size passes through in pieces of 2 MiB. The source needs a table's earlier rows
/// for [`Change::before`], for a large value that an update left alone, for `TRUNCATE`, and to copy a table again.
/// The first time after a start, it reads the table's topic into an index, and the other tables wait. The index
/// takes 8 MiB of memory for each table, and the rest goes to the state directory. `REPLICA IDENTITY FULL` avoids
/// it in the first two cases, at the cost of a larger log.
///
/// # Timing
///
/// The source looks for changes to the tables' definitions before each commit, and every 2 seconds while it is
/// idle. The slot moves only after the broker has committed, and with a replica only after the upload. While only
/// other tables change, the source stores its position after each minute or 16 MiB of log, and the slot follows. If
/// the whole server is idle, it writes nothing.
///
/// On Kafka it asks for the longest transaction timeout allowed, up to a day. The built-in broker sets no limit.
#[derive(Clone)]
#[must_use = "a source does nothing until it is run"]
pub struct Postgres {
    address: Address,
    slot: Option<String>,
    tables: Vec<Table>,
}

/// What happened to one row; see [`Postgres::changes`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change<V> {
    /// The row as it was, or `None` if it is new.
    pub before: Option<V>,
    /// The row as it is now, or `None` if it was deleted.
    pub after: Option<V>,
}

/// A table joined to its topic, without their types.
#[derive(Clone)]
struct Table {
    /// As the user wrote it.
    name: String,
    topic: TopicSpec,
    preparation: Preparation,
    format: Arc<dyn Format>,
    /// Whether its records are [`Change`]s rather than rows.
    is_changes: bool,
    /// The columns that the row's type names. Any type but a struct gets them all.
    fields: Option<&'static [&'static str]>,
    key_fields: Option<&'static [&'static str]>,
}

impl Table {
    fn new<K: DeserializeOwned + 'static, W: 'static>(
        name: &str,
        topic: &Topic<K, W>,
        format: impl Format + 'static,
        fields: Option<&'static [&'static str]>,
    ) -> Self {
        Self {
            name: name.into(),
            topic: topic.spec().clone(),
            preparation: topic.preparation(true),
            format: Arc::new(format),
            is_changes: false,
            fields,
            key_fields: struct_fields::<K>(),
        }
    }

    fn reads(&self, column: &str) -> bool {
        self.fields.is_none_or(|fields| fields.contains(&column))
    }
}

impl Postgres {
    /// A source for the database at a URL such as `postgres://USER:PASSWORD@HOST/DATABASE`. It does not
    /// connect yet.
    pub fn new(url: impl AsRef<str>) -> Result<Self, Error> {
        Ok(Self { address: Address::parse(url.as_ref())?, slot: None, tables: Vec::new() })
    }

    /// Keeps a table's rows in a compacted topic, for [`Job::read_table`](crate::Job::read_table).
    ///
    /// The name is written as in SQL, such as `orders` or `sales."Order Lines"`. `K` is the primary key, or a
    /// tuple of its columns. Each field of `V` gets the column of its name.
    pub fn table<K, V>(mut self, name: &str, topic: &Topic<K, V>) -> Self
    where
        K: DeserializeOwned + 'static,
        V: Serialize + DeserializeOwned + 'static,
    {
        self.tables.push(Table::new(name, topic, Rows(topic.clone()), struct_fields::<V>()));
        self
    }

    /// As [`table`](Self::table), with a record for each change that has the row before it and after it.
    /// The rows that are there at first come as inserts, and a changed key as a delete and an insert.
    pub fn changes<K, V>(mut self, name: &str, topic: &Topic<K, Change<V>>) -> Self
    where
        K: DeserializeOwned + 'static,
        V: Serialize + DeserializeOwned + 'static,
    {
        let table = Table::new(name, topic, Changes(topic.clone()), struct_fields::<V>());
        self.tables.push(Table { is_changes: true, ..table });
        self
    }

    /// Names the replication slot and the publication. The default is `semel_JOB_DATABASE`.
    pub fn slot(mut self, name: impl Into<String>) -> Self {
        self.slot = Some(name.into());
        self
    }

    /// The SQL with which an administrator prepares the database for a job whose role does not own the tables.
    pub fn setup_sql(&self, job_id: &str) -> Result<String, Error> {
        let (slot, tables) = (self.slot_name(job_id)?, self.table_names()?);
        Ok(publication::setup_sql(&wire::user(&self.address)?, &slot, &tables))
    }

    /// Each topic, and whether it is compacted.
    pub(crate) fn topics(&self) -> impl Iterator<Item = (&TopicSpec, bool)> {
        self.tables.iter().map(|table| (&table.topic, !table.is_changes))
    }

    fn slot_name(&self, job_id: &str) -> Result<String, Error> {
        match (&self.slot, self.address.config().get_dbname()) {
            (Some(slot), _) => names::checked_slot(slot),
            (None, Some(database)) => Ok(names::default_slot(job_id, database)),
            (None, None) => Ok(names::default_slot(job_id, &wire::user(&self.address)?)),
        }
    }

    /// Checks the list of tables, and gives their names in quotes.
    fn table_names(&self) -> Result<Vec<String>, Error> {
        let invalid = |message: String| Err(Error::new(ErrorKind::Invalid, message));
        if self.tables.is_empty() {
            return invalid("a PostgreSQL source has no table: add one with `table`".into());
        }
        for (index, Table { topic, .. }) in self.tables.iter().enumerate() {
            if self.tables[..index].iter().any(|other| other.topic.name == topic.name) {
                return invalid(format!(
                    "two tables go to topic {}: give each its own",
                    topic.name
                ));
            }
        }
        self.tables.iter().map(|table| names::quoted_table(&table.name)).collect()
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tables = Vec::from_iter(self.tables.iter().map(|table| &table.name));
        f.debug_struct("Postgres").field("address", &self.address).field("tables", &tables).finish()
    }
}
