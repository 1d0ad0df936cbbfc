//! Reads whole tables as they were at one place in the log.

use super::Lsn;
use super::catalog::Shape;
use super::decode::{Input, Inputs};
use super::fault::{Fault, NO_PRIVILEGE};
use super::names::{identifier, literal, parse_lsn};
use super::wire::Connection;

/// An open transaction, and the temporary slot that it has its view from. So a copy that fails leaves
/// nothing behind that would hold the log.
pub(super) struct Snapshot {
    slot: String,
    pub lsn: Lsn,
    pub time_ms: i64,
}

impl Snapshot {
    /// It waits for the transactions that are writing to end.
    pub async fn begin(replication: &mut Connection) -> Result<Self, Fault> {
        let slot = format!("semel_copy_{:016x}", fastrand::u64(..));
        replication.query("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ").await?;
        let create =
            format!("CREATE_REPLICATION_SLOT {slot} TEMPORARY LOGICAL pgoutput USE_SNAPSHOT");
        let [_, lsn] = replication.row(&create).await?;
        let lsn = parse_lsn(&lsn).ok_or_else(|| Fault::malformed("the place of a snapshot"))?;
        let now = "SELECT (extract(epoch FROM clock_timestamp()) * 1000)::int8";
        Ok(Self { slot, lsn, time_ms: replication.json(now).await? })
    }

    /// Keeps a table from being rewritten or truncated, after which the snapshot would see it empty.
    pub async fn lock(&self, replication: &mut Connection, shape: &Shape) -> Result<(), Fault> {
        let locked =
            replication.query(&format!("LOCK {} IN ACCESS SHARE MODE", rows_of(shape))).await;
        locked.map(drop).map_err(|fault| unreadable(fault, shape))
    }

    pub async fn read(
        &self,
        replication: &mut Connection,
        (table, shape): (usize, &Shape),
        inputs: &Inputs,
    ) -> Result<(), Fault> {
        let columns =
            Vec::from_iter(shape.columns.iter().map(|it| identifier(&it.name))).join(", ");
        replication.start(&format!("SELECT {columns} FROM {}", rows_of(shape))).await?;
        let reader = &mut replication.reader;
        loop {
            match reader.run_of(b'D').await? {
                Some(rows) => inputs.send(Input::Rows(table, rows)).await,
                None if reader.message().await.map_err(|it| unreadable(it, shape))?.0 == b'Z' => {
                    return Ok(());
                }
                None => {}
            }
        }
    }

    /// Ends it, and leaves a lasting slot of this name at its place, if one is wanted.
    pub async fn end(
        self,
        replication: &mut Connection,
        lasting: Option<&str>,
    ) -> Result<(), Fault> {
        replication.query("COMMIT").await?;
        if let Some(lasting) = lasting {
            let (from, to) = (literal(&self.slot), literal(lasting));
            replication
                .query(&format!("SELECT pg_copy_logical_replication_slot({from}, {to}, false)"))
                .await?;
        }
        replication.query(&format!("DROP_REPLICATION_SLOT {}", self.slot)).await.map(drop)
    }
}

/// Partitions count, and tables that only inherit do not.
fn rows_of(shape: &Shape) -> String {
    format!("{}{}", if shape.is_partitioned() { "" } else { "ONLY " }, shape.name)
}

fn unreadable(fault: Fault, shape: &Shape) -> Fault {
    fault.cured(NO_PRIVILEGE, || {
        format!("The role must see every row: GRANT SELECT ON {} to it, and BYPASSRLS if the table has row security", shape.name)
    })
}
