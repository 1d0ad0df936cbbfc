"""The tables of docs/performance.md."""

from collections.abc import Iterator
from contextlib import suppress
from statistics import StatisticsError

from compare.peers import DIFFERENTIAL, FLINK, STREAMS
from compare.results import LATENCY, LATENCY_OF_TWO, Results
from compare.targets import targets
from compare.workloads import NEXMARK, NEXMARK_LARGE, NEXMARK_SMALL, SUITES


def target_table(results: Results) -> Iterator[str]:
    """Leaves out the targets whose parts were not run."""
    yield "| measure | ratio | target | |\n| --- | ---: | --- | --- |"
    for target in targets(results):
        try:
            ratio = target.ratio()
        except StatisticsError:
            continue
        bound = f"at least {target.least}" if target.least else f"at most {target.most}"
        verdict = "met" if target.least <= ratio <= target.most else "**missed**"
        yield f"| {target.measure} | {rounded(ratio)} | {bound} | {verdict} |"


def query_table(results: Results) -> Iterator[str]:
    """Semel's speed over each peer's, at each size."""

    def cell(part: str, peer: str) -> str:
        with suppress(StatisticsError):
            return rounded(results.lead(part, peer))
        return ""

    columns = [
        (it, peer) for peer in (FLINK, DIFFERENTIAL) for it in (NEXMARK_SMALL, NEXMARK_LARGE)
    ]
    titles = [f"over {peer}, {suite.records // 10**6} million" for suite, peer in columns]
    yield f"| query | {' | '.join(titles)} |\n| --- |" + " ---: |" * len(columns)
    for query in NEXMARK:
        if any(cells := [cell(suite.part(query), peer) for suite, peer in columns]):
            yield f"| {query} | {' | '.join(cells)} |"


def latency_table(results: Results) -> Iterator[str]:
    yield "| latency run | Semel's p99 ms | Kafka Streams' | ratio |\n|" + " ---: |" * 4
    with suppress(StatisticsError):
        for run, (ours, theirs) in enumerate(results.p99_of_each_run(STREAMS), 1):
            yield f"| {run} | {rounded(ours)} | {rounded(theirs)} | {rounded(theirs / ours)} |"


def figure_table(results: Results, parts: list[str], columns: dict[str, str]) -> Iterator[str]:
    titles = " | ".join(columns.values())
    yield f"| work | system | {titles} |\n| --- | --- |" + " ---: |" * len(columns)
    for part in parts:
        for system, samples in results.samples[part].items():
            cells = [
                rounded(results.median(part, system, name)) if samples.get(name) else ""
                for name in columns
            ]
            if any(cells):
                yield f"| {part} | {system} | {' | '.join(cells)} |"


def tables(results: Results) -> str:
    """Leaves out those that have only their heading."""
    speed = {"rate": "records/s", "cpu": "CPU s", "mib": "peak MiB"}
    all_tables = [
        target_table(results),
        query_table(results),
        latency_table(results),
        figure_table(results, [*(part for it in SUITES for part in it.parts), "growth"], speed),
        figure_table(results, [LATENCY, LATENCY_OF_TWO], {"p50": "median ms", "p99": "p99 ms"}),
        figure_table(results, ["transactions"], {"rate": "a second"}),
    ]
    return "\n\n".join("\n".join(table) for table in map(list, all_tables) if len(table) > 1)


def rounded(figure: float) -> str:
    """To three digits."""
    short = float(f"{figure:.3g}")
    return f"{short:,.0f}" if short >= 100 else f"{short:g}"
