//! A record as a line.

use std::io::{self, IsTerminal};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::Args;
use semel::internal::is_hidden;
use semel_storage::batch::RecordRef;
use serde::Serialize;
use serde_json::value::RawValue;

use super::decode::Decoded;
use crate::kafka::Partition;
use crate::output::write_json_line;

#[derive(Args, Clone, Copy)]
#[command(about = None, long_about = None)]
pub struct Style {
    /// Print each whole record as JSON: its place, time, key, value and headers
    #[arg(long, conflicts_with_all = ["keys", "raw"])]
    json: bool,
    /// Print each record's key and a tab before its value
    #[arg(long)]
    keys: bool,
    /// Escape nothing, unless the output is a terminal
    #[arg(long)]
    raw: bool,
}

impl Style {
    pub fn for_stdout(self) -> Self {
        Self { raw: self.raw && !io::stdout().is_terminal(), ..self }
    }

    pub fn has_keys(self) -> bool {
        self.json || self.keys
    }

    pub fn render(
        self,
        out: &mut Vec<u8>,
        partition: &Partition,
        record: &RecordRef,
        decoded: &Decoded,
    ) {
        if self.json {
            return write_json_line(out, &Whole::new(partition, record, decoded));
        }
        if self.keys {
            self.field(out, decoded[0].as_deref().or(record.key), is_hidden);
            out.push(b'\t');
        }
        match &decoded[1] {
            Some(json) if !self.raw => escape_json(out, json),
            json => {
                self.field(out, json.as_deref().or(record.value), |it| is_hidden(it) && it != '\t')
            }
        }
        out.push(b'\n');
    }

    /// Backslashes are left alone, so that values of JSON stay what they are.
    fn field(self, out: &mut Vec<u8>, bytes: Option<&[u8]>, is_special: impl Fn(char) -> bool) {
        let bytes = bytes.unwrap_or_default();
        if self.raw || bytes.iter().fold(true, |all, byte| all & matches!(byte, b' '..=b'~')) {
            return out.extend_from_slice(bytes);
        }
        for chunk in bytes.utf8_chunks() {
            for character in chunk.valid().chars() {
                let mut buffer = [0; 4];
                let encoded = character.encode_utf8(&mut buffer).as_bytes();
                match is_special(character) {
                    true => out.extend(encoded.escape_ascii()),
                    false => out.extend_from_slice(encoded),
                }
            }
            out.extend(chunk.invalid().escape_ascii());
        }
    }
}

/// Escapes what a terminal would hide in JSON's own way, so that the line stays JSON.
fn escape_json(out: &mut Vec<u8>, json: &[u8]) {
    for character in String::from_utf8_lossy(json).chars() {
        match is_hidden(character) {
            true => (character.encode_utf16(&mut [0; 2]).iter())
                .for_each(|unit| out.extend(format!("\\u{unit:04x}").bytes())),
            false => out.extend(character.encode_utf8(&mut [0; 4]).bytes()),
        }
    }
}

#[derive(Serialize)]
struct Whole<'a> {
    topic: &'a str,
    partition: i32,
    offset: i64,
    timestamp: i64,
    key: Option<Data<'a>>,
    value: Option<Data<'a>>,
    headers: Vec<Header<'a>>,
}

#[derive(Serialize)]
struct Header<'a> {
    key: &'a str,
    value: Option<Data<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Data<'a> {
    Text(&'a str),
    Binary {
        base64: String,
    },
    /// As it is written, since parsing would round its numbers.
    Decoded(&'a RawValue),
}

impl<'a> Whole<'a> {
    fn new(partition: &'a Partition, record: &RecordRef<'a>, decoded: &'a Decoded) -> Self {
        let data = |json: &'a Option<Vec<u8>>, bytes: Option<&'a [u8]>| {
            let json = json.as_ref().and_then(|it| serde_json::from_slice(it).ok());
            json.map(Data::Decoded).or(bytes.map(Data::new))
        };
        let header = |(key, value): (_, Option<_>)| Header { key, value: value.map(Data::new) };
        Self {
            topic: &partition.topic,
            partition: partition.index,
            offset: record.offset,
            timestamp: record.timestamp,
            key: data(&decoded[0], record.key),
            value: data(&decoded[1], record.value),
            // The fetch has refused a record whose headers cannot be read.
            headers: record.headers().flatten().map(header).collect(),
        }
    }
}

impl<'a> Data<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes)
            .map_or_else(|_| Self::Binary { base64: STANDARD.encode(bytes) }, Self::Text)
    }
}
