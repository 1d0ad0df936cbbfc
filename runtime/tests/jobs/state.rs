//! A user's operator, and its value, map and list state.

use semel::client::{Client, ProducerRecord};
use semel::{
    Context, ErrorKind, Job, ListState, MapState, OnError, Operator, StepError, Text, ValueState,
};

use crate::support::*;

/// Runs commands such as `key: set 1, insert a, fail`, and emits the key's state after each record.
#[derive(Clone, Copy)]
struct Interpreter {
    value: ValueState<Text, u32>,
    map: MapState<Text, Text, u32>,
    list: ListState<Text, Text>,
}

impl Operator for Interpreter {
    type Key = Text;
    type Input = Text;
    type Output = Text;

    fn process(&self, line: Text, cx: &mut Context<'_, Text, Text>) -> Result<(), StepError> {
        for command in line.split_once(": ").unwrap().1.split(", ") {
            match command.split_once(' ').unwrap_or((command, "")) {
                ("set", number) => self.value.set(cx, number.parse()?),
                ("add", number) => {
                    *self.value.get_or_insert_with(cx, || 0) += number.parse::<u32>()?
                }
                ("unset", _) => _ = self.value.remove(cx),
                ("insert", entry) => _ = self.map.insert(cx, entry, 1),
                ("bump", entry) => *self.map.get_or_insert_with(cx, entry, || 0) += 1,
                ("remove", entry) => _ = self.map.remove(cx, entry),
                ("push", item) => self.list.push(cx, item.into()),
                ("pop", _) => _ = self.list.pop_front(cx),
                ("clear", _) => {
                    self.map.clear(cx);
                    self.list.clear(cx);
                }
                ("emit", text) => cx.emit(text.into()),
                ("fail", _) => return Err("told to".into()),
                _ => panic!("no such command"),
            }
        }
        let value = self.value.get(cx).copied();
        let map: Vec<_> =
            self.map.iter(cx).map(|(entry, count)| format!("{entry}{count}")).collect();
        let list: Vec<_> = self.list.iter(cx).map(String::from).collect();
        assert_eq!(self.list.len(cx), list.len() as u64);
        cx.emit(format!("{value:?} [{}] [{}]", map.join(" "), list.join(" ")).into());
        Ok(())
    }
}

fn interpreter() -> (Job, Interpreter) {
    let job = Job::new("job").on_error(OnError::DeadLetter);
    let operator = Interpreter {
        value: job.value_state("value"),
        map: job.map_state("map"),
        list: job.list_state("list"),
    };
    let keyed = job.read(&input()).key_by(|line| Text::from(line.split_once(':').unwrap().0));
    keyed.process(operator).write(&output());
    (job, operator)
}

#[tokio::test(start_paused = true)]
async fn state_is_kept_for_each_key_and_across_restarts() {
    let script = [
        ("k: set 1, add 2, insert b, bump a, bump a, push x, push y", "Some(3) [a2 b1] [x y]"),
        ("kk: add 5, insert a, push z", "Some(5) [a1] [z]"),
        ("k: unset, remove b, pop, push z", "None [a2] [y z]"),
        ("kk: clear, pop, remove a", "Some(5) [] []"),
        ("k: add 1", "Some(1) [a2] [y z]"),
    ];
    let (client, (job, state)) = (Client::in_memory(), interpreter());
    for (command, expected) in script {
        let app = inline(&client).start(&job).await.unwrap();
        send(&app, &[command]).await;
        app.drain().await.unwrap();
        assert_eq!(values(&client, "out").await.last().unwrap(), expected);
        app.shutdown().await.unwrap();
    }

    let app = inline(&client).start(&job).await.unwrap();
    assert_eq!(app.query(&state.value).get("kk").await.unwrap(), Some(5));
    assert_eq!(app.query(&state.map).get(&("k".into(), "a".into())).await.unwrap(), Some(2));
    assert_eq!(app.query(&state.map).entries().await.unwrap().len(), 1);
    assert_eq!(app.query(&state.list).get("kk").await.unwrap(), None);
    assert_eq!(
        app.query(&state.list).entries().await.unwrap(),
        [("k".into(), vec!["y".into(), "z".into()])]
    );
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_undoes_what_its_step_changed_and_emitted() {
    let commands = [
        "k: set 1, insert a, push x",
        "k: emit early, add 7, set 9, bump a, insert b, pop, push y, fail",
        "k: clear, unset, nonsense",
        "k: add 1",
    ];
    let app = run(&interpreter().0, &commands).await;
    assert_eq!(values(app.client(), "out").await, ["Some(1) [a1] [x]", "Some(2) [a1] [x]"]);
    assert_eq!(values(app.client(), "job-dead-letters").await, commands[1..3]);
}

#[tokio::test(start_paused = true)]
async fn a_change_to_a_large_map_or_list_logs_only_that_entry() {
    let filling = (0..600).map(|n| format!("insert {n}, push {n}")).collect::<Vec<_>>().join(", ");
    let app = run(&interpreter().0, &[&format!("k: {filling}")]).await;
    send(&app, &["k: bump 7, push last"]).await;
    app.drain().await.unwrap();
    assert_eq!(records(app.client(), "job-changelog.map").await.len(), 600 + 1);
    // A list also logs its bounds, once in each round.
    assert_eq!(records(app.client(), "job-changelog.list").await.len(), 601 + 2);
}

#[tokio::test(start_paused = true)]
async fn an_operator_sees_origin_timestamp_and_headers_after_a_shuffle() {
    let client = Client::in_memory();
    create(&client, "in", 2).await;
    let record = || ProducerRecord::new("in").partition(1).value("x");
    produce(
        &client,
        [record().timestamp_ms(5), record().timestamp_ms(77).header("a", "b").null_header("c")],
    )
    .await;

    let job = Job::new("job");
    let described = job.read(&input()).key_by(|_| ()).process_with(|_, cx| {
        cx.emit(
            format!("{} at {} {:?}", cx.origin().unwrap(), cx.timestamp_ms(), cx.headers()).into(),
        );
        Ok(())
    });
    described.write(&output());
    inline(&client).start(&job).await.unwrap().drain().await.unwrap();

    let last = records(&client, "out").await.pop().unwrap();
    let expected = r#"topic in, partition 1, offset 1 at 77 [("a", Some([98])), ("c", None)]"#;
    assert_eq!((&text(&last.value)[..], last.timestamp_ms), (expected, 77));
}

#[tokio::test(start_paused = true)]
async fn state_of_another_step_or_job_stops_the_job_and_makes_no_dead_letter() {
    for (foreign, expected) in
        [(false, "another step uses the store `shared`"), (true, "another job")]
    {
        let job = Job::new("job").on_error(OnError::DeadLetter);
        let state = if foreign { Job::new("other") } else { job.clone() }.value_state("shared");
        for _ in 0..2 {
            let _ = job.read(&input()).key_by(Text::clone).process_with::<()>(move |_, cx| {
                state.set(cx, 1);
                Ok(())
            });
        }
        let app = inline(&Client::in_memory()).start(&job).await.unwrap();
        send(&app, &["a"]).await;
        let error = app.stopped().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Step);
        assert!(error.to_string().contains(expected), "{error}");
    }
}
