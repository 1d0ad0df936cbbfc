//! A stream that meets a changing table in the order of their timestamps, and tables made from tables.
//! A record that overtakes another on its way through a shuffle meets the wrong row.

use std::collections::BTreeMap;

use semel::testing::{Input, Outcome, Simulation};
use semel::{Job, Table, Topic};

use super::events::{Checked, Event, PARTITIONS, same};

fn prices() -> Topic<u32, u32> {
    Topic::json("prices").partitions(PARTITIONS)
}

fn orders() -> Topic<u32, u32> {
    Topic::json("orders").partitions(PARTITIONS)
}

/// An order's number, and the price that it met.
fn priced() -> Topic<u32, (u32, Option<u32>)> {
    Topic::json("priced").partitions(1)
}

fn job() -> (Job, Table<u32, u64>) {
    let job = Job::new("tables");
    let (prices, orders) = (job.read_table("prices", &prices()), job.read_keyed(&orders()));
    orders.clone().left_join_table(&prices).write(&priced());
    let worth = prices.join("worth", &orders.count("counts"));
    let by_price = worth.group_by(|_, &(price, count)| (price % 3, u64::from(price) * count));
    let sums = by_price.sum("sums", |&worth| worth);
    (job, sums)
}

/// What a change sets its user's price to, if it is a change and not an order.
fn change(event: &Event) -> Option<Option<u32>> {
    (event.partition == 0).then(|| (event.at_ms % 5 > 0).then_some(event.number))
}

pub fn simulation(mut sent: Vec<Event>) -> Simulation<Table<u32, u64>> {
    // Fewer keys, so that most orders find a price.
    sent.iter_mut().for_each(|event| event.user %= 3);
    let at = |event: &Event, input: Input<u32, u32>| input.timestamp_ms(event.number.into());
    let changes = sent.iter().filter_map(|event| {
        let set = |price| Input::new(event.user, price);
        Some(at(event, change(event)?.map_or(Input::tombstone(event.user), set)))
    });
    let ordered = sent.iter().filter(|event| change(event).is_none());
    Simulation::with_state(job)
        .send_all(&prices(), changes)
        .send_all(&orders(), ordered.map(|event| at(event, Input::new(event.user, event.number))))
        .interleaved()
        .check(move |outcome, sums| check(outcome, sums, &sent))
}

fn check(outcome: &Outcome, sums: &Table<u32, u64>, sent: &[Event]) -> Checked {
    let (mut prices, mut counts, mut expected) = (BTreeMap::new(), BTreeMap::new(), Vec::new());
    for event @ &Event { user, number, .. } in sent {
        match change(event) {
            Some(Some(price)) => _ = prices.insert(user, price),
            Some(None) => _ = prices.remove(&user),
            None => {
                expected.push((user, (number, prices.get(&user).copied())));
                *counts.entry(user).or_insert(0) += 1;
            }
        }
    }
    // A stable sort, so each user's order is checked too.
    let mut written = outcome.read(&priced())?;
    [&mut written, &mut expected].into_iter().for_each(|it| it.sort_by_key(|&(user, _)| user));
    same("the priced orders", &written, &expected)?;
    let mut expected = BTreeMap::new();
    for (user, price) in prices {
        if let Some(count) = counts.get(&user) {
            *expected.entry(price % 3).or_insert(0) += u64::from(price) * count;
        }
    }
    same("the sums", &outcome.entries(sums)?, &Vec::from_iter(expected))
}
