//! A job's steps and what flows between them, for people to look at.

use std::collections::BTreeSet;
use std::fmt::Write;

use crate::Job;
use crate::graph::Graph;

/// The steps of a job, in an order in which each comes after those that feed it.
#[derive(Clone, Debug, Default)]
pub struct Topology {
    /// By their index in the plan.
    pub steps: Vec<StepView>,
    /// One for each input of each step.
    pub links: Vec<Link>,
}

/// One step.
#[derive(Clone, Debug)]
pub struct StepView {
    /// Its name, with a number if an earlier step has the same.
    pub name: String,
    /// Its name without its place in the code.
    pub label: String,
    /// What sort of step it is.
    pub role: Role,
}

/// What sort of step one is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    /// It reads this topic. The index is that of the count of its records.
    Read(String, usize),
    /// It writes this topic.
    Write(String),
    /// It moves values between shards.
    Shuffle,
    /// Any other work.
    Compute,
}

/// Values that go from one step to another.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// The step that makes them.
    pub from: usize,
    /// The step that takes them.
    pub to: usize,
    /// The index of their count.
    pub count: usize,
}

impl Topology {
    pub(crate) fn of(graph: &Graph) -> Self {
        let mut names = BTreeSet::new();
        let is_shuffle = |step| graph.shuffle_at(step).is_some();
        let steps = graph.nodes.iter().enumerate().map(|(index, node)| {
            // An aggregate may do a part of its work before its shuffle, under the same name.
            let is_part = is_shuffle(index + 1)
                && graph.nodes.get(index + 2).is_some_and(|whole| whole.name == node.name);
            let (name, label) = match is_part {
                true => (format!("prepare for {}", node.name), "prepare"),
                false => (node.name.clone(), without_place(&node.name)),
            };
            let numbered = (2..).map(|number| format!("{name} #{number}"));
            let mut candidates = [name.clone()].into_iter().chain(numbered);
            let role = match (node.source, node.target) {
                (Some(input), _) => {
                    Role::Read(graph.inputs[input].name.to_string(), graph.edges.len() + input)
                }
                (_, Some(output)) => Role::Write(graph.outputs[output].name.to_string()),
                _ if is_shuffle(index) => Role::Shuffle,
                _ => graph.route_at(index).map_or(Role::Compute, |it| Role::Write(it.pattern())),
            };
            StepView {
                name: candidates.find(|name| names.insert(name.clone())).unwrap_or_default(),
                label: label.into(),
                role,
            }
        });
        let links = graph.readings.iter().filter_map(|&(edge, to)| {
            Some(Link { from: graph.edges[edge].writer?, to, count: edge })
        });
        Self { steps: steps.collect(), links: links.collect() }
    }

    /// How many values a step has taken and passed on, by these counts.
    pub fn flow(&self, step: usize, counts: &[u64]) -> (u64, u64) {
        let count = |index: usize| counts.get(index).copied().unwrap_or(0);
        let taken = match self.steps[step].role {
            Role::Read(_, index) => count(index),
            _ => self.links.iter().filter(|it| it.to == step).map(|it| count(it.count)).sum(),
        };
        let outputs = self.links.iter().filter(|it| it.from == step).map(|it| it.count);
        (taken, BTreeSet::from_iter(outputs).into_iter().map(count).sum())
    }

    /// A Mermaid flowchart. A topic is one node, however many steps read or write it.
    pub(crate) fn mermaid(&self) -> String {
        let (mut chart, mut topics) = (String::from("flowchart TD\n"), Vec::new());
        let mut ids = Vec::new();
        for (index, StepView { label, role, .. }) in self.steps.iter().enumerate() {
            let (id, shape) = match role {
                Role::Read(topic, _) | Role::Write(topic) => {
                    let known = topics.iter().position(|known| *known == topic);
                    let id = format!("topic{}", known.unwrap_or(topics.len()));
                    topics.extend(known.is_none().then_some(topic));
                    (id, known.is_none().then(|| format!("[({})]", quoted(topic))))
                }
                Role::Shuffle => (format!("step{index}"), Some("{{\"shuffle\"}}".into())),
                Role::Compute => (format!("step{index}"), Some(format!("[{}]", quoted(label)))),
            };
            if let Some(shape) = shape {
                let _ = writeln!(chart, "    {id}{shape}");
            }
            ids.push(id);
        }
        for link in &self.links {
            let _ = writeln!(chart, "    {} --> {}", ids[link.from], ids[link.to]);
        }
        chart
    }
}

/// Cuts ` at FILE:LINE` from a name.
fn without_place(name: &str) -> &str {
    let is_place = |place: &str| {
        place.rsplit_once(".rs:").is_some_and(|(_, line)| line.parse::<u32>().is_ok())
    };
    name.split_once(" at ").filter(|(_, place)| is_place(place)).map_or(name, |(kind, _)| kind)
}

/// Mermaid reads HTML and Markdown even in quotes, so all punctuation that could be either is a code.
fn quoted(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " -.,/".contains(c);
    let coded = |c: char| if is_plain(c) { c.into() } else { format!("#{};", u32::from(c)) };
    let is_word = |c: char| c.is_alphanumeric() || c == '_';
    // An underscore within one word marks nothing up.
    match text.starts_with(char::is_alphanumeric) && text.chars().all(is_word) {
        true => format!("\"{text}\""),
        false if text.is_empty() => "\" \"".into(),
        false => format!("\"{}\"", text.chars().map(coded).collect::<String>()),
    }
}

impl Job {
    /// The pipeline as a [Mermaid](https://mermaid.js.org) flowchart.
    pub fn to_mermaid(&self) -> String {
        Topology::of(&self.graph.lock()).mermaid()
    }
}
