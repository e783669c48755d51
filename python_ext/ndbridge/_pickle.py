"""The pickle format of a Tensor.

Stored pickles name `restore`, so it keeps its name and reads every version.

Version 1: `restore(1, dtype, shape, order, packed, readonly, quantization, data)`.
`dtype` is a name, which for a record describes its fields. `order` is "C" or "F",
and `quantization` is None or `(scale, zero_point, axis)`. `data` is a buffer of
dense little-endian elements, or for strings, a flat list of bytes in C order.
"""

import pickle
from typing import Any

import numpy as np

from ndbridge import _core

VERSION = 1


def reduce(tensor: _core.Tensor, protocol: int) -> tuple[Any, ...]:
    data: object
    if tensor.dtype == "string":
        order, data = "C", tensor.numpy().ravel().tolist()
    else:
        order, raw = _core._to_bytes(tensor)
        data = pickle.PickleBuffer(memoryview(raw)) if protocol >= 5 else bytearray(raw)
    quantization = tensor.quantization and tuple(tensor.quantization)
    layout = (tensor.dtype.name, tensor.shape, order, tensor.packed, tensor.readonly)
    return restore, (VERSION, *layout, quantization, data)


def restore(version: int, *fields: Any) -> _core.Tensor:
    if version != VERSION:
        raise pickle.UnpicklingError(
            f"the tensor has format version {version!r}, and this ndbridge reads "
            f"up to {VERSION}"
        )
    try:
        dtype, shape, order, packed, readonly, quantization, data = fields
        if dtype == "string":
            return _core.as_tensor(np.array(data, object).reshape(shape))
        return _core._from_bytes(
            pickle.PickleBuffer(data).raw(),
            dtype,
            shape,
            order,
            packed,
            readonly,
            quantization,
        )
    except (BufferError, OverflowError, TypeError, ValueError) as error:
        raise pickle.UnpicklingError(f"the tensor is inconsistent: {error}") from error
