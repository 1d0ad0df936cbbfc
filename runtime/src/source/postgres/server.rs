//! Whether the server and its slot can go on from a position. PostgreSQL itself would skip silently.

use std::time::Duration;

use serde::Deserialize;

use super::Lsn;
use super::fault::{Fault, START_OVER};
use super::names::{literal, parse_lsn, show_lsn};
use super::position::Head;
use super::wire::Connection;

const MIN_VERSION: u32 = 14;

pub(super) struct Server {
    pub system: String,
    pub database: u32,
    pub timeline: u32,
    pub end: Lsn,
}

/// Checks what only an administrator can change, and gives how long the server waits for word from a reader.
pub(super) async fn check_settings(connection: &mut Connection) -> Result<Option<Duration>, Fault> {
    let sql = "SELECT json_build_array(current_setting('server_version_num')::int / 10000, \
               current_setting('wal_level'), current_setting('max_wal_senders')::int, \
               (SELECT setting::int FROM pg_settings WHERE name = 'wal_sender_timeout'))";
    let (version, level, senders, timeout_ms): (u32, String, u32, u64) =
        connection.json(sql).await?;
    let problem = if version < MIN_VERSION {
        format!("the server is PostgreSQL {version}, and the source needs {MIN_VERSION} or later")
    } else if level != "logical" {
        format!(
            "PostgreSQL has wal_level = {level}, so its log lacks the rows. Run ALTER SYSTEM SET \
             wal_level = logical, and restart the server"
        )
    } else if senders == 0 {
        "PostgreSQL lets nobody read its log. Run ALTER SYSTEM SET max_wal_senders = 10, and \
         restart the server"
            .into()
    } else {
        return Ok((timeout_ms > 0).then(|| Duration::from_millis(timeout_ms)));
    };
    Err(Fault::fatal(problem))
}

/// Tries to become the only instance that works with a slot, until the connection ends. Unlike the slot
/// itself, this lock also covers a copy, and is had before anyone is fenced.
pub(super) async fn try_lock(connection: &mut Connection, slot: &str) -> Result<bool, Fault> {
    let key = xxhash_rust::xxh3::xxh3_64(format!("semel slot {slot}").as_bytes()) >> 1;
    let [is_ours] = connection.row(&format!("SELECT pg_try_advisory_lock({key})")).await?;
    Ok(is_ours == "t")
}

impl Server {
    pub async fn identify(replication: &mut Connection) -> Result<Self, Fault> {
        let [system, timeline, end] = replication.row("IDENTIFY_SYSTEM").await?;
        let sql = "SELECT oid FROM pg_database WHERE datname = current_database()";
        Ok(Self {
            system,
            database: replication.json(sql).await?,
            timeline: timeline.parse().map_err(Fault::malformed)?,
            end: parse_lsn(&end).ok_or_else(|| Fault::malformed("the end of its log"))?,
        })
    }

    pub async fn check(&self, replication: &mut Connection, head: &Head) -> Result<(), Fault> {
        let mut history = String::new();
        if self.system == head.system && self.timeline > head.timeline {
            [_, history] = replication.row(&format!("TIMELINE_HISTORY {}", self.timeline)).await?;
        }
        self.problem(head, &history)
            .map_or(Ok(()), |it| Err(Fault::fatal(format!("{it}. {START_OVER}"))))
    }

    /// `history` has a line for each earlier timeline, with the place where the server left it.
    fn problem(&self, head: &Head, history: &str) -> Option<String> {
        if (&self.system, self.database) != (&head.system, head.database) {
            return Some(format!(
                "the URL leads to another database than the one that the job has read: it is database \
                 {} of system {}, and was {} of {}. Check the URL",
                self.database, self.system, head.database, head.system
            ));
        }
        let left_at = history.lines().find_map(|line| {
            let mut words = line.split_whitespace();
            (words.next()?.parse() == Ok(head.timeline)).then(|| parse_lsn(words.next()?))?
        });
        let shared = if self.timeline == head.timeline { Some(self.end) } else { left_at };
        (shared < Some(head.lsn)).then(|| {
            format!(
                "the database lacks changes that the job has read, as after a restore or a failover: the \
                 job is at {} of timeline {}, and the server at {} of timeline {}",
                show_lsn(head.lsn),
                head.timeline,
                show_lsn(self.end),
                self.timeline
            )
        })
    }
}

