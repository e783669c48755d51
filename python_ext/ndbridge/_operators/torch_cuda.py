"""Running an operator's function for CUDA on torch's tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from ndbridge import _core
from ndbridge._operators import torch_shapes as shapes
from ndbridge._operators.tracing import Plan

if TYPE_CHECKING:
    from ndbridge._operators.operator import Operator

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
        if one.batched:
            value = value.expand(batch + shapes.split(one, value.shape)[1])
        arrays.append(value.contiguous())
        if not _lies_in_its_storage(arrays[-1]):
            raise BufferError(f"argument '{one.name}': it lies outside its storage")
    for one, (shape, dtype) in zip(op._outputs, planned.outputs, strict=True):
        if one.gradient_of is not None and one.summed:
            shape = batch + shapes.split(op._inputs[one.gradient_of], shape)[1]
        elif one.summed:
            shape = batch + shape
        arrays.append(torch.empty(shape, dtype=shapes.in_torch(dtype), device=device))
    dtypes = [one.dtype for one in (*planned.inputs, *planned.outputs)]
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


def _lies_in_its_storage(dense: Any) -> bool:
    end = (dense.storage_offset() + dense.numel()) * dense.element_size()
    return bool(dense.numel() == 0 or end <= dense.untyped_storage().nbytes())
