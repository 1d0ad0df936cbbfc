//! States that no request can leave behind, and that no reply shows.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use semel_storage::batch::{BatchBuilder, Compression, Marker, ProducerStamp};
use semel_storage::disk::SimDisk;
use semel_storage::log::LogId;
use semel_storage::store::{Recovery, Store};

use super::phases::Epoch;
use super::transaction::Phase;
use crate::BrokerConfig;
use crate::api::{CreateTopicRequest, InitProducerIdRequest, ProducerIdentity, TopicConfig};
use crate::state::catalog::TRANSACTION_LOG;
use crate::state::{State, Watermarks, record};

const LOGS: [LogId; 2] = [LogId(2), LogId(3)];

fn start(disk: &SimDisk, now_ms: i64) -> (State, Store) {
    let config = BrokerConfig::default().for_store(1);
    let recovery = Recovery::begin(Arc::new(disk.clone()), config).unwrap();
    let mut state =
        State::restore(&recovery, BrokerConfig::default(), Rng::with_seed(1), now_ms).unwrap();
    let store = recovery.finish(state.save()).unwrap();
    state.resume();
    state.advance(now_ms);
    (state, store)
}

/// Opens a transaction with one record in each of [`LOGS`].
fn write(state: &mut State, id: &Arc<str>) -> ProducerIdentity {
    let config = TopicConfig::default();
    state.create_topic(CreateTopicRequest { name: "t".into(), partitions: 2, config }).unwrap();
    let request = InitProducerIdRequest {
        transactional_id: Some(id.clone()),
        transaction_timeout: Duration::from_secs(60),
        current: None,
    };
    let producer = state.coordinator.init(request, &mut state.logs).unwrap();
    let mut transition = state.coordinator.transition(id, &mut state.logs);
    transition.include(LOGS);
    transition.log();
    let stamp = ProducerStamp {
        producer_id: producer.id,
        producer_epoch: producer.epoch,
        base_sequence: 0,
        transactional: true,
    };
    for log in LOGS {
        let mut builder = BatchBuilder::new();
        builder.push(0, None, Some(b"x"), &[]);
        state.logs.append(log, builder.finish(Compression::None, Some(stamp)));
    }
    producer
}

#[test]
fn a_prepared_transaction_ends_as_decided_however_late_and_whichever_markers_were_written() {
    let id = Arc::from("writer");
    for (commit, markers_written) in [(true, 0), (true, 1), (true, 2), (false, 0), (false, 1)] {
        let disk = SimDisk::new(1);
        let (mut state, mut store) = start(&disk, 0);
        let producer = write(&mut state, &id);
        state.coordinator.transition(&id, &mut state.logs).prepare(commit, Epoch::Keep);
        let marker = if commit { Marker::Commit } else { Marker::Abort };
        state.logs.append_markers(LOGS.into_iter().take(markers_written), producer, marker);
        store.commit(&state.take_changes().group).unwrap();

        let (state, _) = start(&disk.reboot(), 3_600_000);
        for partition in LOGS.map(|log| &state.logs.partitions[&log]) {
            let Watermarks { high, stable, .. } = partition.watermarks();
            assert!(high >= 2 && stable == high);
            assert_eq!(partition.aborted.overlapping(0..high).len(), usize::from(!commit));
        }
        let expected = if commit { Phase::CompleteCommit } else { Phase::CompleteAbort };
        assert!(state.coordinator.transactions[&id].phase == expected);
    }
}

#[test]
fn each_phase_is_logged() {
    let id = Arc::from("writer");
    let (mut state, mut store) = start(&SimDisk::new(1), 0);
    let marker = write(&mut state, &id).into();
    state.coordinator.transition(&id, &mut state.logs).end(true, Epoch::Keep);
    store.commit(&state.take_changes().group).unwrap();

    let phases = store.log(TRANSACTION_LOG).unwrap().scan(0, i64::MAX).map(|batch| {
        let records = batch.unwrap().decode(0).unwrap();
        let value = records.iter().next().unwrap().unwrap().value;
        record::decode::<super::Transaction>(value).unwrap().phase
    });
    assert!(phases.eq([
        Phase::Empty,
        Phase::Ongoing { deadline_ms: 60_000 },
        Phase::PrepareCommit { marker },
        Phase::CompleteCommit,
    ]));
}

#[test]
fn a_retired_producer_id_is_forgotten_and_recovery_does_not_bring_it_back() {
    let id = Arc::from("writer");
    let disk = SimDisk::new(1);
    let (mut state, mut store) = start(&disk, 0);
    let retired = write(&mut state, &id).id;
    let remembers = |state: &State| {
        state.coordinator.knows_producer(retired)
            || LOGS.iter().any(|log| state.logs.partitions[log].knows_producer(retired))
    };
    assert!(LOGS.iter().all(|log| state.logs.partitions[log].knows_producer(retired)));

    let mut transition = state.coordinator.transition(&id, &mut state.logs);
    transition.transaction.owner.epoch = i16::MAX - 1;
    transition.end(true, Epoch::Raise);
    assert!(!remembers(&state));

    store.commit(&state.take_changes().group).unwrap();
    assert!(!remembers(&start(&disk.reboot(), 0).0));
}
