"""What the command line asks for."""

import re
from dataclasses import dataclass

from compare import inputs
from compare.inputs import Work
from compare.peers import Setup
from compare.workloads import NEXMARK_SMALL, PARTITIONS, WORD_COUNT, Suite


@dataclass(frozen=True)
class Plan:
    rounds: int
    latency_runs: int
    systems: re.Pattern[str]
    skip: re.Pattern[str] | None
    best: bool
    warm_up: bool
    divide: int

    def includes(self, system: str) -> bool:
        return bool(self.systems.search(system)) and not (self.skip and self.skip.search(system))

    def includes_setup(self, setup: Setup, workload: str) -> bool:
        fitting = setup.best_at if self.best else setup.workloads
        return workload in fitting and self.includes(setup.system)

    def works(self, suite: Suite) -> list[Work]:
        return inputs.prepare(suite.workloads, self._size(suite.records))

    def warm_ups(self, suite: Suite) -> list[Work]:
        """The large input starts with the small one, which is enough to warm a JVM."""
        records = NEXMARK_SMALL.records if suite.is_large else suite.records
        return inputs.prepare(suite.workloads, self._size(records))

    def growth(self) -> dict[str, tuple[Work, int]]:
        """Word count with ten times the records, keys or partitions, each with its partitions."""

        def work(records: int, *flags: str) -> Work:
            return inputs.prepare(WORD_COUNT.workloads, records, *flags)[0]

        usual = work(self._size(WORD_COUNT.records))
        return {
            "usual": (usual, PARTITIONS),
            "records": (work(10 * usual.records), PARTITIONS),
            "keys": (work(usual.records, "--vocabulary=500000"), PARTITIONS),
            "partitions": (usual, 10 * PARTITIONS),
        }

    def _size(self, records: int) -> int:
        """The same number in each partition, so that one offset ends a warm-up in all."""
        return max(1, records // self.divide // PARTITIONS) * PARTITIONS
