//! How the values of a writer's schema become those of a reader's, worked out once for the pair.
//!
//! What does not match is an error only for a record that has it, as in a branch that is never taken.

use std::collections::HashMap;

use super::fit;
use super::logical::{Clock, Logical, Time};
use super::raw::Datum;
use super::shape::{Field, Node, Shape, Shapes};

/// The first step reads the whole value.
pub(super) struct Plan(pub Vec<Step>);

pub(super) struct Step {
    /// The reader's name for the type, without and with its namespace.
    pub labels: [String; 2],
    pub action: Action,
}

pub(super) enum Action {
    Same,
    ToFloat,
    ToDouble,
    ToText,
    ToBytes,
    Decimal {
        scale: usize,
    },
    Uuid,
    /// Without a reader's schema there is no unit to give it in.
    Time {
        from: Time,
        to: Option<Time>,
    },
    /// The reader's symbol for each of the writer's, or else the writer's own.
    Enum(Vec<Result<String, String>>),
    Array(usize),
    Map(usize),
    /// `is_choice`: it has several branches besides null.
    Union {
        branches: Vec<usize>,
        is_choice: bool,
    },
    Record(Vec<(String, Origin)>),
    Fail(String),
}

/// Where a field's value comes from, and the step that reads it.
pub(super) enum Origin {
    Written(usize, usize),
    Default(Datum<'static>, usize),
}

/// A writer's type and a reader's. `is_default`: both are the reader's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Pair {
    from: usize,
    to: usize,
    is_default: bool,
}

struct Planner<'a> {
    writer: &'a Shapes,
    reader: &'a Shapes,
    has_reader: bool,
    pairs: Vec<Pair>,
    steps: HashMap<Pair, usize>,
}

impl Plan {
    pub fn new(writer: &Shapes, reader: Option<&Shapes>) -> Self {
        let (has_reader, reader) = (reader.is_some(), reader.unwrap_or(writer));
        let mut planner =
            Planner { writer, reader, has_reader, pairs: Vec::new(), steps: HashMap::new() };
        planner.step(Pair { from: writer.root, to: reader.root, is_default: false });
        // A queue and no recursion, since types can refer to each other to any depth.
        let mut steps = Vec::new();
        while let Some(&pair) = planner.pairs.get(steps.len()) {
            steps.push(planner.plan(pair));
        }
        Self(steps)
    }
}

impl<'a> Planner<'a> {
    fn step(&mut self, pair: Pair) -> usize {
        *self.steps.entry(pair).or_insert_with(|| {
            self.pairs.push(pair);
            self.pairs.len() - 1
        })
    }

    fn plan(&mut self, pair: Pair) -> Step {
        let (writer, reader) =
            (if pair.is_default { self.reader } else { self.writer }, self.reader);
        let (from, mut to) = (&writer.nodes[pair.from], &reader.nodes[pair.to]);
        let action = if let Shape::Union(written) = &from.shape {
            let is_same = pair.is_default || !self.has_reader;
            let step = |&from: &usize| {
                self.step(Pair { from, to: if is_same { from } else { pair.to }, ..pair })
            };
            let values = written.iter().filter(|it| writer.nodes[**it].shape != Shape::Null);
            Action::Union {
                branches: written.iter().map(step).collect(),
                is_choice: values.count() > 1,
            }
        } else {
            if let Shape::Union(branches) = &to.shape {
                let branches = branches.iter().map(|it| &reader.nodes[*it]);
                let best = branches.filter_map(|it| Some((distance(from, it)?, it)));
                to = best.min_by_key(|it| it.0).map_or(to, |it| it.1);
            }
            match distance(from, to) {
                Some(_) => self.action(pair, from, to),
                None => Action::Fail(format!(
                    "the writer's {} does not match the reader's {}",
                    described(from),
                    described(to)
                )),
            }
        };
        Step { labels: [to.label().into(), to.full_label().into()], action }
    }

