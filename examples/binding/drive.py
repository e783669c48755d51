"""Drives the host through its own module."""

import engine
import numpy as np


def drive() -> None:
    engine.current().mass *= 2
    engine.current().push(np.arange(5.0))
