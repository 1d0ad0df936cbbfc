//! The jobs whose work must grow no faster than their input.

use std::time::Duration;

use semel::{EventTime, Job, JoinWindow, Topic};

/// Any other number in the input is an entry to add.
const POP: i64 = -1;
const ITERATE: i64 = -2;
const CLEAR: i64 = -3;

/// More than the first pass takes of each partition.
const PARTITION_RECORDS: i64 = 20;
/// Longer than any input, whose records are a millisecond apart.
const HOUR: Duration = Duration::from_secs(3600);
/// In a burst, the numbers from this one on have one key.
const HOT: i64 = 1_000_000;

#[derive(Clone, Copy, Debug)]
pub enum Case {
    Burst,
    Queue,
    PushList,
    InsertMap,
    IterateList,
    ClearList,
    IterateMap,
    ClearMap,
    Sliding,
    Partitions,
}

pub fn results() -> Topic<(), i64> {
    Topic::text("results").partitions(1)
}

impl Case {
    pub const ALL: [(&str, Self); 10] = [
        ("burst", Self::Burst),
        ("queue", Self::Queue),
        ("push-list", Self::PushList),
        ("insert-map", Self::InsertMap),
        ("iterate-list", Self::IterateList),
        ("clear-list", Self::ClearList),
        ("iterate-map", Self::IterateMap),
        ("clear-map", Self::ClearMap),
        ("sliding", Self::Sliding),
        ("partitions", Self::Partitions),
    ];

    /// The smaller of its two sizes.
    pub fn size(self) -> i64 {
        match self {
            // The pairs that it makes.
            Self::Burst => 6_400_000,
            Self::Sliding => 1000,
            Self::Partitions => 900,
            _ => 200_000,
        }
    }

    pub fn partitions(self, size: i64) -> u32 {
        if let Self::Partitions = self { size as u32 } else { 1 }
    }

    /// The input that builds its state, and the input whose work is measured.
    pub fn inputs(self, size: i64) -> [Vec<i64>; 2] {
        let numbers = || Vec::from_iter(0..size);
        match self {
            Self::Burst => {
                let (quiet, hot) = (0..size * 3 / 640, HOT..HOT + 2 * size.isqrt());
                [Vec::new(), quiet.chain(hot).collect()]
            }
            Self::Queue => [numbers(), vec![POP; size as usize]],
            Self::PushList | Self::InsertMap => [Vec::new(), (0..size).chain([ITERATE]).collect()],
            Self::IterateList | Self::IterateMap => [numbers(), vec![ITERATE]],
            Self::ClearList | Self::ClearMap => [numbers(), vec![CLEAR]],
            Self::Sliding => [Vec::new(), numbers()],
            Self::Partitions => [Vec::new(), Vec::from_iter(0..size * PARTITION_RECORDS)],
        }
    }

    /// What its results must add up to.
    pub fn total(self, size: i64) -> i64 {
        match self {
            Self::Burst => size.isqrt(),
            Self::Queue
            | Self::PushList
            | Self::InsertMap
            | Self::IterateList
            | Self::IterateMap => (0..size).sum(),
            Self::ClearList | Self::ClearMap => 0,
            Self::Sliding => size * size,
            Self::Partitions => size * PARTITION_RECORDS,
        }
    }

    pub fn job(self) -> Job {
        let job = Job::new("growth");
        let numbers = job.read(&Topic::<(), i64>::text("numbers"));
        match self {
            Self::Burst => {
                let timed = numbers.event_time(EventTime::of(|&n| n)).0;
                let side =
                    |parity| timed.clone().filter(move |n| n % 2 == parity).key_by(|&n| n.min(HOT));
                let pairs = side(0).join("pairs", side(1), JoinWindow::within(HOUR)).values();
                pairs.filter(|(even, odd)| even + 1 == *odd).map(|_| 1)
            }
            Self::Queue | Self::InsertMap | Self::IterateMap | Self::ClearMap => {
                let map = job.map_state::<u8, i64, i64>("map");
                numbers.key_by(|_| 0).process_with(move |number, cx| {
                    if number >= 0 {
                        map.insert(cx, &number, number);
                        return Ok(());
                    }
                    if number == CLEAR {
                        map.clear(cx);
                    }
                    let sum = if number == POP {
                        let (entry, value) = map.iter(cx).next().ok_or("the queue is empty")?;
                        map.remove(cx, &entry);
                        value
                    } else {
                        map.iter(cx).map(|(_, value)| value).sum()
                    };
                    cx.emit(sum);
                    Ok(())
                })
            }
            Self::PushList | Self::IterateList | Self::ClearList => {
                let list = job.list_state::<u8, i64>("list");
                numbers.key_by(|_| 0).process_with(move |number, cx| {
                    if number >= 0 {
                        list.push(cx, number);
                        return Ok(());
                    }
                    if number == CLEAR {
                        list.clear(cx);
                    }
                    let sum = list.iter(cx).sum();
                    cx.emit(sum);
                    Ok(())
                })
            }
            Self::Sliding | Self::Partitions => {
                let timed = numbers.event_time(EventTime::of(|&n| n)).0.key_by(|_| 0u8);
                let counts = match self {
                    Self::Sliding => timed.sliding(HOUR).count("counts"),
                    _ => timed.tumbling(HOUR).count("counts"),
                };
                counts.values().map(|(_, count)| count as i64)
            }
        }
        .write(&results());
        job
    }
}
