//! A decoded value as a plan sees it, and that as JSON.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::ser::{Error, Serialize, Serializer};

use super::logical::decimal_text;
use super::plan::{Action, Origin, Plan, Step};
use super::raw::{Datum, Raw};

#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    plan: &'a Plan,
    pub step: &'a Step,
    pub raw: &'a Raw<'a>,
    branch: usize,
}

pub(super) enum Seen<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Float(f32),
    Double(f64),
    Text(Cow<'a, str>),
    Bytes(&'a [u8]),
    Array(&'a [Datum<'a>], usize),
    Map(&'a [(Cow<'a, str>, Datum<'a>)], usize),
    Record(&'a [Datum<'a>], &'a [(String, Origin)]),
}

const MISSHAPEN: &str = "it does not have its schema's shape";

impl<'a> View<'a> {
    #[inline]
    pub fn new(plan: &'a Plan, datum: &'a Datum<'a>) -> Self {
        Self { plan, step: &plan.0[0], raw: &datum.raw, branch: datum.branch }
    }

    #[inline]
    pub fn part(self, datum: &'a Datum<'a>, step: usize) -> Self {
        Self { step: &self.plan.0[step], raw: &datum.raw, branch: datum.branch, ..self }
    }

    #[inline]
    pub fn field(self, written: &'a [Datum<'a>], origin: &'a Origin) -> Self {
        match origin {
            Origin::Written(at, step) => self.part(&written[*at], *step),
            Origin::Default(datum, step) => self.part(datum, *step),
        }
    }

    /// The value itself, if this is a union.
    #[inline]
    pub fn chosen(self) -> Result<Self, String> {
        let view = match &self.step.action {
            Action::Union { branches, .. } => {
                Self { step: &self.plan.0[*branches.get(self.branch).ok_or(MISSHAPEN)?], ..self }
            }
            _ => self,
        };
        match &view.step.action {
            Action::Fail(cause) => Err(cause.clone()),
            _ => Ok(view),
        }
    }

    #[inline]
    pub fn seen(self) -> Result<Seen<'a>, String> {
        let Self { step, raw, .. } = self.chosen()?;
        Ok(match (&step.action, raw) {
            (Action::Same, Raw::Text(it)) => Seen::Text(Cow::Borrowed(it)),
            (Action::Same, Raw::Int(it)) => Seen::Int(*it),
            (Action::Same, Raw::Null) => Seen::Null,
            (Action::Same, Raw::Bool(it)) => Seen::Bool(*it),
            (Action::Same, Raw::Float(it)) => Seen::Float(*it),
            (Action::Same, Raw::Double(it)) => Seen::Double(*it),
            (Action::Same, Raw::Bytes(it)) => Seen::Bytes(it),
            (Action::Record(fields), Raw::Seq(written)) => Seen::Record(written, fields),
            (Action::Array(step), Raw::Seq(items)) => Seen::Array(items, *step),
            (Action::Map(step), Raw::Map(entries)) => Seen::Map(entries, *step),
            (action, raw) => return converted(action, raw),
        })
    }
}

fn converted<'a>(action: &'a Action, raw: &'a Raw<'a>) -> Result<Seen<'a>, String> {
    Ok(match (action, raw) {
        (Action::ToFloat, Raw::Int(it)) => Seen::Float(*it as f32),
        (Action::ToDouble, Raw::Int(it)) => Seen::Double(*it as f64),
        (Action::ToDouble, Raw::Float(it)) => Seen::Double((*it).into()),
        (Action::ToBytes, Raw::Text(it)) => Seen::Bytes(it.as_bytes()),
        (Action::ToText, Raw::Bytes(it)) => {
            Seen::Text(str::from_utf8(it).map_err(|_| "its bytes are not UTF-8")?.into())
        }
        (Action::Decimal { scale }, Raw::Bytes(it)) => Seen::Text(decimal_text(it, *scale)?.into()),
        (Action::Uuid, Raw::Bytes(it)) => {
            let uuid = uuid::Uuid::from_slice(it).map_err(|_| "a UUID must have 16 bytes")?;
            Seen::Text(uuid.to_string().into())
        }
        // The reader could not write a finer time back with its own schema.
        (Action::Time { from, to: Some(to) }, Raw::Int(count)) if to.unit_ns > from.unit_ns => {
            Seen::Text(to.text(to.count(to.floor(from.nanos(*count)))?)?.into())
        }
        (Action::Time { from, .. }, Raw::Int(count)) => Seen::Text(from.text(*count)?.into()),
        (Action::Enum(symbols), Raw::Int(index)) => {
            match usize::try_from(*index).ok().and_then(|it| symbols.get(it)) {
                Some(Ok(symbol)) => Seen::Text(symbol.into()),
                Some(Err(symbol)) => {
                    return Err(format!("the reader's enum has neither {symbol} nor a default"));
                }
                None => return Err(format!("its enum has no symbol {index}")),
            }
        }
        _ => return Err(MISSHAPEN.into()),
    })
}

/// JSON that `semel produce` turns back into the same value.
impl Serialize for View<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let view = self.chosen().map_err(Error::custom)?;
        let is_choice = matches!(self.step.action, Action::Union { is_choice: true, .. });
        if is_choice && !matches!(view.raw, Raw::Null) {
            return out.collect_map([(&view.step.labels[1], view)]);
        }
        let seen = match (view.seen(), &view.step.action, view.raw) {
            // No date is that far away, but such numbers are used to say never.
            (Err(_), Action::Time { .. }, Raw::Int(count)) => Seen::Int(*count),
            (seen, ..) => seen.map_err(Error::custom)?,
        };
        let word = |it: f64| match it {
            f64::INFINITY => "Infinity",
            f64::NEG_INFINITY => "-Infinity",
            _ => "NaN",
        };
        match seen {
            Seen::Null => out.serialize_unit(),
            Seen::Bool(it) => out.serialize_bool(it),
            Seen::Int(it) => out.serialize_i64(it),
            Seen::Float(it) if it.is_finite() => out.serialize_f32(it),
            Seen::Double(it) if it.is_finite() => out.serialize_f64(it),
            Seen::Float(it) => out.serialize_str(word(it.into())),
            Seen::Double(it) => out.serialize_str(word(it)),
            Seen::Text(it) => out.serialize_str(&it),
            Seen::Bytes(it) => out.serialize_str(&STANDARD.encode(it)),
            Seen::Array(items, step) => out.collect_seq(items.iter().map(|it| view.part(it, step))),
            Seen::Map(entries, step) => {
                out.collect_map(entries.iter().map(|(key, it)| (key, view.part(it, step))))
            }
            Seen::Record(written, fields) => {
                out.collect_map(fields.iter().map(|(name, it)| (name, view.field(written, it))))
            }
        }
    }
}
