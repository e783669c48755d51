"""Transposes over a seeded sweep of shapes, which a few fixed ones could not show."""

import math
import random
import statistics
from collections.abc import Iterator
from pathlib import Path

import matplotlib.pyplot as plt
import ndbridge as nb
import numpy as np
import torch
from copies import timer, to_torch
from harness import Row, instruction_sets, missed, race

DTYPES = ("uint8", "float16", "float32", "float64", "complex128")
SHAPES = 24  # For each dtype.
Shape = tuple[int, int]
Sweep = dict[Shape, dict[str, float]]


def shapes(itemsize: int) -> Iterator[Shape]:
    """From 64 KiB to 32 MiB, and up to 16 times as wide as high, or the reverse."""
    draw = random.Random(itemsize)

    def side(length: float) -> int:
        power = 1 << round(math.log2(length))
        near = power + draw.choice((-3, -1, 1, 5))
        return draw.choices((round(length), power, near), (4, 1, 1))[0]

    for step in range(SHAPES):
        count = 2 ** (16 + 9 * step / (SHAPES - 1)) / itemsize
        aspect = 4 ** draw.uniform(-1, 1)
        yield side(math.sqrt(count) * aspect), side(math.sqrt(count) / aspect)
    yield from {4: [(937, 1117)], 8: [(661, 793)]}.get(itemsize, [])


def best_times(dtype: str, shape: Shape) -> dict[str, float]:
    source, out = np.ones(shape, dtype), np.ones(shape[::-1], dtype)
    plain, plain_out = (nb.empty(out.nbytes, "u1", alignment=4096) for _ in range(2))
    plain[:] = plain_out[:] = 1
    turned, theirs, their_out = source.T, to_torch(source).T, to_torch(out)
    rivals = {
        "memcpy": lambda: np.copyto(plain_out, plain),
        "ndbridge": lambda: nb.copy_into(out, turned),
        "NumPy": lambda: np.copyto(out, turned),
        "torch": lambda: their_out.copy_(theirs),
    }
    calls = max(2, min(20, (4 << 20) // out.nbytes))
    times = race({name: timer(f, calls) for name, f in rivals.items()}, 5)
    return {name: time.best for name, time in times.items()}


def sweep(dtype: str) -> Sweep:
    return {s: best_times(dtype, s) for s in shapes(np.dtype(dtype).itemsize)}


def row(title: str, times: Sweep) -> Row:
    lag = {s: t["ndbridge"] / t["memcpy"] for s, t in times.items()}
    lead = {s: min(t["NumPy"], t["torch"]) / t["ndbridge"] for s, t in times.items()}
    slowest, closest = max(lag, key=lag.__getitem__), min(lead, key=lead.__getitem__)
    return [
        title,
        f"{statistics.median(lag.values()):.1f}",
        f"{lag[slowest]:.1f} at {slowest[0]}x{slowest[1]}",
        f"{statistics.median(lead.values()):.1f}",
        f"{lead[closest]:.2f} at {closest[0]}x{closest[1]}{missed(lead[closest] < 1)}",
    ]


def draw(sweeps: dict[str, Sweep], path: Path) -> None:
    figure, axes = plt.subplots(figsize=(8, 4.5), layout="constrained")
    for name, color in (("NumPy", "0.75"), ("torch", "0.4"), ("ndbridge", "C0")):
        points = [
            (math.prod(shape) * np.dtype(dtype).itemsize / 2**20, t[name] / t["memcpy"])
            for dtype, times in sweeps.items()
            for shape, t in times.items()
        ]
        axes.loglog(*zip(*points, strict=True), ".", label=name, color=color)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
    axes.set(xlabel="MiB", ylabel="Time over memcpy's; lower is faster")
    axes.legend()
    figure.savefig(path, dpi=80)


def measure(chart: Path | None = None) -> list[Row]:
    """The header, and then the rows."""
    nb.set_num_threads(1)
    torch.set_num_threads(1)
    runs = {name: {d: sweep(d) for d in DTYPES} for name in instruction_sets()}
    if chart:
        draw(next(iter(runs.values())), chart)
    return [
        ["Transposes", "Over `memcpy`: median", "Worst", "Lead: median", "Least"],
        *(row(f"{d}, {name}", run[d]) for d in DTYPES for name, run in runs.items()),
    ]
