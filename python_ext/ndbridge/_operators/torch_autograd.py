"""An operator's rules for autograd and for vmap."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from ndbridge._operators import torch_shapes as shapes
from ndbridge._operators import tracing

if TYPE_CHECKING:
    from ndbridge._operators.operator import Operator

Scalars = Mapping[str, Any]
# Computes a call, and gives one tensor or a tuple.
Run = Callable[["Operator", Sequence[Any], Scalars], Any]


# Private, since torch has no public way to ask whether it compiles on this thread.
# Without it, compiled code is slower, and a missing gradient fails the compilation.
_compile_context = getattr(getattr(torch, "_guards", None), "CompileContext", None)


def is_compiling() -> bool:
    current = getattr(_compile_context, "try_get", lambda: None)()
    return current is not None and not torch.compiler.is_exporting()


def _refuse(like: Any, gradients: Any, message: str) -> Any:
    raise NotImplementedError(message)


library = torch.library.Library("ndbridge", "FRAGMENT")
library.define("refuse(Tensor like, Tensor[] gradients, str message) -> Tensor")
library.impl("refuse", _refuse, "CompositeExplicitAutograd")
torch.library.register_fake(
    "ndbridge::refuse", lambda like, *_: like.new_empty(like.shape), lib=library
)


class _Rules(torch.autograd.Function):  # type: ignore[misc]
    """Its arguments are a tuple that ends in `op, scalars`, and then the inputs."""

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
        inputs, needs = ctx.saved_tensors, ctx.needs_input_grad[1:]
        try:
            found = _gradients(ctx.op, inputs, given, ctx.scalars)
            return None, *(
                _fitted(ctx.op, i, found[i], inputs[i]) if needed else None
                for i, needed in enumerate(needs)
            )
        except NotImplementedError as error:
            if not is_compiling():
                raise
            # torch.compile traces a backward pass that may never be asked for.
            after = [one for one in given if one is not None]
            return None, *[
                torch.ops.ndbridge.refuse(value, after, str(error)) if needed else None
                for value, needed in zip(inputs, needs, strict=True)
            ]

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise tracing.no_derivative(ctx.op, "forward-mode derivative")


def _gradients(
    op: Operator, inputs: Sequence[Any], given: Sequence[Any], scalars: Scalars
) -> list[Any]:
    if op._base is None:
        return tracing.gradients(op, inputs, given, scalars)
    # torch.compile would trace a Python vjp under the autocast of the forward pass.
    with torch.autocast("cuda" if inputs[0].is_cuda else "cpu", enabled=False):
        cast, _ = shapes.prepare(op, inputs, scalars)
        return tracing.gradients(op, cast, given, scalars)


def _fitted(op: Operator, index: int, gradient: Any, value: Any) -> Any:
    """`gradient`, with the shape and the dtype of the input `value`."""
    name = op._inputs[index].name
    if gradient is None:
        raise tracing.no_derivative(op, f"gradient for '{name}'")
    if not isinstance(gradient, torch.Tensor):
        raise TypeError(
            f"the vjp of {op._key} gave a {type(gradient).__name__} for '{name}', "
            "not a tensor"
        )
    if gradient.dtype == value.dtype and op._base is None:
        return gradient
    if gradient.is_complex() and not value.is_complex():
        gradient = gradient.real
    axes = tracing.axes_to_sum(op, index, gradient.shape, value.shape)
    return shapes.sum_to(gradient, axes, value.shape, value.dtype)


class NdbridgeOperator(_Rules):
    """The older form of Function, which torch applies several times faster."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Run, Operator, Scalars], *inputs: Any) -> Any:
        run, ctx.op, ctx.scalars = call
        ctx.save_for_backward(*inputs)
        return run(ctx.op, inputs, ctx.scalars)


class NdbridgeSmallOperator(_Rules):
    """The same for a result that native code has already computed."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, Operator, Scalars], *inputs: Any) -> Any:
        result, ctx.op, ctx.scalars = call
        ctx.save_for_backward(*inputs)
        return result


record = NdbridgeSmallOperator.apply  # Native code calls it.


class NdbridgeTransformedOperator(_Rules):
    """The form that torch.func requires. `run` reaches the next transform."""

    @staticmethod
    def forward(call: tuple[Run, Operator, Scalars], *inputs: Any) -> Any:
        run, op, scalars = call
        return run(op, inputs, scalars)

    @staticmethod
    def setup_context(ctx: Any, arguments: tuple[Any, ...], output: Any) -> None:
        _, ctx.op, ctx.scalars = arguments[0]
        ctx.save_for_backward(*arguments[1:])

    @staticmethod
    def vmap(
        info: Any, axes: Any, call: tuple[Run, Operator, Scalars], *inputs: Any
    ) -> tuple[Any, int]:
        run, op, scalars = call
        mapped = [axis is not None for axis in axes[1:]]
        moved = [
            value if axis is None else value.movedim(axis, 0)
            for value, axis in zip(inputs, axes[1:], strict=True)
        ]
        as_batch = op._maps_by_batch and all(
            one.batched for one, maps in zip(op._inputs, mapped, strict=True) if maps
        )
        method = _map_as_batch if as_batch else _map_in_loop
        outputs = method(run, op, moved, scalars, mapped, info.batch_size)
        return shapes.as_result(outputs), 0


class NdbridgeUnnamedOperator(NdbridgeTransformedOperator):
    """For an operator from `with_vjp` that has no op, and so uses that of its base."""

    @staticmethod
    def forward(call: tuple[Run, Operator, Scalars], *inputs: Any) -> Any:
        run, op, scalars = call
        return run(op._base or op, inputs, scalars)


def _map_as_batch(
    run: Run,
    op: Operator,
    inputs: list[Any],
    scalars: Scalars,
    mapped: list[bool],
    count: Any,
) -> Sequence[Any]:
    own = [value.shape[maps:] for value, maps in zip(inputs, mapped, strict=True)]
    ranks = [len(shapes.split(*pair)[0]) for pair in zip(op._inputs, own, strict=True)]
    of_gradients = op._outputs[0].gradient_of is not None
    for i, one in enumerate(op._inputs):
        # A gradient would be summed along the axis if its input lacked that.
        if mapped[i] or (of_gradients and one.batched):
            value = inputs[i] if mapped[i] else inputs[i].expand(count, *own[i])
            inputs[i] = value.reshape(count, *[1] * (max(ranks) - ranks[i]), *own[i])
    outputs = shapes.as_outputs(run(op, inputs, scalars))
    return [
        value
        if one.gradient_of is None
        else value.reshape(count, *own[one.gradient_of])
        for one, value in zip(op._outputs, outputs, strict=True)
    ]


def _map_in_loop(
    run: Run,
    op: Operator,
    inputs: list[Any],
    scalars: Scalars,
    mapped: list[bool],
    count: Any,
) -> Sequence[Any]:
    pairs = list(zip(inputs, mapped, strict=True))
    if count == 0:
        items = [x.new_empty(x.shape[1:]) if maps else x for x, maps in pairs]
        empty = shapes.empty_outputs(items[0], shapes.plan(op, items, scalars), (0,))
        # Adding to nothing keeps the inputs in autograd's graph.
        link: Any = sum(x.sum().real for x in inputs)
        return [one + link.to(one.dtype) for one in empty]
    columns = [x.unbind() if maps else [x] * int(count) for x, maps in pairs]
    rows = (run(op, items, scalars) for items in zip(*columns, strict=True))
    return [torch.stack(one) for one in zip(*map(shapes.as_outputs, rows), strict=True)]
