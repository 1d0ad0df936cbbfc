//! Notices changes to the tables' definitions, which the stream does not tell.

use tokio::sync::Mutex;

use super::catalog::Shape;
use super::fault::Fault;
use super::position::Print;
use super::session::{Session, in_time};
use super::wire::Connection;

pub(super) struct Lookout<'a> {
    session: &'a Session<'a>,
    queries: &'a Mutex<Connection>,
    shapes: &'a [Shape],
    /// A query whose answer changes with every row that the catalog has for the tables.
    probe: String,
    /// Its answer before the last look that found nothing.
    seen: Mutex<Option<String>>,
}

impl<'a> Lookout<'a> {
    pub fn new(session: &'a Session, queries: &'a Mutex<Connection>, shapes: &'a [Shape]) -> Self {
        let ids = shapes.iter().flat_map(|it| it.leaves.iter().map(|it| it.oid).chain([it.oid]));
        let ids = Vec::from_iter(ids.map(|oid| oid.to_string())).join(",");
        let versions = |table, column| {
            format!(
                "(SELECT sum(xmin::text::bigint) FROM pg_catalog.{table} \
                 WHERE {column} = ANY('{{{ids}}}'::oid[]))"
            )
        };
        let probe = format!(
            "SELECT concat({}, ' ', {}, ' ', {}, ' ', {})",
            versions("pg_class", "oid"),
            versions("pg_attribute", "attrelid"),
            versions("pg_index", "indrelid"),
            versions("pg_inherits", "inhparent"),
        );
        Self { session, queries, shapes, probe, seen: Mutex::new(None) }
    }

    /// Fails if a table must be copied again.
    pub async fn look(&self) -> Result<(), Fault> {
        let now = in_time(self.session.describe(&mut *self.queries.lock().await)).await?;
        let mut tables = self.session.source.tables.iter().zip(self.shapes).zip(&now);
        let is_altered = tables.any(|((table, old), new)| {
            old.leaves.len() != new.leaves.len()
                || Print::of(table, old).breach(table, new).is_some()
        });
        if is_altered { Err(Fault::Altered) } else { Ok(()) }
    }

    /// The same, and cheap enough for every commit. Otherwise the rows of a rewritten table could meet
    /// later changes to the others.
    pub async fn glance(&self) -> Result<(), Fault> {
        let [now] = in_time(self.queries.lock().await.row(&self.probe)).await?;
        let seen = &mut *self.seen.lock().await;
        if seen.as_ref() != Some(&now) {
            self.look().await?;
            *seen = Some(now);
        }
        Ok(())
    }
}
