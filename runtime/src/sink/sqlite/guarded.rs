//! A connection whose transaction lasts over several calls, and that only its owner can commit.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use rusqlite::hooks::{AuthAction, AuthContext, Authorization};
use rusqlite::{Connection, DropBehavior, Transaction};
use semel_operators::StepError;

const ROLLED_BACK: &str = "the transaction was rolled back, as by a trigger's RAISE(ROLLBACK)";

pub(super) struct Guarded {
    pub connection: Connection,
    flags: Arc<Flags>,
}

#[derive(Default)]
struct Flags {
    /// After a rollback, each further statement of the user's would commit by itself.
    forbids_commit: AtomicBool,
    skips_begin: AtomicBool,
    has_rolled_back: AtomicBool,
}

impl Guarded {
    pub fn new(mut connection: Connection) -> rusqlite::Result<Self> {
        let flags = Arc::<Flags>::default();
        let [on_commit, on_rollback, on_statement] = [(); 3].map(|()| flags.clone());
        connection.commit_hook(Some(move || on_commit.forbids_commit.load(SeqCst)))?;
        connection.rollback_hook(Some(move || on_rollback.has_rolled_back.store(true, SeqCst)))?;
        connection.authorizer(Some(move |context: AuthContext<'_>| match context.action {
            AuthAction::Transaction { .. } if on_statement.skips_begin.load(SeqCst) => {
                Authorization::Ignore
            }
            _ => Authorization::Allow,
        }))?;
        Ok(Self { connection, flags })
    }

    pub fn begin(&self) -> rusqlite::Result<()> {
        self.connection.execute_batch("BEGIN IMMEDIATE")?;
        self.flags.has_rolled_back.store(false, SeqCst);
        self.flags.forbids_commit.store(true, SeqCst);
        Ok(())
    }

    /// Lends out the open transaction, and fails if that is gone afterwards.
    pub fn lend(
        &self,
        work: impl FnOnce(&Transaction<'_>) -> Result<(), StepError>,
    ) -> Result<(), StepError> {
        // A `Transaction` cannot move between threads, and is made only by a BEGIN, which here does nothing.
        self.flags.skips_begin.store(true, SeqCst);
        let transaction = self.connection.unchecked_transaction();
        self.flags.skips_begin.store(false, SeqCst);
        let mut transaction = transaction?;
        transaction.set_drop_behavior(DropBehavior::Ignore);
        work(&transaction)?;
        if self.flags.has_rolled_back.load(SeqCst) { Err(ROLLED_BACK.into()) } else { Ok(()) }
    }

    pub fn commit(&self) -> rusqlite::Result<()> {
        self.flags.forbids_commit.store(false, SeqCst);
        self.connection.execute_batch("COMMIT")
    }
}

impl Drop for Guarded {
    /// Closing frees the hook before it rolls an open transaction back, and would then call it.
    fn drop(&mut self) {
        let _ = self.connection.rollback_hook(None::<fn()>);
    }
}
