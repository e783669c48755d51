"""The function that modules/embed.cc calls."""

from typing import Any


def transpose(array: Any) -> Any:
    return array.T