    fn action(&mut self, pair: Pair, from: &'a Node, to: &'a Node) -> Action {
        match (from.logical, to.logical) {
            (Some(Logical::Decimal { scale, .. }), Some(_)) => return Action::Decimal { scale },
            (_, Some(Logical::Uuid)) => return Action::Uuid,
            (written, Some(Logical::Time(to))) => {
                let from = if let Some(Logical::Time(from)) = written { from } else { to };
                let has_unit = self.has_reader || to.clock == Clock::Date;
                return Action::Time { from, to: has_unit.then_some(to) };
            }
            _ => {}
        }
        match (&from.shape, &to.shape) {
            (Shape::Int | Shape::Long, Shape::Float) => Action::ToFloat,
            (Shape::Int | Shape::Long | Shape::Float, Shape::Double) => Action::ToDouble,
            (Shape::Bytes, Shape::String) => Action::ToText,
            (Shape::String, Shape::Bytes) => Action::ToBytes,
            (&Shape::Array(from), &Shape::Array(to)) => {
                Action::Array(self.step(Pair { from, to, ..pair }))
            }
            (&Shape::Map(from), &Shape::Map(to)) => {
                Action::Map(self.step(Pair { from, to, ..pair }))
            }
            (Shape::Enum { symbols: written, .. }, Shape::Enum { symbols, default }) => {
                let known = |it: &String| !self.has_reader || symbols.contains(it);
                let symbol = |it: &String| match known(it) {
                    true => Ok(it.clone()),
                    false => default.clone().ok_or_else(|| it.clone()),
                };
                Action::Enum(written.iter().map(symbol).collect())
            }
            (Shape::Record(written), Shape::Record(fields)) => {
                self.record(pair, written, fields).map_or_else(Action::Fail, Action::Record)
            }
            _ => Action::Same,
        }
    }

    fn record(
        &mut self,
        pair: Pair,
        written: &[Field],
        fields: &[Field],
    ) -> Result<Vec<(String, Origin)>, String> {
        let places: HashMap<_, _> = written.iter().map(|it| &it.name).zip(0..).collect();
        let origins = fields.iter().map(|field| {
            let (name, to) = (&field.name, field.node);
            let place = [name].into_iter().chain(&field.aliases).find_map(|it| places.get(it));
            let origin = match (place, &field.default) {
                (Some(&at), _) => {
                    Origin::Written(at, self.step(Pair { from: written[at].node, to, ..pair }))
                }
                (None, Some(_)) => Origin::Default(
                    fit::default(self.reader, field)?,
                    self.step(Pair { from: to, to, is_default: true }),
                ),
                (None, None) => {
                    return Err(format!("it has no field `{name}`, and the reader has no default"));
                }
            };
            Ok((name.clone(), origin))
        });
        origins.collect()
    }
}

/// Whether a reader's type can take a writer's. In a union the nearest does.
fn distance(from: &Node, to: &Node) -> Option<u8> {
    match (from.logical, to.logical) {
        (Some(Logical::Time(from)), Some(Logical::Time(to))) => {
            return (from.clock == to.clock).then_some(u8::from(from != to));
        }
        // A decimal is given as text, which is right at any scale.
        (Some(Logical::Decimal { .. }), Some(Logical::Decimal { .. })) => {
            return Some(u8::from(from.full_label() != to.full_label()));
        }
        (Some(Logical::Decimal { .. }), _) | (_, Some(Logical::Decimal { .. })) => return None,
        _ => {}
    }
    if let (Some(written), Some(name)) = (&from.name, &to.name) {
        let is_alike = match (&from.shape, &to.shape) {
            (Shape::Fixed(written), Shape::Fixed(size)) => written == size,
            _ => from.kind() == to.kind(),
        };
        let is_known = written.short == name.short || name.aliases.contains(&written.short);
        return (is_alike && is_known).then_some(u8::from(written.full != name.full));
    }
    match (&from.shape, &to.shape) {
        _ if from.kind() == to.kind() => Some(0),
        (Shape::Int, Shape::Long) => Some(1),
        (Shape::Int | Shape::Long | Shape::Float, Shape::Double) => Some(2),
        (Shape::Int | Shape::Long, Shape::Float) => Some(3),
        (Shape::Bytes, Shape::String) | (Shape::String, Shape::Bytes) => Some(1),
        _ => None,
    }
}

fn described(node: &Node) -> String {
    match node.logical {
        Some(Logical::Decimal { .. }) => "decimal".into(),
        Some(Logical::Time(Time { clock: Clock::Date, .. })) => "date".into(),
        Some(Logical::Time(Time { clock: Clock::TimeOfDay, .. })) => "time".into(),
        Some(Logical::Time(Time { clock: Clock::Utc, .. })) => "timestamp".into(),
        Some(Logical::Time(Time { clock: Clock::Local, .. })) => "local timestamp".into(),
        Some(Logical::Uuid) | None => node.full_label().into(),
    }
}
