//! What the registry has answered, and when to ask it again. It does no I/O.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::api::Question;
use super::http::Failure;
use crate::schema::Source;

const MAX_OPEN: usize = 1024;
const MAX_KEPT: usize = 1 << 18;
/// The least time before a question that failed is asked again.
const RETRY_PAUSE: Duration = Duration::from_millis(100);
/// An id that is unknown now may be given out later, so that answer is renewed while it is used.
const RENEW_AFTER: Duration = Duration::from_secs(1);
/// It must outlast the longest pause between rounds, or a round with two unknown ids would never end.
const TRUSTED_FOR: Duration = Duration::from_secs(30);

pub(super) type Answer = Result<Arc<Source>, Failure>;

#[derive(Default)]
struct Entry {
    last: Option<(Answer, Instant)>,
    is_open: bool,
}

#[derive(Default)]
pub(super) struct Answers {
    entries: HashMap<Question, Entry>,
    open: usize,
    swept_at: Option<Instant>,
}

impl Answers {
    /// The answer to go by, if there is one, and whether the caller must now send the question.
    pub fn look_up(&mut self, question: &Question, now: Instant) -> (Option<Answer>, bool) {
        let entry = self.entries.get(question);
        let (answer, is_due) = match entry.and_then(|it| it.last.as_ref()) {
            None => (None, true),
            Some((answer, at)) => {
                let age = now.saturating_duration_since(*at);
                match answer {
                    Ok(_) => (Some(answer.clone()), false),
                    Err(Failure::Missing(_) | Failure::Refused(_)) => {
                        ((age < TRUSTED_FOR).then(|| answer.clone()), age >= RENEW_AFTER)
                    }
                    Err(_) => ((age < TRUSTED_FOR).then(|| answer.clone()), age >= RETRY_PAUSE),
                }
            }
        };
        let (is_new, is_open) = (entry.is_none(), entry.is_some_and(|it| it.is_open));
        let sends = is_due && !is_open && self.open < MAX_OPEN && (!is_new || self.has_space(now));
        if sends {
            self.entries.entry(question.clone()).or_default().is_open = true;
            self.open += 1;
        }
        (answer, sends)
    }

    pub fn note(&mut self, question: Question, answer: Answer, now: Instant) {
        self.open -= 1;
        self.entries.insert(question, Entry { last: Some((answer, now)), is_open: false });
    }

    fn has_space(&mut self, now: Instant) -> bool {
        let is_old = |at: Instant, limit| now.saturating_duration_since(at) >= limit;
        if self.entries.len() >= MAX_KEPT && self.swept_at.is_none_or(|at| is_old(at, RENEW_AFTER))
        {
            self.swept_at = Some(now);
            self.entries.retain(|_, it| {
                it.is_open || it.last.as_ref().is_some_and(|(_, at)| !is_old(*at, TRUSTED_FOR))
            });
        }
        self.entries.len() < MAX_KEPT
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::SchemaId;

    fn id(id: usize) -> Question {
        Question::Id(SchemaId::Number(id as u32))
    }

    #[test]
    fn an_unknown_id_is_asked_for_again_and_not_trusted_for_long() {
        let (mut answers, start) = (Answers::default(), Instant::now());
        let at = |seconds| start + Duration::from_secs(seconds);
        let look = |answers: &mut Answers, seconds| {
            let (answer, sends) = answers.look_up(&id(7), at(seconds));
            (answer.is_some(), sends)
        };
        let missing = || Err(Failure::Missing(String::new()));
        assert_eq!([look(&mut answers, 0), look(&mut answers, 0)], [(false, true), (false, false)]);
        answers.note(id(7), missing(), at(0));
        assert_eq!([look(&mut answers, 0), look(&mut answers, 6)], [(true, false), (true, true)]);
        answers.note(id(7), missing(), at(6));
        assert_eq!(look(&mut answers, 36), (false, true));
    }

    #[test]
    fn open_questions_have_a_limit() {
        let (mut answers, now) = (Answers::default(), Instant::now());
        assert_eq!((0..5000).filter(|it| answers.look_up(&id(*it), now).1).count(), MAX_OPEN);
        answers.note(id(0), Err(Failure::NoSuchPath), now);
        assert!(answers.look_up(&id(4999), now).1);
    }
}
