//! Bills usage by calendar month, at the price that was in force at the time.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use clap::Parser;
use semel::cli::{FileArgs, FormatArgs, JobArgs, escaped};
use semel::{Clock, FileSource, Job, OnError, Period, Text, Topic, local_date};
use serde::{Deserialize, Serialize};

const DAY: Duration = Duration::from_secs(86_400);

#[derive(Serialize, Deserialize)]
struct Usage {
    id: Text,
    customer: Text,
    zone: Text,
    at: jiff::Timestamp,
    units: i64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Price {
    from: jiff::Timestamp,
    cents: i64,
}

/// Bills the topic `usage` by calendar month, and prints each customer's months with their units and cents.
///
/// The topic `bills` gets each month when it closes, and again whenever a late event corrects it.
#[derive(Parser)]
#[command(name = "metering", version)]
struct Args {
    /// Usage to load: {"id":"e1","customer":"c7","zone":"Europe/Berlin","at":"2026-03-31T22:30:00Z","units":3}
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// What a unit costs from an instant on: {"from":"2026-04-01T00:00:00Z","cents":5}
    #[arg(long, value_name = "FILE")]
    prices: Option<PathBuf>,
    #[command(flatten)]
    reading: FileArgs,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    job: JobArgs,
}

fn main() -> std::process::ExitCode {
    let Args { files, prices: price_file, reading, format, job: flags } = Args::parse();
    // With more partitions, an empty one would keep every month open.
    let usage = Topic::<(), Usage>::json("usage").partitions(1);
    let prices = Topic::<(), Price>::json("prices").partitions(1);

    let job = Job::new("metering").on_error(OnError::DeadLetter);
    let versions = job.read_versions("prices", &prices, |price| price.from.as_millisecond());
    let events = job.read(&usage).timed(|event| event.at.as_millisecond(), Duration::ZERO);
    let priced = events.look_up_as_of(&versions, |_| ()).try_map(|(event, price)| {
        let cents = price.ok_or("no price is in force at its time")?.cents;
        Ok::<_, &str>((event.id, ((event.customer, event.zone), (event.units, cents))))
    });
    let once = priced.into_keyed().deduplicate("ids", Clock::Wall, 3653 * DAY);
    let months = once.values().into_keyed().calendar(Period::Month, |(_, zone)| zone);
    let bills = months.correctable(35 * DAY).fold("months", (0, 0), |bill, &(units, cents)| {
        let units = i128::from(units);
        *bill = (bill.0 + units, bill.1 + units * i128::from(cents));
    });
    bills.clone().into_stream().write(&Topic::json("bills"));
    let by_month = bills.key_by(|account, (month, _)| (account.clone(), month.start_ms));
    let closed = by_month.map_values(|(_, bill)| Some(bill.value)).into_table("closed");
    let open = job.open_windows("months");

    let price_file = price_file.map(|it| format.apply(reading.apply(FileSource::records(it))));
    let files = files.iter().map(|it| format.apply(reading.apply(FileSource::records(it))));
    let program = flags.program(&job).load(&prices, price_file).load(&usage, files);
    program.run_and_report(async |app, out| {
        let mut months = BTreeMap::from_iter(app.query(&closed).entries().await?);
        months.extend(app.query(&open).entries().await?);
        // A customer that has moved has a month in two zones.
        let mut bills = BTreeMap::<_, (i128, i128)>::new();
        for (((customer, zone), start_ms), (units, cents)) in months {
            let date = local_date(start_ms, &zone).map_err(|error| error.to_string())?;
            let bill = bills.entry((customer, Text::from(&date[..7]))).or_default();
            *bill = (bill.0 + units, bill.1 + cents);
        }
        for ((customer, month), (units, cents)) in bills {
            writeln!(out, "{}\t{month}\t{units}\t{cents}", escaped(&customer))?;
        }
        Ok(())
    })
}
