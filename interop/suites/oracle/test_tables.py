"""Tables, their joins, and aggregates without a window."""

import pytest

from harness.oracle.cases import Case
from harness.oracle.inputs import Traffic, behind
from harness.oracle.results import Results

from .compare import TABLES, assert_agree
from .shapes import case_of

CHANGES = Traffic(count=600, keys=60, delay_ms=200, null_values=0.25)


@pytest.mark.parametrize(
    "case",
    [case_of(it, "deletes", CHANGES, seed=10) for it in ("tables", "table-table", "foreign-key")],
)
def test_tables_end_with_the_same_rows(case: Case, ours: Results, theirs: Results) -> None:
    for changes in case.inputs.values():
        assert behind(changes)
        assert None in {it.key: it.value for it in changes}.values()
    assert_agree(case, ours, theirs)


@pytest.mark.parametrize(
    "case", [case_of("aggregates", "disorder", Traffic(delay_ms=200), seed=11)]
)
def test_aggregates(case: Case, ours: Results, theirs: Results) -> None:
    assert behind(case.inputs["left"])
    assert_agree(case, ours, theirs)


@pytest.mark.parametrize("case", [case_of("regrouped", "deletes", CHANGES, seed=12)])
def test_a_group_without_rows_is_deleted_and_not_left_at_zero(
    case: Case, ours: Results, theirs: Results
) -> None:
    emptied = {group: 0 for group, count in theirs.table("count").items() if count == 0}
    assert emptied
    for label in TABLES["regrouped"]:
        rows = ours.table(label)
        assert len(rows) > 10 and not rows.keys() & emptied.keys()
        assert rows | emptied == theirs.table(label), label
