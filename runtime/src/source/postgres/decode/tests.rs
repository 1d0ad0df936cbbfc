//! The decoder on messages made by hand, for the table `(id bigint, n bigint, body text)`.

use std::collections::BTreeMap;

use bytes::BufMut;
use semel_client::Client;
use semel_operators::Topic;
use serde::{Deserialize, Serialize};

use super::*;
use crate::job::topics::{JobTopic, read_batches};
use crate::source::postgres::catalog::{Column, Leaf, Shape};
use crate::source::postgres::{Change, Postgres};

const TABLE: u32 = 7;
const COLUMNS: [(&str, u32); 3] = [("id", 20), ("n", 20), ("body", 25)];
/// In a row, these stand for null and for a large value that is left out.
const NULL: &str = "null";
const SAME: &str = "same";

#[derive(Debug, Serialize, Deserialize)]
struct Item {
    n: i64,
    body: Option<String>,
}

struct Rig {
    decoder: Decoder,
    pieces: Pieces,
    tokio: tokio::runtime::Runtime,
    client: Client,
    topic: JobTopic,
    _directory: tempfile::TempDir,
}

#[derive(Default)]
struct Setup {
    is_changes: bool,
    knows_rows: bool,
    sets_aside: bool,
    course: Course,
}

fn rig(Setup { is_changes, knows_rows, sets_aside, course }: Setup) -> Rig {
    let source = Postgres::new("host=localhost").unwrap();
    let source = match is_changes {
        true => source.changes("t", &Topic::<i64, Change<Item>>::json("t").partitions(1)),
        false => source.table("t", &Topic::<i64, Item>::json("t").partitions(1)),
    };
    let tokio = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let client = tokio.block_on(async { Client::in_memory() });
    let topic = tokio.block_on(JobTopic::ensure(&client, &source.tables[0].topic)).unwrap();
    let (name, since) = ("t".into(), String::new());
    let leaf = Leaf {
        oid: TABLE,
        name,
        since,
        is_born: true,
        file: 1,
        is_logged: true,
        is_full: false,
        is_keyed: true,
    };
    let shape = Shape {
        oid: TABLE,
        name: "public.t".into(),
        kind: 'r',
        key: vec!["id".into()],
        is_deferrable: false,
        membership: None,
        columns: COLUMNS.map(|(name, type_id)| Column::of(name, type_id)).into(),
        leaves: vec![leaf],
    };
    let directory = tempfile::tempdir().unwrap();
    let known =
        knows_rows.then(|| KnownRows::new(&Scratch::new(Some(directory.path().into())), "t"));
    let writer = Writer::new((0, &source.tables[0]), &shape, known, sets_aside);
    let (sender, pieces) = mpsc::channel(100);
    let output = Output::new(Outbox::new("t", std::slice::from_ref(&topic)), sender);
    let mut decoder = Decoder::new(vec![writer], output, course, Instant::now());
    decoder.take(Input::Started, Instant::now()).unwrap();
    Rig { decoder, pieces, tokio, client, topic, _directory: directory }
}

impl Rig {
    /// Gives the decoder these messages in one read, with nothing more waiting.
    fn read(&mut self, messages: &[Vec<u8>]) -> Result<(), Fault> {
        let mut bytes = Vec::new();
        for message in messages {
            let head = if message[0] == b'k' { &[][..] } else { &[b'w'; CHANGE_AT] };
            bytes.push(b'd');
            bytes.put_u32((4 + head.len() + message.len()) as u32);
            bytes.extend([head, message].concat());
        }
        self.decoder.take(Input::Stream(bytes.into()), self.decoder.now)?;
        self.decoder.commit_if_due()
    }

    fn run(&mut self, lsn: Lsn, changes: &[Vec<u8>]) -> Result<(), Fault> {
        self.read(&[&[begin(lsn), relation(&COLUMNS)], changes, &[commit(lsn + 1)]].concat())
    }

    /// Writes the waiting pieces to the topic, and gives the records and the position of each.
    fn pieces(&mut self) -> Vec<(u64, Option<Lsn>)> {
        let producer = self.tokio.block_on(self.client.producer(Default::default())).unwrap();
        let pieces = std::iter::from_fn(|| self.pieces.try_recv().ok()).map(Result::unwrap);
        let write = |Piece { writes, position }| {
            let count = crate::source::outbox::count(&writes);
            self.tokio.block_on(producer.write_all(writes)).unwrap();
            (count, position)
        };
        pieces.map(write).collect()
    }

