//! Reading the chain in order, and telling its end from a hole.

use std::collections::VecDeque;

use bytes::Bytes;

use super::object::{Header, Kind};
use super::{FOLDER, WINDOW, name, number};
use crate::replica::access::PAGE;
use crate::replica::error::Result;
use crate::replica::{Link, Replica, ReplicaError};
use crate::store::Group;

/// How many objects are fetched at once, and about how much they may hold together.
const READ_AHEAD: usize = 32;
const READ_AHEAD_BYTES: u64 = 64 << 20;

/// A reader of the chain.
pub struct Walk {
    pub(super) replica: Replica,
    pub(super) link: Link,
    /// The number and size of objects that are known to lie ahead.
    listed: VecDeque<(u64, u64)>,
    fetched: VecDeque<(Header, Bytes)>,
}

/// One commit of the chain.
pub struct Commit {
    /// Its changes.
    pub group: Group,
    /// The place behind it.
    pub link: Link,
}

impl Replica {
    /// Reads on from a place.
    pub fn walk(&self, link: Link) -> Walk {
        Walk { replica: self.clone(), link, listed: VecDeque::new(), fetched: VecDeque::new() }
    }

    /// Whether the replica has come through this place, as far as its remaining objects can tell.
    pub fn has_passed(&self, link: &Link) -> Result<bool> {
        let Some(last) = link.last else { return Ok(true) };
        Ok(match self.object(last)? {
            Some((header, _)) => header.writer == link.writer,
            None => self.bases()?.newest().is_some_and(|base| base.next > last),
        })
    }

    /// The error for the commit before `link`, which does not fit the data that came before it.
    pub fn misfit(&self, link: &Link, reason: impl ToString) -> ReplicaError {
        self.damaged(&name(link.last.unwrap_or(0)), reason)
    }
}

impl Walk {
    /// The place behind all that has been read.
    pub fn link(&self) -> Link {
        self.link
    }

    /// The next commit, or `None` where the chain ends. A hole is an error.
    pub fn next_commit(&mut self) -> Result<Option<Commit>> {
        loop {
            if let Some(commit) = self.poll()? {
                return Ok(Some(commit));
            }
            if !self.has_gone_further()? {
                return Ok(None);
            }
            // Its owner may have written it since.
            match self.replica.object(self.link.next)? {
                Some(object) => self.fetched.push_back(object),
                None => return Err(self.hole()?),
            }
        }
    }

    /// The next commit, if it is there. While none comes, this is one read and no listing.
    pub fn poll(&mut self) -> Result<Option<Commit>> {
        while let Some((header, body)) = self.next_object()? {
            let (before, name) = (self.link, name(header.number));
            let follows_on = match header.kind {
                kind if kind.is_commit() => {
                    (header.writer, header.commits) == (before.writer, before.commits)
                }
                kind => (kind == Kind::Claim) == before.has_begun(),
            };
            if header.replica != before.replica || !follows_on {
                let reason = "it does not follow on from the objects before it";
                return Err(self.outrun()?.unwrap_or_else(|| self.replica.damaged(&name, reason)));
            }
            self.link = header.follow(before, body.len());
            if header.kind.is_commit() {
                let group = Group::unpack(body).map_err(|it| self.replica.damaged(&name, it))?;
                return Ok(Some(Commit { group, link: self.link }));
            }
        }
        Ok(None)
    }

    fn next_object(&mut self) -> Result<Option<(Header, Bytes)>> {
        let next = self.link.next;
        // What a claim has jumped over.
        while self.fetched.pop_front_if(|(header, _)| header.number < next).is_some() {}
        while self.listed.pop_front_if(|(number, _)| *number < next).is_some() {}
        if self.fetched.is_empty() {
            self.read_ahead()?;
        }
        if let Some(object) = self.fetched.pop_front_if(|(header, _)| header.number == next) {
            return Ok(Some(object));
        }
        let object = self.replica.object(next)?;
        if object.is_some() && self.listed.is_empty() && self.fetched.is_empty() {
            self.listed = self.list_from(next.saturating_add(1), PAGE)?.into();
        }
        Ok(object)
    }

    /// Fetches the listed objects that come next without a gap. One that cannot be read is left
    /// for the walk to meet, since a claim may yet jump over it.
    fn read_ahead(&mut self) -> Result<()> {
        let (mut numbers, mut bytes) = (Vec::new(), 0u64);
        while numbers.len() < READ_AHEAD && bytes < READ_AHEAD_BYTES {
            let wanted = self.link.next.saturating_add(numbers.len() as u64);
            let Some((_, size)) = self.listed.pop_front_if(|it| it.0 == wanted) else { break };
            numbers.push(wanted);
            bytes = bytes.saturating_add(size);
        }
        let read = |number: &u64| match self.replica.object(*number) {
            Err(ReplicaError::Damaged { .. } | ReplicaError::NewerFormat { .. }) => Ok(None),
            read => read,
        };
        self.fetched
            .extend(self.replica.side_by_side(READ_AHEAD, &numbers, read)?.into_iter().flatten());
        Ok(())
    }

    fn list_from(&self, first: u64, limit: usize) -> Result<Vec<(u64, u64)>> {
        let after = first.checked_sub(1).map_or(FOLDER.into(), name);
        let listed = self.replica.list(FOLDER, &after, limit)?;
        Ok(listed.iter().filter_map(|(name, size)| Some((number(name)?, *size))).collect())
    }

    /// Whether anything shows that the next object was once stored. If nothing does, later objects
    /// are only uploads that overtook it, and never counted.
    fn has_gone_further(&mut self) -> Result<bool> {
        let Link { next, commits, .. } = self.link;
        self.fetched.clear();
        for (number, _) in self.list_from(next, WINDOW as usize + 1)? {
            if number == next || number.saturating_sub(next) >= WINDOW {
                return Ok(true);
            }
            if self.replica.object(number)?.is_some_and(|(it, _)| it.stored_before > next) {
                return Ok(true);
            }
        }
        Ok(self.replica.bases()?.newest().is_some_and(|it| it.next > next || it.commits > commits))
    }

    fn hole(&self) -> Result<ReplicaError> {
        Ok(self.outrun()?.unwrap_or_else(|| self.replica.missing(&name(self.link.next))))
    }

    /// The error for a walk that cannot go on, if a base lies beyond it. That need not be the oldest:
    /// a request that arrives late can bring a deleted base back.
    fn outrun(&self) -> Result<Option<ReplicaError>> {
        let bases = self.replica.bases()?;
        let object = self.replica.url_of(&name(self.link.next));
        let beyond = bases.first_beyond(self.link.commits);
        Ok(beyond.map(|base| ReplicaError::Outrun { object, from_ms: base.time_ms }))
    }
}
