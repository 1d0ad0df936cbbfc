"""Version 2 record batches."""

import struct
import time
from collections.abc import Sequence
from dataclasses import dataclass

from crc32c import crc32c

from harness.wire.codec import Reader, varint

CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
TRANSACTIONAL = 0x10
CONTROL = 0x20

_CHECKED_HEADER = "hiqqqhii"


@dataclass(frozen=True)
class Batch:
    """A batch as it was fetched."""

    offset: int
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

    def values(self) -> list[str]:
        """The records' values, or a marker's verdict. The batch must not be compressed."""
        assert self.codec == "none"
        reader, values = Reader(self.body), []
        for _ in range(self.count):
            record = Reader(reader.take(reader.varint() >> 1))
            _attributes, _time, _offset = record.take(1), record.varint(), record.varint()
            key, value = record.take(record.varint() >> 1), record.take(record.varint() >> 1)
            values.append(("ABORT", "COMMIT")[key[3]] if self.is_marker else value.decode())
        return values


def build(
    values: Sequence[str],
    *,
    producer_id: int = -1,
    epoch: int = -1,
    sequence: int = -1,
    attributes: int = 0,
    key: bytes | None = None,
    time_ms: int | None = None,
    claimed_count: int | None = None,
) -> bytes:
    """An uncompressed batch, whose records are a millisecond apart."""
    first_ms = time.time_ns() // 1_000_000 if time_ms is None else time_ms
    records = b"".join(
        _sized(b"\0" + varint(index << 1) * 2 + _sized(key) + _sized(value.encode()) + b"\0")
        for index, value in enumerate(values)
    )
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
        attributes, _, _, _, producer_id, epoch, _, count = rest.unpack(_CHECKED_HEADER)
        body = rest.take(rest.remaining)
        batches.append(Batch(offset, count, attributes, producer_id, epoch, body))
    return batches


def _sized(data: bytes | None) -> bytes:
    return b"\1" if data is None else varint(len(data) << 1) + data
