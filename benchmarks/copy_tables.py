"""The table and the chart of copies.py."""

import warnings
from pathlib import Path

from charts import draw_bars
from copies import SIZES, Case, all_ratios
from harness import Row, instruction_sets, mark

PEERS = ("NumPy", "torch", "JAX")
COLORS = {"ndbridge": "C0", "NumPy": "0.8", "torch": "0.6", "JAX": "0.4"}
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
        mark(times["ndbridge"], holds(case, size, times, run))
        for size, times in zip(SIZES, sizes, strict=True)
    ]
    return " / ".join(ours), " / ".join(f"{best_peer(times):.2f}" for times in sizes)


def measure(chart: Path | None = None) -> list[Row]:
    """The header, and then the rows."""
    warnings.filterwarnings("ignore", ".*quantize")  # torch is retiring them.
    single = {name: dict(all_ratios(1)) for name in instruction_sets()}
    best = next(iter(single))
    if chart:
        results = {case.title: sizes[1] for case, sizes in single[best].items()}
        draw_bars(results, COLORS, "Time over memcpy's; 4 MiB, one thread", chart)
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
