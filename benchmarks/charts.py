"""The bar chart that compares times with memcpy's."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np


def draw_bars(
    results: Mapping[str, Mapping[str, float]],
    colors: Mapping[str, str],
    label: str,
    path: Path,
) -> None:
    """A group for each title of `results`, with a bar for each name of `colors`."""
    figure, axes = plt.subplots(figsize=(8, 9), layout="constrained")
    places = np.arange(len(results))
    height = 0.8 / len(colors)
    for index, (name, color) in enumerate(colors.items()):
        times = [group.get(name, np.nan) for group in results.values()]
        shift = height * (index + 0.5) - 0.4
        axes.barh(places + shift, times, height, label=name, color=color)
    axes.set_yticks(places, list(results))
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel(f"{label}; shorter is faster")
    axes.set_ylim(len(results), -1)
    axes.legend()
    figure.savefig(path, dpi=80)
