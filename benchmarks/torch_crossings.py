"""The cost of one zero-copy crossing, beside torch's own."""

import bench_nanobind as nanobind
import bench_ndbridge as ours
import ndbridge as nb
import numpy as np
import torch
from harness import Row, faster, per_call, race


def measure() -> list[Row]:
    array = np.ones((16, 16), np.float32)
    tensor = torch.ones(16, 16)
    races = [
        (
            "`nb.as_tensor(array)`",
            per_call(nb.as_tensor, array),
            "`torch.from_numpy`",
            per_call(torch.from_numpy, array),
            4,
        ),
        (
            "`Tensor.numpy()`",
            per_call(nb.as_tensor(array).numpy),
            "torch's `.numpy()`",
            per_call(tensor.numpy),
            5,
        ),
        (
            "torch tensor to C++",
            per_call(ours.own, tensor),
            "nanobind",
            per_call(nanobind.own, tensor),
            6,
        ),
        (
            "`nb.to_numpy(torch_tensor)`",
            per_call(nb.to_numpy, tensor),
            "torch's `.numpy()`",
            per_call(tensor.numpy),
            1.5,
        ),
    ]
    rows: list[Row] = []
    for title, mine, rival, theirs, target in races:
        times = race({"ours": mine, "theirs": theirs}, 500)
        ratio = times["theirs"].best / times["ours"].best
        rows.append([title, *times.values(), faster(ratio, target, rival)])
    return rows
