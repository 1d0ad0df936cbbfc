"""Makes numbered records, and judges what comes out. It knows nothing of brokers or clients."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

KEYS = 32
# Enough repetition that every codec shrinks even a batch of one record.
PADDING = "x" * 200


class Fault(Enum):
    LOST = "lost"
    REPEATED = "repeated"
    REORDERED = "reordered"
    ABORTED = "read from an aborted transaction"
    UNKNOWN = "never sent"


@dataclass(frozen=True)
class Finding:
    fault: Fault
    record: str


class Ledger:
    """Remembers what was sent. Each key's records are numbered from 0."""

    def __init__(self) -> None:
        self._sent: dict[str, tuple[str, int]] = {}

    def __len__(self) -> int:
        return len(self._sent)

    def issue(self, count: int) -> str:
        """New records, as lines for a producer."""
        lines = []
        for _ in range(count):
            number, index = divmod(len(self._sent), KEYS)
            key = f"key-{index}"
            lines.append(f"{key} {number}:{PADDING}")
            self._sent[lines[-1]] = (key, number)
        return "".join(f"{line}\n" for line in lines)

    def audit(self, output: Iterable[str]) -> list[Finding]:
        """Judges the `record` lines of a worker's output, in the order that they were read."""
        findings = []
        seen: set[str] = set()
        newest: Counter[str] = Counter()
        for line in records_in(output):
            record = line.removesuffix(" commit")
            if line.endswith(" abort"):
                findings.append(_finding(Fault.ABORTED, record))
            elif record not in self._sent:
                findings.append(_finding(Fault.UNKNOWN, record))
            elif record in seen:
                findings.append(_finding(Fault.REPEATED, record))
            else:
                seen.add(record)
                key, number = self._sent[record]
                if number < newest[key]:
                    findings.append(_finding(Fault.REORDERED, record))
                newest[key] = max(newest[key], number)
        lost = [_finding(Fault.LOST, record) for record in self._sent if record not in seen]
        return findings + lost


def records_in(output: Iterable[str]) -> list[str]:
    return [line.removeprefix("record ") for line in output if line.startswith("record ")]


def ownership(output: Iterable[str]) -> dict[str, set[int]]:
    """Which partitions each member holds after these events. No two may ever hold the same."""
    owners: dict[int, str] = {}
    for line in output:
        if line.startswith(("assigned ", "revoked ")):
            event, member, *numbers = line.split()
            for partition in map(int, numbers):
                owner = owners.pop(partition, member)
                if owner != member:
                    raise AssertionError(f"{owner} held partition {partition} at: {line}")
                if event == "assigned":
                    owners[partition] = member
    held: dict[str, set[int]] = {}
    for partition, member in owners.items():
        held.setdefault(member, set()).add(partition)
    return held


def _finding(fault: Fault, record: str) -> Finding:
    return Finding(fault, record.replace(f":{PADDING}", ""))
