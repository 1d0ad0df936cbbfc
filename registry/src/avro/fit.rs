//! Fits a program's value, a line of JSON or a default to a schema, or says why it does not fit.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_value::Value;

use super::logical::{Logical, decimal_bytes};
use super::raw::{Datum, MAX_DEPTH, MAX_VALUES, Raw, TOO_DEEP, TOO_MANY};
use super::shape::{Field, Node, Shape, Shapes};

/// A double holds any decimal of this many digits.
const EXACT_DIGITS: usize = 15;

type Fitted = Result<Datum<'static>, String>;

/// Where a value comes from, which decides what text stands for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Notation {
    Typed,
    /// Bytes are base64, and a `Value::Bytes` is the text of a number. See [`parse`].
    Json,
    /// Bytes are code points, and logical types are written as the types that carry them.
    Default,
}

/// A number that is no plain 64-bit integer stays text until its type is known, in the one kind of value
/// that JSON has no other use for.
pub(super) fn parse(json: &[u8]) -> Result<Value, String> {
    fn restore(value: &mut Value, numbers: &[&str]) {
        match value {
            Value::Seq(items) => items.iter_mut().for_each(|it| restore(it, numbers)),
            Value::Map(entries) => entries.values_mut().for_each(|it| restore(it, numbers)),
            Value::U64(index) => {
                let text = numbers[*index as usize];
                *value = match (text.parse(), text.parse()) {
                    (Ok(it), _) => Value::U64(it),
                    (_, Ok(it @ ..0)) => Value::I64(it),
                    _ => Value::Bytes(text.into()),
                };
            }
            _ => {}
        }
    }
    let (mut value, numbers) = crate::number::indexed(json)?;
    restore(&mut value, &numbers);
    Ok(value)
}

fn number_text(value: &Value, notation: Notation) -> Option<&str> {
    match (value, notation) {
        (Value::Bytes(text), Notation::Json) => str::from_utf8(text).ok(),
        _ => None,
    }
}

pub(super) fn value(shapes: &Shapes, value: &Value, notation: Notation) -> Fitted {
    Fitter { shapes, notation, depth: 0, tries: 0 }.fit(shapes.root, value)
}

pub(super) fn default(shapes: &Shapes, field: &Field) -> Fitted {
    Fitter { shapes, notation: Notation::Default, depth: 0, tries: 0 }.default(field)
}

struct Fitter<'a> {
    shapes: &'a Shapes,
    notation: Notation,
    depth: usize,
    /// Unions within unions could take time without end.
    tries: usize,
}