    /// Each as its key, its value and any headers.
    fn records(&mut self) -> Vec<String> {
        self.pieces();
        let (mut all, text) = (Vec::new(), |it: Option<&[u8]>| {
            String::from_utf8_lossy(it.unwrap_or(b"-")).into_owned()
        });
        let reading = read_batches(&self.client, &self.topic, |batch| {
            for record in batch.records_from(batch.start()).flatten() {
                let headers = record.headers().flatten().map(|(_, value)| value);
                let parts = [record.key, record.value].into_iter().chain(headers).map(text);
                all.push(Vec::from_iter(parts).join(" "));
            }
            Ok(())
        });
        self.tokio.block_on(reading).unwrap();
        all
    }
}

fn begin(lsn: Lsn) -> Vec<u8> {
    [&b"B"[..], &lsn.to_be_bytes(), &[0; 12]].concat()
}

fn commit(end: Lsn) -> Vec<u8> {
    [&b"C"[..], &[0; 9], &end.to_be_bytes(), &[0; 8]].concat()
}

fn keepalive(end: Lsn, asks_reply: bool) -> Vec<u8> {
    [&b"k"[..], &end.to_be_bytes(), &[0; 8], &[asks_reply.into()]].concat()
}

fn relation(columns: &[(&str, u32)]) -> Vec<u8> {
    let mut out =
        [&b"R"[..], &TABLE.to_be_bytes(), b"public\0t\0d\0", &[columns.len() as u8]].concat();
    for (name, type_id) in columns {
        out.extend(
            [&[(*name == "id").into()], name.as_bytes(), &[0], &type_id.to_be_bytes(), &[255; 4]]
                .concat(),
        );
    }
    out
}

fn change(tag: u8, rows: &[(u8, [&str; 3])]) -> Vec<u8> {
    let mut out = [&[tag][..], &TABLE.to_be_bytes()].concat();
    for (kind, cells) in rows {
        out.extend([*kind, 0, 3]);
        for &cell in cells {
            match cell {
                NULL => out.push(b'n'),
                SAME => out.push(b'u'),
                _ => out.extend(
                    [b"t", &(cell.len() as u32).to_be_bytes()[..], cell.as_bytes()].concat(),
                ),
            }
        }
    }
    out
}

fn insert(row: [&str; 3]) -> Vec<u8> {
    change(b'I', &[(b'N', row)])
}

fn update(row: [&str; 3]) -> Vec<u8> {
    change(b'U', &[(b'N', row)])
}

fn truncate() -> Vec<u8> {
    [&b"T\0\0\0\x01\0"[..], &TABLE.to_be_bytes()].concat()
}

#[test]
fn a_commit_holds_whole_transactions_in_bounded_pieces() {
    let (mut rig, row) = (rig(Setup::default()), || insert(["1", "1", "a"]));
    let two = [begin(10), relation(&COLUMNS), row(), commit(11), begin(20), row(), commit(21)];
    rig.read(&[&two[..], &[begin(30), row(), keepalive(35, true)]].concat()).unwrap();
    assert_eq!(rig.pieces(), [(2, Some(21))]);
    rig.read(&vec![insert(["1", "1", &"x".repeat(800 << 10)]); 4]).unwrap();
    assert_eq!(rig.pieces(), [(4, None)]);
    rig.read(&[commit(31)]).unwrap();
    assert_eq!(rig.pieces(), [(1, Some(31))]);
}

#[test]
fn an_idle_source_stores_its_position_rarely() {
    let mut rig =
        rig(Setup { course: Course { target: Some(50), ..Course::default() }, ..Setup::default() });
    let far = 70 + IDLE.0;
    for (end, asks_reply, wait, is_stored) in [
        (40, false, 0, false),
        (50, false, 0, true),
        (60, false, 59, false),
        (60, false, 1, true),
        (60, true, 600, false),
        (70, true, 0, true),
        (far, false, 0, true),
    ] {
        rig.decoder.now += Duration::from_secs(wait);
        rig.read(&[keepalive(end, asks_reply)]).unwrap();
        assert_eq!(rig.pieces(), Vec::from_iter(is_stored.then_some((0, Some(end)))), "{end}");
    }
}

#[test]
fn a_copy_commits_when_the_stream_has_come_to_its_snapshot() {
    for (start, records) in [(Start::Copy, 0), (Start::Follow, 1)] {
        let mut rig = rig(Setup {
            course: Course { copy: Some((100, 0)), ..Course::default() },
            ..Setup::default()
        });
        rig.decoder.writers[0].start = start;
        rig.run(90, &[insert(["1", "1", "a"])]).unwrap();
        assert_eq!(rig.pieces(), []);
        rig.read(&[keepalive(100, false)]).unwrap();
        rig.run(100, &[insert(["2", "1", "a"])]).unwrap();
        assert_eq!(rig.pieces(), [(records, Some(100)), (1, Some(101))]);
    }
}

#[test]
fn earlier_rows_are_asked_for_only_when_they_are_needed() {
    for needy in [update(["1", "2", SAME]), truncate()] {
        let mut rig = rig(Setup::default());
        rig.run(10, &[insert(["1", "1", "a"]), update(["1", "2", "b"])]).unwrap();
        assert!(matches!(rig.run(20, &[needy]), Err(Fault::NeedsRows(0))));
        assert_eq!(rig.pieces(), [(2, Some(11))]);
    }
}

