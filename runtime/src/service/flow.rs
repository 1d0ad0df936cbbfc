//! Which of a service's jobs write the input of which. No I/O.

use semel_operators::engine::{Plan, fixed_start, is_pattern};

use crate::Error;
use crate::job::routing::Matcher;
use crate::job::topics::OwnTopic;

/// Jobs are known by their indexes.
pub(crate) struct Flow {
    /// For each job, whether each other one feeds it, directly or not. A job is its own only through others.
    is_fed_by: Vec<Vec<bool>>,
    order: Vec<usize>,
}

impl Flow {
    pub fn of(jobs: &[(String, Plan)]) -> Result<Self, Error> {
        let mut is_fed_by = Vec::new();
        for (id, plan) in jobs {
            let matcher = Matcher::of(id, plan)?;
            let is_fed = |writer: &(String, Plan)| writer.0 != *id && feeds(writer, plan, &matcher);
            is_fed_by.push(jobs.iter().map(is_fed).collect());
        }
        Ok(Self::closed(is_fed_by))
    }

    fn closed(mut is_fed_by: Vec<Vec<bool>>) -> Self {
        for between in 0..is_fed_by.len() {
            let its_feeders = is_fed_by[between].clone();
            for feeders in is_fed_by.iter_mut().filter(|feeders| feeders[between]) {
                feeders.iter_mut().zip(&its_feeders).for_each(|(own, its)| *own |= its);
            }
        }
        // With itself, a job has more before it than any that feeds it and that it does not feed.
        let before =
            |job: usize| (0..).zip(&is_fed_by[job]).filter(|&(it, &is)| is || it == job).count();
        let mut order = Vec::from_iter(0..is_fed_by.len());
        order.sort_by_key(|&job| before(job));
        Self { is_fed_by, order }
    }

    /// Each job comes after those that feed it, as far as loops allow.
    pub fn order(&self) -> &[usize] {
        &self.order
    }

    pub fn has_loop(&self) -> bool {
        self.is_fed_by.iter().enumerate().any(|(job, feeders)| feeders[job])
    }

    pub fn follows_any(&self, job: usize, others: &[usize]) -> bool {
        others.iter().any(|&other| self.is_fed_by[job][other])
    }
}

/// It errs towards yes where routes meet a pattern.
fn feeds((id, writer): &(String, Plan), reader: &Plan, matcher: &Matcher) -> bool {
    let reads = |name: &str| reader.named_inputs().any(|input| *input.name == *name);
    let may_read_under = |prefix: &str| {
        reader.inputs().iter().any(|input| {
            input.name.starts_with(prefix)
                || (is_pattern(&input.name) && prefix.starts_with(fixed_start(&input.name)))
        })
    };
    writer.outputs().iter().any(|it| reads(&it.name) || matcher.input_of(&it.name).is_some())
        || writer.routes().iter().any(|route| may_read_under(route.prefix()))
        || [OwnTopic::dead_letters(id), OwnTopic::late_records(id)].iter().any(|it| reads(&it.name))
}

#[test]
fn jobs_come_after_all_that_feed_them() {
    let flow = |links: &[(usize, usize)]| {
        let feeders = |job| (0..4).map(|other| links.contains(&(other, job))).collect();
        Flow::closed((0..4).map(feeders).collect())
    };
    let chain = flow(&[(3, 1), (1, 0), (0, 2)]);
    assert_eq!((chain.order(), chain.has_loop()), (&[3, 1, 0, 2][..], false));
    assert!(chain.follows_any(2, &[3]) && !chain.follows_any(1, &[0, 2]));
    let looped = flow(&[(1, 2), (2, 1), (2, 0), (3, 1)]);
    assert_eq!((looped.order(), looped.has_loop()), (&[3, 1, 2, 0][..], true));
}
