"""The devices, dtypes and shapes of an operator's call in torch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from ndbridge._operators import tracing

if TYPE_CHECKING:
    from ndbridge._operators.operator import Operator


def describe(value: Any) -> tracing.Described:
    if value.is_nested or value.layout != torch.strided:
        form = "is nested" if value.is_nested else f"has the layout {value.layout}"
        raise BufferError(f"it {form}, and an operator takes only dense tensors")
    # torch.jit.trace gives lengths as tensors.
    shape = [n if isinstance(n, torch.SymInt) else int(n) for n in value.shape]
    return tuple(shape), str(value.dtype).removeprefix("torch."), "array"


def in_torch(dtype: Any) -> Any:
    found = getattr(torch, dtype.name, None)
    if found is None:
        raise TypeError(f"torch has no type for {dtype.name}")
    return found


def device_of(op: Operator, inputs: Sequence[Any]) -> Any:
    """The device of the tensors among `inputs`, if the operator can run there."""
    (first, device), *others = (
        (one.name, value.device)
        for one, value in zip(op._inputs, inputs, strict=True)
        if isinstance(value, torch.Tensor)
    )
    # torch calls AMD's devices "cuda" too.
    has_cuda = op._has_cuda and torch.version.hip is None
    for name, own in [(first, device), *others]:
        if own.type not in ("cpu", "meta") and not (own.type == "cuda" and has_cuda):
            where = "the CPU and on CUDA" if op._has_cuda else "the CPU"
            fault = f"and the operator {op._key} runs only on {where}"
        elif own != device:
            fault = f"but '{first}' is on {device}"
        else:
            continue
        raise ValueError(f"argument '{name}': it is on {own}, {fault}")
    return device


def split(one: Any, shape: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """The axes of "..." in the shape of an array of the signature, and the rest."""
    rank = len(shape) - len(one.dimensions) if one.batched else 0
    return tuple(shape[:rank]), tuple(shape[rank:])


def batch_of(op: Operator, shapes: Sequence[Sequence[Any]]) -> tuple[Any, ...]:
    """What "..." stands for. torch guards how symbolic lengths broadcast."""
    batches = (split(*pair)[0] for pair in zip(op._inputs, shapes, strict=True))
    return tuple(torch.broadcast_shapes(*batches))


def _hint(length: Any) -> Any:
    # Private: torch's functions for this change their names between releases.
    # Without it, an error is left for the compiled call to raise.
    hint = getattr(getattr(length, "node", None), "hint", None)
    return hint if type(hint) is int else length


def plan(
    op: Operator, inputs: Sequence[Any], scalars: Mapping[str, Any]
) -> tracing.Plan:
    """tracing.plan, which also tells torch which symbolic lengths must agree."""
    described = [
        tracing.blamed(one.name, tracing.describe, value)
        for one, value in zip(op._inputs, inputs, strict=True)
    ]
    shapes = [shape or () for shape, _, _ in described]

    def plan_for(shapes: Sequence[tuple[Any, ...]]) -> tracing.Plan:
        pairs = zip(shapes, described, strict=True)
        given = [(shape, dtype, held) for shape, (_, dtype, held) in pairs]
        return tracing.plan_described(op, "torch", given, scalars)

    if all(type(length) is int for shape in shapes for length in shape):
        return tracing.plan_described(op, "torch", described, scalars)
    plan_for([tuple(map(_hint, shape)) for shape in shapes])
    lengths: dict[str | int, Any] = {**scalars}  # type: ignore[dict-item]
    batch, whole = batch_of(op, shapes), []
    for one, shape in zip(op._inputs, shapes, strict=True):
        item = split(one, shape)[1]
        whole.append(batch + item if one.batched else item)
        for name, length in zip(one.dimensions or (), item, strict=False):
            wanted = name if isinstance(name, int) else lengths.setdefault(name, length)
            torch._check(length == wanted)  # It is documented, despite its name.
    # A gradient has the shape of its input before broadcasting.
    return plan_for(whole if op._outputs[0].gradient_of is None else shapes)


def _constant(array: Any, dtype: Any, device: Any) -> Any:
    if array.dtype.type.__module__ != "numpy":  # torch cannot read ml_dtypes.
        array = array.astype(np.float32)
    if array.ndim == 0:  # This needs no upload, so a CUDA graph can capture it.
        return torch.full((), array.item(), dtype=dtype, device=device)
    return torch.as_tensor(np.array(array, order="C"), dtype=dtype, device=device)


def prepare(
    op: Operator, inputs: Sequence[Any], scalars: Mapping[str, Any]
) -> tuple[list[Any], tracing.Plan]:
    """Checks a call, and gives its inputs as tensors of the planned dtypes."""
    device = device_of(op, inputs)
    planned, tensors = plan(op, inputs, scalars), []
    for index, (value, cast) in enumerate(zip(inputs, planned.inputs, strict=True)):
        dtype = in_torch(cast.dtype)
        if not isinstance(value, torch.Tensor):
            array = tracing.constant(op, index, value, cast, "torch")
            value = _constant(array, dtype, device)
        elif cast.checked and device.type == "cuda":
            raise TypeError(
                f"argument '{op._inputs[index].name}': its values cannot be checked "
                f"on a GPU, so cast it from {value.dtype} to {dtype} yourself"
            )
        elif value.dtype != dtype and not cast.checked:
            value = value.to(dtype)
        tensors.append(value)
    return tensors, planned


def empty_outputs(
    like: Any, planned: tracing.Plan, before: tuple[int, ...] = ()
) -> list[Any]:
    return [
        like.new_empty((*before, *shape), dtype=in_torch(dtype))
        for shape, dtype in planned.outputs
    ]


def sum_to(value: Any, axes: Sequence[int], shape: Sequence[Any], dtype: Any) -> Any:
    if axes:
        narrow = value.is_floating_point() and value.dtype.itemsize < 4
        value = value.sum(tuple(axes), dtype=torch.float32 if narrow else None)
    return value.reshape(shape).to(dtype)


def as_result(outputs: Sequence[Any]) -> Any:
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


def as_outputs(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)
