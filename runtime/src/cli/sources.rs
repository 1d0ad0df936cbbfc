//! A program's database sources. A build without the feature `postgres` has none.

use super::JobArgs;
use super::process::WrongUsage;
#[cfg(feature = "postgres")]
use crate::source::Postgres;
use crate::{App, Error, Setup};

#[derive(Debug)]
pub(super) struct Sources {
    #[cfg(feature = "postgres")]
    pub all: Vec<Postgres>,
    /// Whether the program only drops their slots.
    pub drops_slots: bool,
}

impl Sources {
    /// `all` are those of each job of the program.
    pub fn check_flags<'a>(all: impl IntoIterator<Item = &'a Self>) -> Result<(), WrongUsage> {
        if all.into_iter().all(|it| it.drops_slots && it.is_empty()) {
            let cause = "--drop-slot needs a PostgreSQL source, and this run has none";
            return Err(WrongUsage(cause.into()));
        }
        Ok(())
    }
}

#[cfg(feature = "postgres")]
impl Sources {
    pub fn new(args: &JobArgs) -> Self {
        Self { all: Vec::new(), drops_slots: args.drop_slot }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn complete(&self, setup: Setup) -> Result<Setup, Error> {
        self.all.iter().try_fold(setup, Setup::source)
    }

    pub async fn run(&self, app: &App, drains: bool) -> Result<(), Error> {
        let run = async |source| match (self.drops_slots, drains) {
            (true, _) => app.drop_slot(source).await,
            (_, true) => app.catch_up(source).await.map(drop),
            _ => app.capture(source).await,
        };
        futures::future::try_join_all(self.all.iter().map(run)).await.map(drop)
    }
}

#[cfg(not(feature = "postgres"))]
impl Sources {
    pub fn new(_: &JobArgs) -> Self {
        Self { drops_slots: false }
    }

    pub fn is_empty(&self) -> bool {
        true
    }

    pub fn complete(&self, setup: Setup) -> Result<Setup, Error> {
        Ok(setup)
    }

    pub async fn run(&self, _: &App, _: bool) -> Result<(), Error> {
        Ok(())
    }
}
