//! Applies transfers to the balances of accounts, and writes a double-entry ledger.

use std::time::Duration;

use semel::{Context, Job, MapState, OnError, Operator, StepError, Text, Topic, Upcoming};
#[cfg(feature = "registry")]
use semel::{
    codec::Utf8,
    registry::{AnyFormat, Avro, Registry},
};
use serde::{Deserialize, Deserializer, Serialize};

/// The account that stands for the outside world. Only it may go below zero.
const BANK: &str = "bank";

const DAY_MS: i64 = 86_400_000;
/// An id is kept for this many whole days after the one on which it was last seen.
const DAYS_KEPT: u16 = 7;

/// An order to move money between two accounts of one book.
#[derive(Debug, Serialize, Deserialize)]
pub struct Transfer {
    id: Text,
    #[serde(default = "main_book", deserialize_with = "book_or_main")]
    book: Text,
    from: Text,
    to: Text,
    cents: i64,
}

fn main_book() -> Text {
    "main".into()
}

/// Protobuf cannot tell an empty name from none, so in every format both mean the main book.
fn book_or_main<'de, D: Deserializer<'de>>(input: D) -> Result<Text, D::Error> {
    Text::deserialize(input).map(|book| if book.is_empty() { main_book() } else { book })
}

/// One side of an applied transfer.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// The transfer's id.
    pub id: Text,
    /// The account's book.
    pub book: Text,
    /// The account.
    pub account: Text,
    /// The cents that it gained.
    pub delta: i64,
    /// The cents that it then held.
    pub balance: i64,
}

#[derive(Serialize, Deserialize)]
struct Rejection {
    id: Text,
    book: Text,
    reason: Reason,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Reason {
    Duplicate,
    Invalid,
    InsufficientFunds,
}

/// For each book, the balance of each account.
pub type Balances = MapState<Text, Text, i64>;

/// The topic that the job reads.
pub fn transfers() -> Topic<(), Transfer> {
    Topic::json("transfers")
}

/// The same topic, read in whichever schema each record names.
#[cfg(feature = "registry")]
pub fn registered_transfers(registry: &Registry) -> Topic<(), Transfer> {
    Topic::new("transfers", Utf8, AnyFormat::new(registry))
}

/// The same topic, for writing Avro to it.
#[cfg(feature = "registry")]
pub fn avro_transfers(registry: &Registry) -> Topic<(), Transfer> {
    Topic::new("transfers", Utf8, Avro::new(registry, include_str!("transfer.avsc")))
}

/// The topic of entries, keyed by book.
pub fn ledger() -> Topic<Text, Entry> {
    Topic::json("ledger")
}

/// The job, and its balances.
pub fn job() -> (Job, Balances) {
    job_reading(&transfers())
}

/// As [`job`], with another codec for the transfers.
pub fn job_reading(transfers: &Topic<(), Transfer>) -> (Job, Balances) {
    let job = Job::new("payments").on_error(OnError::DeadLetter);
    let balances = job.map_state("balances");
    let seen = job.map_state("seen");
    job.sweep(&seen, Duration::from_millis(DAY_MS as u64), |&seen_on, now_ms| {
        day(now_ms).saturating_sub(seen_on) <= DAYS_KEPT
    });
    let (entries, rejections) = job
        .read(transfers)
        .key_by(|transfer| transfer.book.clone())
        .process(Books { balances, seen })
        .named("books")
        .split();
    entries.key_by(|entry| entry.book.clone()).write(&ledger());
    rejections.key_by(|rejection| rejection.book.clone()).write(&Topic::json("rejected"));
    (job, balances)
}

/// Days since 1970. They stop in 2149, and ids then stay.
fn day(time_ms: i64) -> u16 {
    (time_ms / DAY_MS).clamp(0, u16::MAX.into()) as u16
}

/// Keyed by book, so both sides of a transfer are on one shard and a book's transfers apply in order.
struct Books {
    balances: Balances,
    /// The day on which each id was last seen.
    seen: MapState<Text, Text, u16>,
}

type Outcome = Result<Entry, Rejection>;

impl Operator for Books {
    type Key = Text;
    type Input = Transfer;
    type Output = Outcome;

    fn process(
        &self,
        transfer: Transfer,
        cx: &mut Context<'_, Text, Outcome>,
    ) -> Result<(), StepError> {
        let outcome = self.new_balances(&transfer, cx);
        let Transfer { id, book, from, to, cents } = transfer;
        match outcome {
            Err(reason) => cx.emit(Err(Rejection { id, book, reason })),
            Ok((debited, credited)) => {
                for (account, delta, balance) in [(from, -cents, debited), (to, cents, credited)] {
                    self.balances.insert(cx, &account, balance);
                    cx.emit(Ok(Entry {
                        id: id.clone(),
                        book: book.clone(),
                        account,
                        delta,
                        balance,
                    }));
                }
            }
        }
        Ok(())
    }

    fn prefetch(&self, transfer: &Transfer, upcoming: &mut Upcoming<'_, Text>) {
        self.seen.prefetch(upcoming, &transfer.id);
        self.balances.prefetch(upcoming, &transfer.from);
        self.balances.prefetch(upcoming, &transfer.to);
    }
}

impl Books {
    /// Notes the transfer's id, and works out what its two accounts would hold after it.
    fn new_balances(
        &self,
        Transfer { id, from, to, cents, .. }: &Transfer,
        cx: &mut Context<'_, Text, Outcome>,
    ) -> Result<(i64, i64), Reason> {
        if !self.seen.insert(cx, id, day(cx.now_ms())) {
            return Err(Reason::Duplicate);
        }
        if *cents <= 0 || from == to {
            return Err(Reason::Invalid);
        }
        let mut balance = |account: &Text| self.balances.get(cx, account).copied().unwrap_or(0);
        let debited = balance(from).checked_sub(*cents).ok_or(Reason::Invalid)?;
        let credited = balance(to).checked_add(*cents).ok_or(Reason::Invalid)?;
        if debited < 0 && from != BANK {
            return Err(Reason::InsufficientFunds);
        }
        Ok((debited, credited))
    }
}
