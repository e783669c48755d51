"""The functions that modules/embed.cc calls."""

import time
from typing import Any


def transpose(array: Any) -> Any:
    return array.T


def same(x: object) -> object:
    return x


def spin() -> int:
    return sum(i * i for i in range(100_000))


def repeat(name: str, calls: int) -> float:
    """Nanoseconds for a call of the function that the host has stored as `name`."""
    function = globals()[name]
    start = time.thread_time_ns()
    for _ in range(calls):
        function(1.5, 3)
    return (time.thread_time_ns() - start) / calls
