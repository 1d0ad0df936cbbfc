"""The samples that the parts take, and the names that they go by."""

import sys
from collections import defaultdict
from dataclasses import dataclass, field
from statistics import StatisticsError, median

BUILT_IN, ON_KAFKA = "Semel", "Semel on Kafka"
AT_LEAST_ONCE, ONE_THREAD, DISK = "Semel, at least once", "Semel, 1 thread", "raw disk"
WITH_TABLES = "Semel, on tables"
LATENCY, LATENCY_OF_TWO = "latency", "latency-of-two"


@dataclass
class Results:
    """Samples by part, system and quantity. Asking about what has not run is a StatisticsError."""

    samples: dict[str, dict[str, dict[str, list[float]]]] = field(
        default_factory=lambda: defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    )

    def add(self, part: str, system: str, **figures: float) -> None:
        shown = ", ".join(f"{name} {figure:,.2f}" for name, figure in figures.items())
        print(f"{part}, {system}: {shown}", file=sys.stderr)
        for name, figure in figures.items():
            self.samples[part][system][name].append(figure)

    def runs(self, part: str, system: str, quantity: str) -> list[float]:
        if not (figures := self.samples[part].get(system, {}).get(quantity)):
            raise StatisticsError(f"{system} has not run {part}")
        return figures

    def median(self, part: str, system: str, quantity: str = "rate") -> float:
        return median(self.runs(part, system, quantity))

    def setups(self, part: str, peer: str, quantity: str) -> list[list[float]]:
        """The runs of each of a peer's setups."""
        if not (systems := [system for system in self.samples[part] if system.startswith(peer)]):
            raise StatisticsError(f"{peer} has not run {part}")
        return [self.runs(part, system, quantity) for system in systems]

    def lead(self, part: str, peer: str, system: str = BUILT_IN) -> float:
        """The system's speed over that of the peer's best setup."""
        return self.median(part, system) / max(map(median, self.setups(part, peer, "rate")))

    def saving(self, part: str, peer: str, quantity: str, system: str = BUILT_IN) -> float:
        """The least that any of the peer's setups needs, over what the system does."""
        least = min(map(median, self.setups(part, peer, quantity)))
        return least / self.median(part, system, quantity)

    def p99_of_each_run(self, peer: str) -> list[tuple[float, float]]:
        """Semel's, and the least of the peer's setups."""
        theirs = map(min, zip(*self.setups(LATENCY, peer, "p99"), strict=True))
        return list(zip(self.runs(LATENCY, BUILT_IN, "p99"), theirs, strict=True))
