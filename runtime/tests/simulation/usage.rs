//! What a user's simulation catches, and what it lets pass.

use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use semel::testing::{Input, Simulation};
use semel::{Guarantee, Job, Table, Text, Topic};

fn orders() -> Topic<(), Text> {
    Topic::text("orders").partitions(2)
}

fn invoices() -> Topic<(), Text> {
    Topic::text("invoices")
}

fn some_orders() -> impl Iterator<Item = ((), Text)> {
    (0..20).map(|number| ((), format!("order-{}", number % 7).into()))
}

fn numbering(next: impl Fn() -> u64 + Send + Sync + 'static) -> Job {
    let job = Job::new("invoices");
    job.read(&orders()).map(move |order| format!("{order} #{}", next()).into()).write(&invoices());
    job
}

fn counting_outside() -> Job {
    let counter = AtomicU64::new(0);
    numbering(move || counter.fetch_add(1, Ordering::Relaxed))
}

fn counting() -> (Job, Table<Text, u64>) {
    let job = Job::new("counts");
    let counts = job.read(&orders()).key_by(Text::clone).count("counts");
    counts.write(&Topic::text("counts"));
    (job, counts)
}

fn failure_of<S: 'static>(simulation: Simulation<S>) -> (Option<u64>, String) {
    let failure = simulation.send_all(&orders(), some_orders()).run().unwrap_err();
    (failure.seed(), failure.to_string())
}

#[test]
fn a_counter_outside_the_state_is_caught_and_its_seed_replays() {
    let (seed, text) = failure_of(Simulation::new(counting_outside));
    println!("{text}");
    let seed = seed.unwrap();
    for part in ["topic invoices differs", "missing  order-", "extra    order-"] {
        assert!(text.contains(part), "{text}");
    }
    assert!(text.ends_with(&format!("SEMEL_SEED={seed}")));
    assert_eq!(failure_of(Simulation::new(counting_outside).seeds(seed..seed + 1)).1, text);
}

#[test]
fn the_environment_chooses_the_seed() {
    let printed = |seed| {
        let test = Command::new(std::env::current_exe().unwrap())
            .args(["a_counter_outside_the_state_is_caught", "--nocapture"])
            .env("SEMEL_SEED", seed)
            .output();
        String::from_utf8(test.unwrap().stdout).unwrap()
    };
    let seed = failure_of(Simulation::new(counting_outside).seeds(500..600)).0.unwrap();
    assert!(printed(seed.to_string()).contains(&format!("seed {seed}: topic invoices differs")));
    assert!(printed("seven".into()).contains("SEMEL_SEED is \"seven\", not a number"));
}

#[test]
fn the_same_counter_in_state_passes() {
    let job = || {
        let job = Job::new("invoices");
        let issued = job.value_state::<u8, u64>("issued");
        let numbered = job.read(&orders()).key_by(|_| 0u8).process_with(move |order, cx| {
            let issued = issued.get_or_insert_with(cx, || 0);
            *issued += 1;
            let invoice = Text::from(format!("{order} #{issued}"));
            cx.emit(invoice);
            Ok(())
        });
        numbered.write(&invoices());
        job
    };
    let report =
        Simulation::new(job).send_all(&orders(), some_orders()).seeds(0..12).run().unwrap();
    assert_eq!(report.runs(), 12);
    assert!(report.faults().any(|(kind, count)| kind == "killed job" && count >= 4), "{report}");
}

#[test]
fn a_counter_that_outlives_the_run_is_blamed_on_no_seed() {
    static COUNTER: AtomicU64 = AtomicU64::new(0);
    let job = || numbering(|| COUNTER.fetch_add(1, Ordering::Relaxed));
    let (seed, text) = failure_of(Simulation::new(job));
    assert!(seed.is_none() && text.contains("topic invoices differs"), "{text}");
    Simulation::new(job)
        .send_all(&orders(), some_orders())
        .ignore(&invoices())
        .seeds(0..2)
        .run()
        .unwrap();
}

#[test]
fn passing_values_and_the_order_between_partitions_may_vary() {
    let spread =
        some_orders().zip(0..).map(|(((), order), at)| Input::new((), order).partition(at % 2));
    let lengths = std::rc::Rc::new(std::cell::RefCell::new(std::collections::BTreeSet::new()));
    let seen = lengths.clone();
    let simulation = Simulation::with_state(counting)
        .send_all(&orders(), spread)
        .compare("the counts", |outcome, counts| outcome.entries(counts))
        .check(move |outcome, _| {
            seen.borrow_mut().insert(outcome.read(&Topic::<Text, u64>::text("counts"))?.len());
            Ok(())
        });
    simulation.seeds(0..6).run().unwrap();
    assert!(lengths.borrow().len() > 1, "the table always wrote the same");
}

#[test]
fn a_weaker_guarantee_is_caught_by_its_output_by_its_state_and_by_a_check() {
    let weak = || {
        Simulation::with_state(counting)
            .configure(|runtime| runtime.guarantee(Guarantee::AtLeastOnce))
    };
    let (seed, text) = failure_of(weak());
    assert!(seed.is_some() && text.contains("topic counts differs"), "{text}");

    let blind = || weak().ignore(&Topic::<Text, u64>::text("counts"));
    let (_, text) =
        failure_of(blind().compare("the table", |outcome, counts| outcome.entries(counts)));
    assert!(text.contains("the table differs") && text.contains("extra    (\"order-"), "{text}");

    let (found, text) = failure_of(blind().check(|outcome, counts| {
        let total: u64 = outcome.entries(counts)?.iter().map(|(_, count)| count).sum();
        assert_eq!(total, 20, "orders were counted twice");
        Ok(())
    }));
    assert!(found == seed && text.contains("orders were counted twice"), "{text}");
}

#[test]
fn mistakes_are_named_before_any_fault() {
    let failing = || {
        let job = Job::new("failing");
        job.read(&orders()).try_map(|_| Err::<Text, _>("out of paper")).write(&invoices());
        job
    };
    let usual = || Simulation::new(|| counting().0);
    let cases = [
        (Simulation::new(failing), "out of paper"),
        (usual().send_all(&invoices(), some_orders()), "does not read topic invoices"),
        (usual().ignore(&invoices()), "does not write topic invoices"),
        (usual().check(|run, ()| Ok(run.read(&invoices()).map(drop)?)), "does not write topic"),
        (usual().seeds(5..5), "seeds is empty"),
        (usual().advance(Duration::MAX), "at most 365 days"),
    ];
    for (simulation, expected) in cases {
        let (seed, text) = failure_of(simulation);
        assert!(seed.is_none() && text.contains(expected), "{text}");
    }
}
