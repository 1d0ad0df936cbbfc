//! `semel consume`.

mod decode;
mod printer;
mod render;

use std::collections::BTreeMap;
use std::time::Duration;

use clap::{Args, value_parser};
use semel::cli::RegistryArgs;
use semel::cli::process::{Failure, say, stop_signal};
use tokio::time::Instant;

use self::decode::Decoder;
use self::printer::Printer;
use self::render::Style;
use crate::kafka::{self, Cluster, Fetched, Isolation, Partition, Position, topics};
use crate::output::counted;
use crate::registry::Reader;
use crate::target::{IfMissing, Target};

/// How long a broker may hold a fetch. The leaders are asked in step, so a record may wait this long
/// for a quiet one.
const FOLLOW_WAIT: Duration = Duration::from_millis(250);
/// How often a follower looks for new partitions.
const GROWTH_CHECK: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct Consume {
    /// The topic
    topic: String,
    /// Go on to print new records, until stopped
    #[arg(long, short)]
    follow: bool,
    /// Start at earliest, latest, an offset, or a UTC time such as 2026-01-31T09:30:00Z
    #[arg(long, value_name = "POSITION", default_value = "earliest")]
    from: Position,
    /// Read only this partition
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    /// Stop after this many records
    #[arg(long, short = 'n', value_name = "N", value_parser = value_parser!(u64).range(1..))]
    limit: Option<u64>,
    /// Which records of transactions to print
    #[arg(long, value_name = "LEVEL", default_value = "read_committed")]
    isolation: Isolation,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    registry: RegistryArgs,
}

impl Consume {
    pub async fn run(mut self) -> Result<(), Failure> {
        self.target = self.target.unchanged_if(true);
        let decoder = Reader::new(&self.registry)?
            .map(|it| Decoder::new(it, self.style.has_keys(), self.follow));
        let mut printer = Printer::new(self.style.for_stdout(), decoder, self.limit);
        let work = async |cluster: &Cluster| {
            let signal = stop_signal()?;
            let read = tokio::select! {
                biased;
                () = signal => None,
                read = self.read(cluster, &mut printer) => Some(read),
            };
            match read {
                Some(read) => {
                    read.and_then(|()| printer.decoder.iter().try_for_each(Decoder::finish))
                }
                None => Ok(printer.finish_line().await?),
            }
        };
        self.target.with(IfMissing::Fail, work).await
    }

    async fn read(&self, cluster: &Cluster, printer: &mut Printer) -> Result<(), Failure> {
        let partitions = topics::get(cluster, &self.topic).await?.partitions(self.partition)?;
        let extents = kafka::extents(cluster, &partitions).await?;
        let positions = kafka::resolve(cluster, &extents, self.from, self.isolation).await?;
        if self.follow {
            return self.follow(cluster, positions, printer).await;
        }
        // One partition after another, so that the same records always print alike.
        for (partition, extent) in &extents {
            let mut unread = positions[partition]..extent.end_for(self.isolation);
            while !unread.is_empty() && !printer.is_done() {
                let fetched =
                    Fetched::next(cluster, partition, unread.clone(), self.isolation).await?;
                printer.print(partition, &fetched).await?;
                unread.start = fetched.offsets.end;
            }
        }
        let mut held = extents.iter().filter(|(_, it)| it.end_for(self.isolation) < it.end);
        if let Some((partition, extent)) = held.next().filter(|_| !printer.is_done()) {
            let others = Some(held.count() as u64).filter(|count| *count > 0);
            let others = others.map(|count| format!(", and {}", counted(count, "more partition")));
            say(&format!(
                "note: an open transaction holds back {partition} from offset {}{}; see `semel txn list`",
                extent.stable,
                others.unwrap_or_default()
            ));
        }
        Ok(())
    }

    async fn follow(
        &self,
        cluster: &Cluster,
        mut positions: BTreeMap<Partition, i64>,
        printer: &mut Printer,
    ) -> Result<(), Failure> {
        let (mut wait, mut turn, mut checked) = (Duration::ZERO, 0, Instant::now());
        while !printer.is_done() {
            if checked.elapsed() >= GROWTH_CHECK {
                for new in topics::get(cluster, &self.topic).await?.partitions(self.partition)? {
                    positions.entry(new).or_insert(0);
                }
                checked = Instant::now();
            }
            let mut wanted =
                Vec::from_iter(positions.iter().map(|(it, at)| (it.clone(), *at..i64::MAX)));
            // Each takes its turn at the front, so that busy partitions cannot starve it.
            turn = (turn + 1) % wanted.len();
            wanted.rotate_left(turn);
            let replies = kafka::fetch(cluster, &wanted, self.isolation, wait).await?;
            let is_quiet = replies.values().all(|it| it.offsets.is_empty());
            wait = if is_quiet { FOLLOW_WAIT } else { Duration::ZERO };
            for (partition, fetched) in replies {
                printer.print(&partition, &fetched).await?;
                positions.insert(partition, fetched.offsets.end);
            }
        }
        Ok(())
    }
}
