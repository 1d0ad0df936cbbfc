use bytes::Bytes;
use fastrand::Rng;

use super::*;

const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];
const LIMIT: usize = 1 << 20;
const STAMP: ProducerStamp =
    ProducerStamp { producer_id: 7, producer_epoch: 3, base_sequence: 40, transactional: true };

type Field = Option<Vec<u8>>;

#[derive(Debug, PartialEq)]
struct Owned {
    timestamp: i64,
    key: Field,
    value: Field,
    headers: Vec<(String, Field)>,
}

fn random_field(rng: &mut Rng) -> Field {
    let longest = [0, 8, 70, 300, 20_000][rng.usize(..5)];
    (rng.u8(..5) > 0).then(|| vec![rng.u8(..); rng.usize(..=longest)])
}

fn random_records(rng: &mut Rng, most: usize) -> Vec<Owned> {
    (0..rng.usize(1..=most))
        .map(|_| Owned {
            timestamp: [rng.i64(..), rng.i64(0..5_000), i64::MIN, i64::MAX][rng.usize(..4)],
            key: random_field(rng),
            value: random_field(rng),
            headers: (0..rng.usize(..3)).map(|n| ("é".repeat(n), random_field(rng))).collect(),
        })
        .collect()
}

fn build(records: &[Owned]) -> BatchBuilder {
    let mut builder = BatchBuilder::new();
    for Owned { timestamp, key, value, headers } in records {
        let headers: Vec<_> = headers.iter().map(|(k, v)| (k.as_str(), v.as_deref())).collect();
        builder.push(*timestamp, key.as_deref(), value.as_deref(), &headers);
    }
    builder
}

fn to_owned(record: RecordRef) -> Owned {
    let headers = record.headers().map(Result::unwrap);
    Owned {
        timestamp: record.timestamp,
        key: record.key.map(Vec::from),
        value: record.value.map(Vec::from),
        headers: headers.map(|(name, value)| (name.into(), value.map(Vec::from))).collect(),
    }
}

fn values(count: usize, value: &[u8]) -> BatchBuilder {
    let mut builder = BatchBuilder::new();
    (0..count).for_each(|n| builder.push(n as i64, None, Some(value), &[]));
    builder
}

/// Changes a batch and then mends its length and checksum, as a faulty producer would.
fn forge(batch: &RecordBatch, change: impl FnOnce(&mut BatchHeader, &mut Vec<u8>)) -> RecordBatch {
    let (mut header, mut bytes) = (*batch.header(), batch.bytes().to_vec());
    change(&mut header, &mut bytes);
    header.seal(&mut bytes);
    RecordBatch::parse(bytes.into()).unwrap()
}

#[test]
fn the_bytes_follow_the_kafka_layout() {
    let mut builder = BatchBuilder::new();
    builder.push(256, Some(b"k"), None, &[("h", Some(b""))]);
    builder.push(255, None, Some(b"v"), &[]);
    let batch = builder.finish(Compression::None, Some(STAMP)).with_base_offset(9);
    let checked: &[&[u8]] = &[
        &[0, 0x10],
        &1i32.to_be_bytes(),
        &256i64.to_be_bytes(),
        &256i64.to_be_bytes(),
        &7i64.to_be_bytes(),
        &3i16.to_be_bytes(),
        &40i32.to_be_bytes(),
        &2i32.to_be_bytes(),
        &[20, 0, 0, 0, 2, b'k', 1, 2, 2, b'h', 0],
        &[14, 0, 1, 2, 1, 2, b'v', 0],
    ];
    let checked = checked.concat();
    let checksum = crc32c::crc32c(&checked).to_be_bytes();
    let all: &[&[u8]] =
        &[&9i64.to_be_bytes(), &68i32.to_be_bytes(), &[0xff; 4], &[2], &checksum, &checked];
    assert_eq!(batch.bytes(), &all.concat());
}

#[test]
fn records_come_back_under_every_codec_and_from_every_position() {
    for seed in 0..100 {
        let records = random_records(&mut Rng::with_seed(seed), 20);
        let builder = build(&records);
        let size = builder.size();
        let built = builder.finish(CODECS[seed as usize % 5], Some(STAMP)).with_base_offset(100);
        let batch = RecordBatch::parse(built.bytes().clone()).unwrap();
        assert_eq!(batch, built, "seed {seed}");
        assert!(batch.size() <= size, "seed {seed}");
        batch.validate(usize::MAX).unwrap();
        assert_eq!(batch.header().next_offset(), 100 + records.len() as i64);
        assert_eq!(Some(batch.header().max_timestamp), records.iter().map(|r| r.timestamp).max());

        let decoded = batch.decode(usize::MAX).unwrap();
        assert_eq!(decoded.end(), size - HEADER_SIZE);
        for (index, record) in decoded.iter().map(Result::unwrap).enumerate() {
            assert_eq!(record.offset, 100 + index as i64);
            let rest: Vec<_> =
                decoded.iter_from(record.position).map(|r| to_owned(r.unwrap())).collect();
            assert_eq!(rest, records[index..], "seed {seed}");
        }
    }
}

