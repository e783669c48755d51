"""Share tensors between a C++ runtime and NumPy, without copies."""

from ndbridge._core import (
    CopyRequiredError,
    DType,
    Quantization,
    Stats,
    Tensor,
    as_tensor,
    drain,
    dtype,
    dtypes,
    empty,
    stats,
    to_numpy,
)
from ndbridge._core import __version__ as __version__

__all__ = [
    "CopyRequiredError",
    "DType",
    "Quantization",
    "Stats",
    "Tensor",
    "as_tensor",
    "drain",
    "dtype",
    "dtypes",
    "empty",
    "stats",
    "to_numpy",
]
