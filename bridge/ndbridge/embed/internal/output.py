"""Sends Python's output to the host. This file is compiled into the library."""

import io
import os
import sys
from collections.abc import Callable
from typing import Any


class CapturedFile(io.RawIOBase):
    """`deliver` returns whether the host took the bytes."""

    def __init__(self, number: int, deliver: Callable[[int, bytes], bool]) -> None:
        self.number = number
        self.deliver = deliver
        self.name = "<stdout>" if number == 1 else "<stderr>"

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self.number

    def write(self, data: Any) -> int:
        data = memoryview(data).tobytes()
        if not data or self.deliver(self.number, data):
            return len(data)
        return os.write(self.number, data)


def capture_output(deliver: Callable[[int, bytes], bool]) -> None:
    for number, name in ((1, "stdout"), (2, "stderr")):
        file: Any = CapturedFile(number, deliver)
        stream = io.TextIOWrapper(
            file, "utf-8", "backslashreplace", newline="\n", write_through=True
        )
        # Python goes back to the second of these as it ends.
        vars(sys).update({name: stream, f"__{name}__": stream})
