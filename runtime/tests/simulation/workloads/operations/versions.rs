//! The versions of one job, in the order in which they are deployed.

use std::time::Duration;

use semel::testing::Outcome;
use semel::{Error, EventTime, Job, OnError, State, Topic, Window};
use serde::{Deserialize, Serialize};

use super::model::Stores;
use crate::workloads::events::{Event, PARTITIONS};

pub const WINDOW_MS: i64 = 40;
pub const LATENESS_MS: i64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Version {
    First,
    /// Renames two stores, and upgrades one of them.
    Upgraded,
    /// Has a further field, a further store that starts empty, and a further table that is filled.
    Extended,
    /// The one before, told to drop those.
    RolledBack,
}

pub type ReadStores = Box<dyn Fn(&Outcome) -> Result<Stores, Error>>;

pub fn payments() -> Topic<(), Event> {
    Topic::json("payments").partitions(PARTITIONS)
}

pub fn ticks() -> Topic<(), Event> {
    Topic::json("ticks").partitions(PARTITIONS)
}

/// Each payment's user and number.
pub fn paid() -> Topic<u32, u32> {
    Topic::json("paid").partitions(1)
}

pub fn counts() -> Topic<u32, (Window, u64)> {
    Topic::json("counts").partitions(1)
}

pub fn late() -> Topic<(), Event> {
    Topic::json("late").partitions(1)
}

impl Version {
    pub const IN_TURN: [Self; 5] =
        [Self::First, Self::Upgraded, Self::Extended, Self::RolledBack, Self::Extended];

    /// Whether a payment becomes a dead letter.
    pub fn rejects(self, number: u32) -> bool {
        match self {
            Self::First => number.is_multiple_of(2),
            Self::Upgraded | Self::RolledBack => number.is_multiple_of(6),
            Self::Extended => false,
        }
    }

    pub fn build(self) -> (Job, ReadStores) {
        match self {
            Self::First => self.with::<Euros>(),
            Self::Upgraded | Self::RolledBack => self.with::<Cents>(),
            Self::Extended => self.with::<Noted>(),
        }
    }

    fn with<A: Account>(self) -> (Job, ReadStores) {
        let job = Job::new("ledger").on_error(OnError::DeadLetter);
        let (accounts, windows) = self.declare::<A>(&job);
        let accounts = job.value_state::<u32, A>(accounts);
        // Some fail before the shuffle, and the others behind it, having changed state.
        let checked = job.read(&payments()).try_map(move |event| match event.number {
            number if self.rejects(number) && number.is_multiple_of(4) => Err("it is malformed"),
            _ => Ok(event),
        });
        let accepted = checked.key_by(|event| event.user).process_with(move |event, cx| {
            accounts.get_or_insert_with(cx, A::default).add(event.number.into());
            if self.rejects(event.number) {
                return Err("it is declined".into());
            }
            cx.emit((event.user, event.number));
            Ok(())
        });
        let accepted = accepted.into_keyed();
        accepted.clone().write(&paid());
        let tally = accepted.clone().count("tally");
        let further = (self == Self::Extended).then(|| {
            let by_parity = tally.group_by(|user, &count| (user % 2, count));
            (accepted.count("audit"), by_parity.sum("by-parity", |&count| count))
        });

        let ms = |ms| Duration::from_millis(ms as u64);
        let time = EventTime::of(|event: &Event| event.at_ms).lateness(ms(LATENESS_MS));
        let (timed, too_old) = job.read(&ticks()).event_time(time);
        too_old.write(&late());
        timed.key_by(|event| event.user).tumbling(ms(WINDOW_MS)).count(windows).write(&counts());

        let read = move |outcome: &Outcome| {
            let cents =
                outcome.entries(&accounts)?.into_iter().map(|(user, it)| (user, it.cents()));
            let mut stores = Stores { cents: cents.collect(), ..Stores::default() };
            stores.tally.extend(outcome.entries(&tally)?);
            if let Some((audit, by_parity)) = &further {
                stores.audit.extend(outcome.entries(audit)?);
                stores.by_parity.extend(outcome.entries(by_parity)?);
            }
            Ok(stores)
        };
        (job, Box::new(read))
    }

    /// Declares what has changed, and gives the names of the accounts and of the windows.
    fn declare<A: Account>(self, job: &Job) -> (&'static str, &'static str) {
        if self == Self::First {
            return ("sums", "open");
        }
        job.rename_store("sums", "accounts");
        job.rename_store("open", "windows");
        job.upgrade_store("accounts", |old: Euros| {
            let mut account = A::default();
            account.add(old.0);
            account
        });
        if self == Self::RolledBack {
            job.drop_field("accounts", "last");
            job.drop_store("audit");
            job.drop_store("by-parity");
        }
        ("accounts", "windows")
    }
}

trait Account: State + Default {
    fn add(&mut self, euros: u64);
    fn cents(&self) -> u64;
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Euros(u64);

#[derive(Clone, Default, Serialize, Deserialize)]
struct Cents {
    cents: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Noted {
    cents: u64,
    #[serde(default)]
    last: u64,
}

impl Account for Euros {
    fn add(&mut self, euros: u64) {
        self.0 += euros;
    }

    fn cents(&self) -> u64 {
        self.0 * 100
    }
}

impl Account for Cents {
    fn add(&mut self, euros: u64) {
        self.cents += euros * 100;
    }

    fn cents(&self) -> u64 {
        self.cents
    }
}

impl Account for Noted {
    fn add(&mut self, euros: u64) {
        (self.cents, self.last) = (self.cents + euros * 100, euros);
    }

    fn cents(&self) -> u64 {
        self.cents
    }
}
