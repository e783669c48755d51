"""Hands arrays to a C++ runtime, and shows what was shared and what was copied."""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import example_runtime
import ml_dtypes
import ndbridge as nb
import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
RUNTIME_DTYPES = ("float32", "bfloat16", "qint8")


def built_in_arrays() -> Iterator[tuple[str, Array]]:
    values = np.random.default_rng(0).normal(size=(1024, 512)).astype(np.float32)
    yield "float32", values
    yield "bfloat16", values.astype(ml_dtypes.bfloat16)
    yield "qint8", (values * 20).astype(np.int8).view([("qint8", "i1")])
    yield "float32, transposed", values.T
    yield "float64", values.astype(np.float64)


def run(name: str, array: Array) -> None:
    dtype = nb.as_tensor(array).dtype.name
    # The module would do this itself; doing it here shows the reason.
    tensor = nb.as_tensor(
        array, dtype=dtype if dtype in RUNTIME_DTYPES else "float32", order="C"
    )
    result = example_runtime.root_mean_square(tensor.numpy(tagged=True))
    how = f"copied ({tensor.copy_reason})" if tensor.copy_reason else "shared"
    print(f"{name}: shape {array.shape}, {array.nbytes:,} bytes, {how}")
    print(
        f"  root mean square of each row, on a worker: {result.ravel()[:3]} ...\n"
        f"  returned as a view of the runtime's memory: {type(result.base).__name__}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev demo", description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a .npy file")
    path = parser.parse_args().file
    if path is None:
        for name, array in built_in_arrays():
            run(name, array)
    else:
        try:
            run(f"{path} (memory-mapped)", np.lib.format.open_memmap(path, mode="r"))
        except (OSError, TypeError, ValueError) as error:
            sys.exit(f"{path}: {error}")

    # No call is needed: the reaper frees what the workers dropped.
    deadline = time.monotonic() + 5
    while nb.stats().live and time.monotonic() < deadline:
        time.sleep(0.001)
    stats = nb.stats()
    print(f"\ncopies: {stats.copies} ({stats.bytes_copied:,} bytes)")
    if stats.live:
        sys.exit(f"{stats.live} tensors are still alive")
    print("all memory came back: 0 tensors alive")


if __name__ == "__main__":
    main()