impl Fitter<'_> {
    fn default(&mut self, field: &Field) -> Fitted {
        let default = field.default.as_ref().unwrap_or(&serde_json::Value::Null);
        let default = Value::deserialize(default).map_err(|it| it.to_string())?;
        let notation = std::mem::replace(&mut self.notation, Notation::Default);
        let raw = self.fit(field.node, &default);
        self.notation = notation;
        raw.map_err(|cause| match field.default {
            Some(_) => format!("the default of `{}` is not valid: {cause}", field.name),
            None => format!("the field `{}` is missing", field.name),
        })
    }

    fn fit(&mut self, id: usize, mut value: &Value) -> Fitted {
        while let Value::Option(Some(inner)) | Value::Newtype(inner) = value {
            value = inner;
        }
        self.tries += 1;
        if self.depth >= MAX_DEPTH || self.tries > MAX_VALUES {
            return Err(if self.tries > MAX_VALUES { TOO_MANY } else { TOO_DEEP }.into());
        }
        let node = &self.shapes.nodes[id];
        self.depth += 1;
        let raw = match (&node.shape, value) {
            (Shape::Union(branches), _) => self.union(branches, value),
            (Shape::Record(fields), Value::Map(entries)) => self.record(fields, entries),
            (Shape::Array(id), Value::Seq(items)) => items
                .iter()
                .map(|it| self.fit(*id, it))
                .collect::<Result<_, _>>()
                .map(|it| Raw::Seq(it).into()),
            (Shape::Map(id), Value::Map(entries)) => {
                let entries = entries.iter().map(|(key, it)| match key {
                    Value::String(key) => Ok((key.clone().into(), self.fit(*id, it)?)),
                    _ => Err("a map's keys must be text".to_string()),
                });
                entries.collect::<Result<_, _>>().map(|it| Raw::Map(it).into())
            }
            _ => scalar(node, value, self.notation).map(Datum::from),
        };
        self.depth -= 1;
        raw
    }

    fn record(&mut self, fields: &[Field], entries: &BTreeMap<Value, Value>) -> Fitted {
        let mut found = vec![None; fields.len()];
        for (key, value) in entries {
            let Value::String(key) = key else { return Err("a field's name must be text".into()) };
            let at = fields.iter().position(|it| it.name == *key);
            found[at.ok_or_else(|| format!("the schema has no field `{key:.100}`"))?] = Some(value);
        }
        let values = fields.iter().zip(found).map(|(field, value)| match value {
            Some(it) => self.fit(field.node, it).map_err(|it| format!("in `{}`: {it}", field.name)),
            None => self.default(field),
        });
        values.collect::<Result<_, _>>().map(|it| Raw::Seq(it).into())
    }

    fn union(&mut self, branches: &[usize], value: &Value) -> Fitted {
        let nodes = &self.shapes.nodes;
        let all = || branches.iter().enumerate().map(|(at, id)| (at, *id, &nodes[*id]));
        let is_null = matches!(value, Value::Unit | Value::Option(None));
        let mut causes = Vec::new();
        // An enum's variant, or Avro's own JSON, names the branch.
        if let Value::Map(entries) = value
            && let (1, Some((Value::String(tag), inner))) = (entries.len(), entries.first_key_value())
            && self.notation != Notation::Default
            && let Some((at, id, _)) = named(all(), tag)?
            // Beside null alone, a record or a map may well have an entry of that name.
            && (all().filter(|it| it.2.shape != Shape::Null).count() > 1
                || self.fit(id, value).is_err())
        {
            return self.fit(id, inner).map(|raw| Datum { branch: at, ..raw });
        }
        let mut fitting = Vec::new();
        for (at, id, node) in all().filter(|it| (it.2.shape == Shape::Null) == is_null) {
            match self.fit(id, value) {
                Ok(raw) if self.notation == Notation::Default => {
                    return Ok(Datum { branch: at, ..raw });
                }
                Ok(raw) => fitting.push((rank(node, value), at, node, raw)),
                Err(cause) => causes.push(cause),
            }
        }
        fitting.sort_by_key(|it| it.0);
        let mut fitting = fitting.into_iter();
        match (fitting.next(), fitting.next()) {
            (Some((rank, _, one, _)), Some((same, _, other, _))) if rank == same => {
                let (one, other) = (one.full_label(), other.full_label());
                Err(format!("it fits both {one} and {other}; name one, as in {{\"{one}\": ...}}"))
            }
            (Some((_, at, _, raw)), _) => Ok(Datum { branch: at, ..raw }),
            (None, _) if causes.len() == 1 => Err(causes.concat()),
            (None, _) => {
                let labels = Vec::from_iter(all().map(|it| it.2.label()));
                Err(format!("it fits none of {}", labels.join(", ")))
            }
        }
    }
}

type Branch<'a> = (usize, usize, &'a Node);

/// The branch with this full name, or else the only one with this short name.
fn named<'a>(
    all: impl Iterator<Item = Branch<'a>> + Clone,
    tag: &str,
) -> Result<Option<Branch<'a>>, String> {
    let tests: [fn(&Node, &str) -> bool; 3] = [
        |node, tag| node.full_label() == tag,
        |node, tag| node.label() == tag,
        |node, tag| node.label().eq_ignore_ascii_case(tag),
    ];
    for test in tests {
        let mut found = all.clone().filter(|it| test(it.2, tag));
        match (found.next(), found.next()) {
            (Some((.., one)), Some((.., other))) => {
                let (one, other) = (one.full_label(), other.full_label());
                return Err(format!("`{tag}` may be {one} or {other}; give the full name"));
            }
            (Some(branch), None) => return Ok(Some(branch)),
            (None, _) => {}
        }
    }
    Ok(None)
}

/// Of the branches that a value fits, the lowest takes it.
fn rank(node: &Node, value: &Value) -> u8 {
    match (&node.shape, value) {
        _ if node.logical.is_some() => 5,
        (Shape::Long, Value::I64(_) | Value::U64(_)) | (Shape::Float, Value::F32(_)) => 0,
        (Shape::Int | Shape::String | Shape::Record(_) | Shape::Array(_), _) => 1,
        (Shape::Long, _) => 2,
        (Shape::Double, _) => 3,
        _ => 4,
    }
}

