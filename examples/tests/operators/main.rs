//! One suite of operator behaviour, with the same expected results on every kind of broker.
//!
//! The tests in `apache` need Apache Kafka, so `interop/run` starts it and runs them.

mod cases;
mod going_back;
mod outside;
mod remote;
mod rig;
mod routing;

macro_rules! suite {
    (everywhere: [$($name:ident,)*], remote: [$($remote:ident,)*]) => {
        suite!(@on built_in, [$($name)*]);
        suite!(@on loopback, [$($name)* $($remote)*]);
        suite!(@on apache, [$(#[ignore = "interop/run runs it"] $name)*]);
        mod remote_only {
            suite!(@on apache, [$(#[ignore = "interop/run runs it"] $remote)*]);
        }
    };
    (@on $place:ident, [$($(#[$mark:meta])? $name:ident)*]) => {
        mod $place {$(
            #[tokio::test]
            $(#[$mark])?
            async fn $name() {
                let rig = crate::rig::Rig::$place().await;
                let test = tokio::time::timeout(crate::rig::PATIENCE, crate::cases::$name(&rig));
                test.await.expect("it should have ended").unwrap();
            }
        )*}
    };
}

suite! {
    everywhere: [
        windows_close_once,
        streams_join_by_time,
        streams_join_tables,
        tables_join_and_regroup,
        tables_join_on_a_foreign_key_and_rank,
        days_are_priced_by_versions_and_corrected,
        timers_fire_unless_cancelled,
        calls_keep_each_keys_order,
        failures_become_dead_letters_and_change_nothing,
        a_file_reaches_a_sink_once_through_restarts,
        state_moves_here_and_back_with_other_shards,
        a_job_is_scanned_saved_and_rewound_to_other_shards,
        records_choose_their_topics_and_partitions,
        matching_topics_come_go_and_come_again,
        a_service_goes_on_without_a_job_that_has_failed,
    ],
    remote: [
        small_records_fit_a_topic_with_a_small_limit,
        an_input_that_is_replaced_is_read_once_from_its_start,
        a_row_goes_although_its_tombstone_went_before_an_import,
        a_row_goes_although_its_tombstone_went_while_the_job_was_stopped,
        letters_stay_and_come_back_whatever_their_timestamps,
        old_output_stays_or_is_not_written,
    ]
}

#[tokio::test]
async fn a_job_on_kafka_cannot_listen() {
    let runtime = semel::Runtime::kafka("127.0.0.1:1");
    let runtime = runtime.listen(semel::client::ListenConfig::new("127.0.0.1:0"));
    let error = runtime.start(&semel_examples::word_count::job().0).await.unwrap_err();
    assert_eq!(error.kind(), semel::ErrorKind::Invalid);
    assert!(error.to_string().contains("leave out `listen`"), "{error}");
}
