"""Each workload's input as a file, with the digest of its right output."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

CACHE = Path(__file__).resolve().parent.parent / ".cache"
LONGEST_RUN_SECONDS = 900


@dataclass(frozen=True)
class Work:
    workload: str
    records: int
    file: Path
    digest: str


def contender_command(*arguments: object) -> list[str]:
    return [os.environ["SEMEL_CONTENDER"], *map(str, arguments)]


def contender(*arguments: object, timeout: float | None = LONGEST_RUN_SECONDS) -> str:
    command = contender_command(*arguments)
    return subprocess.check_output(command, text=True, timeout=timeout).strip()


def prepare(workloads: Sequence[str], records: int, *flags: str) -> list[Work]:
    """For workloads that share their input. Only the first call for a size takes long."""
    arguments = [*workloads, f"--records={records}", f"--cache={CACHE / 'inputs'}", *flags]
    file, *digests = contender("prepare", *arguments, timeout=None).splitlines()
    return [
        Work(workload, records, Path(file), digest)
        for workload, digest in zip(workloads, digests, strict=True)
    ]
