//! What the database says of the tables, and whether they can be followed.

use serde::Deserialize;

use super::Table;
use super::fault::Fault;
use super::names::{identifier, literal};
use super::value::Kind;
use super::wire::Connection;

/// It takes no lock, so it never waits for a migration.
///
/// A partition `is_born` if it was created as one, and so has no rows from before it was published. Attaching
/// a table rewrites the catalog's rows of its columns, while that of `ctid` stays as it was created.
const DESCRIBE: &str = "SELECT json_agg((SELECT json_build_object(
    'oid', c.oid::int8,
    'name', format('%I.%I', (SELECT nspname FROM pg_namespace WHERE oid = c.relnamespace), c.relname),
    'kind', c.relkind,
    'key', ARRAY(
        SELECT a.attname FROM pg_constraint p, unnest(p.conkey) WITH ORDINALITY k (number, place), pg_attribute a
        WHERE p.conrelid = c.oid AND p.contype = 'p' AND a.attrelid = c.oid AND a.attnum = k.number
        ORDER BY k.place),
    'is_deferrable', EXISTS (
        SELECT FROM pg_constraint WHERE conrelid = c.oid AND contype = 'p' AND condeferrable),
    'membership', (
        SELECT json_build_object(
            'id', concat(p.oid, ':', p.xmin, ':', r.oid),
            'is_filtered', coalesce(to_jsonb(r)->>'prqual', to_jsonb(r)->>'prattrs') IS NOT NULL)
        FROM pg_publication p LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = c.oid
        WHERE p.pubname = wanted.publication AND (p.puballtables OR r.oid IS NOT NULL)),
    'columns', ARRAY(
        SELECT json_build_object(
            'name', a.attname, 'number', a.attnum, 'type_id', a.atttypid::int8, 'modifier', a.atttypmod,
            'is_generated', a.attgenerated <> '', 'version', a.xmin::text,
            'kind', (
                WITH RECURSIVE chain (oid, arrays, depth) AS (
                    SELECT a.atttypid, 0, 0 UNION ALL
                    SELECT CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
                        arrays + (t.typtype <> 'd')::int, depth + 1
                    FROM chain JOIN pg_type t ON t.oid = chain.oid
                    WHERE t.typtype = 'd' OR t.typoutput = 'array_out'::regproc)
                SELECT json_build_object('base', oid::int8, 'arrays', arrays)
                FROM chain ORDER BY depth DESC LIMIT 1))
        FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
        ORDER BY a.attnum),
    'leaves', ARRAY(
        WITH RECURSIVE tree (oid, since, is_born) AS (
            SELECT c.oid, ''::text, true UNION ALL
            SELECT i.inhrelid, tree.since || i.xmin::text || ':', tree.is_born AND EXISTS (
                SELECT FROM pg_attribute a JOIN pg_attribute s USING (attrelid)
                WHERE attrelid = i.inhrelid AND a.attnum > 0 AND NOT a.attisdropped
                    AND s.attname = 'ctid' AND a.xmin = s.xmin AND a.cmin = s.cmin)
            FROM tree JOIN pg_inherits i ON i.inhparent = tree.oid WHERE c.relkind = 'p')
        SELECT json_build_object(
            'oid', l.oid::int8, 'name', l.oid::regclass::text, 'since', since, 'is_born', is_born,
            'file', coalesce(pg_relation_filenode(l.oid)::int8, 0),
            'is_logged', l.relkind = 'r' AND l.relpersistence = 'p',
            'is_full', l.relreplident = 'f',
            'is_keyed', l.relreplident = 'd' OR EXISTS (
                SELECT FROM pg_index WHERE indrelid = l.oid AND indisprimary AND indisreplident))
        FROM tree JOIN pg_class l ON l.oid = tree.oid WHERE l.relkind <> 'p' ORDER BY l.oid)
) FROM pg_class c WHERE c.oid = to_regclass(wanted.name)) ORDER BY wanted.place)";

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(super) struct Shape {
    pub oid: u32,
    /// With its schema, and in quotes where SQL needs them.
    pub name: String,
    pub kind: char,
    pub key: Vec<String>,
    pub is_deferrable: bool,
    pub membership: Option<Membership>,
    /// After [`describe`], only those of the key and those that the row's type reads.
    pub columns: Vec<Column>,
    /// The tables that hold its rows: itself, or its partitions.
    pub leaves: Vec<Leaf>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(super) struct Membership {
    /// Changes if the table leaves the publication, or that publishes less, even for a moment.
    pub id: String,
    pub is_filtered: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(super) struct Column {
    pub name: String,
    pub number: i16,
    pub type_id: u32,
    pub modifier: i32,
    pub is_generated: bool,
    /// The transaction that last altered it.
    pub version: String,
    pub kind: Kind,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub(super) struct Leaf {
    pub oid: u32,
    pub name: String,
    /// The transactions that made it a partition.
    pub since: String,
    pub is_born: bool,
    /// Changes when it is rewritten or truncated.
    pub file: u32,
    pub is_logged: bool,
    /// Whether the log has the whole old row of a change, and whether it has its primary key.
    pub is_full: bool,
    pub is_keyed: bool,
}

/// Fails with the cure unless each table can be followed. `names` are theirs, in quotes.
pub(super) async fn describe(
    connection: &mut Connection,
    (tables, names): (&[Table], &[String]),
    publication: &str,
) -> Result<Vec<Shape>, Fault> {
    let row = |(place, name): (usize, &String)| {
        format!("({place}, {}, {})", literal(name), literal(publication))
    };
    let wanted = Vec::from_iter(names.iter().enumerate().map(row)).join(", ");
    let sql = format!("{DESCRIBE} FROM (VALUES {wanted}) AS wanted (place, name, publication)");
    let found: Vec<Option<Shape>> = connection.json(&sql).await?;
    if found.len() != tables.len() {
        return Err(Fault::malformed("the catalog's answer lacks a table"));
    }
    let checked = |(table, shape): (&Table, Option<Shape>)| {
        let missing = "it does not exist. Create it, or name it with its schema";
        let shape = shape.ok_or(missing.into()).and_then(|shape| shape.fitted_to(table));
        shape.map_err(|cause| Fault::fatal(format!("cannot follow table {}: {cause}", table.name)))
    };
    tables.iter().zip(found).map(checked).collect()
}

impl Shape {
    pub fn is_partitioned(&self) -> bool {
        self.kind == 'p'
    }

    /// Publishing a table that has no usable key would make the application's own updates fail.
    fn fitted_to(mut self, table: &Table) -> Result<Self, String> {
        let Self { name, key, leaves, .. } = &self;
        if !matches!(self.kind, 'r' | 'p') {
            return Err(
                "it is not a plain or partitioned table. Follow the tables behind it".into()
            );
        } else if key.is_empty() {
            return Err(format!(
                "it has no primary key. Add one: ALTER TABLE {name} ADD PRIMARY KEY (...)"
            ));
        } else if self.is_deferrable {
            return Err("its primary key is deferrable, so the log cannot tell its rows apart. \
                        Replace the key with one that is NOT DEFERRABLE"
                .into());
        } else if let Some(Leaf { name, .. }) = leaves.iter().find(|it| !it.is_logged) {
            return Err(format!(
                "its changes are not in the log. Run: ALTER TABLE {name} SET LOGGED"
            ));
        } else if let Some(Leaf { name, .. }) = leaves.iter().find(|it| !it.is_full && !it.is_keyed)
        {
            return Err(format!(
                "the log does not name its rows by their primary key. Run: ALTER TABLE {name} \
                 REPLICA IDENTITY DEFAULT"
            ));
        }
        let lacks =
            |column: &&String| table.key_fields.is_some_and(|it| !it.contains(&column.as_str()));
        if let Some(column) = key.iter().find(lacks) {
            return Err(format!(
                "the key's type needs a field for the column {}",
                identifier(column)
            ));
        }
        let is_named =
            |it: &Column| key.contains(&it.name) || table.fields.is_some() && table.reads(&it.name);
        if let Some(column) = self.columns.iter().find(|it| it.is_generated && is_named(it)) {
            return Err(format!(
                "its column {} is generated, and the log leaves those out. Compute it in the job",
                identifier(&column.name)
            ));
        }
        self.columns.retain(|it| {
            !it.is_generated && (self.key.contains(&it.name) || table.reads(&it.name))
        });
        Ok(self)
    }
}

/// Which tables and transactions the catalog showed before it was described.
#[derive(Default, Deserialize)]
pub(super) struct Horizon {
    tables: Vec<u32>,
    next_xid: u64,
    running: Vec<u64>,
}

impl Horizon {
    pub async fn read(connection: &mut Connection) -> Result<Self, Fault> {
        let sql = "SELECT json_build_object(
            'tables', ARRAY(SELECT oid::int8 FROM pg_class WHERE relkind IN ('r', 'p')),
            'next_xid', pg_snapshot_xmax(pg_current_snapshot())::text::int8,
            'running', ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())::text::int8))";
        connection.json(sql).await
    }

    /// Whether a table that this transaction wrote to may be a partition that the description lacks.
    pub fn may_miss(&self, table: u32, xid: u32) -> bool {
        let is_later = xid.wrapping_sub(self.next_xid as u32) as i32 >= 0;
        !self.tables.contains(&table)
            && (is_later || self.running.iter().any(|&it| it as u32 == xid))
    }
}

#[cfg(test)]
impl Column {
    pub fn of(name: &str, type_id: u32) -> Self {
        let (name, version, kind) =
            (name.into(), String::new(), Kind { base: type_id.into(), arrays: 0 });
        Self { name, number: 0, type_id, modifier: -1, is_generated: false, version, kind }
    }
}
