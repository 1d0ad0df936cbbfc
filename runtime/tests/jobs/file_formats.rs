//! Files as people save them, read into a type.

use std::fmt::Debug;
use std::io::Write;

use jiff::Timestamp;
use semel::client::Client;
use semel::codec::{Bincode, Utf8};
use semel::{App, DateOrder, DecimalMark, FileSource, Topic};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Payment {
    id: String,
    payee_name: String,
    cents: i64,
    note: Option<String>,
}

const CLEAN: &str = "id,payee_name,cents,note\n007,Zoë,125000,\n7,Bob,-3,1.250\n";

fn payments() -> Vec<Value> {
    vec![
        json!({"id": "007", "payee_name": "Zoë", "cents": 125_000, "note": null}),
        json!({"id": "7", "payee_name": "Bob", "cents": -3, "note": "1.250"}),
    ]
}

struct Fixture {
    app: App,
    dir: tempfile::TempDir,
    loads: usize,
}

impl Fixture {
    async fn new() -> Self {
        let app = inline(&Client::in_memory()).start(&counter().0).await.unwrap();
        Self { app, dir: tempfile::tempdir().unwrap(), loads: 0 }
    }

    /// The records that a file gives, with those that are not JSON as strings.
    async fn read<V: Serialize + DeserializeOwned + 'static>(
        &mut self,
        content: impl AsRef<[u8]>,
        settle: impl FnOnce(FileSource<V>) -> FileSource<V>,
    ) -> Result<Vec<Value>, String> {
        self.loads += 1;
        let name = format!("t{}", self.loads);
        let (path, topic) =
            (self.dir.path().join(&name), Topic::<(), V>::json(&name).partitions(1));
        std::fs::write(&path, content).unwrap();
        let loaded = self.app.load(&topic, settle(FileSource::records(path))).await;
        loaded.map_err(|error| error.to_string())?;
        let values = values(self.app.client(), &name).await.into_iter();
        Ok(values.map(|value| value.parse().unwrap_or(Value::String(value))).collect())
    }

    /// What one cell gives as a `V`.
    async fn cell<V: Serialize + DeserializeOwned + 'static>(
        &mut self,
        text: &str,
        settle: impl FnOnce(FileSource<One<V>>) -> FileSource<One<V>>,
    ) -> Result<Value, String> {
        let rows = self.read(format!("it\n\"{text}\"\n"), settle).await?;
        Ok(rows[0]["it"].clone())
    }
}

#[derive(Serialize, Deserialize)]
struct One<V> {
    it: V,
}

#[derive(Serialize, Deserialize)]
#[serde(try_from = "String")]
struct Seconds(i64);

impl TryFrom<String> for Seconds {
    type Error = jiff::Error;

    fn try_from(text: String) -> Result<Self, jiff::Error> {
        text.parse().map(Timestamp::as_second).map(Self)
    }
}

