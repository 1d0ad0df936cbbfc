//! One suite of client behaviour, with the same expectations on every kind of broker.
//!
//! The tests in `apache` need Apache Kafka, so `interop/run` starts it and runs them.

mod admin;
mod connecting;
mod delays;
mod groups;
mod reading;
mod relay;
mod remote;
mod replicas;
mod rig;
mod secured;
mod transactions;
mod writing;

/// Makes a test of each function for one kind of broker.
macro_rules! tests {
    ($rig:ident, $(#[$mark:meta])?, []) => {};
    ($rig:ident, $(#[$mark:meta])?, [$module:ident::$name:ident, $($rest:tt)*]) => {
        #[tokio::test]
        $(#[$mark])?
        async fn $name() {
            crate::rig::within_time(crate::$module::$name(crate::rig::Rig::$rig().await)).await;
        }
        tests!($rig, $(#[$mark])?, [$($rest)*]);
    };
}

macro_rules! suite {
    (everywhere: $everywhere:tt, remote: $remote:tt, apache: $apache:tt) => {
        mod built_in {
            tests!(built_in, , $everywhere);
        }
        mod loopback {
            tests!(loopback, , $everywhere);
            tests!(loopback, , $remote);
        }
        mod apache {
            tests!(apache, #[ignore = "interop/run runs it"], $everywhere);
            tests!(apache, #[ignore = "interop/run runs it"], $remote);
            tests!(apache, #[ignore = "interop/run runs it"], $apache);
        }
    };
}

suite! {
    everywhere: [
        admin::topics_are_created_changed_and_deleted,
        admin::records_are_deleted_but_not_those_of_an_open_transaction,
        admin::groups_are_described_moved_and_deleted,
        admin::a_missing_topic_is_named,
        writing::records_come_back_as_they_were_sent,
        writing::keys_go_where_javas_client_puts_them,
        writing::write_all_gives_each_end,
        writing::a_flush_does_not_linger,
        writing::a_small_buffer_loses_nothing,
        writing::a_dropped_producer_still_delivers,
        writing::batches_fit_a_topic_with_a_small_limit,
        writing::a_refused_record_names_its_cause,
        reading::positions_pass_markers_and_aborted_records,
        reading::reading_until_the_end_stops_where_only_aborted_records_are_left,
        reading::the_end_depends_on_the_isolation,
        reading::the_first_answer_tells_of_unread_records,
        reading::seeks_pauses_and_dropped_polls_lose_nothing,
        reading::deleted_input_is_never_skipped,
        reading::nothing_is_committed_unasked,
        reading::a_new_partition_can_be_read_and_written,
        transactions::transact_commits_writes_and_offsets_together,
        transactions::an_abort_hides_records_and_moves_no_consumer,
        transactions::a_successor_aborts_and_fences_its_predecessor,
        transactions::committed_waits_for_a_transaction_and_group_offsets_does_not,
        transactions::a_failed_send_fails_the_commit,
        transactions::a_refusal_that_replay_cannot_cure_leaves_the_producer_ready,
        transactions::a_dropped_transact_cannot_be_replayed_unheard,
        transactions::a_dropped_producer_aborts,
        transactions::a_transaction_that_times_out_is_aborted,
        groups::subscribers_share_partitions_and_commit_when_revoked,
        groups::a_consumer_that_stops_reading_loses_its_partitions,
        groups::only_moving_partitions_are_revoked_and_old_proofs_are_refused,
        groups::a_member_that_has_left_cannot_commit,
        groups::a_static_member_returns_at_once_and_fences_its_past_self,
    ],
    remote: [
        remote::commits_do_not_wait_for_the_linger,
        remote::what_librdkafka_cannot_ask_is_unsupported,
        remote::a_member_needs_a_generation_and_an_offset,
        remote::a_timestamp_of_zero_does_not_become_the_present,
    ],
    apache: [
        replicas::three_replicas_need_two_in_sync,
        secured::a_token_logs_in_and_a_denied_acl_is_named,
    ]
}
