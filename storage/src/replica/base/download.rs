//! Reading a base back.

use xxhash_rust::xxh3::xxh3_64;

use super::BaseName;
use super::format::{Base, Pack, Run};
use crate::error::Result;
use crate::replica::{Link, Origin, Replica};
use crate::store::Refill;

/// How many packs are in memory at once.
const WIDTH: usize = 8;

impl Replica {
    /// Fills a directory with a base, verifying all of it.
    pub fn download(&self, origin: &Origin, name: &BaseName, into: Refill) -> Result<()> {
        let base = self.base(name, origin.replica)?;
        into.clear()?;
        let files = into.files(&base.outline);
        self.read_packs(&base, |run, bytes| {
            files.write(run.segment, run.position_in_segment, bytes)
        })?;
        files.sync()?;
        into.finish(base.outline)
    }

    /// Reads and verifies all of a base, and gives its place and the size of its segments.
    pub fn verify(&self, origin: &Origin, name: &BaseName) -> Result<(Link, u64)> {
        let base = self.base(name, origin.replica)?;
        self.read_packs(&base, |_, _| Ok(()))?;
        Ok((base.outline.link, base.outline.segments().map(|(_, size)| size).sum()))
    }

    fn read_packs(
        &self,
        base: &Base,
        take: impl Fn(&Run, &[u8]) -> Result<()> + Sync,
    ) -> Result<()> {
        let read = |pack: &Pack| {
            let name = pack.name();
            let bytes = self.get(&name)?.ok_or_else(|| self.missing(&name))?;
            pack.runs.iter().try_for_each(|run| {
                let rest = bytes.get(run.position_in_pack as usize..);
                let found = rest.and_then(|rest| rest.get(..run.size as usize));
                let found = found.ok_or_else(|| self.damaged(&name, "it ends too soon"))?;
                if xxh3_64(found) != run.checksum {
                    return Err(self.damaged(&name, "its checksum does not match").into());
                }
                take(run, found)
            })
        };
        self.side_by_side(WIDTH, &base.packs, read).map(drop)
    }
}
