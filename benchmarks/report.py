"""Print the tables of docs/performance.md from a file that `measure.py --json` saved, and draw its chart.

python report.py figures.json docs/performance.svg
"""

from __future__ import annotations

import json
import math
import statistics
import sys
from pathlib import Path
from typing import Any

Runs = dict[str, dict[str, Any]]
SUBJECT = "fandhe.jit"
PEERS = ("jax.jit", "torch")


def speedup(runs: Runs) -> float:
    return min(runs[peer]["steady"] for peer in PEERS) / runs[SUBJECT]["steady"]


def cell(run: dict[str, Any], key: str, scale: float) -> str:
    if key not in run:
        return "fails" if "over" not in run.get("error", "") else run["error"]
    value = run[key] * scale
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in (header, ["---", *["--:"] * (len(header) - 1)], *rows):
        print("|", " | ".join(row), "|")
    print()


def print_times(figures: dict[str, Runs]) -> None:
    libraries = list(next(iter(figures.values())))
    rows = [
        [name, *(cell(runs[each], "steady", 1e3) for each in libraries), f"{speedup(runs):.2f}"]
        for name, runs in figures.items()
    ]
    mean = statistics.geometric_mean(map(speedup, figures.values()))
    print_table(
        ["Workload", *libraries, "Speed-up"],
        [*rows, ["geometric mean", *[""] * len(libraries), f"{mean:.2f}"]],
    )


def print_costs(figures: dict[str, Runs]) -> None:
    seconds = [(SUBJECT, "first"), (SUBJECT, "warm"), ("jax.jit", "first")]
    rows = [
        [
            name,
            *(f"{runs[library][key]:.2f}" for library, key in seconds),
            *(f"{runs[library]['memory'] / 2**20:.0f}" for library in (SUBJECT, *PEERS)),
        ]
        for name, runs in figures.items()
    ]
    means = [
        statistics.geometric_mean(runs[library][key] for runs in figures.values()) for library, key in seconds
    ]
    header = [
        "Workload",
        "Empty cache, s",
        "Warm cache, s",
        "jax.jit, s",
        "MiB",
        "jax.jit, MiB",
        "torch, MiB",
    ]
    print_table(header, [*rows, ["geometric mean", *(f"{mean:.3f}" for mean in means), "", "", ""]])


def chart(figures: dict[str, Runs]) -> str:
    """Bars from 1 on a logarithmic axis, so that a loss would point left."""
    ratios = sorted(((speedup(runs), name) for name, runs in figures.items()), reverse=True)
    per_decade, top, row = 210, 44, 22
    labels = 160
    origin = labels + 30 - min(0, round(per_decade * math.log10(ratios[-1][0])))
    bottom = top + row * len(ratios)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{origin + 510}" height="{bottom + 30}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        '<text x="12" y="24" font-weight="bold">'
        "Speed-up of fandhe.jit over the faster of jax.jit and PyTorch</text>",
    ]
    for tick in (1, 3, 10, 30, 100):
        x = round(origin + per_decade * math.log10(tick))
        parts.append(f'<path d="M{x} {top - 4}V{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{x}" y="{bottom + 18}" text-anchor="middle">{tick}x</text>')
    for i, (ratio, name) in enumerate(ratios):
        y, length = top + row * i, round(per_decade * math.log10(ratio))
        parts.append(f'<text x="{labels}" y="{y + 13}" text-anchor="end">{name}</text>')
        parts.append(f'<path d="M{origin} {y + 9}h{length}" stroke="#2a6f97" stroke-width="15"/>')
        parts.append(f'<text x="{origin + max(length, 0) + 6}" y="{y + 13}">{ratio:.2f}</text>')
    return "\n".join([*parts, "</svg>", ""])


def main() -> None:
    figures = json.loads(Path(sys.argv[1]).read_text())
    print_times(figures)
    print_costs(figures)
    if len(sys.argv) > 2:
        Path(sys.argv[2]).write_text(chart(figures))


if __name__ == "__main__":
    main()