#[derive(Deserialize)]
pub(super) struct Slot {
    is_ours: bool,
    is_lost: bool,
    confirmed: Option<Lsn>,
    pub retained_bytes: Option<u64>,
    pub lag_bytes: Option<u64>,
}

impl Slot {
    pub async fn find(connection: &mut Connection, name: &str) -> Result<Option<Self>, Fault> {
        let sql = format!(
            "SELECT json_build_object(
                'is_ours', (plugin = 'pgoutput' AND database = current_database()) IS TRUE,
                'is_lost', wal_status = 'lost' IS TRUE OR to_jsonb(s)->>'invalidation_reason' IS NOT NULL,
                'confirmed', confirmed_flush_lsn - '0/0',
                'retained_bytes', greatest(pg_current_wal_lsn() - restart_lsn, 0),
                'lag_bytes', greatest(pg_current_wal_lsn() - confirmed_flush_lsn, 0))
             FROM pg_replication_slots s WHERE slot_name = {}",
            literal(name)
        );
        match connection.json::<Option<Self>>(&sql).await? {
            Some(slot) if !slot.is_ours => Err(Fault::fatal(format!(
                "slot {name} belongs to another database or program. Choose another name with \
                 `Postgres::slot`"
            ))),
            found => Ok(found),
        }
    }

    /// Fails unless the slot has every change after the position, if there is one. Says whether it exists.
    pub async fn check(
        connection: &mut Connection,
        name: &str,
        position: Option<Lsn>,
    ) -> Result<bool, Fault> {
        let problem = match (Self::find(connection, name).await?, position) {
            (None, None) => return Ok(false),
            (None, Some(_)) => "is gone, and with it the changes since the job last ran".into(),
            (Some(Self { is_lost: true, .. }), _) => {
                "was invalidated, as when it holds more than max_slot_wal_keep_size".into()
            }
            (Some(Self { confirmed: Some(confirmed), .. }), Some(ours)) if confirmed > ours => {
                format!(
                    "is at {}, past the job's position {}, so the changes in between are lost. Another \
                 reader has used it, or the job's data is from a backup",
                    show_lsn(confirmed),
                    show_lsn(ours)
                )
            }
            (Some(_), _) => return Ok(true),
        };
        Err(Fault::fatal(format!("slot {name} {problem}. {START_OVER}")))
    }
}

/// A place in the log after every transaction that has committed. Its own commit flushes the log that far,
/// so the stream is sure to get there.
pub(super) async fn mark_present(connection: &mut Connection) -> Result<Lsn, Fault> {
    let sql = "BEGIN; SET LOCAL synchronous_commit = local; \
               SELECT pg_logical_emit_message(true, 'semel', ''::text) - '0/0'; COMMIT";
    connection.json(sql).await
}

#[test]
fn a_server_must_have_all_that_was_read() {
    let head = Head { system: "7".into(), database: 5, timeline: 2, lsn: 0x300, epoch: 0 };
    let problem = |system: &str, database, timeline, end, history| {
        Server { system: system.into(), database, timeline, end }.problem(&head, history)
    };
    assert_eq!(problem("7", 5, 2, 0x300, ""), None);
    assert_eq!(problem("7", 5, 3, 0x900, "1\t0/100\twhy\n\n2\t0/300\twhy\n"), None);
    for (found, words) in [
        (problem("8", 5, 2, 0x900, ""), "another database"),
        (problem("7", 6, 2, 0x900, ""), "another database"),
        (problem("7", 5, 2, 0x2FF, ""), "lacks changes"),
        (problem("7", 5, 1, 0x900, ""), "lacks changes"),
        (problem("7", 5, 3, 0x900, "1\t0/100\twhy\n2\t0/2FF\twhy\n"), "lacks changes"),
        (problem("7", 5, 3, 0x900, "1\t0/400\twhy\n"), "lacks changes"),
    ] {
        assert!(found.is_some_and(|it| it.contains(words)), "{words}");
    }
}
