//! Has `apache-avro` write the bytes.
//!
//! It gets a schema with the same encoding and no logical types, so it converts nothing. In that schema
//! each branch of a union is a record of one field, which adds no byte and keeps the branches distinct.

use apache_avro::Schema;
use apache_avro::types::Value;
use apache_avro::writer::datum::GenericDatumWriter;
use serde_json::json;

use super::raw::{Datum, MAX_DEPTH, Raw, TOO_DEEP, TOO_MANY, values_allowed};
use super::shape::{Shape, Shapes};

self_cell::self_cell! {
    struct Library {
        owner: Schema,
        #[covariant]
        dependent: GenericDatumWriter,
    }
}

pub(super) struct Encoder(Library);

impl Encoder {
    pub fn new(shapes: &Shapes) -> Result<Self, String> {
        let schema = plain(shapes, shapes.root, &mut vec![false; shapes.nodes.len()], 0)?;
        let library = Schema::parse(schema).and_then(|schema| {
            Library::try_new(schema, |it| GenericDatumWriter::builder(it).validate(false).build())
        });
        library.map(Self).map_err(|it| it.to_string())
    }

    /// Refuses what could not be read.
    pub fn write(
        &self,
        shapes: &Shapes,
        datum: Datum<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        if let (true, Raw::Bytes(bytes)) = (shapes.is_bare(), &datum.raw) {
            out.extend_from_slice(bytes);
            return Ok(());
        }
        let (mut values, start) = (0, out.len());
        let value = named(shapes, shapes.root, datum, 1, &mut values)?;
        self.0.borrow_dependent().write_value_ref(out, &value).map_err(|it| it.to_string())?;
        if values > values_allowed(out.len() - start) { Err(TOO_MANY.into()) } else { Ok(()) }
    }
}

fn plain(
    shapes: &Shapes,
    id: usize,
    defined: &mut [bool],
    depth: usize,
) -> Result<serde_json::Value, String> {
    let (node, name) = (&shapes.nodes[id], format!("t{id}"));
    if depth > MAX_DEPTH / 2 {
        return Err(format!("the schema has more than {} levels of types", MAX_DEPTH / 2));
    }
    let is_named = matches!(node.shape, Shape::Fixed(_) | Shape::Record(_));
    if is_named && std::mem::replace(&mut defined[id], true) {
        return Ok(name.into());
    }
    let mut inner = |id| plain(shapes, id, defined, depth + 1);
    Ok(match &node.shape {
        Shape::Enum { .. } => "int".into(),
        Shape::Fixed(size) => json!({ "type": "fixed", "name": name, "size": size }),
        Shape::Array(items) => json!({ "type": "array", "items": inner(*items)? }),
        // A map is encoded as an array of pairs. The library's own would be in a random order, and equal
        // keys must have equal bytes.
        Shape::Map(values) => {
            json!({ "type": "array", "items": record(name, vec!["string".into(), inner(*values)?]) })
        }
        Shape::Union(branches) => {
            let branch =
                |(index, id): (_, &_)| Ok(record(format!("{name}_{index}"), vec![inner(*id)?]));
            branches.iter().enumerate().map(branch).collect::<Result<_, String>>()?
        }
        Shape::Record(fields) => {
            record(name, fields.iter().map(|it| inner(it.node)).collect::<Result<_, _>>()?)
        }
        _ => node.kind().into(),
    })
}

fn record(name: String, types: Vec<serde_json::Value>) -> serde_json::Value {
    let field = |(index, it)| json!({ "name": format!("f{index}"), "type": it });
    let fields = Vec::from_iter(types.into_iter().enumerate().map(field));
    json!({ "type": "record", "name": name, "fields": fields })
}

fn record_of(values: impl IntoIterator<Item = Value>) -> Value {
    Value::Record(values.into_iter().enumerate().map(|(at, it)| (format!("f{at}"), it)).collect())
}

/// The library's form of a value, for the schema that [`plain`] makes.
fn named(
    shapes: &Shapes,
    id: usize,
    Datum { raw, branch }: Datum<'_>,
    depth: usize,
    values: &mut usize,
) -> Result<Value, String> {
    *values += 1;
    if depth > MAX_DEPTH {
        return Err(TOO_DEEP.into());
    }
    let mut inner = |id, datum, levels| named(shapes, id, datum, depth + levels, values);
    Ok(match (&shapes.nodes[id].shape, raw) {
        (Shape::Union(branches), raw) => {
            let value = inner(branches[branch], raw.into(), 2)?;
            Value::Union(branch as u32, Box::new(record_of([value])))
        }
        (_, Raw::Null) => Value::Null,
        (_, Raw::Bool(it)) => Value::Boolean(it),
        (Shape::Long, Raw::Int(it)) => Value::Long(it),
        (_, Raw::Int(it)) => Value::Int(it.try_into().map_err(|_| "it does not fit an int")?),
        (_, Raw::Float(it)) => Value::Float(it),
        (_, Raw::Double(it)) => Value::Double(it),
        (_, Raw::Text(it)) => Value::String(it.into()),
        (Shape::Fixed(size), Raw::Bytes(it)) => Value::Fixed(*size, it.into()),
        (_, Raw::Bytes(it)) => Value::Bytes(it.into()),
        (Shape::Array(id), Raw::Seq(items)) => {
            Value::Array(items.into_iter().map(|it| inner(*id, it, 1)).collect::<Result<_, _>>()?)
        }
        (Shape::Record(fields), Raw::Seq(items)) => {
            let values = items.into_iter().zip(fields).map(|(it, of)| inner(of.node, it, 1));
            record_of(values.collect::<Result<Vec<_>, _>>()?)
        }
        (Shape::Map(id), Raw::Map(entries)) => {
            let pairs = entries.into_iter();
            let pairs = pairs
                .map(|(key, it)| Ok(record_of([Value::String(key.into()), inner(*id, it, 1)?])));
            Value::Array(pairs.collect::<Result<_, String>>()?)
        }
        _ => return Err("it does not have its schema's shape".into()),
    })
}
