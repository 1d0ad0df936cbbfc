//! Requests that run ahead of the replica.

use std::pin::pin;

use semel_broker::api::*;

use super::support::*;

#[test]
fn they_read_and_commit_while_all_others_wait() {
    let site = Site::new();
    let rig = site.begin();
    rig.produce(0, plain(&["stored"])).unwrap();
    site.bucket.block(Some("create"));
    let ahead = rig.ahead();
    let mut waiting =
        FetchRequest { max_wait: SECOND, ..fetch(0, 1, IsolationLevel::ReadCommitted) };
    waiting.min_bytes = 1;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _in_runtime = runtime.enter();
    let mut waiting = rig.broker.submit_ahead(waiting);
    assert!(answer(&mut waiting).is_none());

    let mut sent = send(&rig, "input");
    assert!(answer(&mut waiting).unwrap().is_ok());
    ahead.call(round(ahead.init("writer"), &[(1, "output")])).unwrap();
    let mut landed = pin!(rig.broker.landed());
    rig.broker.flush();
    assert_eq!(
        (ahead.committed(0), ahead.committed(1)),
        (vec!["stored".into(), "input".into()], vec!["output".into()])
    );
    assert_eq!((rig.uncommitted(0).len(), rig.watermarks(1)), (1, (0, 0)));
    assert!(answer(&mut sent).is_none() && poll(landed.as_mut()).is_none());

    site.bucket.block(None);
    rig.broker.flush();
    poll(landed).unwrap().unwrap();
    assert_eq!(site.start().committed(1), ["output"]);
}

#[test]
fn they_wait_behind_a_change_to_the_topics_and_far_ahead() {
    let site = Site::new();
    let rig = site.begin();
    let waits = |request: Request| answer(&mut rig.broker.submit_ahead(request)).is_none();
    let describe = || MetadataRequest { topics: None }.into();
    site.bucket.block(Some("create"));
    assert!(waits(
        GrowTopicRequest { name: TOPIC.into(), partitions: 3, validate_only: false }.into()
    ));
    assert!(waits(describe()));
    rig.broker.flush();
    assert!(waits(describe()));
    site.bucket.block(None);
    rig.broker.flush();
    assert_eq!(rig.ahead().produce(2, plain(&["a"])), Ok(0));

    site.bucket.block(Some("create"));
    let large = plain(&[&"x".repeat(1_000_000)]);
    let first_to_wait = (0..80).position(|_| waits(produce(0, large.clone()).into()));
    assert_eq!(first_to_wait, Some(67));
}

#[test]
fn a_look_up_by_time_finds_what_they_have_written() {
    let site = Site::new();
    let rig = site.begin();
    rig.ahead().produce(0, plain(&["a"])).unwrap();
    let partitions = vec![(partition(0), OffsetSpec::Timestamp(0))];
    let request = ListOffsetsRequest { partitions, isolation: IsolationLevel::ReadCommitted };
    let mut reply = rig.broker.submit_ahead(request);
    assert!(answer(&mut reply).is_none());
    rig.broker.flush();
    let Some(Ok(Response::ListOffsets(found))) = answer(&mut reply) else { panic!("no answer") };
    assert_eq!(found.offsets[0].clone().unwrap().unwrap().offset, 0);
}

#[test]
fn what_an_old_owner_did_ahead_never_lands() {
    let site = Site::new();
    let old = site.begin();
    old.ahead().produce(0, plain(&["lost"])).unwrap();
    let (new, landed) = (site.start(), old.broker.landed());
    old.broker.flush();
    assert!(poll(pin!(landed)).unwrap().is_err());
    assert!(poll(pin!(old.broker.landed())).unwrap().is_err());
    assert!(old.ahead().read(0, IsolationLevel::ReadCommitted).is_err());
    assert!(new.committed(0).is_empty());
}
