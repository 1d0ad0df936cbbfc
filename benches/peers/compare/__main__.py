"""Prints the tables of docs/performance.md. It fails if any system's output is wrong."""

import argparse
import json
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

from harness.processes import Sandbox

from compare import chart, report
from compare.parts import LATENCY, LATENCY_OF_TWO, Comparison, Results
from compare.peers import FOREIGN_KEY, JOBS, NEXMARK
from compare.rig import CACHE, Rig

PARTS = (*JOBS, FOREIGN_KEY, *NEXMARK, LATENCY, LATENCY_OF_TWO, "transactions", "growth")


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/peers/run", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"some of: {', '.join(PARTS)}")
    parser.add_argument("--rounds", type=int, default=3, help="measured runs, after the warm-up")
    parser.add_argument(
        "--systems", type=re.compile, default="", metavar="REGEX", help="only those that match"
    )
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("it takes at least one round")
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part named {min(unknown)}")

    results = Results()
    # Not the system's temporary directory, which may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=CACHE) as directory, Sandbox(Path(directory)) as sandbox:
        comparison = Comparison(
            Rig(sandbox), results, options.rounds, lambda it: bool(options.systems.search(it))
        )
        others: dict[str, Callable[[], None]] = {
            LATENCY: comparison.latency,
            LATENCY_OF_TWO: lambda: comparison.latency(LATENCY_OF_TWO),
            "transactions": comparison.transactions,
            "growth": comparison.growth,
        }
        for part in options.parts or PARTS:
            if part in others:
                others[part]()
            else:
                comparison.throughput(part)
            (CACHE / "samples.json").write_text(json.dumps(results.samples))
    (CACHE / "comparison.svg").write_text(chart.svg(results))
    print(f"{report.tables(results)}\n\nThe chart and all samples are in {CACHE}.")


main()