#[test]
fn no_bytes_cause_a_panic() {
    for seed in 0..3_000 {
        let rng = &mut Rng::with_seed(seed);
        let batch = values(rng.usize(1..6), b"some value, some value, some value")
            .finish(CODECS[rng.usize(..5)], rng.bool().then_some(STAMP));
        let mut bytes = batch.bytes().to_vec();
        for _ in 0..rng.usize(1..6) {
            let at = rng.usize(..bytes.len());
            bytes[at] = [0, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..5)];
        }
        if rng.u8(..8) == 0 {
            bytes.truncate(rng.usize(..bytes.len()));
        }
        for damaged in RecordBatch::split(bytes.into()).flatten() {
            let intact = damaged.bytes()[17..] == batch.bytes()[17..];
            assert_eq!(damaged.verify_checksum().is_ok(), intact, "seed {seed}");
            let mended = forge(&damaged, |_, _| {});
            let _ = (mended.marker(), mended.header().next_offset());
            let valid = mended.validate(LIMIT).is_ok();
            let Ok(records) = mended.decode(LIMIT) else { continue };
            assert!(!valid || records.iter().all(|record| record.is_ok()), "seed {seed}");
            for record in records.iter_from(rng.usize(..100)).flatten() {
                record.headers().for_each(drop);
            }
        }
    }
}

#[test]
fn validation_finds_each_kind_of_lie() {
    type Lie = fn(&mut BatchHeader, &mut Vec<u8>);
    let lies: [(&str, Lie); 8] = [
        ("record count is false", |h, _| (h.record_count, h.last_offset_delta) = (9, 8)),
        ("record count is false", |h, _| (h.record_count, h.last_offset_delta) = (1, 0)),
        ("last offset", |h, _| h.last_offset_delta = 1_000),
        ("not consecutive", |_, bytes| bytes[HEADER_SIZE + 3] = 2),
        ("no producer id", |h, _| h.producer_id = -1),
        ("no epoch or sequence", |h, _| h.base_sequence = -1),
        ("headers do not fit", |_, bytes| *bytes.last_mut().unwrap() = 2),
        ("unknown compression codec 7", |h, _| h.attributes |= 7),
    ];
    let batch = values(3, b"v").finish(Compression::None, Some(STAMP));
    for (message, lie) in lies {
        let error = forge(&batch, lie).validate(LIMIT).unwrap_err().to_string();
        assert!(error.contains(message), "{error:?} lacks {message:?}");
    }
    assert!(BatchBuilder::new().finish(Compression::None, None).validate(LIMIT).is_err());
}

#[test]
fn decompression_stops_at_the_limit() {
    for codec in &CODECS[1..] {
        let builder = values(3, &[0; 40_000]);
        let size = builder.size() - HEADER_SIZE;
        let batch = builder.finish(*codec, None);
        assert_eq!(batch.header().compression(), Ok(*codec));
        assert_eq!(batch.validate(size).map(|it| it.decoded_bytes), Ok(size));
        assert_eq!(batch.validate(size - 1), Err(BatchError::TooLarge { limit: size - 1 }));
    }
}

#[test]
fn snappy_without_framing_is_read() {
    let plain = values(5, b"abcabcabc").finish(Compression::None, None);
    let raw = forge(&plain, |header, bytes| {
        let block = snap::raw::Encoder::new().compress_vec(&bytes[HEADER_SIZE..]).unwrap();
        bytes.splice(HEADER_SIZE.., block);
        header.attributes |= Compression::Snappy as u16;
    });
    assert_eq!(raw.decode(LIMIT).unwrap().bytes(), plain.decode(LIMIT).unwrap().bytes());
}

#[test]
fn a_record_that_does_not_fit_changes_nothing() {
    let limit = BatchBuilder::size_alone(None, Some(&[1; 100]), &[]);
    let mut builder = BatchBuilder::new();
    assert!(!builder.push_within(limit, 9, None, Some(&[1; 101]), &[]));
    assert!(builder.push_within(limit, 5, None, Some(&[1; 100]), &[]));
    assert!(!builder.push_within(limit, 9, None, None, &[]));
    let batch = builder.finish(Compression::None, None);
    assert_eq!((batch.size(), batch.header().max_timestamp), (limit, 5));
}

#[test]
fn restamping_works_in_place_and_spares_other_holders() {
    let batch = values(3, b"v").finish(Compression::None, None);
    let address = batch.bytes().as_ptr();
    let stamped = batch.restamp(Some(ProducerStamp { base_sequence: i32::MAX - 1, ..STAMP }));
    assert_eq!(stamped.bytes().as_ptr(), address);
    assert_eq!(stamped.header().last_sequence(), 0);

    let plain = stamped.clone().restamp(None);
    assert_eq!(plain, values(3, b"v").finish(Compression::None, None));
    assert_eq!(RecordBatch::parse(stamped.bytes().clone()).unwrap(), stamped);
    stamped.validate(LIMIT).unwrap();
}

#[test]
fn batches_and_markers_are_split_and_a_partial_one_is_reported() {
    let data = values(2, b"v").finish(Compression::None, Some(STAMP));
    let [commit, abort] =
        [Marker::Commit, Marker::Abort].map(|marker| RecordBatch::new_marker(marker, 7, 3, 0));
    commit.validate(LIMIT).unwrap();
    let log = [&data.bytes()[..], commit.bytes(), abort.bytes(), &data.bytes()[..65]].concat();
    let found: Vec<_> = RecordBatch::split(Bytes::from(log)).map(|b| b?.marker()).collect();
    let partial = BatchError::Truncated { needed: data.size(), available: 65 };
    assert_eq!(found, [Ok(None), Ok(Some(Marker::Commit)), Ok(Some(Marker::Abort)), Err(partial)]);
}

#[test]
fn log_append_time_stands_for_every_record() {
    let batch = values(3, b"v").finish(Compression::None, None);
    let batch = forge(&batch, |header, _| (header.attributes, header.max_timestamp) = (8, 77));
    let records = batch.decode(LIMIT).unwrap();
    assert_eq!(records.iter().map(|r| r.unwrap().timestamp).collect::<Vec<_>>(), [77; 3]);
}
