"""Message layouts, read from the descriptions in Apache Kafka's client jar."""

import json
import re
import zipfile
from dataclasses import dataclass
from functools import cache
from typing import Any

from harness import programs


@dataclass(frozen=True)
class Field:
    """One field of a message, at one version."""

    name: str
    type: str
    is_array: bool
    flexible: bool
    nullable: bool
    tag: int | None
    default: str | None
    fields: tuple["Field", ...]


@cache
def descriptions() -> dict[str, Any]:
    [path] = programs.KAFKA_JARS.glob("kafka-clients-*.jar")
    with zipfile.ZipFile(path) as jar:
        names = [name for name in jar.namelist() if re.fullmatch(r"common/message/.*\.json", name)]
        texts = [re.sub(r"(?m)^\s*//.*$", "", jar.read(name).decode()) for name in names]
    return {message["name"]: message for message in map(json.loads, texts)}


@cache
def api_keys() -> dict[str, int]:
    requests = [message for message in descriptions().values() if message["type"] == "request"]
    return {message["name"].removesuffix("Request"): message["apiKey"] for message in requests}


@cache
def layout(message: str, version: int) -> Field:
    """A whole message as one field. Names are in snake case."""
    description = descriptions()[message]
    shared = {struct["name"]: struct["fields"] for struct in description.get("commonStructs", [])}

    def includes(versions: str) -> bool:
        if versions == "none":
            return False
        first, _, last = versions.rstrip("+").partition("-")
        return int(first) <= version and (versions.endswith("+") or version <= int(last or first))

    def field(spec: Any) -> Field:
        element = spec["type"].removeprefix("[]")
        inner = spec.get("fields", shared.get(element, []))
        return Field(
            name=re.sub(r"(?<!^)(?=[A-Z])", "_", spec["name"]).lower(),
            type="struct" if inner else element,
            is_array=spec["type"].startswith("[]"),
            flexible=includes(spec.get("flexibleVersions", description["flexibleVersions"])),
            nullable=includes(spec.get("nullableVersions", "none")),
            tag=int(spec["tag"]) if includes(spec.get("taggedVersions", "none")) else None,
            default=str(spec["default"]) if "default" in spec else None,
            fields=tuple(field(member) for member in inner if includes(member["versions"])),
        )

    return field(description)
