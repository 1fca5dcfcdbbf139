"""Draws the ratios in a report of `compare.py --json`, and prints them as a Markdown table.

python benchmarks/chart.py report.json docs/performance.svg
"""

import argparse
import json
import math
import statistics
from html import escape
from pathlib import Path

METRICS = ("run", "edit_run", "cold", "warm", "edit", "rss", "lower")
PANELS = {"run": "Run", "cold": "First compile", "edit": "Compile after an edit"}
TICKS = (0.5, 1, 2, 4, 8, 16, 32)
LABEL_WIDTH, PANEL_WIDTH, GAP, ROW_HEIGHT, TOP = 150, 210, 30, 20, 50

Ratios = dict[str, dict[str, float]]


def ratios_of(report: dict) -> Ratios:
    ratios = {}
    for name, result in report["workloads"].items():
        if result["problem"]:
            raise SystemExit(f"{name} has no figures: {result['problem']}")
        theirs, ours = (result["rounds"][side] for side in ("baseline", "platform"))
        ratios[name] = {
            metric: statistics.median(x[metric] for x in theirs)
            / statistics.median(x[metric] for x in ours)
            for metric in METRICS
        }
    return ratios | {"geometric mean": report["geometric_means"]}


def table(ratios: Ratios) -> str:
    rows = [["Workload", *(f"`{metric}`" for metric in METRICS)], ["---", *["---:"] * len(METRICS)]]
    rows += [[name, *(f"{row[m]:.2f}" for m in METRICS)] for name, row in ratios.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def panel(ratios: Ratios, metric: str, left: int) -> list[str]:
    def position(ratio: float) -> float:
        share = math.log(ratio / TICKS[0]) / math.log(TICKS[-1] / TICKS[0])
        return round(left + PANEL_WIDTH * min(max(share, 0), 1), 1)

    bottom = TOP + ROW_HEIGHT * len(ratios)
    shapes = [f'<text x="{position(1)}" y="{TOP - 10}" font-weight="bold">{PANELS[metric]}</text>']
    for tick in TICKS:
        x, colour = position(tick), "#555" if tick == 1 else "#e4e4e4"
        shapes.append(f'<path d="M{x} {TOP}V{bottom}" stroke="{colour}"/>')
        shapes.append(f'<text x="{x}" y="{bottom + 15}" text-anchor="middle">{tick}</text>')
    for number, row in enumerate(ratios.values()):
        start, end = sorted([position(1), position(row[metric])])
        y, colour = TOP + ROW_HEIGHT * number + 3, "#d9541e" if row[metric] >= 1 else "#777"
        size = f'width="{end - start:.1f}" height="{ROW_HEIGHT - 6}"'
        shapes.append(f'<rect x="{start}" y="{y}" {size} fill="{colour}"/>')
        shapes.append(f'<text x="{end + 4}" y="{y + 11}">{row[metric]:.1f}</text>')
    return shapes


def chart(ratios: Ratios) -> str:
    width = LABEL_WIDTH + len(PANELS) * (PANEL_WIDTH + GAP) + 10
    height = TOP + ROW_HEIGHT * len(ratios) + 25
    shapes = [
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="10" y="18">Times faster than XLA:CPU, on a logarithmic scale</text>',
    ]
    for number, name in enumerate(ratios):
        shapes.append(f'<text x="10" y="{TOP + ROW_HEIGHT * number + 14}">{escape(name)}</text>')
    for number, metric in enumerate(PANELS):
        shapes += panel(ratios, metric, LABEL_WIDTH + number * (PANEL_WIDTH + GAP))
    header = f'viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {header}>', *shapes, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("report", type=Path)
    parser.add_argument("chart", type=Path, nargs="?")
    options = parser.parse_args()
    ratios = ratios_of(json.loads(options.report.read_text()))
    if options.chart:
        options.chart.write_text(chart(ratios))
    print(table(ratios))


if __name__ == "__main__":
    main()
