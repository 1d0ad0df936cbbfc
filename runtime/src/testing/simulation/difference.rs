//! Says in a few lines how a run's result differs from a clean run's.

use std::collections::BTreeMap;
use std::fmt::{Debug, Display, Write};

use super::history::Content;
use super::outcome::Outcome;

const MAX_LINES: usize = 5;

/// Compares the job's outputs, but for the `ignored` ones.
pub(super) fn of_outputs(clean: &Outcome, run: &Outcome, ignored: &[String]) -> Result<(), String> {
    let (clean, run) = (clean.essence(), run.essence());
    if let Some(stray) = ignored.iter().find(|topic| !clean.contains_key(topic.as_str())) {
        return Err(format!("the job does not write topic {stray}, which is to be ignored"));
    }
    for (topic, expected) in &clean {
        let found = run.get(topic).cloned().unwrap_or_default();
        if found != *expected && !ignored.iter().any(|ignored| ignored == topic) {
            let (missing, extra) = (surplus(expected, &found), surplus(&found, expected));
            return Err(describe(&format!("topic {topic}"), &missing, &extra));
        }
    }
    Ok(())
}

/// Compares two lists, and shows them from where they part.
pub(super) fn of_lists<T: PartialEq + Debug>(
    name: &str,
    clean: &[T],
    run: &[T],
) -> Result<(), String> {
    let same = clean.iter().zip(run).take_while(|(a, b)| a == b).count();
    let (clean, run) = (&clean[same..], &run[same..]);
    let same = clean.iter().rev().zip(run.iter().rev()).take_while(|(a, b)| a == b).count();
    let show = |items: &[T]| -> Vec<_> {
        items[..items.len() - same].iter().map(|item| format!("{item:?}")).collect()
    };
    let (missing, extra) = (show(clean), show(run));
    if missing.is_empty() && extra.is_empty() {
        Ok(())
    } else {
        Err(describe(name, &missing, &extra))
    }
}

fn surplus<'a>(
    of: &BTreeMap<&'a Content, usize>,
    over: &BTreeMap<&Content, usize>,
) -> Vec<&'a Content> {
    let repeats = of.iter().map(|(&content, count)| {
        std::iter::repeat_n(content, count.saturating_sub(*over.get(content).unwrap_or(&0)))
    });
    repeats.flatten().collect()
}

fn describe(what: &str, missing: &[impl Display], extra: &[impl Display]) -> String {
    let mut text = format!("{what} differs from the first run, which had no faults");
    list(&mut text, "missing", missing);
    list(&mut text, "extra", extra);
    text
}

fn list(text: &mut String, label: &str, items: &[impl Display]) {
    for item in items.iter().take(MAX_LINES) {
        _ = write!(text, "\n  {label:7}  {item}");
    }
    if items.len() > MAX_LINES {
        _ = write!(text, "\n  {label:7}  … and {} more", items.len() - MAX_LINES);
    }
}
