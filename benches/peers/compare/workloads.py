"""What is measured, and at which sizes."""

from dataclasses import dataclass

JOBS = ("word-count", "payments", "pass-through")
FOREIGN_KEY = "foreign-key"
NEXMARK = ("q3", "q4", "q5", "q7", "q8", "q9", "q11", "q19", "q20")
# The queries that Semel also runs with `top_n` and `join_on`.
ON_TABLES = ("q19", "q20")
PARTITIONS = 4


@dataclass(frozen=True)
class Suite:
    """Workloads that read the same input, so that it is loaded once for them all."""

    name: str
    workloads: tuple[str, ...]
    records: int
    is_large: bool = False

    def part(self, workload: str) -> str:
        """The name of a workload at this size."""
        return f"{workload}-10m" if self.is_large else workload

    @property
    def parts(self) -> list[str]:
        return [self.part(workload) for workload in self.workloads]


def _alone(workload: str, records: int = 1_000_000) -> Suite:
    return Suite(workload, (workload,), records)


WORD_COUNT = _alone("word-count")
NEXMARK_SMALL = Suite("nexmark", NEXMARK, 1_000_000)
NEXMARK_LARGE = Suite("nexmark-10m", NEXMARK, 10_000_000, is_large=True)
SUITES = (
    WORD_COUNT,
    _alone("payments"),
    _alone("pass-through", 5_000_000),
    _alone(FOREIGN_KEY),
    NEXMARK_SMALL,
    NEXMARK_LARGE,
)
