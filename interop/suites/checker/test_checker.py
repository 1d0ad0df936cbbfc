"""The checker must find each fault that the other suites rely on it to find."""

import pytest

from harness.checker import KEYS, Fault, Ledger, ownership


@pytest.mark.parametrize(
    ("spoil", "faults"),
    [
        (lambda lines: lines, []),
        (lambda lines: [f"{line} commit" for line in lines], []),
        (lambda lines: [lines[1], lines[0], *lines[2:]], []),
        (lambda lines: lines[:-1], [Fault.LOST]),
        (lambda lines: [*lines, lines[3]], [Fault.REPEATED]),
        (lambda lines: [*lines[1:], lines[0]], [Fault.REORDERED]),
        (lambda lines: [f"{lines[0]} abort", *lines], [Fault.ABORTED]),
        (lambda lines: [f"{lines[0]}!", *lines[1:]], [Fault.UNKNOWN, Fault.LOST]),
    ],
)
def test_an_audit_names_the_fault(spoil, faults):
    ledger = Ledger()
    lines = [f"record {line}" for line in ledger.issue(2 * KEYS).splitlines()]
    assert [finding.fault for finding in ledger.audit(spoil(lines))] == faults


def test_a_partition_has_one_owner_at_a_time():
    handed_over = ["assigned a 0 1", "revoked a 1", "assigned b 1"]
    assert ownership(handed_over) == {"a": {0}, "b": {1}}
    with pytest.raises(AssertionError, match="a held partition 0"):
        ownership([*handed_over, "assigned b 0"])
