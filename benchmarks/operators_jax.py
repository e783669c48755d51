"""An operator under JAX, beside JAX's own operations, callbacks and jax-tvm-ffi."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import bench_kernels_nanobind
import bench_operators
import jax
import jax_tvm_ffi
import numpy as np
import tvm_ffi
from harness import row, statement

STEPS = 2000
Function = Callable[..., Any]


def through_tvm_ffi() -> Function:
    path = Path(bench_operators.__file__).with_name("libbench_tvm_ffi.so")
    jax_tvm_ffi.register_ffi_target("scale", tvm_ffi.load_module(str(path)).scale)
    return lambda x, gain: jax.ffi.ffi_call("scale", x)(x, gain)


def through_callback(x: Any, gain: Any) -> Any:
    def on_host(x: Any, gain: Any) -> Any:
        return bench_kernels_nanobind.scale(np.asarray(x), np.asarray(gain))

    return jax.pure_callback(on_host, x, x, gain)


def timer(function: Function, number: int) -> Callable[[], float]:
    x, gain = jax.device_put((np.ones((4, 4), np.float32), np.ones(4, np.float32)))
    assert function(x, gain * 1).tolist() == x.tolist()
    return statement("f(x, g).block_until_ready()", number, f=function, x=x, g=gain)


def per_step(function: Function, steps: int = STEPS) -> Callable[[], float]:
    def scanned(x: Any, gain: Any) -> Any:
        return jax.lax.scan(lambda x, _: (function(x, gain), None), x, length=steps)[0]

    whole = timer(jax.jit(scanned), 1)
    return lambda: whole() / steps


def measure() -> list[list[object]]:
    scale = bench_operators.scale
    compiled, step = timer(jax.jit(scale), 20), per_step(scale)
    native = {"JAX's own product": timer(jax.jit(lambda x, gain: x * gain), 20)}
    callback = {"`pure_callback`": timer(jax.jit(through_callback), 2)}
    kernel = {"a `Kernel`": timer(bench_kernels_nanobind.scale, 5)}
    tvm_step = {"jax-tvm-ffi": per_step(through_tvm_ffi())}
    callback_step = {"`pure_callback`": per_step(through_callback, 20)}
    return [
        row("JAX, eager", timer(scale, 20), kernel, 4),
        row("JAX, one `jit` call", compiled, native, 1.05, lead=False),
        row("JAX, one `jit` call", compiled, callback, None, rounds=500),
        row("JAX, a step of `scan`", step, tvm_step, 1, lead=False),
        row("JAX, a step of `scan`", step, callback_step, None, rounds=300),
    ]
