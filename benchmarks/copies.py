"""Copies that cannot be avoided, beside memcpy and the frameworks."""

import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
os.environ.setdefault("KMP_BLOCKTIME", "1")  # Milliseconds that torch's threads spin.
os.environ.setdefault("JAX_ENABLE_X64", "1")

import jax
import ml_dtypes  # noqa: F401 (it gives NumPy the names of the narrow types)
import ndbridge as nb
import numpy as np
import numpy.typing as npt
import torch
from harness import race

Array = npt.NDArray[Any]
SIZES = {"64 KiB": 64 << 10, "4 MiB": 4 << 20, "128 MiB": 128 << 20}
SCALE = 0.03
# Like weights, and too long for a branch predictor to learn.
NOISE = np.random.default_rng(0).standard_normal(1_000_003, np.float32)


@dataclass(frozen=True)
class Case:
    title: str
    source: str
    target: str
    layout: str = "dense"
    limit: float | None = None  # Times memcpy, at most.
    lead: float = 1 / 1.1  # Times faster than the best peer, at least.
    scaled: bool = False


CASES = (
    Case("Transpose float32, power of two", "float32", "float32", "square", 2.2, 1.5),
    Case("Transpose float32, odd sizes", "float32", "float32", "odd", 2.2, 1.5),
    Case("Transpose float64", "float64", "float64", "square", 2.2, 1.3),
    Case("Transpose float16", "float16", "float16", "square"),
    Case("Transpose uint8", "uint8", "uint8", "square", 3, 3.5),
    Case("HWC to CHW, uint8", "uint8", "uint8", "hwc", 1.2),
    Case("HWC uint8 to CHW float32", "uint8", "float32", "hwc"),
    Case("NCHW to NHWC, float32", "float32", "float32", "nchw", 2.2, 1.3),
    Case("Step-2 slice, float32", "float32", "float32", "step", 1.15),
    Case("Byte swap, float32", ">f4", "float32", limit=1.15),
    Case("float64 to float32", "float64", "float32", limit=1.15, lead=1),
    Case("float32 to float16", "float32", "float16", limit=1.15),
    Case("float16 to float32", "float16", "float32", limit=1.15),
    Case("float32 to bfloat16", "float32", "bfloat16", limit=1.15, lead=1),
    Case("bfloat16 to float32", "bfloat16", "float32", limit=1.15),
    Case("float32 to float8_e4m3fn", "float32", "float8_e4m3fn"),
    Case("float8_e4m3fn to float32", "float8_e4m3fn", "float32", limit=1.1),
    Case("Quantize to int8", "float32", "int8", limit=2, scaled=True),
    Case("Dequantize int8", "int8", "float32", limit=1.15, scaled=True),
)


