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


class _Rules(torch.autograd.Function):  # type: ignore[misc]
    """Its arguments are `(run, op, scalars)`, and then the inputs."""

    @staticmethod
    def backward(ctx: Any, *given: Any) -> tuple[Any, ...]:
        _, op, scalars = ctx.call
        inputs = ctx.saved_tensors
        if isinstance(op._vjp, type(op)) or op._vjp is None:
            found = tracing.gradients(op, inputs, given, scalars)
        else:
            # torch.compile would trace it under the autocast of the forward pass.
            kind = inputs[0].device.type
            with torch.autocast("cpu" if kind == "meta" else kind, enabled=False):
                cast, _ = shapes.prepare(op, inputs, scalars)
                found = tracing.gradients(op, cast, given, scalars)
        for i, needed in enumerate(ctx.needs_input_grad[1:]):
            found[i] = _fitted(op, i, found[i], inputs[i]) if needed else None
        return None, *found

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise tracing.no_derivative(ctx.call[1], "forward-mode derivative")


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
    if gradient.dtype == value.dtype and isinstance(op._vjp, type(op)):
        return gradient
    if gradient.is_complex() and not value.is_complex():
        gradient = gradient.real
    axes = tracing.axes_to_sum(op, index, gradient.shape, value.shape)
    return shapes.sum_to(gradient, axes, value.shape, value.dtype)


class NdbridgeOperator(_Rules):
    """The older form of Function, which torch applies several times faster."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Run, Operator, Scalars], *inputs: Any) -> Any:
        run, op, scalars = ctx.call = call
        ctx.save_for_backward(*inputs)
        return run(op, inputs, scalars)


class NdbridgeTransformedOperator(_Rules):
    """The form that torch.func requires. `run` reaches the next transform."""

    @staticmethod
    def forward(call: tuple[Run, Operator, Scalars], *inputs: Any) -> Any:
        run, op, scalars = call
        return run(op, inputs, scalars)

    @staticmethod
    def setup_context(ctx: Any, arguments: tuple[Any, ...], output: Any) -> None:
        ctx.call = arguments[0]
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
        link = sum(x.sum().real for x in inputs)
        return [one + link.to(one.dtype) for one in empty]  # type: ignore[attr-defined]
    columns = [x.unbind() if maps else [x] * int(count) for x, maps in pairs]
    rows = (run(op, items, scalars) for items in zip(*columns, strict=True))
    return [torch.stack(one) for one in zip(*map(shapes.as_outputs, rows), strict=True)]
