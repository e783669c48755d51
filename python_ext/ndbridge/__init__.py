"""Share tensors between a C++ runtime and NumPy, without copies."""

import contextlib as _contextlib
import importlib as _importlib
import os as _os
from collections.abc import Iterator as _Iterator
from typing import TYPE_CHECKING as _TYPE_CHECKING

from ndbridge import _core
from ndbridge._blocks import BlockTensor, as_blocks, layer_blocks, quantize_blocks
from ndbridge._core import (
    CopyRequiredError,
    DType,
    Quantization,
    Stats,
    Tensor,
    as_tensor,
    block_formats,
    copy_into,
    dequantize,
    drain,
    dtype,
    dtypes,
    empty,
    pin,
    quantization_from_range,
    quantize,
    set_num_threads,
    stats,
    to_framework,
    to_numpy,
)
from ndbridge._core import __version__ as __version__

# These are imported when they are first used.
_LAZY = {
    "ArraySpec": "_operators.tracing",
    "Operator": "_operators.operator",
    "load": "_loading",
    "load_inline": "_loading",
    "register_operators": "_operators.routes",
}
if _TYPE_CHECKING:
    from ndbridge import testing as testing
    from ndbridge._loading import load, load_inline
    from ndbridge._operators.operator import Operator
    from ndbridge._operators.routes import register_operators
    from ndbridge._operators.tracing import ArraySpec
else:

    def __getattr__(name: str) -> object:
        if name == "testing":
            return _importlib.import_module("ndbridge.testing")
        if name not in _LAZY:
            raise AttributeError(f"module 'ndbridge' has no attribute {name!r}")
        return getattr(_importlib.import_module(f"ndbridge.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY, "testing"})


__all__ = [
    "ArraySpec",
    "BlockTensor",
    "CopyRequiredError",
    "DType",
    "Operator",
    "Quantization",
    "Stats",
    "Tensor",
    "aligned_allocations",
    "as_blocks",
    "as_tensor",
    "block_formats",
    "cmake_dir",
    "copy_into",
    "dequantize",
    "drain",
    "dtype",
    "dtypes",
    "empty",
    "get_include",
    "layer_blocks",
    "load",
    "load_inline",
    "pin",
    "quantization_from_range",
    "quantize",
    "quantize_blocks",
    "register_operators",
    "set_num_threads",
    "stats",
    "to_framework",
    "to_numpy",
]


@_contextlib.contextmanager
def aligned_allocations(
    alignment: int = 64, *, pinned: bool = False
) -> _Iterator[None]:
    """Makes NumPy align the arrays that it allocates within the block.

    It holds for this thread or task. The arrays stay aligned when resized, and
    may outlive the block. With `pinned`, a GPU reads and writes them directly.
    """
    previous = _core._set_allocator(alignment, pinned)
    try:
        yield
    finally:
        _core._set_allocator(previous)


def get_include() -> str:
    """The folder that holds the C and C++ headers, and the runtime's sources."""
    return _os.path.join(_os.path.dirname(__file__), "include")


def cmake_dir() -> str:
    """The folder to give CMake as `ndbridge_DIR`."""
    return _os.path.join(_os.path.dirname(__file__), "cmake")
