"""The table and the chart of copies.py."""

import warnings
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from copies import SIZES, Case, all_ratios
from harness import Row, instruction_sets

PEERS = ("NumPy", "torch", "JAX")
Sizes = list[dict[str, float]]


def best_peer(times: dict[str, float]) -> float:
    return min(times[peer] for peer in PEERS if peer in times)


def holds(case: Case, size: str, times: dict[str, float], run: str) -> bool:
    ours = times["ndbridge"]
    if run == "two threads":
        return ours <= 1.1 * best_peer(times)
    leads = [(best_peer(times), case.lead)]
    limit = case.limit
    if case.target == "float8_e4m3fn":
        leads += [(times["torch"], 1.5), (times["NumPy"], 15)]
    if case.layout in ("square", "odd") and size == "4 MiB":
        leads.append((times["JAX"], 1.5))
        limit = 1.5 if run == "AVX-512" else 2
    return ours <= (limit or ours) and all(t >= lead * ours for t, lead in leads)


def cells(case: Case, sizes: Sizes, run: str) -> tuple[str, str]:
    """Ours, bold where it misses a target, and the best peer's."""
    ours = [
        ("{:.2f}" if holds(case, size, times, run) else "**{:.2f}**").format(
            times["ndbridge"]
        )
        for size, times in zip(SIZES, sizes, strict=True)
    ]
    return " / ".join(ours), " / ".join(f"{best_peer(times):.2f}" for times in sizes)


def draw(results: dict[Case, Sizes], path: Path) -> None:
    figure, axes = plt.subplots(figsize=(8, 8), layout="constrained")
    places = np.arange(len(results))
    colors = {"ndbridge": "C0", "NumPy": "0.8", "torch": "0.6", "JAX": "0.4"}
    for index, (name, color) in enumerate(colors.items()):
        times = [sizes[1].get(name, np.nan) for sizes in results.values()]
        axes.barh(places + 0.2 * index - 0.3, times, 0.2, label=name, color=color)
    axes.set_yticks(places, [case.title for case in results])
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel("Time over memcpy's; 4 MiB, one thread; shorter is faster")
    axes.invert_yaxis()
    axes.legend()
    figure.savefig(path, dpi=80)


def measure(chart: Path | None = None) -> list[Row]:
    """The header, and then the rows."""
    warnings.filterwarnings("ignore", ".*quantize")  # torch is retiring them.
    single = {name: dict(all_ratios(1)) for name in instruction_sets()}
    best = next(iter(single))
    if chart:
        draw(single[best], chart)
    rows: list[Row] = [
        ["Copy", *single, "Best peer", "Two threads", "Best peer on two"]
    ]
    for case, sizes in all_ratios(2):
        runs = {name: cells(case, run[case], name) for name, run in single.items()}
        ours = [cell for cell, _ in runs.values()]
        rows.append(
            [case.title, *ours, runs[best][1], *cells(case, sizes, "two threads")]
        )
    return rows
