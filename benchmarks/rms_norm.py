"""The RMS norm of examples/operators, beside torch's and JAX's own, compiled."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import ndbridge as nb
import numpy as np
import torch
from harness import Row, at_most, faster, listed, race

SIZE, EPS = 4096, 1e-6
SOURCE = Path(__file__).parents[1] / "examples" / "operators" / "norms.cc"
Timer = Callable[[], float]


def timer(function: Callable[[], object]) -> Timer:
    """The pause lets the last contestant's threads go to sleep."""

    def run() -> float:
        time.sleep(0.02)
        start = time.perf_counter()
        kept = function()
        seconds = time.perf_counter() - start
        del kept
        return seconds * 1e9

    function()
    return run


def in_torch(norm: Callable[..., Any], arrays: list[Any], backward: bool) -> Timer:
    x, w, g = (nb.to_framework(array.copy(), "torch") for array in arrays)
    compiled = torch.compile(norm, fullgraph=True, dynamic=False)
    if not backward:
        return timer(lambda: compiled(x, w))
    leaves = x.requires_grad_(), w.requires_grad_()
    return timer(lambda: torch.autograd.grad(compiled(*leaves), leaves, g))


def in_jax(norm: Callable[..., Any], arrays: list[Any], backward: bool) -> Timer:
    def both(x: Any, w: Any, g: Any) -> Any:
        out, pull = jax.vjp(norm, x, w)
        return out, pull(g)

    compiled = jax.jit(both if backward else lambda x, w, _: norm(x, w))
    given = [jnp.array(array) for array in arrays]
    return timer(lambda: jax.block_until_ready(compiled(*given)))


def torchs_own(x: Any, w: Any) -> Any:
    return torch.nn.functional.rms_norm(x, (SIZE,), w, EPS)


def jaxs_own(x: Any, w: Any) -> Any:
    wide = x.astype(jnp.float32)
    scale = jax.lax.rsqrt(jnp.mean(wide * wide, -1, keepdims=True) + EPS)
    return (wide * scale * w).astype(x.dtype)


def measure() -> list[Row]:
    op = nb.load(SOURCE).rms_norm
    random = np.random.default_rng(0)
    values = [
        random.standard_normal(shape, np.float32)
        for shape in [(SIZE, SIZE), (SIZE,), (SIZE, SIZE)]
    ]

    def ours(x: Any, w: Any) -> Any:
        return op(x, w, eps=EPS)

    def on_threads(count: int, arrays: list[Any], backward: bool) -> Timer:
        def run() -> object:
            nb.set_num_threads(count)
            out = ours(*arrays[:2])
            return (out, op._vjp(*arrays, eps=EPS)) if backward else out

        return timer(run)

    rows: list[Row] = []
    for dtype in "float32", "bfloat16":
        arrays = [nb.to_numpy(array, dtype=dtype) for array in values]
        for backward in False, True:
            timers = {
                "one": on_threads(1, arrays, backward),
                "two": on_threads(2, arrays, backward),
                "in torch": in_torch(ours, arrays, backward),
                "in JAX": in_jax(ours, arrays, backward),
                "torch's": in_torch(torchs_own, arrays, backward),
                "JAX's": in_jax(jaxs_own, arrays, backward),
            }
            times = race(timers, 15)
            best = {name: timing.best for name, timing in times.items()}
            rival = min("torch's", "JAX's", key=best.__getitem__)
            worst = max(best["in torch"], best["in JAX"])
            title = f"RMS norm, {dtype}, {'both passes' if backward else 'forward'}"
            rows += [
                [
                    title,
                    listed({name: times[name] for name in ("in torch", "in JAX")}),
                    listed({name: times[name] for name in ("torch's", "JAX's")}),
                    at_most(worst / best[rival], 1, rival),
                ],
                [
                    "the same in NumPy, on two threads",
                    times["two"],
                    times["one"],
                    faster(best["one"] / best["two"], 1.8, "one thread"),
                ],
            ]
    return rows
