//! Groups each user's clicks into sessions, by the time of the clicks.

use std::time::Duration;

use semel::{EventTime, Job, OnError, Text, Topic};
use serde::{Deserialize, Deserializer, Serialize, de};

/// One click of a user.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Click {
    /// Who clicked.
    pub user: Text,
    /// When, in milliseconds since the Unix epoch. RFC 3339 text is read too.
    #[serde(deserialize_with = "millis_or_rfc_3339")]
    pub at: i64,
}

/// A run of one user's clicks.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Session {
    /// Whose they are.
    pub user: Text,
    /// The time of the first.
    pub start: i64,
    /// The time of the last.
    pub end: i64,
    /// How many there are.
    pub clicks: u64,
}

/// The topic that the job reads. With more partitions, an empty one would keep every session open.
pub fn clicks() -> Topic<(), Click> {
    Topic::json("clicks").partitions(1)
}

/// Where clicks go that are too old to count.
pub fn late_clicks() -> Topic<(), Click> {
    Topic::json("late-clicks").partitions(1)
}

/// Where each session goes once it has closed.
pub fn sessions() -> Topic<Text, Session> {
    Topic::json("sessions")
}

/// Clicks that are at most `gap` apart share a session. One may be `lateness` older than the newest.
pub fn job(gap: Duration, lateness: Duration) -> Job {
    let job = Job::new("sessions").on_error(OnError::DeadLetter);
    let time = EventTime::of(|click: &Click| click.at).lateness(lateness);
    let (on_time, late) = job.read(&clicks()).event_time(time);
    late.write(&late_clicks());
    on_time
        .key_by(|click| click.user.clone())
        .sessions(gap)
        .count("open-sessions")
        .into_stream()
        .map(|(user, (window, clicks))| Session {
            user,
            start: window.start_ms,
            end: window.end_ms,
            clicks,
        })
        .key_by(|session| session.user.clone())
        .write(&sessions());
    job
}

fn millis_or_rfc_3339<'de, D: Deserializer<'de>>(input: D) -> Result<i64, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "whole milliseconds or RFC 3339 text")]
    enum Time {
        Millis(i64),
        Text(Text),
    }
    match Time::deserialize(input)? {
        Time::Millis(ms) => Ok(ms),
        Time::Text(text) => {
            text.parse().map(jiff::Timestamp::as_millisecond).map_err(de::Error::custom)
        }
    }
}
