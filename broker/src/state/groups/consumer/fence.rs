//! Who may speak for a member, and for its partitions.

use super::ConsumerGroup;
use super::member::Consumer;
use crate::api::{BrokerError, ErrorCode, GroupMember, LeavingMember, PartitionId};
use crate::state::groups::Commit;
use crate::state::groups::group::{fenced, unknown_member};

impl ConsumerGroup {
    /// Refuses a member that the group does not have, or a static one that was replaced.
    pub(super) fn find(
        &self,
        id: &str,
        instance_id: Option<&str>,
    ) -> Result<&Consumer, BrokerError> {
        let is_it = |it: &&Consumer| {
            instance_id.is_none() || it.profile.instance_id.as_deref() == instance_id
        };
        self.members.get(id).filter(is_it).ok_or_else(|| {
            match instance_id.filter(|name| self.static_member(name).is_some()) {
                Some(name) => fenced(&self.live.id, name),
                None => unknown_member(&self.live.id, id),
            }
        })
    }

    /// Refuses any epoch but the member's latest.
    pub fn check_epoch(&self, sender: &GroupMember) -> Result<(), BrokerError> {
        let member = self.find(&sender.member_id, sender.instance_id.as_deref())?;
        match sender.generation == member.epoch && !member.is_paused {
            true => Ok(()),
            false => Err(self.stale(sender, member.is_classic())),
        }
    }

    /// An earlier epoch will do for partitions that the member has had ever since, so that a move
    /// of others aborts none of its transactions. `None` is a partition that does not exist.
    pub fn check_commit(
        &self,
        sender: &GroupMember,
        mut partitions: impl Iterator<Item = Option<PartitionId>>,
        commit: Commit,
    ) -> Result<(), BrokerError> {
        let member = self.find(&sender.member_id, None)?;
        let has_kept = |it| member.holds_since(&it).is_some_and(|since| since <= sender.generation);
        let is_owner = sender.generation == member.epoch
            || sender.generation < member.epoch && partitions.all(|it| it.is_none_or(has_kept));
        match is_owner && !member.is_paused {
            true => Ok(()),
            // Producers know only the classic refusal, and abort on it.
            false => Err(self.stale(sender, member.is_classic() || commit != Commit::Plain)),
        }
    }

    /// For a classic member that leaves, and for an operator who removes any.
    pub fn leave(&mut self, leaving: &LeavingMember) -> Result<(), BrokerError> {
        let instance_id = leaving.instance_id.as_deref();
        let id = leaving.member_id.as_ref().or_else(|| Some(self.static_member(instance_id?)?.0));
        let id = id.cloned().unwrap_or_default();
        self.find(&id, instance_id)?;
        self.remove(&id);
        Ok(())
    }

    fn stale(&self, sender: &GroupMember, is_classic: bool) -> BrokerError {
        let code =
            if is_classic { ErrorCode::IllegalGeneration } else { ErrorCode::StaleMemberEpoch };
        let message = format!(
            "{} is not the member's latest epoch in group {:?}; its partitions may have moved",
            sender.generation, self.live.id
        );
        BrokerError::new(code, message)
    }
}
