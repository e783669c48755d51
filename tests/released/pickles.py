"""Usage: pickles.py FILE. Stores tensors of every kind, each with its description."""

import itertools
import pickle
import sys
from pathlib import Path

import ndbridge as nb
import numpy as np


def describe(tensor):
    array = tensor.numpy()
    return (
        tensor.dtype.name,
        tensor.shape,
        tensor.packed,
        tensor.readonly,
        tensor.quantization and tuple(tensor.quantization),
        array.tolist() if array.dtype == object else array.tobytes(),
    )


def tensors():
    for dtype in nb.dtypes():
        if dtype.name not in ("string", "resource"):
            array = np.array([[1, 0, 1], [1, 1, 0]]).astype(dtype.numpy)
            frozen = np.broadcast_to(array, (2, 2, 3))
            for layout in (array, array.T, array[:0], array[0, 0, ...], frozen):
                yield nb.as_tensor(layout, dtype=dtype)
            yield nb.as_tensor(array, dtype=dtype, packed=True)
    yield nb.as_tensor([[b"a\0", "é"]])
    yield nb.as_tensor(np.ones(3, [("resource", "u1")]))
    yield nb.quantize([1.0, 2.0], 0.5, 3)
    yield nb.quantize([[1.0, 2.0]], (0.5, 0.25), (1, -1), dtype="int4", axis=1)


def store(tensor, protocol, out_of_band):
    buffers = []
    data = pickle.dumps(
        tensor, protocol, buffer_callback=buffers.append if out_of_band else None
    )
    return data, [bytearray(buffer.raw()) for buffer in buffers], describe(tensor)


if __name__ == "__main__":
    forms = [(2, False), (5, False), (5, True)]
    cases = [store(t, *form) for t, form in itertools.product(tensors(), forms)]
    Path(sys.argv[1]).write_bytes(pickle.dumps(cases))
