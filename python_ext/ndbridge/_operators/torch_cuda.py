"""Running an operator's function for CUDA on torch's tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from ndbridge import _core
from ndbridge._operators import torch_shapes as shapes

if TYPE_CHECKING:
    from ndbridge._operators.operator import Operator
    from ndbridge._operators.tracing import Plan

_LEGACY_STREAM = 1  # What 0 means depends on how the function was compiled.


def run(
    op: Operator, inputs: Sequence[Any], scalars: Mapping[str, Any], planned: Plan
) -> list[Any]:
    """Queues a prepared call on the current stream, and waits for nothing.

    The function sees each array in C order, and with all of its "...".
    """
    device = inputs[0].device
    batch = shapes.batch_of(op, [value.shape for value in inputs])
    arrays = []
    for one, value in zip(op._inputs, inputs, strict=True):
        whole = batch + shapes.split(one, value.shape)[1]
        # Unlike `contiguous`, `expand` refuses a tensor whose storage has shrunk.
        arrays.append(value.expand(whole if one.batched else value.shape).contiguous())
    for one, (shape, dtype) in zip(op._outputs, planned.outputs, strict=True):
        if one.gradient_of is not None and one.summed:
            shape = batch + shapes.split(op._inputs[one.gradient_of], shape)[1]
        elif one.summed:
            shape = batch + shape
        arrays.append(torch.empty(shape, dtype=shapes.in_torch(dtype), device=device))
    dtypes = [one.dtype for one in planned.inputs]
    dtypes += [one.dtype for one in planned.outputs]
    views = tuple(
        (array.data_ptr(), dtype, tuple(array.shape))
        for array, dtype in zip(arrays, dtypes, strict=True)
    )
    with torch.cuda.device(device):
        torch.cuda.set_device(device)  # A new thread has no context until then.
        stream = torch.cuda.current_stream(device).cuda_stream or _LEGACY_STREAM
        _core._run_on_cuda(op, views, scalars, device.index, stream)
    return [
        terms.sum_to_size(shape).to(terms.dtype)
        for terms, (shape, _) in zip(
            arrays[len(inputs) :], planned.outputs, strict=True
        )
    ]
