//! Deleting the objects that no restore within the history needs.
//!
//! The owner may have been fenced, and may sleep at any step. So it deletes only what lies before a
//! base that it knew while it was the owner: every later owner builds on that one or a newer one.

use std::collections::BTreeSet;

use super::BaseName;
use super::format::{PACKS, Pack};
use crate::replica::access::PAGE;
use crate::replica::error::Result;
use crate::replica::{Replica, chain};

impl Replica {
    /// Keeps `known`, and all that a restore needs for any time from `from_ms` on.
    pub(super) fn prune(&self, id: u128, known: &BaseName, from_ms: i64) -> Result<()> {
        let bases = self.bases()?.0;
        let expired = bases.iter().take_while(|it| it.next <= known.next && it.time_ms <= from_ms);
        let Some(count) = expired.count().checked_sub(1) else { return Ok(()) };
        let (old, kept) = bases.split_at(count);
        let floor = kept[0].next;

        // A later base can have an old pack only from its parent, and so from one of these.
        let mut used = BTreeSet::new();
        for name in kept.iter().filter(|base| base.parent < floor) {
            used.extend(self.base(name, id)?.packs.iter().map(Pack::name));
        }
        // First, so that no base is listed without its packs.
        self.delete(&old.iter().map(BaseName::to_string).collect::<Vec<_>>())?;
        let packs = self.list_all(PACKS)?.into_iter().map(|(name, _)| name);
        let is_unused = |name: &String| {
            Pack::made_for(name).is_some_and(|next| next < floor) && !used.contains(name)
        };
        self.delete(&packs.filter(is_unused).collect::<Vec<_>>())?;
        self.prune_chain(floor)
    }

    fn prune_chain(&self, floor: u64) -> Result<()> {
        let mut after = String::from(chain::FOLDER);
        loop {
            let mut page = self.list(chain::FOLDER, &after, PAGE)?;
            page.retain(|(name, _)| *name < chain::name(floor));
            let Some((last, _)) = page.last() else { return Ok(()) };
            after = last.clone();
            page.retain(|(name, size)| chain::number(name).is_some() && *size > chain::CLAIM_BYTES);
            self.delete(&page.into_iter().map(|(name, _)| name).collect::<Vec<_>>())?;
        }
    }
}
