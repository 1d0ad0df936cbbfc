"""Encodes and strictly decodes messages."""

import struct
from collections.abc import Mapping
from typing import Any

from harness.wire.schema import Field

NUMBERS = {"bool": "?", "int8": "b", "int16": "h", "uint16": "H", "int32": "i", "int64": "q"}


class Message(dict[str, Any]):
    """A decoded structure, whose fields are also attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"no field {name} in {self}") from None


class Reader:
    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0

    @property
    def remaining(self) -> int:
        return len(self._data) - self._position

    def take(self, count: int) -> bytes:
        if not 0 <= count <= self.remaining:
            raise ValueError(f"wanted {count} bytes, but {self.remaining} are left")
        self._position += count
        return self._data[self._position - count : self._position]

    def unpack(self, form: str) -> tuple[Any, ...]:
        return struct.unpack(f">{form}", self.take(struct.calcsize(f">{form}")))

    def varint(self) -> int:
        value = shift = 0
        while (byte := self.take(1)[0]) & 0x80:
            value, shift = value | (byte & 0x7F) << shift, shift + 7
        return value | byte << shift


def varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + varint(value >> 7)


def encode(field: Field, value: Any) -> bytes:
    """Fields that are left out get their default, and those that the version lacks are dropped."""
    if not field.is_array:
        return _encode_one(field, value)
    if value is None:
        return _length(field, -1)
    return _length(field, len(value)) + b"".join(_encode_one(field, item) for item in value)


def decode(field: Field, reader: Reader) -> Any:
    if not field.is_array:
        return _decode_one(field, reader)
    count = _read_length(field, reader)
    return None if count is None else [_decode_one(field, reader) for _ in range(count)]


def _encode_one(field: Field, value: Any) -> bytes:
    if field.type in NUMBERS:
        return struct.pack(f">{NUMBERS[field.type]}", value)
    if field.type == "uuid":
        return bytes(value)
    if field.type == "struct":
        return _encode_struct(field, value)
    form = "h" if field.type == "string" else "i"
    if value is None:
        return _length(field, -1, form)
    data: bytes = value.encode() if field.type == "string" else value
    return _length(field, len(data), form) + data


def _encode_struct(field: Field, values: Mapping[str, Any]) -> bytes:
    members = [member for member in field.fields if member.tag is None]
    parts = [encode(member, values.get(member.name, _default(member))) for member in members]
    return b"".join(parts) + (b"\0" if field.flexible else b"")


def _default(field: Field) -> Any:
    if field.default == "null" and field.nullable:
        return None
    if field.is_array:
        return []
    if field.type == "bool":
        return (field.default or "").lower() == "true"
    if field.type in NUMBERS:
        return int(field.default or "0", 0)
    return {"string": "", "uuid": bytes(16)}.get(field.type, b"")


def _length(field: Field, length: int, form: str = "i") -> bytes:
    return varint(length + 1) if field.flexible else struct.pack(f">{form}", length)


def _read_length(field: Field, reader: Reader, form: str = "i") -> int | None:
    length: int = reader.varint() - 1 if field.flexible else reader.unpack(form)[0]
    if length < 0 and not field.nullable:
        raise ValueError(f"{field.name} may not be null at this version")
    return None if length < 0 else length


def _decode_one(field: Field, reader: Reader) -> Any:
    if field.type in NUMBERS:
        return reader.unpack(NUMBERS[field.type])[0]
    if field.type == "uuid":
        return reader.take(16)
    if field.type == "struct":
        is_null = field.nullable and not field.is_array and reader.unpack("b")[0] < 0
        return None if is_null else _decode_struct(field, reader)
    length = _read_length(field, reader, "h" if field.type == "string" else "i")
    if length is None:
        return None
    return reader.take(length).decode() if field.type == "string" else reader.take(length)


def _decode_struct(field: Field, reader: Reader) -> Message:
    message = Message({m.name: decode(m, reader) for m in field.fields if m.tag is None})
    tagged = {member.tag: member for member in field.fields}
    for _ in range(reader.varint() if field.flexible else 0):
        member = tagged[reader.varint()]
        message[member.name] = decode(member, Reader(reader.take(reader.varint())))
    return message
