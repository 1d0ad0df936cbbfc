"""Version 2 record batches."""

import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass
from gzip import compress

from crc32c import crc32c

from harness.wire.codec import Reader, varint

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
TRANSACTIONAL = 0x10
CONTROL = 0x20

_CHECKED_HEADER = "hiqqqhii"


@dataclass(frozen=True)
class Record:
    offset: int
    key: bytes | None
    value: bytes | None


@dataclass(frozen=True)
class Batch:
    """A batch as it was fetched."""

    offset: int
    last_offset: int
    count: int
    attributes: int
    producer_id: int
    epoch: int
    body: bytes

    @property
    def codec(self) -> str:
        return CODECS[self.attributes & 7]

    @property
    def is_marker(self) -> bool:
        return bool(self.attributes & CONTROL)

    def records(self) -> list[Record]:
        """The batch must not be compressed."""
        assert self.codec == "none"
        reader, records = Reader(self.body), []
        for _ in range(self.count):
            record = Reader(reader.take(reader.varint() >> 1))
            _attributes, _time, delta = record.take(1), record.varint(), record.varint() >> 1
            records.append(Record(self.offset + delta, _take_sized(record), _take_sized(record)))
        return records

    def values(self) -> list[str]:
        """The records' values, or a marker's verdict."""
        if self.is_marker:
            return [("ABORT", "COMMIT")[(it.key or b"")[3]] for it in self.records()]
        return [(it.value or b"").decode() for it in self.records()]


def build(
    values: Sequence[str | None],
    *,
    producer_id: int = -1,
    epoch: int = -1,
    sequence: int = -1,
    attributes: int = 0,
    key: bytes | None = None,
    keys: Sequence[bytes] = (),
    time_ms: int | None = None,
    claimed_count: int | None = None,
    gzip: bool = False,
) -> bytes:
    """A batch whose records are a millisecond apart. Only `gzip` really compresses it."""
    first_ms = time.time_ns() // 1_000_000 if time_ms is None else time_ms
    records = b""
    for index, value in enumerate(values):
        fields = [keys[index] if keys else key, None if value is None else value.encode()]
        records += _sized(b"\0" + varint(index << 1) * 2 + b"".join(map(_sized, fields)) + b"\0")
    if gzip:
        records, attributes = compress(records), attributes | CODECS.index("gzip")
    count = len(values) if claimed_count is None else claimed_count
    header = (attributes, count - 1, first_ms, first_ms + len(values) - 1)
    checked = struct.pack(f">{_CHECKED_HEADER}", *header, producer_id, epoch, sequence, count)
    body = struct.pack(">ibI", -1, 2, crc32c(checked + records)) + checked + records
    return struct.pack(">qi", 0, len(body)) + body


def damaged(batch: bytes) -> bytes:
    """The batch with one bit of its last value changed."""
    return batch[:-2] + bytes([batch[-2] ^ 1]) + batch[-1:]


def parse(data: bytes) -> list[Batch]:
    """The whole batches of a fetch, which may end part-way through one. Checks their checksums."""
    reader, batches = Reader(data), []
    while reader.remaining >= 12:
        offset, length = reader.unpack("qi")
        if length > reader.remaining:
            break
        _leader_epoch, magic, checksum = reader.unpack("ibI")
        checked = reader.take(length - 9)
        if (magic, checksum) != (2, crc32c(checked)):
            raise ValueError(f"the batch at offset {offset} is damaged")
        rest = Reader(checked)
        attributes, delta, _, _, producer_id, epoch, _, count = rest.unpack(_CHECKED_HEADER)
        body = rest.take(rest.remaining)
        batches.append(Batch(offset, offset + delta, count, attributes, producer_id, epoch, body))
    return batches


def _sized(data: bytes | None) -> bytes:
    return b"\1" if data is None else varint(len(data) << 1) + data


def _take_sized(reader: Reader) -> bytes | None:
    size = reader.varint()
    return None if size == 1 else reader.take(size >> 1)
