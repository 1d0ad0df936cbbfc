//! Taking in what a member says of itself, and keeping the targets up to date with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;

use super::ConsumerGroup;
use super::assignors::{Assignor, Demand};
use super::member::{PARTITION_BYTES, Profile, Subscription};
use crate::api::{BrokerError, Incarnation};
use crate::state::catalog::Catalog;
use crate::state::groups::limits::{MAX_MEMBERS, check_member_bytes, out_of_room};

/// The id and size of each topic that a member reads and that exists.
pub(super) type Topics = BTreeMap<Arc<str>, (Incarnation, i32)>;

impl ConsumerGroup {
    /// Adds or updates the member `id`, which takes the place of `known_as`, and sets new targets
    /// if they are due. Nothing changes if the group would grow by more than `room` bytes.
    pub(super) fn seat(
        &mut self,
        id: &Arc<str>,
        known_as: Option<&Arc<str>>,
        profile: Profile,
        catalog: &Catalog,
        room: usize,
    ) -> Result<(), BrokerError> {
        let old = known_as.map(|id| &self.members[id]);
        let old_bytes = old.map_or(0, |it| it.live.profile_bytes);
        let is_same = old.is_some_and(|it| it.profile == profile);
        let resubscribes = old.is_none_or(|it| it.profile.subscription != profile.subscription);
        // So that the group, if it becomes classic, goes on from the highest epoch of all.
        let turns_classic = old.is_some_and(|it| !it.is_classic()) && !profile.protocols.is_empty();
        let bytes = if is_same { old_bytes } else { profile.bytes() };
        if !is_same {
            check_member_bytes("subscriptions", bytes)?;
        }
        let has_seat = old.is_some() || self.members.len() < MAX_MEMBERS;
        let room = (room + old_bytes).checked_sub(bytes).filter(|_| has_seat);
        let room = room.ok_or_else(out_of_room)?;
        if resubscribes || self.live.topics_at != Some(catalog.version) {
            let others = self.members.iter().filter(|(id, _)| Some(*id) != known_as);
            let all = others.map(|(_, it)| &it.profile.subscription).chain([&profile.subscription]);
            self.set_topics(look_up(all, catalog), catalog.version, room)?;
        }

        if let Some(old_id) = known_as.filter(|it| *it != id) {
            let member = self.members.remove(old_id).unwrap_or_default();
            self.members.insert(id.clone(), member);
            self.live.unlogged.extend([old_id.clone(), id.clone()]);
        }
        let member = self.members.entry(id.clone()).or_default();
        member.live.heard_at_ms = self.live.now_ms;
        if !is_same {
            (member.profile, member.live.profile_bytes) = (profile, bytes);
            self.live.unlogged.insert(id.clone());
        }
        if resubscribes || turns_classic || self.head.is_stale {
            self.retarget();
        }
        Ok(())
    }

    /// The favourite of most members.
    pub(super) fn assignor(&self) -> Assignor {
        let wishes = || self.members.values().filter_map(|it| it.profile.subscription.assignor);
        let for_range = wishes().filter(|it| *it == Assignor::Range).count();
        if 2 * for_range > wishes().count() { Assignor::Range } else { Assignor::Uniform }
    }

    fn set_topics(&mut self, topics: Topics, version: u64, room: usize) -> Result<(), BrokerError> {
        let wanted: usize = topics.values().map(|(_, count)| *count as usize).sum();
        let targeted: usize = self.members.values().map(|it| it.target.len()).sum();
        if wanted.saturating_sub(targeted) * 2 * PARTITION_BYTES > room {
            return Err(out_of_room());
        }
        let mut hasher = Xxh3::new();
        for (id, count) in topics.values() {
            hasher.update(&id.0.to_le_bytes());
            hasher.update(&count.to_le_bytes());
        }
        let hash = hasher.digest();
        self.head.is_stale |= hash != self.head.topics_hash || wanted != targeted;
        (self.head.topics_hash, self.live.topics, self.live.topics_at) =
            (hash, topics, Some(version));
        Ok(())
    }

    fn retarget(&mut self) {
        let assignor = self.assignor();
        // A static member has the same place, and so the same range, under each of its ids.
        let mut members = Vec::from_iter(&mut self.members);
        members.sort_by_cached_key(|(_, it)| {
            (it.profile.instance_id.is_none(), it.profile.instance_id.clone())
        });
        let mut demands = BTreeMap::new();
        for (place, (_, member)) in members.iter().enumerate() {
            let names = member.profile.subscription.names();
            for (name, &(topic, partitions)) in
                names.filter_map(|name| self.live.topics.get_key_value(name))
            {
                let unread = Demand { topic, partitions, readers: Vec::new() };
                demands.entry(name).or_insert(unread).readers.push(place);
            }
        }
        let last = Vec::from_iter(members.iter().map(|(_, it)| &it.target));
        let targets = assignor.assign(&Vec::from_iter(demands.into_values()), &last);
        for ((id, member), target) in members.into_iter().zip(targets) {
            if member.target != target {
                member.target = target;
                self.live.unlogged.insert(id.clone());
                if member.is_paused {
                    member.release_surplus(&mut self.live.held);
                }
            }
        }
        (self.head.target_epoch, self.head.is_stale) = (self.head.next_epoch(), false);
    }
}

fn look_up<'a>(subscriptions: impl Iterator<Item = &'a Subscription>, catalog: &Catalog) -> Topics {
    let mut topics = Topics::new();
    for name in subscriptions.flat_map(Subscription::names) {
        if let Some(topic) = catalog.topics.get(name) {
            topics.insert(name.clone(), (Incarnation(topic.incarnation), topic.logs.len() as i32));
        }
    }
    topics
}
