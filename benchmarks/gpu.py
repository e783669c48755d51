"""Transfers and stream hand-offs, beside the raw driver and torch."""

import time
from collections.abc import Callable

import cuda_driver as cu
import ndbridge as nb
import numpy as np
from harness import HEADER, faster, per_call, race, table

BYTES = 256 << 20
Race = tuple[str, Callable[[], float], str, Callable[[], float], float]


def until_idle(function: Callable[[], object]) -> Callable[[], float]:
    def run() -> float:
        nb.drain()
        start = time.perf_counter()
        kept = function()
        cu.call("CtxSynchronize")
        elapsed = time.perf_counter() - start
        del kept
        return elapsed * 1e9

    return run


def against_the_driver() -> list[Race]:
    pinned = nb.empty(BYTES, "u1", pinned=True)
    pinned[:] = 1
    there = nb.as_tensor(pinned, device="cuda:0")
    here = pinned.ctypes.data
    return [
        (
            "Pinned upload, 256 MiB",
            until_idle(lambda: nb.as_tensor(pinned, device="cuda:0")),
            "`cuMemcpyAsync`",
            until_idle(lambda: cu.call("MemcpyAsync", there.data_ptr, here, BYTES, 1)),
            0.95,
        ),
        (
            "Pinned download, 256 MiB",
            until_idle(lambda: nb.copy_into(pinned, there)),
            "`cuMemcpyAsync`",
            until_idle(lambda: cu.call("MemcpyAsync", here, there.data_ptr, BYTES, 1)),
            0.95,
        ),
    ]


def against_torch() -> list[Race]:
    import torch

    array = np.ones(BYTES // 4, np.float32)
    consumer = torch.cuda.Stream().cuda_stream
    ours, theirs = nb.as_tensor(array[:256], device="cuda:0"), torch.ones(256).cuda()
    return [
        (
            "Pageable upload, 256 MiB",
            until_idle(lambda: nb.as_tensor(array, device="cuda:0")),
            "`torch.from_numpy(a).cuda()`",
            until_idle(lambda: torch.from_numpy(array).cuda()),
            1.3,
        ),
        (
            "`__dlpack__(stream=...)`",
            per_call(lambda t: t.__dlpack__(stream=consumer), ours),
            "torch's",
            per_call(lambda t: t.__dlpack__(stream=consumer), theirs),
            1,
        ),
    ]


def main() -> None:
    races = against_the_driver()
    if not cu.IS_DOUBLE:
        races += against_torch()
    rows = []
    for title, ours, rival, theirs, target in races:
        times = race({"ours": ours, "theirs": theirs}, 2 if cu.IS_DOUBLE else 20)
        ratio = times["theirs"].best / times["ours"].best
        verdict = "not a GPU" if cu.IS_DOUBLE else faster(ratio, target, rival, 2)
        rows.append([title, *times.values(), verdict])
    print(cu.device_name(), end="\n\n")
    print(table(HEADER, rows))


if __name__ == "__main__":
    main()
