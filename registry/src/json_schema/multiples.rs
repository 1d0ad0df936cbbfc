//! `multipleOf`, judged in decimal. `boon` divides doubles, and so finds 19.99 no multiple of 0.01.
//!
//! Each `multipleOf` becomes a format of ours, so that it still counts within `not`, `if` and `oneOf`. A
//! format is a plain function, which finds its divisor and the number's digits in a thread-local.

use std::cell::RefCell;
use std::collections::HashMap;
use std::error::Error;

use boon::{Compiler, Format};
use serde_json::{Number, Value, json};

use crate::number::{self, Exact};

/// How the names of the formats begin.
pub(super) const PREFIX: &str = "semel-multiple-";

macro_rules! formats {
    ($($slot:literal)*) => {
        [$(Format { name: concat!("semel-multiple-", $slot), func: |value| check($slot, value) }),*]
    };
}

const FORMATS: [Format; 32] =
    formats!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);

/// The value that is being validated.
#[derive(Default)]
struct Current {
    divisors: Vec<Number>,
    /// As they were written, by their address in the value.
    numbers: HashMap<*const Value, String>,
}

thread_local! {
    static CURRENT: RefCell<Current> = RefCell::default();
}

/// A schema's divisors, each in the place of its format.
#[derive(Default)]
pub(super) struct Divisors(Vec<Number>);

impl Divisors {
    pub fn take_from(&mut self, schema: &mut Value) {
        let object = match schema {
            Value::Array(schemas) => return schemas.iter_mut().for_each(|it| self.take_from(it)),
            Value::Object(object) => object,
            _ => return,
        };
        for (keyword, inner) in object.iter_mut() {
            match (keyword.as_str(), inner) {
                ("const" | "enum" | "default" | "examples", _) => {}
                // Their keys are names, and may be spelled like keywords.
                (
                    "properties" | "patternProperties" | "definitions" | "$defs" | "dependencies"
                    | "dependentSchemas",
                    Value::Object(named),
                ) => named.values_mut().for_each(|it| self.take_from(it)),
                (_, inner) => self.take_from(inner),
            }
        }
        // What is not valid stays, for the compiler to refuse.
        if let Some(Value::Number(divisor)) = object.get("multipleOf").cloned()
            && divisor.as_f64() > Some(0.0)
            && let Value::Array(all) = object.entry("allOf").or_insert(json!([]))
        {
            let slot = self.0.iter().position(|it| *it == divisor).unwrap_or(self.0.len());
            self.0.extend((slot == self.0.len()).then_some(divisor));
            all.push(json!({ "$ref": url(slot) }));
            object.remove("multipleOf");
        }
    }

    pub fn register(&self, compiler: &mut Compiler) -> Result<(), String> {
        if self.0.len() > FORMATS.len() {
            return Err(format!(
                "it has more than {} different values of multipleOf",
                FORMATS.len()
            ));
        }
        for (slot, format) in FORMATS.into_iter().enumerate().take(self.0.len()) {
            // Later drafts take a format for a mere note.
            let schema = json!({ "$schema": "http://json-schema.org/draft-07/schema#", "format": format.name });
            compiler.add_resource(&url(slot), schema).map_err(|it| format!("{it:#}"))?;
            compiler.register_format(format);
        }
        Ok(())
    }

    /// Runs `validate` on `value`, which was parsed from `json`.
    pub fn during<R>(
        &self,
        json: &[u8],
        value: &Value,
        validate: impl FnOnce() -> R,
    ) -> Result<R, String> {
        if self.0.is_empty() {
            return Ok(validate());
        }
        let (indexes, written) = number::indexed::<Value>(json)?;
        let (mut numbers, mut pairs) = (HashMap::new(), vec![(value, &indexes)]);
        while let Some(pair) = pairs.pop() {
            match pair {
                (Value::Array(items), Value::Array(indexes)) => {
                    pairs.extend(items.iter().zip(indexes))
                }
                (Value::Object(entries), Value::Object(indexes)) => {
                    pairs.extend(entries.values().zip(indexes.values()))
                }
                (value, index) => numbers.extend(
                    index
                        .as_u64()
                        .map(|it| (std::ptr::from_ref(value), written[it as usize].to_string())),
                ),
            }
        }
        CURRENT.set(Current { divisors: self.0.clone(), numbers });
        let outcome = validate();
        CURRENT.take();
        Ok(outcome)
    }
}

fn url(slot: usize) -> String {
    format!("semel://schemas/{PREFIX}{slot}.json")
}

fn check(slot: usize, value: &Value) -> Result<(), Box<dyn Error>> {
    CURRENT.with_borrow(|Current { divisors, numbers }| {
        match (numbers.get(&std::ptr::from_ref(value)), divisors.get(slot)) {
            (Some(number), Some(divisor))
                if !Exact::new(number).is_multiple_of(&Exact::new(&divisor.to_string())) =>
            {
                Err(format!("{number:.100} is not a multiple of {divisor}").into())
            }
            _ => Ok(()),
        }
    })
}
