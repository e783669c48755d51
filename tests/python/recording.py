"""What x86-64 Linux computes, for every other platform to be held to.

As a program it writes `recorded/casts.json` again. Run it there, after adding a
dtype. The values themselves are checked against NumPy's in test_casts.py.
"""

import hashlib
import json
from pathlib import Path

import ndbridge as nb
import numpy as np
from support import PLAIN

FILE = Path(__file__).with_name("recorded") / "casts.json"
# Each dtype is cast to and from these, which every ml_dtypes has.
PARTNERS = [
    nb.dtype(name)
    for name in [
        "int8",
        "int32",
        "int64",
        "uint16",
        "uint64",
        "float16",
        "bfloat16",
        "float8_e4m3fn",
        "float32",
        "float64",
        "complex64",
        "complex128",
    ]
]


def noise(dtype, count):
    """Random bits that no version of a library can change."""
    raw = hashlib.shake_128(dtype.name.encode()).digest(count * dtype.numpy.itemsize)
    mask = 1 if dtype == "bool" else (1 << min(dtype.bits, 8)) - 1
    return (np.frombuffer(raw, "u1") & mask).view(dtype.numpy)


def inputs(dtype):
    """Every value of a small type. Of a wide one, every sign, exponent and NaN."""
    size = dtype.numpy.itemsize
    if dtype.bits <= 16:
        count = 2 if dtype == "bool" else 1 << dtype.bits
        return np.arange(count).astype(f"u{size}").view(dtype.numpy)
    words = np.tile(noise(dtype, 1 << 16), 2).view("u2").reshape(2, 1 << 16, -1)
    words[:, :, -1] = np.arange(1 << 16)
    words[1, :, :-1] = 0  # Infinities, zeros and ties.
    return words.reshape(-1).view(dtype.numpy)


def digest(dtype):
    """Of all that the kernels make of a dtype, and all that they make into it."""
    result = hashlib.sha256()
    for other in PARTNERS:
        for source, target in (dtype, other), (other, dtype):
            values = inputs(source)
            for saturate in False, True:
                out = np.zeros(values.shape, target.numpy)
                try:
                    nb.copy_into(out, values, saturate=saturate)
                except (TypeError, OverflowError, ValueError) as error:
                    result.update(type(error).__name__.encode())
                else:
                    result.update(out.tobytes())
    if dtype.name in ("int4", "int8", "uint8", "int16", "uint16", "int32"):
        floats = inputs(nb.dtype("float32"))
        floats = np.where(np.isnan(floats), -np.inf, floats)
        quantized = nb.quantize(floats, 0.3, 3, dtype=dtype)
        result.update(quantized.numpy().tobytes())
        result.update(nb.dequantize(quantized).numpy().tobytes())
    return result.hexdigest()[:24]


if __name__ == "__main__":
    digests = {dtype.name: digest(dtype) for dtype in PLAIN}
    FILE.write_text(json.dumps(digests, indent=0) + "\n")
