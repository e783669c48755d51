"""An operator in torch, beside a Kernel and torch.library.custom_op."""

from collections.abc import Callable
from typing import Any

import bench_kernels_nanobind
import bench_operators
import torch
from harness import row, statement

STEPS = 64  # The calls in one compiled graph, over which its own cost is spread.
kernel, operator = bench_kernels_nanobind.scale, bench_operators.scale


def define(name: str, function: Callable[..., Any], results: str, count: int) -> Any:
    parameters = ", ".join(f"Tensor a{i}" for i in range(count))
    schema = f"({parameters}) -> {results}"
    return torch.library.custom_op(
        f"bench::{name}", function, mutates_args=(), schema=schema
    )


# The rival runs the same native functions, forward and backward.
custom = define("scale", lambda x, gain: kernel(x, gain), "Tensor", 2)
custom.register_fake(lambda x, gain: x.new_empty(x.shape))
custom_vjp = define("vjp", lambda *args: operator._vjp(*args), "(Tensor, Tensor)", 3)
custom_vjp.register_fake(lambda *args: tuple(x.new_empty(x.shape) for x in args[:2]))
custom.register_autograd(
    lambda ctx, gradient: custom_vjp(*ctx.saved_tensors, gradient),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)


def eager(function: Callable[..., Any], tracked: bool = False) -> Callable[[], float]:
    x, gain = torch.rand(4, 4), torch.ones(4, requires_grad=tracked)
    return statement("f(x, gain)", 50, f=function, x=x, gain=gain)


def in_inductor(function: Callable[..., Any]) -> Callable[[], float]:
    def chain(x: Any, gain: Any) -> Any:
        for _ in range(STEPS):
            x = function(x, gain)
        return x

    run = torch.compile(chain, fullgraph=True)
    x, gain = torch.rand(4, 4), torch.ones(4)
    torch.testing.assert_close(run(x, gain), x)
    timer = statement("f(x, gain)", 2, f=run, x=x, gain=gain)
    return lambda: timer() / STEPS


def measure() -> list[list[object]]:
    return [
        row(
            "torch, eager",
            eager(operator),
            {"a `Kernel`": eager(kernel)},
            1.2,
            lead=False,
        ),
        row("torch, eager", eager(operator), {"`custom_op`": eager(custom)}, 5),
        row(
            "torch, with gradients on",
            eager(operator, tracked=True),
            {"`custom_op`": eager(custom, tracked=True)},
            4,
        ),
        row(
            "torch, inside Inductor",
            in_inductor(operator),
            {"`custom_op`": in_inductor(custom)},
            2.5,
        ),
    ]
