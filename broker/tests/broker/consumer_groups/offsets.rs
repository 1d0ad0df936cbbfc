//! Whose offsets are taken.

use semel_broker::api::*;

use super::support::*;

#[test]
fn an_earlier_epoch_commits_only_what_the_member_has_had_ever_since() {
    let rig = Rig::new();
    let (mut a, mut b) = rig.mid_move();
    let (early_a, early_b) = (a.member(), b.member());
    assert_eq!(rig.commit_as(&early_a, partition(1)), 0, "it commits as it gives the partition up");
    rig.settle([&mut a, &mut b]);
    assert_eq!([0, 1].map(|it| rig.commit_as(&early_a, partition(it))), [0, 113]);
    assert_eq!([&early_b, &b.member()].map(|it| rig.commit_as(it, partition(1))), [113, 0]);
    // The partition comes back, and `b` may have read further.
    b.leave(&rig, -1);
    assert_eq!(a.beat(&rig), [0, 1]);
    assert_eq!([&early_a, &a.member()].map(|it| rig.commit_as(it, partition(1))), [113, 0]);
}

#[test]
fn transactions_are_fenced_too_with_the_error_that_producers_know() {
    let (rig, mut a) = (Rig::new(), Consumer::new("a"));
    a.beat(&rig);
    let early = a.member();
    assert_eq!((rig.commits(Some(&early)), rig.commits(None)), ([0; 3], [25, 0, 25]));
    let ahead = GroupMember { generation: early.generation + 1, ..early.clone() };
    assert_eq!(rig.commits(Some(&ahead)), [113, 22, 22]);
    a.topics.clear();
    rig.settle([&mut a]);
    assert_eq!(rig.commits(Some(&early)), [113, 22, 22]);
    rig.pass(SESSION);
    assert_eq!((rig.commits(Some(&a.member())), rig.commits(None)), ([25; 3], [0; 3]));
}
