//! Creates the publication, or says how to. It has the name of the slot.

use serde::Deserialize;

use super::catalog::Shape;
use super::fault::{Fault, NO_PRIVILEGE};
use super::names::{identifier, literal};
use super::wire::Connection;

#[derive(Deserialize)]
struct Publication {
    has_all_changes: bool,
    /// It would then leave out the TRUNCATE of a partition.
    is_via_root: bool,
}

/// Adds the tables that it lacks, and says whether there were any.
pub(super) async fn ensure(
    connection: &mut Connection,
    name: &str,
    shapes: &[Shape],
) -> Result<bool, Fault> {
    let sql = format!(
        "SELECT json_build_object('has_all_changes', pubinsert AND pubupdate AND pubdelete AND \
         pubtruncate, 'is_via_root', pubviaroot) FROM pg_publication WHERE pubname = {}",
        literal(name)
    );
    let (found, quoted) = (connection.json::<Option<Publication>>(&sql).await?, identifier(name));
    if found.as_ref().is_some_and(|it| !it.has_all_changes || it.is_via_root) {
        return Err(Fault::fatal(format!(
            "publication {name} leaves out some changes. Run: ALTER PUBLICATION {quoted} SET \
             (publish = 'insert, update, delete, truncate', publish_via_partition_root = false)"
        )));
    }
    let is_filtered = |it: &&Shape| it.membership.as_ref().is_some_and(|it| it.is_filtered);
    if let Some(Shape { name: table, .. }) = shapes.iter().find(is_filtered) {
        return Err(Fault::fatal(format!(
            "publication {name} leaves out rows or columns of {table}. Run: ALTER PUBLICATION \
             {quoted} DROP TABLE {table}; ALTER PUBLICATION {quoted} ADD TABLE ONLY {table}"
        )));
    }
    let missing = shapes.iter().filter(|it| it.membership.is_none()).map(|it| it.name.clone());
    let missing = Vec::from_iter(missing);
    let sql = match found {
        _ if missing.is_empty() => return Ok(false),
        Some(_) => format!("ALTER PUBLICATION {quoted} ADD TABLE {}", list(&missing, "ONLY ")),
        None => create(name, &missing),
    };
    let cure = || format!("Ask an administrator to run: {sql}");
    connection.query(&sql).await.map_err(|fault| fault.cured(NO_PRIVILEGE, cure))?;
    tracing::info!("ran in PostgreSQL: {sql}");
    Ok(true)
}

/// One that is an administrator's stays. Without a slot it costs nothing.
pub(super) async fn drop_if_own(connection: &mut Connection, name: &str) -> Result<(), Fault> {
    match connection.query(&format!("DROP PUBLICATION IF EXISTS {}", identifier(name))).await {
        Err(fault) if !fault.has_state(NO_PRIVILEGE) => Err(fault),
        _ => Ok(()),
    }
}

pub(super) fn setup_sql(role: &str, name: &str, tables: &[String]) -> String {
    let role = identifier(role);
    format!(
        "ALTER SYSTEM SET wal_level = logical; -- takes effect at the server's next start\n\
         ALTER ROLE {role} REPLICATION;\nGRANT SELECT ON {} TO {role};\n{};\n",
        list(tables, ""),
        create(name, tables)
    )
}

fn create(name: &str, tables: &[String]) -> String {
    format!("CREATE PUBLICATION {} FOR TABLE {}", identifier(name), list(tables, "ONLY "))
}

/// A table may go to two topics.
fn list(tables: &[String], prefix: &str) -> String {
    let distinct = std::collections::BTreeSet::from_iter(tables);
    Vec::from_iter(distinct.iter().map(|table| format!("{prefix}{table}"))).join(", ")
}
