//! What consumer groups read, and how far behind they are.

use std::collections::BTreeSet;

use futures::future::join_all;
use semel_client::{Client, GroupListing, GroupState, MemberInfo, TopicPartition};
use tokio::time::Instant;

use super::counter::{Count, Counter};
use super::lag::Extents;

/// How many groups are asked about at once.
const AT_ONCE: usize = 32;

pub(super) struct Group {
    pub name: String,
    pub state: GroupState,
    /// `None` if the broker would not say.
    pub members: Option<usize>,
    /// The same. These are the partitions that it has an offset in, and those that a member has been given.
    pub places: Option<Vec<Place>>,
}

/// A group's place in one partition.
pub(super) struct Place {
    pub partition: TopicPartition,
    /// Without one, all of the partition is unread.
    pub offset: Option<i64>,
    /// Known once the partition has been [measured](measure).
    pub lag: Option<Count>,
}

impl Group {
    pub fn places(&self) -> impl Iterator<Item = &Place> {
        self.places.iter().flatten()
    }

    pub fn lag(&self) -> Option<Count> {
        Some(self.places.as_ref()?.iter().filter_map(|place| place.lag).sum())
    }
}

pub(super) async fn describe(client: &Client, listed: &[GroupListing]) -> Vec<Group> {
    let mut groups = Vec::new();
    for some in listed.chunks(AT_ONCE) {
        groups.extend(join_all(some.iter().map(|group| describe_one(client, group))).await);
    }
    groups
}

/// A group may have been deleted since it was listed, or be closed to this user.
async fn describe_one(client: &Client, GroupListing { name, state, .. }: &GroupListing) -> Group {
    let admin = client.admin();
    let members: Option<Vec<MemberInfo>> = match state {
        GroupState::Empty => Some(Vec::new()),
        _ => admin.describe_group(name).await.ok().map(|group| group.members),
    };
    let offsets = admin.group_offsets(name).await.ok();
    let places = members.as_ref().zip(offsets).map(|(members, offsets)| {
        let given = members.iter().flat_map(|member| &member.partitions);
        let all = BTreeSet::from_iter(offsets.iter().map(|(at, _)| at).chain(given));
        // A job's instances share these out to agree on who works. They are no input.
        let is_input = |at: &&TopicPartition| {
            !matches!(at.topic().strip_prefix(&**name), Some("-shards" | "-manifest"))
        };
        let place = |at: &TopicPartition| Place {
            partition: at.clone(),
            offset: offsets.get(at),
            lag: None,
        };
        all.into_iter().filter(is_input).map(place).collect()
    });
    Group { name: name.clone(), state: *state, members: members.map(|it| it.len()), places }
}

/// Finds the lag of each place whose partition has an extent.
pub(super) async fn measure(
    (client, counter): (&Client, &mut Counter),
    groups: &mut [Group],
    extents: &Extents,
    deadline: Instant,
) {
    let (mut places, mut stretches) = (Vec::new(), Vec::new());
    for place in groups.iter_mut().flat_map(|group| group.places.iter_mut().flatten()) {
        if let Some(extent) = extents.get(&place.partition) {
            stretches.push((place.partition.clone(), extent.unread(place.offset.unwrap_or(0))));
            places.push(place);
        }
    }
    let counts = counter.count(client, &stretches, deadline).await;
    places.into_iter().zip(counts).for_each(|(place, count)| place.lag = Some(count));
}