def arrange(layout: str, count: int) -> tuple[tuple[int, ...], Callable[[Any], Any]]:
    """The source's shape, and its view in any framework."""
    side = 1 << (count.bit_length() - 1) // 2
    if layout == "square":
        return (side, count // side), lambda x: x.T
    if layout == "odd":
        return (side - 3, count // side + 5), lambda x: x.T
    if layout == "hwc":
        return (side, count // side // 3, 3), lambda x: x.swapaxes(0, 2).swapaxes(1, 2)
    if layout == "nchw":
        pixels = min(count // 64, 1024)
        shape = (count // 64 // pixels, 64, 16, pixels // 16)
        return shape, lambda x: x.swapaxes(1, 2).swapaxes(2, 3)
    return (count,), (lambda x: x[::2]) if layout == "step" else (lambda x: x)


def to_torch(array: Array) -> Any:
    return torch.from_dlpack(nb.as_tensor(array)).clone()


def scaled_rivals(case: Case, base: Array) -> dict[str, Any]:
    """Quantization has no preallocated form in ndbridge or torch, so all allocate."""
    theirs, scale = to_torch(base), np.float32(SCALE)
    if case.target == "int8":
        return {
            "ndbridge": lambda: nb.quantize(base, SCALE),
            "NumPy": lambda: np.rint(base / scale).clip(-128, 127).astype("i1"),
            "torch": lambda: torch.quantize_per_tensor(theirs, SCALE, 0, torch.qint8),
            "JAX": lambda x: jax.numpy.rint(x / scale).clip(-128, 127).astype("int8"),
        }
    ours = nb.quantize(base * scale, SCALE)
    quantized = torch.quantize_per_tensor(theirs * SCALE, SCALE, 0, torch.qint8)
    return {
        "ndbridge": lambda: nb.dequantize(ours),
        "NumPy": lambda: base * scale,
        "torch": quantized.dequantize,
        "JAX": lambda x: x.astype("float32") * scale,
    }


def rivals(case: Case, nbytes: int) -> dict[str, Callable[[], object]]:
    widest = max(np.dtype(case.source).itemsize, np.dtype(case.target).itemsize)
    shape, view = arrange(case.layout, nbytes // widest)
    base = np.resize(NOISE, shape)
    if "int" in case.source:
        base = np.abs(base) * 20
    base = base.astype(case.source)
    source = view(base)
    out = np.ones(source.shape, case.target)
    # Some processors copy ten times slower between slightly different offsets.
    plain, plain_out = (nb.empty(nbytes, "u1", alignment=4096) for _ in range(2))
    plain[:] = plain_out[:] = 1
    found: dict[str, Any] = {"memcpy": lambda: np.copyto(plain_out, plain)}
    if case.scaled:
        found |= scaled_rivals(case, base)
    else:
        found["ndbridge"] = lambda: nb.copy_into(out, source)
        found["NumPy"] = lambda: np.copyto(out, source, "unsafe")
        if not base.dtype.isnative:
            return found
        theirs, their_out = view(to_torch(base)), to_torch(out)
        found["torch"] = lambda: their_out.copy_(theirs)
        found["JAX"] = lambda x: view(x).astype(case.target)

    # Donating the last result is JAX's form of a preallocated output.
    operation, operand = found["JAX"], jax.numpy.array(base)
    donated = () if case.scaled else 1
    step = jax.jit(lambda x, _: operation(x), donate_argnums=donated, keep_unused=True)
    last = [jax.numpy.array(out)]
    found["JAX"] = lambda: last.append(step(operand, last.pop()).block_until_ready())
    return found


def timer(function: Callable[[], object], calls: int) -> Callable[[], float]:
    def run() -> float:
        time.sleep(0.002)  # Until the last rival's threads sleep.
        if calls > 1:
            for _ in range(calls):  # Warm the caches, and wake the idle cores.
                function()
        start = time.perf_counter()
        for _ in range(calls):
            function()
        return (time.perf_counter() - start) / calls

    return run


def ratios(case: Case, nbytes: int) -> dict[str, float]:
    """Each rival's best time, over memcpy's."""
    calls, rounds = (
        (20, 60) if nbytes < 1 << 20 else (8, 24) if nbytes < 1 << 25 else (1, 8)
    )
    timers = {name: timer(f, calls) for name, f in rivals(case, nbytes).items()}
    times = race(timers, rounds)
    return {name: t.best / times["memcpy"].best for name, t in times.items()}


def all_ratios(threads: int) -> Iterator[tuple[Case, list[dict[str, float]]]]:
    # JAX has no thread setting, so every thread is confined to that many cores.
    cores = os.sched_getaffinity(0)
    jax.numpy.ones(1).block_until_ready()
    nb.set_num_threads(threads)
    torch.set_num_threads(threads)
    confine(set(sorted(cores)[:threads]))
    for case in CASES:
        yield case, [ratios(case, nbytes) for nbytes in SIZES.values()]
    confine(cores)


def confine(cores: set[int]) -> None:
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), cores)
