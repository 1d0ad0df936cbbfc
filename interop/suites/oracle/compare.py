"""What it means for two results of a topology to agree."""

from typing import Any

from harness.oracle.cases import Case
from harness.oracle.inputs import behind
from harness.oracle.results import Results, Windows

AGGREGATES = ["count", "sum", "reduce", "fold"]
STREAMS = {
    "stream-stream": ["inner", "left", "outer"],
    "stream-table": ["inner", "left"],
    "stream-derived": ["joined", "filtered", "summed"],
    "stream-global": ["inner", "left"],
    "stream-versioned": ["inner", "left"],
}
TABLES = {
    "table-table": ["inner", "left", "outer"],
    "foreign-key": ["inner", "left"],
    "aggregates": AGGREGATES,
    "tables": ["read", "filtered", "converted"],
    "regrouped": ["count", "sum", "fold"],
}


def outcome(case: Case, results: Results) -> dict[str, Any]:
    """Each output of the topology, without what depends on timing."""
    if case.topology in STREAMS:
        return {label: results.bag(label) for label in STREAMS[case.topology]}
    if case.topology in TABLES:
        tables = {label: results.table(label) for label in TABLES[case.topology]}
        is_running = case.topology == "aggregates"
        return tables | ({"running": results.history("running")} if is_running else {})
    if case.topology == "chain":
        return {"hours": results.final_windows("hours")}

    windows, merging = {}, case.topology == "sessions"
    for name in AGGREGATES:
        windows[f"final-{name}"] = results.final_windows(f"final-{name}")
        windows[f"updates-{name}"] = results.last_updates(f"updates-{name}", merging=merging)
    has_late_records = any(behind(records, case.grace_ms) for records in case.inputs.values())
    if case.topology == "sliding" or (merging and has_late_records):
        # The order of a fold differs, which has tests of its own.
        windows |= {label: _sorted(windows[label]) for label in ("final-fold", "updates-fold")}
    return windows


def assert_agree(case: Case, ours: Results, theirs: Results) -> None:
    found = outcome(case, ours)
    for label, expected in outcome(case, theirs).items():
        assert expected, f"{label} is empty"
        assert found[label] == expected, label


def _sorted(windows: Windows) -> Windows:
    return {window: tuple(sorted(values)) for window, values in windows.items()}
