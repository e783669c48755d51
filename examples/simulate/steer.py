"""Steers heat.f90, and draws its plate. Edit this file while the solver runs."""

import os
import time
from pathlib import Path

import numpy as np
import numpy.typing as npt
from matplotlib.figure import Figure

HEATER = 100.0  # Its temperature. Try -100.
WIDTH = 0.12  # As a part of the edge.
STEPS = 6000
PICTURE = Path("heat.png").absolute()


def steer(step: int, t: float, u: npt.NDArray[np.float64]) -> bool:
    """`u[i, j]` is the solver's own `u(i + 1, j + 1)`. Returns whether to go on."""
    # A heater sweeps along the bottom edge. The other edges stay cold.
    x = np.linspace(0, 1, u.shape[0])
    centre = 0.5 + 0.3 * np.sin(40 * t)
    u[:, 0] = HEATER * np.exp(-(((x - centre) / WIDTH) ** 2))

    if step % 500 == 0 or step >= STEPS:
        plot(t, u)
        print(f"step {step}: {u[u.shape[0] // 2, 16]:.2f} at the probe; see {PICTURE}")
        if os.isatty(1):
            time.sleep(2)  # Time to edit.
    return step < STEPS


def plot(t: float, u: npt.NDArray[np.float64]) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.set(
        title=f"A plate with a moving heater, at t = {t:.3f}", xlabel="x", ylabel="y"
    )
    image = axes.imshow(u.T, origin="lower", extent=(0, 1.5, 0, 1), cmap="inferno")
    figure.colorbar(image, label="Temperature")
    figure.savefig(PICTURE)
