"""The chart of docs/performance.md: for each workload, a bar for each system's best."""

from html import escape

from compare.peers import FLINK, STREAMS
from compare.report import rounded
from compare.results import BUILT_IN, ON_KAFKA, Results
from compare.workloads import JOBS, NEXMARK

COLOURS = {BUILT_IN: "#0b6bcb", ON_KAFKA: "#79b0ea", FLINK: "#8a8f98", STREAMS: "#8a8f98"}
FONT = 'font-family="sans-serif" font-size="12"'
WIDTH, MARGIN, BARS_FROM, LONGEST_BAR, ROW = 720, 16, 230, 390, 20


def _best(results: Results, workload: str) -> dict[str, float]:
    best: dict[str, float] = {}
    for system, samples in results.samples[workload].items():
        name = system if system.startswith(BUILT_IN) else system.partition(",")[0]
        if name in COLOURS and samples["rate"]:
            best[name] = max(best.get(name, 0), results.median(workload, system))
    return {name: best[name] for name in COLOURS if name in best}


def svg(results: Results) -> str:
    def text(x: float, y: float, words: str, style: str = "") -> str:
        return f'<text x="{x:.0f}" y="{y}"{style}>{escape(words)}</text>'

    bold, y = ' font-weight="bold"', MARGIN + 12
    shapes = [text(MARGIN, y, "Records a second, exactly once. Each workload has its own scale.")]
    for workload in (*JOBS, *NEXMARK):
        if not (best := _best(results, workload)):
            continue
        y += ROW // 2
        title = f"Nexmark {workload}" if workload in NEXMARK else workload
        shapes.append(text(MARGIN, y + ROW, title, bold))
        for name, rate in best.items():
            y += ROW
            length = LONGEST_BAR * rate / max(best.values())
            size = f'width="{length:.1f}" height="{ROW - 4}"'
            shapes += [
                text(BARS_FROM - 8, y, name, ' text-anchor="end"'),
                f'<rect x="{BARS_FROM}" y="{y - 12}" {size} fill="{COLOURS[name]}"/>',
                text(BARS_FROM + length + 6, y, rounded(rate)),
            ]
    size = f'width="{WIDTH}" height="{y + MARGIN}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} {FONT}>',
            f'<rect {size} fill="white"/>',
            *shapes,
            "</svg>\n",
        ]
    )
