//! Rows that name other rows, and the top of their groups. An answer that overtakes another between instances,
//! or a change that is passed on only in part, leaves a wrong row.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use semel::testing::{Input, Outcome, Simulation};
use semel::{Job, Table, Topic};

use super::events::{Checked, Event, PARTITIONS, same};

type Priced = (u32, Option<u32>);
type Views = (Table<u32, Priced>, Table<u32, Vec<u32>>);

fn topic(name: &str) -> Topic<u32, u32> {
    Topic::json(name).partitions(PARTITIONS)
}

fn named(product: u32) -> Option<u32> {
    (product < 3).then_some(product)
}

fn job() -> (Job, Views) {
    let job = Job::new("views");
    let [lines, prices] = ["lines", "prices"].map(|name| job.read_table(name, &topic(name)));
    let priced = lines.left_join_on("priced", &prices, |_, &product| named(product));
    let by_parity = priced.group_by(|&line, &(_, price)| (line % 2, price.unwrap_or(0)));
    let top = by_parity.top_n("top", 2, |&price| price);
    (job, (priced, top))
}

/// The changes to the prices, or else to the lines.
fn changes(sent: &[Event], of_prices: bool) -> impl Iterator<Item = (u32, Option<u32>)> {
    sent.iter().filter(move |event| (event.number % 3 == 1) == of_prices).map(move |event| {
        let line = (event.at_ms as u32 % 5, event.user);
        let (key, value) = if of_prices { (event.user % 3, event.number) } else { line };
        (key, (event.at_ms % 7 > 0).then_some(value))
    })
}

pub fn simulation(sent: Vec<Event>) -> Simulation<Views> {
    let input = |(key, value): (_, Option<_>)| {
        value.map_or(Input::tombstone(key), |it| Input::new(key, it))
    };
    Simulation::with_state(job)
        .send_all(&topic("prices"), changes(&sent, true).map(input))
        .send_all(&topic("lines"), changes(&sent, false).map(input))
        .check(move |outcome, views| check(outcome, views, &sent))
}

fn check(outcome: &Outcome, (priced, top): &Views, sent: &[Event]) -> Checked {
    let [prices, lines] = [true, false].map(|it| BTreeMap::from_iter(changes(sent, it)));
    let (mut rows, mut tops) = (Vec::new(), BTreeMap::<u32, Vec<u32>>::new());
    for (line, product) in lines.into_iter().filter_map(|(line, it)| Some((line, it?))) {
        let price = named(product).and_then(|product| *prices.get(&product)?);
        rows.push((line, (product, price)));
        let top = tops.entry(line % 2).or_default();
        top.push(price.unwrap_or(0));
        top.sort_by_key(|&price| Reverse(price));
        top.truncate(2);
    }
    same("the priced lines", &outcome.entries(priced)?, &rows)?;
    same("the tops", &outcome.entries(top)?, &Vec::from_iter(tops))
}
