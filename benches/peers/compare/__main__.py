"""Prints the tables of docs/performance.md. It fails if any system's output is wrong."""

import argparse
import json
import re
import tempfile
from collections.abc import Callable
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

from harness.processes import Sandbox

from compare import chart, report
from compare.inputs import CACHE
from compare.parts import Comparison
from compare.plan import Plan
from compare.results import LATENCY, LATENCY_OF_TWO, Results
from compare.rig import Rig
from compare.workloads import SUITES, Suite

OTHER_PARTS = (LATENCY, LATENCY_OF_TWO, "transactions", "growth")
PARTS = (*(suite.name for suite in SUITES), *OTHER_PARTS)


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return number


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="benches/peers/run", description=__doc__)
    add = parser.add_argument
    parts = f"some of: {', '.join(PARTS)}; or single queries, such as q5 and q5-10m"
    add("parts", nargs="*", default=PARTS, metavar="PART", help=parts)
    add("--rounds", type=positive, default=3, metavar="N", help="measured runs, after the warm-up")
    add("--latency-runs", type=positive, default=5, metavar="N", help="the same for latency")
    add("--systems", type=re.compile, default="", metavar="REGEX", help="only those that match")
    add("--skip", type=re.compile, metavar="REGEX", help="leave out the systems that match")
    add("--best", action="store_true", help="only each peer's best setup for each part")
    add("--no-warm-up", dest="warm_up", action="store_false", help="none before a throughput run")
    add("--divide", type=positive, default=1, metavar="N", help="shrink all inputs, for a trial")
    add("--prepare", action="store_true", help="only cache the inputs and their digests")
    options = parser.parse_args()
    known = {*PARTS, *(part for suite in SUITES for part in suite.parts)}
    if unknown := set(options.parts) - known:
        parser.error(f"there is no part named {min(unknown)}")
    return options


def chosen_suites(parts: list[str]) -> list[Suite]:
    """Each with only the workloads that the parts name."""

    def chosen(suite: Suite) -> tuple[str, ...]:
        return tuple(it for it in suite.workloads if suite.name in parts or suite.part(it) in parts)

    return [replace(suite, workloads=chosen(suite)) for suite in SUITES if chosen(suite)]


def measure(plan: Plan, parts: list[str], results: Results) -> None:
    # Not the system's temporary directory, which may be in memory, where a sync costs nothing.
    with tempfile.TemporaryDirectory(dir=CACHE) as directory, Sandbox(Path(directory)) as sandbox:
        comparison = Comparison(Rig(sandbox), results, plan)
        others: dict[str, Callable[[], None]] = {
            LATENCY: comparison.latency,
            LATENCY_OF_TWO: partial(comparison.latency, LATENCY_OF_TWO),
            "transactions": comparison.transactions,
            "growth": comparison.growth,
        }
        # The large inputs come last, since the disk and the JVM of Kafka are busy long after them.
        suites = chosen_suites(parts)
        for suite in suites:
            if not suite.is_large:
                comparison.throughput(suite)
        for part in OTHER_PARTS:
            if part in parts:
                others[part]()
        for suite in suites:
            if suite.is_large:
                comparison.throughput(suite)


def main() -> None:
    options = arguments()
    plan = Plan(**{field.name: getattr(options, field.name) for field in fields(Plan)})
    for suite in chosen_suites(options.parts):
        plan.works(suite)
        plan.warm_ups(suite)
    if "growth" in options.parts:
        plan.growth()
    if options.prepare:
        return

    results = Results()
    try:
        measure(plan, options.parts, results)
    finally:
        # What was measured before a failure has passed its checks.
        (CACHE / "samples.json").write_text(json.dumps(results.samples))
        (CACHE / "comparison.svg").write_text(chart.svg(results))
        if plan.divide > 1:
            print(f"This is a trial: each input has 1/{plan.divide} of its size.\n")
        print(f"{report.tables(results)}\n\nThe chart and all samples are in {CACHE}.")


main()