#[track_caller]
fn assert_refused(result: Result<impl Debug, String>, words: &str) {
    let error = result.unwrap_err();
    assert!(error.contains(words), "{error}");
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn every_way_of_saving_gives_the_same_records() {
    let [first, second] = [0, 1].map(|place| payments()[place].clone());
    let layouts = [
        CLEAN.to_owned(),
        CLEAN.trim_end().into(),
        CLEAN.replace(',', ";"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', " | "),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace('\n', ",\n").replacen(",\n", "\n", 1),
        CLEAN.replace("\n007", "\n0,007").replace("\n7", "\n1,7").replace("id", ",id"),
        CLEAN.replace('\n', "\n,,,\n  \n\n"),
        CLEAN.replace("007", "=\"007\""),
        CLEAN.replace("\n7", "\nid,payee_name,cents,note\n7"),
        CLEAN.replace("id,payee_name,cents", " ID ,Payee Name,CENTS"),
        format!("sep=:\n{}", CLEAN.replace(',', ":")),
        format!("\"Q1\" report; final,,,\n# note, id\n\n{CLEAN}"),
        "note,x,cents,payee_name,id\n,\"a\n\"\"b\"\"\",1.25E+05, \"Zoë\",007\n1.250,,(3),Bob,7"
            .into(),
        format!("{first}\n \n{second}\n"),
        format!("{first:#}\n{second:#}\n"),
        json!([first, second]).to_string(),
        format!("{:#}", json!([first, second])),
    ];
    let mut fixture = Fixture::new().await;
    for (layout, end) in layouts.iter().flat_map(|it| ["\n", "\r\n", "\r"].map(|end| (it, end))) {
        let text = layout.replace('\n', end);
        let marked = format!("\u{feff}{text}");
        let saved: [Vec<u8>; 5] = [
            text.clone().into(),
            marked.clone().into(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
            [gzip(&marked.as_bytes()[..20]), gzip(&marked.as_bytes()[20..])].concat(),
        ];
        for (way, bytes) in saved.iter().enumerate() {
            let read = fixture.read::<Payment>(bytes, |it| it).await;
            assert_eq!(read, Ok(payments()), "{text:?}, saved in way {way}");
        }
        let unmarked: [(&str, Vec<u8>); 2] = [
            ("utf-16le", text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
            ("windows-1252", text.chars().map(|c| c as u8).collect()),
        ];
        for (encoding, bytes) in unmarked {
            let read = fixture.read::<Payment>(&bytes, |it| it.encoding(encoding.parse().unwrap()));
            assert_eq!(read.await, Ok(payments()), "{text:?} in {encoding}");
            assert_refused(fixture.read::<Payment>(&bytes, |it| it).await, "--encoding");
        }
    }
}

#[tokio::test]
async fn records_that_span_reads_come_whole() {
    let note = |n: usize| format!("é\"],}}\n\\{}", "x".repeat(n % 97));
    let all: Vec<_> = (0..3000)
        .map(|n| json!({"id": "a", "payee_name": "b", "cents": n, "note": note(n)}))
        .collect();
    let rows = (0..3000).map(|n| format!("a,b,{n},\"{}\"\r\n", note(n).replace('"', "\"\"")));
    let table = format!("id,payee_name,cents,note\r\n{}", String::from_iter(rows));
    let mut fixture = Fixture::new().await;
    for text in [table, format!("{:#}", json!(all))] {
        let utf16: Vec<_> =
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [gzip(&utf16), text.into()] {
            assert!(fixture.read::<Payment>(bytes, |it| it).await.unwrap() == all);
        }
    }
}

#[tokio::test]
async fn a_file_that_would_be_misread_is_refused() {
    let mut fixture = Fixture::new().await;
    let (array, packed) = (json!(payments()).to_string(), gzip(CLEAN.as_bytes()));
    assert_refused(
        fixture.read::<Payment>(&packed[..packed.len() - 4], |it| it).await,
        "cut short",
    );
    for (text, words) in [
        ("", "it is empty"),
        ("id,payee_name,cents,note\n1,a,1,250,\n", "line 2: it has 5 cells"),
        ("id,payee_name,cents,note\n1,a,1,250,\n2,b,2,100,\n", "line 2: it has 5 cells"),
        ("id,payee_name,cents,note\n1,a,-1,250.50,\n2,b,1250,5,\n", "line 2: it has 5 cells"),
        ("id,payee_name,cents,note\n1,a\n", "line 2: it has 2 cells and the header names 4; add"),
        ("id,payee_name,cents\n1,a,5\nPayee Name,ID,cents\nb,2,6\n", "line 3 is a header with"),
        ("id,payee_name,cents\n1\n", "its first record cannot be read; line 2: it has 1 cell and"),
        ("007,Zoë,5,\n", "none of its first lines is a header"),
        ("id,payee_name\n1,a\n", "line 2: column `cents` is empty or missing"),
        ("id,ID,payee_name,cents\n1,2,a,3\n", "two columns `id`"),
        ("id,payee_name,cents,\r\n\r\n1,a,1,250\r\n", "line 3: it has 4 cells"),
        ("id,payee_name,cents\n1,a,5\n2,\"b,5\n3,c,5\n", "line 3: a quote is opened"),
        ("id,payee_name,cents\n2,\"b,5\n3,\"c\",5\n", "line 2: text follows"),
        ("[\"007\",\"Zoë\",5,null]\n", "none of its first 4 records can be read"),
        ("[[\"007\",\"Zoë\",5,null]]", "an array where an object is expected"),
        ("[\n{\"cents\": 1 2}]", "line 2 is not valid JSON"),
        (&array[..array.len() - 1], "cut short"),
    ] {
        assert_refused(fixture.read::<Payment>(text, |it| it).await, words);
    }
}

#[tokio::test]
async fn an_unreadable_row_among_others_keeps_its_bytes_and_its_place() {
    let text = CLEAN.replace("note\n", "note\n,,ct,\n") + "Total,,124997,\n";
    let expected = [vec![json!(",,ct,")], payments(), vec![json!("Total,,124997,")]].concat();
    assert_eq!(Fixture::new().await.read::<Payment>(text, |it| it).await, Ok(expected));
}

#[tokio::test]
async fn an_export_counts_once_when_the_last_one_is_kept_under_a_date() {
    let Fixture { app, dir, .. } = Fixture::new().await;
    let (topic, path) = (Topic::<(), One<u8>>::json("t"), dir.path().join("a.csv"));
    for (day, rows, added) in
        [(1, "1\n2\n", Some(2)), (2, "1\n2\n3\n", Some(1)), (3, "1\n5\n3\n", None)]
    {
        std::fs::write(&path, format!("it\n{rows}")).unwrap();
        let loaded = app.load(&topic, FileSource::records(&path)).await;
        assert_eq!(loaded.ok().map(|it| it.records), added, "{rows:?}");
        std::fs::rename(&path, dir.path().join(format!("a-2026030{day}.csv"))).unwrap();
    }
}

#[tokio::test]
async fn a_broken_json_line_is_named_by_its_file_and_line() {
    let mut fixture = Fixture::new().await;
    fixture.read::<One<u8>>("{\"it\":1}\n{\"it\":2\n{\"it\":3}\n", |it| it).await.unwrap();
    let broken = records(fixture.app.client(), "t1").await.remove(1);
    assert!(format!("{broken:?}").contains("t1, line 2: EOF"), "{broken:?}");
}

#[tokio::test]
async fn numbers_are_exact_or_refused() {
    let mut fixture = Fixture::new().await;
    for text in ["1,250,000", "1.250.000,00", "1\u{a0}250\u{a0}000", "1'250'000", "12,50,000"] {
        assert_eq!(fixture.cell::<i64>(text, |it| it).await, Ok(json!(1_250_000)), "{text}");
    }
    for (text, value) in [("12,5", 12.5), ("0.125", 0.125), ("−1,234.5", -1234.5), ("5-", -5.0)] {
        assert_eq!(fixture.cell::<f64>(text, |it| it).await, Ok(json!(value)), "{text}");
    }
    for (mark, value) in [(DecimalMark::Point, 1.25), (DecimalMark::Comma, 1250.0)] {
        assert_eq!(fixture.cell::<f64>("1.250", |it| it.decimal(mark)).await, Ok(json!(value)));
    }
    for (text, words) in [
        ("1.250", "line 2, column 1 (`it`): \"1.250\" may have a fraction or be 1250"),
        ("1,000", "--decimal"),
        ("12.5", "not a whole number"),
        ("1.7E+12", "lost its last digits"),
        ("9223372036854775808", "out of range"),
        (&"9".repeat(70_000), "out of range"),
        ("1,2,3", "not a number"),
        ("$12", "not a number"),
        ("-", "not a number"),
    ] {
        assert_refused(fixture.cell::<i64>(text, |it| it).await, words);
    }
    assert_eq!(fixture.cell::<Value>("007", |it| it).await, Ok(json!("007")));
}

#[tokio::test]
async fn dates_are_exact_or_refused() {
    let mut fixture = Fixture::new().await;
    let seconds = |text: &str| Ok(json!(text.parse::<Timestamp>().unwrap().as_second()));
    let zoned = |it: FileSource<One<Seconds>>| it.time_zone("+02:00".parse().unwrap());
    for text in [
        "2026-04-13 13:05:00 UTC",
        "2026/4/13 15:05",
        "2026-04-13T15:05:00",
        "13.04.2026 15:05:00",
        "4/13/2026 3:05 PM",
        "April 13th, 2026 8:05 am -05:00",
        "Mon, 13 Apr 2026 14:05:00 +0100",
    ] {
        assert_eq!(fixture.cell(text, zoned).await, seconds("2026-04-13T13:05Z"), "{text}");
    }
    for (order, day) in [(DateOrder::DayFirst, "04-02"), (DateOrder::MonthFirst, "03-03")] {
        let read = fixture.cell("03/04/2026", |it| zoned(it).date_order(order)).await;
        assert_eq!(read, seconds(&format!("2026-{day}T22:00Z")));
    }
    assert_refused(fixture.cell("03/04/2026", zoned).await, "--date-order");
    assert_refused(fixture.cell("2026-04-13 10:00 EST", zoned).await, "write a zone as an offset");
    assert_refused(fixture.cell("31/02/2026", zoned).await, "line 2, column 1");
    assert_refused(fixture.cell::<Seconds>("2026-04-13 15:05", |it| it).await, "--time-zone");
    assert_eq!(fixture.cell::<String>("03/04/2026", |it| it).await, Ok(json!("03/04/2026")));
}

#[tokio::test]
async fn a_directory_or_a_glob_is_loaded_in_order_with_the_codec_of_its_topic() {
    let Fixture { app, dir, .. } = Fixture::new().await;
    let topic = Topic::<(), One<u8>>::new("binary", Utf8, Bincode).partitions(1);
    let files = [("b.json", "[{\"it\":2}]"), ("a.csv", "it\n1\n"), ("c", "it\n3"), (".a", "x")];
    files.iter().for_each(|(name, text)| std::fs::write(dir.path().join(name), text).unwrap());
    let load = async |path| app.load(&topic, FileSource::records(path)).await.unwrap().records;
    assert_eq!(load(dir.path().join("*.*")).await, 2);
    std::fs::write(dir.path().join("b.json"), "[{\"it\":2},{\"it\":4}]").unwrap();
    assert_eq!(load(dir.path().into()).await, 2);
    assert_eq!(values(app.client(), "binary").await, ["\x01", "\x02", "\x04", "\x03"]);
}

#[tokio::test]
async fn a_json_key_in_another_case_never_leaves_its_field_at_the_default() {
    let mut fixture = Fixture::new().await;
    let mut read = async |rest: &str| {
        let line = |rest| format!(r#"{{"id":"a","payee_name":"b","cents":1{rest}}}"#);
        fixture.read::<Payment>([line(""), line(rest)].join("\n"), |it| it).await
    };
    assert_refused(read(r#", "Note" : "x""#).await, r#"line 2 has the key "Note""#);
    for harmless in [r#","Note":"x","note":"y""#, r#","more":{"Note":1}"#, r#","x":"\"Note\":""#] {
        assert_eq!(read(harmless).await.unwrap().len(), 2);
    }
}

#[derive(Serialize, Deserialize)]
struct Two<A, B> {
    a: A,
    b: B,
}

#[tokio::test]
async fn other_rows_settle_a_decimal_mark() {
    let mut fixture = Fixture::new().await;
    let far = "1,7\n".repeat(30_000);
    for (rows, expected) in [
        ("a,b\n1,42.652\n1,0.25\n1,12.5\n".to_owned(), 42.652),
        (format!("a,b\n1,42.652\n{far}1,0.25\n"), 42.652),
        ("a,b\n0.5,42.652\n".into(), 42.652),
        ("a;b\n1;42.652\n1;0,25\n".into(), 42_652.0),
        ("a;b\n1;42,652\n1;1.000.000\n".into(), 42.652),
        ("a,b\n1,\"42,652\"\n1,0.25\n".into(), 42_652.0),
    ] {
        let read = fixture.read::<Two<f64, f64>>(&rows, |it| it).await.unwrap();
        assert_eq!(read[0]["b"], json!(expected), "{rows:.50}");
    }
    for rows in ["a,b\n1,42.652\n1,7\n", "a;b\n1.2;42.652\n", "a;b\n1;42.652\n1;0,5\n1;0.5\n"] {
        assert_refused(fixture.read::<Two<f64, f64>>(rows, |it| it).await, "--decimal");
    }
}

#[tokio::test]
async fn a_field_of_any_type_gets_numbers_only_where_they_are_evident() {
    let mut fixture = Fixture::new().await;
    for (text, value) in [
        ("0.30000000000000004", json!(0.1 + 0.2)),
        ("1700000000000000", json!(1_700_000_000_000_000_i64)),
        ("6.02e+23", json!(6.02e23)),
        ("123456789012345678901", json!("123456789012345678901")),
        ("1,2", json!("1,2")),
    ] {
        assert_eq!(fixture.cell::<Value>(text, |it| it).await, Ok(value));
    }
    assert_refused(fixture.cell::<Value>("1.250", |it| it).await, "--decimal");
}

#[tokio::test]
async fn a_column_of_dates_has_one_order() {
    let mut fixture = Fixture::new().await;
    let utc = |it: FileSource<One<Seconds>>| it.time_zone("UTC".parse().unwrap());
    let seconds = |text: &str| json!(text.parse::<Timestamp>().unwrap().as_second());
    for (other, day) in [("13/04/2026", "04-03"), ("04/13/2026 10:00", "03-04")] {
        let read = fixture.read(format!("it\n03/04/2026\n{other}\n"), utc).await.unwrap();
        assert_eq!(read[0]["it"], seconds(&format!("2026-{day}T00:00Z")));
    }
    assert_refused(
        fixture.read("it\n13/04/2026\n04/14/2026\n", utc).await,
        r#""13/04/2026" in line 2 has its day first, and "04/14/2026" in line 3 its month"#,
    );
    assert_eq!(values(fixture.app.client(), "t3").await, [""; 0]);
    assert_refused(
        fixture.cell("04/13/2026", |it| utc(it).date_order(DateOrder::DayFirst)).await,
        "is no day of the calendar with its day first, as --date-order dmy says",
    );
}

#[tokio::test]
async fn rows_may_share_a_width_that_is_not_the_headers() {
    let mut fixture = Fixture::new().await;
    let mut read = async |rows: &str| {
        let read = fixture.read::<Payment>(format!("id,payee_name,cents,note\n{rows}"), |it| it);
        Vec::from_iter(read.await.unwrap().iter().map(|it| it["cents"].as_i64()))
    };
    assert_eq!(read("1,a,5,x,\n").await, [Some(5)]);
    assert_eq!(read("1,a,5\n2,a,6,x\n3,a,7\n").await, [Some(5), Some(6), Some(7)]);
    let many = String::from_iter((0..60).map(|it| format!("{it},a,5,{},\n", it % 9 + 1)));
    assert_eq!(read(&many).await, [Some(5); 60]);
    assert_eq!(read("1,2,500000,x,\n2,3,600000,x,\n").await, [Some(500_000), Some(600_000)]);
    // One row alone has shifted, or is cut short.
    assert_eq!(read("1,a,5,\n2,a,1,250,\n3,a,7,\n").await, [Some(5), None, Some(7)]);
    assert_eq!(read("1,a,5,,\n2,a,1,250,,\n3,a,7,,\n").await, [Some(5), None, Some(7)]);
    assert_eq!(read("1,a,5,x\n2,a,1").await, [Some(5), None]);
}

#[tokio::test]
async fn text_is_as_it_is_written_in_quotes_and_under_flatten() {
    #[derive(Serialize, Deserialize)]
    struct Place {
        zip: String,
        floor: u8,
        door: String,
        is_open: bool,
    }
    #[derive(Serialize, Deserialize)]
    struct Shop {
        #[serde(flatten)]
        place: Place,
    }
    let mut fixture = Fixture::new().await;
    assert_eq!(fixture.cell::<String>(" a\r\nb\r", |it| it).await, Ok(json!(" a\r\nb\r")));
    let rows = "zip,floor,door,is_open\n10001,5,5,yes\n5,5,1.250,0\n";
    let read = fixture.read::<Shop>(rows, |it| it.format(semel::FileFormat::Csv)).await;
    let expected = vec![
        json!({"zip": "10001", "floor": 5, "door": "5", "is_open": true}),
        json!({"zip": "5", "floor": 5, "door": "1.250", "is_open": false}),
    ];
    assert_eq!(read, Ok(expected));
}

#[tokio::test]
async fn flattened_fields_match_in_any_case_and_an_option_of_them_loses_no_cell() {
    #[derive(Serialize, Deserialize)]
    struct Place {
        zip: String,
        floor: u8,
        door_code: Option<String>,
    }
    #[derive(Serialize, Deserialize)]
    struct Shop {
        name: String,
        note: Option<String>,
        #[serde(flatten)]
        place: Option<Place>,
    }
    let mut fixture = Fixture::new().await;
    let csv = |it: FileSource<Shop>| it.format(semel::FileFormat::Csv);
    for header in ["name,note,zip,floor,door_code", "NAME,Note,Zip,FLOOR,Door Code"] {
        let rows = format!("{header}\na,,,,\nb,x,10001,5,7\n");
        let expected = vec![
            json!({"name": "a", "note": null}),
            json!({"name": "b", "note": "x", "zip": "10001", "floor": 5, "door_code": "7"}),
        ];
        assert_eq!(fixture.read(rows, csv).await, Ok(expected));
        for (row, words) in [("b,x,10001,,7", "`floor` is empty"), ("b,x,10001,top,7", "\"top\"")] {
            assert_refused(fixture.read(format!("{header}\n{row}\n"), csv).await, words);
        }
    }
}