fn scalar(node: &Node, value: &Value, notation: Notation) -> Result<Raw<'static>, String> {
    let size = if let Shape::Fixed(size) = node.shape { Some(size) } else { None };
    let mut whole = integer(value);
    match (node.logical.filter(|_| notation != Notation::Default), value) {
        (Some(Logical::Decimal { precision, scale }), _) => {
            return decimal_bytes(&decimal(value, notation)?, (precision, scale), size)
                .map(|it| Raw::Bytes(it.into()));
        }
        (Some(Logical::Uuid), Value::String(text)) => {
            let uuid = uuid::Uuid::parse_str(text).map_err(|_| "expected a UUID")?;
            return Ok(Raw::Bytes(uuid.as_bytes().to_vec().into()));
        }
        (Some(Logical::Time(time)), Value::String(text)) => whole = Some(time.parse(text)?.into()),
        _ => {}
    }
    let raw = match (&node.shape, value) {
        (Shape::Null, Value::Unit | Value::Option(None)) => Some(Raw::Null),
        (Shape::Boolean, Value::Bool(it)) => Some(Raw::Bool(*it)),
        (Shape::Int, _) => {
            whole.and_then(|it| i32::try_from(it).ok()).map(|it| Raw::Int(it.into()))
        }
        (Shape::Long, _) => whole.and_then(|it| it.try_into().ok()).map(Raw::Int),
        (Shape::Double, _) => float(value, notation).map(Raw::Double),
        (Shape::Float, _) => (float(value, notation))
            .filter(|it| (*it as f32).is_finite() == it.is_finite())
            // A fraction takes the nearest float, but a whole number must stay itself.
            .filter(|it| {
                whole.is_none() || notation == Notation::Default || f64::from(*it as f32) == *it
            })
            .map(|it| Raw::Float(it as f32)),
        (Shape::String, Value::String(it)) => Some(Raw::Text(it.clone().into())),
        (Shape::String, Value::Char(it)) => Some(Raw::Text(it.to_string().into())),
        (Shape::Enum { symbols, .. }, Value::String(symbol)) => {
            let at = symbols.iter().position(|it| it == symbol);
            let unknown = || format!("{} has no symbol `{symbol:.100}`", node.label());
            Some(Raw::Int(at.ok_or_else(unknown)? as i64))
        }
        (Shape::Bytes | Shape::Fixed(_), _) => (bytes(value, notation))
            .filter(|it| size.is_none_or(|size| size == it.len()))
            .map(|it| Raw::Bytes(it.into())),
        _ => None,
    };
    raw.ok_or_else(|| match (size, whole) {
        (Some(size), _) => format!("expected {size} bytes"),
        (_, Some(whole)) => format!("{whole} does not fit the type {}", node.label()),
        _ if let Some(text) = number_text(value, notation) => {
            format!("{text:.100} does not fit the type {}", node.label())
        }
        _ => format!("expected the type {}", node.label()),
    })
}

fn integer(value: &Value) -> Option<i128> {
    Some(match *value {
        Value::I8(it) => it.into(),
        Value::I16(it) => it.into(),
        Value::I32(it) => it.into(),
        Value::I64(it) => it.into(),
        Value::U8(it) => it.into(),
        Value::U16(it) => it.into(),
        Value::U32(it) => it.into(),
        Value::U64(it) => it.into(),
        _ => return None,
    })
}

fn float(value: &Value, notation: Notation) -> Option<f64> {
    if let Some(text) = number_text(value, notation) {
        // An integer must be the double, written in full or in its shortest form.
        let is_kept = |it: &f64| {
            text.contains(['.', 'e', 'E']) || text == it.to_string() || text == format!("{it:.0}")
        };
        return text.parse().ok().filter(|it: &f64| it.is_finite() && is_kept(it));
    }
    match value {
        Value::F32(it) => Some((*it).into()),
        Value::F64(it) => Some(*it),
        Value::String(word) if notation != Notation::Typed => {
            word.parse().ok().filter(|_| ["NaN", "Infinity", "-Infinity"].contains(&word.as_str()))
        }
        _ => integer(value).filter(|it| *it as f64 as i128 == *it).map(|it| it as f64),
    }
}

fn decimal(value: &Value, notation: Notation) -> Result<String, String> {
    if let Some(text) = number_text(value, notation) {
        return Ok(text.into());
    }
    let text = match value {
        Value::String(text) => return Ok(text.clone()),
        Value::F32(it) => it.to_string(),
        Value::F64(it) => it.to_string(),
        _ => return integer(value).map(|it| it.to_string()).ok_or("expected a decimal".into()),
    };
    match text.replace(['-', '.'], "").trim_matches('0').len() {
        ..=EXACT_DIGITS => Ok(text),
        _ => Err("a float does not hold that many digits exactly; give the decimal as text".into()),
    }
}

fn bytes(value: &Value, notation: Notation) -> Option<Vec<u8>> {
    match (value, notation) {
        (Value::Bytes(it), Notation::Typed) => Some(it.clone()),
        (Value::Seq(items), _) => items.iter().map(|it| integer(it)?.try_into().ok()).collect(),
        (Value::String(it), Notation::Json) => STANDARD.decode(it).ok(),
        (Value::String(it), Notation::Default) => it.chars().map(|it| it.try_into().ok()).collect(),
        _ => None,
    }
}