#[test]
fn large_values_and_truncate_work_beyond_memory() {
    let mut rig = rig(Setup { knows_rows: true, ..Setup::default() });
    let (mut rng, mut model, mut changes) =
        (fastrand::Rng::with_seed(1), BTreeMap::new(), Vec::new());
    for n in (0..900).map(|n| n.to_string()) {
        let [id, other] = [(); 2].map(|()| rng.u32(..150).to_string());
        let old = (b'K', [&*id, NULL, NULL]);
        match model.remove(&id) {
            _ if n == "600" => {
                model.clear();
                changes.push(truncate());
            }
            None => {
                changes.push(insert([&id, &n, &n]));
                model.insert(id, (n.clone(), n));
            }
            Some(_) if rng.u8(..4) == 0 => changes.push(change(b'D', &[old])),
            Some((_, body)) if model.contains_key(&other) => {
                changes.push(update([&id, &n, SAME]));
                model.insert(id, (n, body));
            }
            Some((_, body)) => {
                changes.push(change(b'U', &[old, (b'N', [&other, &n, SAME])]));
                model.insert(other, (n, body));
            }
        }
    }
    rig.run(10, &changes).unwrap();
    let (records, mut found) = (rig.records(), BTreeMap::new());
    found.extend(records.iter().map(|it| it.split_once(' ').unwrap()));
    let found = found.iter().filter(|(_, row)| **row != "-").map(|(id, row)| format!("{id} {row}"));
    let wanted = model.iter().map(|(id, (n, body))| format!(r#"{id} {{"n":{n},"body":"{body}"}}"#));
    assert_eq!(Vec::from_iter(found), Vec::from_iter(wanted));
    assert_eq!(rig._directory.path().read_dir().unwrap().count(), 2);
}

#[test]
fn a_row_that_does_not_fit_stops_the_source_or_is_set_aside() {
    let problem = "table public.t, key id=1: column `n`: it is null, and its field is no `Option`";
    let changes = [insert(["1", "1", "a"]), update(["1", NULL, "b"]), update(["1", "3", SAME])];
    let mut stops = rig(Setup::default());
    assert!(stops.run(10, &changes).unwrap_err().into_error().to_string().starts_with(problem));
    assert_eq!(stops.pieces(), []);

    let [first, bad, last] =
        [r#"{"n":1,"body":"a"}"#, r#"{"body":"b","n":null}"#, r#"{"n":3,"body":"b"}"#];
    let mut rows = rig(Setup { knows_rows: true, sets_aside: true, ..Setup::default() });
    rows.run(10, &changes).unwrap();
    let found = rows.records();
    let parsed = |record: &str| serde_json::from_str::<serde_json::Value>(record).unwrap();
    assert_eq!(parsed(found[1][2..].strip_suffix(problem).unwrap()), parsed(bad));
    assert_eq!([&found[0][2..], &found[2][2..]], [first, last]);

    let mut both =
        rig(Setup { is_changes: true, knows_rows: true, sets_aside: true, ..Setup::default() });
    both.run(10, &changes).unwrap();
    assert_eq!(both.records()[2], format!(r#"1 {{"before":{first},"after":{last}}}"#));
}

#[test]
fn only_columns_that_are_read_make_a_table_stale() {
    let row = |columns: &[(&str, u32)], cells: &[u8]| {
        let insert = [
            &b"I"[..],
            &TABLE.to_be_bytes(),
            b"N\0",
            &[columns.len() as u8],
            b"t\0\0\0\x011t\0\0\0\x011",
            cells,
        ];
        rig(Setup::default()).read(&[begin(1), relation(columns), insert.concat(), commit(2)])
    };
    let [id, n, body] = COLUMNS;
    row(&[id, n, ("more", 20), body], b"un").unwrap();
    assert!(matches!(row(&[id, n], b""), Err(Fault::Stale(..))));
    assert!(matches!(row(&[id, ("n", 23), body], b"n"), Err(Fault::Stale(..))));
}

#[test]
fn damaged_messages_cause_no_panic() {
    let (mut rng, mut rig) = (fastrand::Rng::with_seed(2), rig(Setup::default()));
    for _ in 0..2000 {
        let mut messages = [begin(1), relation(&COLUMNS), insert(["1", "2", "a"]), commit(2)];
        let message = &mut messages[rng.usize(..4)];
        let at = rng.usize(1..message.len());
        if rng.bool() {
            message.truncate(at)
        } else {
            message[at] = rng.u8(..)
        }
        let _ = rig.read(&messages);
        rig.decoder.open = None;
        while rig.pieces.try_recv().is_ok() {}
    }
}
