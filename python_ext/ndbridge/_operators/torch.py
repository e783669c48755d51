"""Calls of an operator that torch has to see. The others never leave native code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch

from ndbridge._core import _is_plain_in_torch
from ndbridge._operators import torch_shapes as shapes
from ndbridge._operators.torch_autograd import NdbridgeOperator, Scalars
from ndbridge._operators.torch_library import dispatch, register
from ndbridge._operators.torch_shapes import describe

if TYPE_CHECKING:
    from ndbridge._operators.operator import Operator

__all__ = ["call", "describe", "register"]


def call(
    op: Operator, inputs: tuple[Any, ...], scalars: Scalars, out: tuple[Any, ...] | None
) -> Any:
    if torch.compiler.is_dynamo_compiling():
        # It gave up on the caller's frame, and now tries this one.
        from ndbridge._operators import torch_dynamo

        return torch_dynamo.call_unseen(op, inputs, scalars, out)
    if out is None and _is_plain_in_torch(inputs):
        return NdbridgeOperator.apply((_run_plainly, op, scalars), *inputs)
    for value in (*inputs, *(out or ())):
        if isinstance(value, torch.fx.Proxy):
            names = (one.name for one in op._inputs)
            given = dict(zip(names, inputs, strict=True), **scalars, out=out)
            return value.tracer.create_proxy("call_function", op, (), given)
    if out is not None:
        return _call_into(op, inputs, scalars, out)
    tensors = tuple(shapes.prepare(op, inputs, scalars)[0])
    if _is_plain_in_torch(tensors):
        return call(op, tensors, scalars, None)
    return dispatch(op, tensors, scalars)


def _run_plainly(op: Operator, inputs: Any, scalars: Scalars) -> Any:
    try:
        return op._run(inputs, scalars)
    except BufferError:
        pass  # The dispatcher can make a lazy tensor dense.
    return dispatch(op, shapes.prepare(op, inputs, scalars)[0], scalars)


def _call_into(
    op: Operator, inputs: tuple[Any, ...], scalars: Scalars, out: tuple[Any, ...]
) -> Any:
    targets = [one for one in out if one is not None]
    tensors = [one for one in (*inputs, *targets) if isinstance(one, torch.Tensor)]
    if torch.is_grad_enabled() and any(one.requires_grad for one in tensors):
        raise RuntimeError(
            f"{op.__name__}(): functions with out=... arguments don't support "
            "automatic differentiation, but one of the arguments requires grad."
        )
    if not all(isinstance(one, torch.Tensor) for one in targets) or not any(
        isinstance(one, torch.Tensor) for one in inputs
    ):
        return op._run(inputs, scalars, out)  # It refuses what torch would miss.
    inputs = _widened(op, inputs, scalars, out)
    results = shapes.as_outputs(call(op, inputs, scalars, None))
    for one, result, target in zip(op._outputs, results, out, strict=True):
        if target is not None:
            _check_target(one.name, result, target)
    pairs = zip(results, out, strict=True)
    return shapes.as_result([new if to is None else to.copy_(new) for new, to in pairs])


def _widened(
    op: Operator, inputs: Sequence[Any], scalars: Scalars, out: Sequence[Any]
) -> tuple[Any, ...]:
    """Like a kernel, the function runs in the dtype of `out` if that is wider."""
    tensors, planned = shapes.prepare(op, inputs, scalars)
    for index, target in enumerate(out):
        dtype = shapes.in_torch(planned.outputs[index].dtype)
        if target is None or target.dtype == dtype:
            continue
        if torch.promote_types(dtype, target.dtype) != target.dtype:
            continue
        wider = [one.to(target.dtype) if one.dtype == dtype else one for one in tensors]
        try:
            gives = shapes.plan(op, wider, scalars).outputs[index].dtype
        except TypeError:
            continue
        if shapes.in_torch(gives) == target.dtype:
            tensors = wider
    return tuple(tensors)


def _check_target(name: str, result: Any, target: Any) -> None:
    if target.device != result.device:
        raise ValueError(
            f"argument '{name}': it is on {target.device}, but the inputs are on "
            f"{result.device}"
        )
    if target.shape != result.shape:
        has, needs = (tuple(map(int, one.shape)) for one in (target, result))
        raise ValueError(
            f"argument '{name}' has shape {has}, but the inputs make that {needs}"
        )
    # torch would let integers wrap.
    exact = torch.promote_types(result.dtype, target.dtype) == target.dtype
    if not exact and not (result.is_floating_point() and target.is_floating_point()):
        raise TypeError(
            f"argument '{name}': it has dtype {target.dtype}, which cannot hold a "
            f"result of {result.dtype}"
        )
