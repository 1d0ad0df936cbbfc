//! Which names a record may choose, and which belong to jobs. No I/O.

use semel_operators::engine::is_name_character;

const MAX_NAME_BYTES: usize = 249;
const SHOWN_CHARACTERS: usize = 80;

/// What follows a job's id in the name of one of its own topics.
const OWN_ENDINGS: [&str; 12] = [
    "-manifest",
    "-positions",
    "-positions.embedded",
    "-positions.matched",
    "-savepoints",
    "-savepoints.data",
    "-shards",
    "-sources",
    "-dead-letters",
    "-dead-letters-returned",
    "-dead-letters-resent",
    "-late-records",
];
/// The same, where more follows.
const OWN_MIDDLES: [&str; 2] = ["-changelog.", "-repartition."];
/// All jobs share these.
const LOADED_FILES: &str = "-loaded-files";

/// Whether a topic is one that the broker, or a job whose id passes `is_job`, keeps for itself.
pub(super) fn is_internal(name: &str, is_job: impl Fn(&str) -> bool) -> bool {
    let middles = OWN_MIDDLES.iter().flat_map(|it| name.match_indices(it));
    let mut ids = (OWN_ENDINGS.iter().filter_map(|it| name.strip_suffix(it)))
        .chain(middles.map(|(at, _)| &name[..at]));
    name.starts_with("__") || name.ends_with(LOADED_FILES) || ids.any(is_job)
}

/// Kafka refuses two topics that have the same name in its metrics.
pub(super) fn in_metrics(name: &str) -> String {
    name.replace('.', "_")
}

/// Says what is wrong with a name that starts with the prefix, whatever topics there are.
pub(super) fn check(prefix: &str, name: &str) -> Result<(), String> {
    let problem = if name == prefix {
        "it has nothing after the prefix".into()
    } else if let Some(character) = name.chars().find(|&it| !is_name_character(it)) {
        format!("{character:?} is not an ASCII letter, a digit, `.`, `_` or `-`")
    } else if name.len() > MAX_NAME_BYTES {
        format!("it has {} characters, and the most is {MAX_NAME_BYTES}", name.len())
    } else if is_internal(name, |_| true) {
        "jobs keep such names for their own topics".into()
    } else {
        return Ok(());
    };
    Err(refusal(name, &problem))
}

pub(super) fn refusal(name: &str, problem: &str) -> String {
    let shown = String::from_iter(name.chars().take(SHOWN_CHARACTERS));
    let more = if shown.len() < name.len() { "..." } else { "" };
    format!("cannot write to a topic {shown:?}{more}: {problem}. Give the record another name")
}

#[test]
fn every_topic_that_a_job_makes_up_is_known_as_its_own() {
    use crate::job::topics::OwnTopic;
    use crate::{EventTime, Job, OnError, Pattern, Runtime, Text, Topic};

    let job = Job::new("job").on_error(OnError::DeadLetter);
    let matching = job.read_keyed_matching(&Pattern::new(Topic::<Text, i64>::text("in.*")));
    let (timed, _) = matching.event_time(EventTime::of(|ms: &i64| *ms));
    _ = timed.tumbling(std::time::Duration::from_secs(1)).count("counts");
    let setup = Runtime::embedded("unused").setup(&job).unwrap();
    let others = [
        crate::job::positions::embedded_topic("job").name,
        crate::job::letter::Resent::topic("job"),
        OwnTopic::loaded_files("in.a").name,
    ];
    assert!(setup.topics().count() >= 10);
    for name in setup.topics().chain(others.iter().map(|it| &**it)) {
        assert!(is_internal(name, |id| id == "job"), "{name}");
    }
    assert!(!is_internal("open-positions", |id| id == "job"));
}
