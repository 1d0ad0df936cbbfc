//! Matching the patterns that consumers subscribe with.
//!
//! Matching takes time in proportion to the pattern and the names together, which can be seconds.
//! So it runs beside the requests, and gives up in the end.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use regex::bytes::{Regex, RegexBuilder};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use crate::api::{BrokerError, ErrorCode};

const MAX_COMPILED_BYTES: usize = 1 << 20;
const MAX_TIME: Duration = Duration::from_secs(5);
const TURNS: usize = 2;
/// After a change to the topics, all members of a group ask the same question.
const MAX_REMEMBERED: usize = 16;

type Names = BTreeSet<Arc<str>>;

pub(crate) struct Patterns {
    turns: Arc<Semaphore>,
    /// The newest comes first.
    remembered: Mutex<VecDeque<Matched>>,
}

struct Matched {
    pattern: Arc<str>,
    names: Vec<Arc<str>>,
    found: Names,
}

impl Patterns {
    pub fn new() -> Self {
        Self { turns: Arc::new(Semaphore::new(TURNS)), remembered: Mutex::default() }
    }

    /// The names that match from their first character to their last.
    pub async fn matching(
        &self,
        pattern: Arc<str>,
        names: Vec<Arc<str>>,
    ) -> Result<Names, BrokerError> {
        if let Some(found) = self.recall(&pattern, &names) {
            return Ok(found);
        }
        let turn = self.turns.clone().acquire_owned().await;
        // Another member of the group may have had its turn meanwhile.
        if let Some(found) = self.recall(&pattern, &names) {
            return Ok(found);
        }
        let matching = spawn_blocking(move || {
            // Held here, since the work goes on even if the client leaves.
            let _turn = turn;
            find(&pattern, &names).map(|found| Matched { pattern, names, found })
        });
        let stopping =
            |_| BrokerError::new(ErrorCode::BrokerNotAvailable, "the broker is stopping");
        let matched = matching.await.map_err(stopping)??;
        let (found, mut remembered) = (matched.found.clone(), self.remembered.lock());
        remembered.push_front(matched);
        remembered.truncate(MAX_REMEMBERED);
        Ok(found)
    }

    fn recall(&self, pattern: &str, names: &[Arc<str>]) -> Option<Names> {
        let is_same = |it: &&Matched| *it.pattern == *pattern && it.names == names;
        self.remembered.lock().iter().find(is_same).map(|it| it.found.clone())
    }
}

fn find(pattern: &str, names: &[Arc<str>]) -> Result<Names, BrokerError> {
    let (start, regex, mut found) = (Instant::now(), compile(pattern)?, Names::new());
    for name in names {
        if start.elapsed() > MAX_TIME {
            return Err(invalid(format!("it takes more than {MAX_TIME:?}; simplify it")));
        }
        found.extend(regex.is_match(name.as_bytes()).then(|| name.clone()));
    }
    Ok(found)
}

fn compile(pattern: &str) -> Result<Regex, BrokerError> {
    // Topics' names are ASCII.
    let build = |text: &str| {
        let built = RegexBuilder::new(text).unicode(false).size_limit(MAX_COMPILED_BYTES).build();
        built.map_err(|error| invalid(error.to_string().lines().last().unwrap_or_default().into()))
    };
    let pattern = without_quotes(pattern);
    // Alone first, or `a)|(b` would pass.
    build(&pattern)?;
    build(&format!("^(?:{pattern})$"))
}

/// Escapes the text in each `\Q…\E`, which Kafka's RE2 knows and Java's `Pattern.quote` writes.
fn without_quotes(mut rest: &str) -> String {
    let mut out = String::new();
    while let Some((before, after)) = rest.split_once('\\') {
        out += before;
        if let Some(quoted) = after.strip_prefix('Q') {
            let (text, after) = quoted.split_once(r"\E").unwrap_or((quoted, ""));
            out += &regex::escape(text);
            rest = after;
        } else {
            let (escaped, after) = after.split_at(after.ceil_char_boundary(1));
            out.extend(["\\", escaped]);
            rest = after;
        }
    }
    out + rest
}

fn invalid(reason: String) -> BrokerError {
    let message = format!("the subscription's pattern cannot be used: {reason}");
    BrokerError::new(ErrorCode::InvalidRegularExpression, message)
}

#[cfg(test)]
mod tests {
    use tokio::time::timeout;

    use super::*;

    #[tokio::test]
    async fn a_known_answer_does_not_wait_behind_slow_patterns() {
        let (patterns, names) = (Patterns::new(), vec![Arc::from("a1"), Arc::from("b1")]);
        let at_once =
            |it: &str| timeout(Duration::ZERO, patterns.matching(it.into(), names.clone()));
        patterns.matching("a.".into(), names.clone()).await.unwrap();
        let _taken = patterns.turns.acquire_many(TURNS as u32).await;
        assert_eq!(at_once("a.").await, Ok(Ok([names[0].clone()].into())));
        assert!(at_once("b.").await.is_err());
    }
}
