"""The inputs and settings that each topology has unless a test says otherwise."""

from harness.oracle.cases import Case
from harness.oracle.inputs import Traffic

GRACE_MS = 30
WINDOWS = ["tumbling", "hopping", "sliding", "sessions"]

SETTINGS = {
    "tumbling": {"size_ms": 100},
    "hopping": {"size_ms": 100, "hop_ms": 30},
    "sliding": {"size_ms": 60},
    "sessions": {"size_ms": 24},
    "stream-stream": {"before_ms": 32, "after_ms": 48},
}
SIDES = ["left", "right", "third", "fourth"]
INPUT_COUNTS = {
    "stream-stream": 2,
    "stream-table": 2,
    "stream-derived": 4,
    "stream-global": 2,
    "stream-versioned": 2,
    "table-table": 2,
    "foreign-key": 2,
    "tables": 2,
}


def case_of(
    topology: str, name: str, traffic: Traffic, *, seed: int, others: Traffic | None = None
) -> Case:
    """`others` is for the inputs after the first. With a `step_ms`, no two inputs share a time."""
    inputs = {}
    for number, side in enumerate(SIDES[: INPUT_COUNTS.get(topology, 1)]):
        its = others if others and number else traffic
        inputs[side] = its.records(seed, number, offset_ms=number % its.step_ms)
    settings = SETTINGS.get(topology, {})
    return Case(f"{topology}-{name}", topology, inputs, traffic.partitions, GRACE_MS, **settings)
