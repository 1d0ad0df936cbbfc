//! Keeps the ledger of `payments` in a database. The table has no unique index, and needs none.

#[cfg(feature = "postgres")]
pub use postgres::{insert_entries, postgres};
#[cfg(feature = "sqlite")]
pub use sqlite::sqlite;

/// Creates the table, in either database.
pub const CREATE: &str = "CREATE TABLE IF NOT EXISTS ledger (id text NOT NULL, book text NOT NULL, \
                      account text NOT NULL, delta bigint NOT NULL, balance bigint NOT NULL)";

#[cfg(feature = "sqlite")]
mod sqlite {
    use std::path::Path;

    use semel::Text;
    use semel::sink::{Batch, Sqlite};

    use crate::payments::Entry;

    /// A sink for the SQLite database in a file.
    pub fn sqlite(path: &Path) -> Sqlite<Text, Entry> {
        let sink = Sqlite::new(path, |transaction, batch: &Batch<Text, Entry>| {
            let mut insert = transaction.prepare("INSERT INTO ledger VALUES (?, ?, ?, ?, ?)")?;
            for record in batch {
                let Entry { id, book, account, delta, balance } = &record.value;
                insert.execute((id.as_str(), book.as_str(), account.as_str(), delta, balance))?;
            }
            Ok(())
        });
        sink.setup(super::CREATE)
    }
}

#[cfg(feature = "postgres")]
mod postgres {
    use semel::Text;
    use semel::sink::tokio_postgres::{Error, Transaction};
    use semel::sink::{Batch, Postgres};

    use crate::payments::Entry;

    /// An array for each column makes a whole batch one statement.
    const INSERT: &str = "INSERT INTO ledger SELECT * FROM \
                          unnest($1::text[], $2::text[], $3::text[], $4::bigint[], $5::bigint[])";

    /// A sink for the PostgreSQL database at a URL.
    pub fn postgres(url: &str) -> Result<Postgres<Text, Entry>, semel::Error> {
        let sink = Postgres::new(url, |transaction, batch: &Batch<Text, Entry>| {
            let entries = batch.iter().map(|record| &record.value).collect();
            Box::pin(async move { Ok(insert_entries(transaction, entries).await?) })
        });
        Ok(sink?.setup(super::CREATE))
    }

    /// Adds entries to the table.
    pub async fn insert_entries(
        transaction: &Transaction<'_>,
        entries: Vec<&Entry>,
    ) -> Result<(), Error> {
        let ids = Vec::from_iter(entries.iter().map(|entry| entry.id.as_str()));
        let books = Vec::from_iter(entries.iter().map(|entry| entry.book.as_str()));
        let accounts = Vec::from_iter(entries.iter().map(|entry| entry.account.as_str()));
        let deltas = Vec::from_iter(entries.iter().map(|entry| entry.delta));
        let balances = Vec::from_iter(entries.iter().map(|entry| entry.balance));
        transaction.execute(INSERT, &[&ids, &books, &accounts, &deltas, &balances]).await?;
        Ok(())
    }
}
