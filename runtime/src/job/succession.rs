//! The third record of a job's manifest. A job has it once a rewind or a change of shards has given it new
//! changelogs.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::manifest::Store;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Succession {
    pub stage: Stage,
    /// The stores from before a rewind. Their changelogs stay until the tables' topics have been corrected.
    pub replaced: Vec<Store>,
    /// By the incarnation of a changelog of calls, the one that its idempotency keys are still made from.
    pub call_salts: BTreeMap<u128, u128>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stage {
    #[default]
    Settled,
    /// The manifest is the old one, and these new changelogs are being filled.
    Filling(Vec<String>),
    /// The manifest is the new one, and what goes with the old one has yet to be removed.
    Switched {
        /// Topics and their incarnations.
        obsolete: Vec<(String, u128)>,
        /// The savepoint whose dead letters are to wait in place of the present ones.
        letters_of: Option<u64>,
    },
}

impl Succession {
    /// The topics that only this record names.
    pub fn topics(&self) -> Vec<String> {
        let mut topics = Vec::from_iter(self.replaced.iter().map(|it| it.changelog.clone()));
        match &self.stage {
            Stage::Settled => {}
            Stage::Filling(staged) => topics.extend(staged.iter().cloned()),
            Stage::Switched { obsolete, .. } => {
                topics.extend(obsolete.iter().map(|it| it.0.clone()))
            }
        }
        topics
    }

    /// What the idempotency keys of the calls in a changelog are made from.
    pub fn call_salt(&self, incarnation: u128) -> u128 {
        self.call_salts.get(&incarnation).copied().unwrap_or(incarnation)
    }
}
