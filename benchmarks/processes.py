"""Calls of a worker, and tensors that are sent to another process."""

import multiprocessing
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import callee
import ndbridge as nb
import numpy as np
import torch
import torch.multiprocessing
from harness import Row, Timing, faster, lag_row, lead_row, race

SIZES = {"1 KiB": 1 << 8, "64 MiB": 1 << 24}


def median_of(count: int, call: Callable[[], object]) -> Callable[[], float]:
    def once() -> float:
        start = time.perf_counter()
        call()
        return (time.perf_counter() - start) * 1e9

    return lambda: statistics.median(once() for _ in range(count))


def acknowledge(pipe: Connection) -> None:
    while pipe.recv() is not None:
        pipe.send_bytes(b"x")


def through_a_pipe() -> list[Row]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=acknowledge, args=(theirs,))
    child.start()

    def timer(tensor: object) -> Callable[[], float]:
        def send() -> None:
            ours.send(tensor)
            ours.recv_bytes()

        return median_of(200, send)

    rows: list[Row] = []
    for size, length in SIZES.items():
        rivals = {
            "ours": timer(nb.as_tensor(np.ones(length, "f4"), shared=True)),
            "torch": timer(torch.ones(length).share_memory_()),
        }
        times = race(rivals, 9)
        result = faster(times["torch"].best / times["ours"].best, 2, "torch")
        rows.append(
            [f"A shared `Tensor` of {size} through a pipe", *times.values(), result]
        )
    ours.send(None)
    child.join()
    return rows


def through_an_executor() -> list[Timing]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:

        def timer(length: int) -> Timing:
            array = np.ones(length, "f4")
            count = 200 if length < 1 << 20 else 1
            call = median_of(count, lambda: pool.submit(callee.same, array).result())
            return race({"": call}, 5)[""]

        return [timer(length) for length in SIZES.values()]


def measure() -> list[Row]:
    program = Path(nb.__file__).parents[2] / "benchmarks/bench_workers"
    output = subprocess.check_output([program, Path(__file__).parent])
    rounds = np.array(output.split()).astype(float).reshape(-1, 14)
    # Where the system happens to place two processes decides a round's time, so
    # these compare the medians.
    times = [Timing(time, time) for time in np.median(rounds, axis=0) * 1e3]
    bare, small, limited, small_shared, large_shared, copied, text = times[:7]
    late_bare, late, crowd_bare, crowd, one, two, idle = times[7:]
    small_pool, large_pool = (Timing(t.median, t.median) for t in through_an_executor())
    pool = "`ProcessPoolExecutor`"

    lead = partial(lead_row, digits=2)
    return [
        lead("A `Worker` call with 1 KiB", small, bare, "a byte over a socket", 2.5),
        lead("the same", small, small_pool, pool, None),
        lag_row("the same with a deadline", limited, small, "without", 1.1),
        lag_row("the same after a pause of 1 ms", late, late_bare, "the socket", 2),
        lag_row(
            "the same with four busy workers for each core",
            crowd,
            crowd_bare,
            "the sockets",
            2,
        ),
        lag_row(
            "A call with 64 MiB in shared memory",
            large_shared,
            small_shared,
            "1 KiB there",
            2,
        ),
        lead("A call with 64 MiB that must be copied", copied, large_pool, pool, None),
        ["A call with a string of 8 MiB", text, "", ""],
        lead("A script that the GIL binds, on two workers", two, one, "one", 1.8),
        [
            "CPU time of an idle worker and its host, each second",
            idle,
            "",
            "target 0",
        ],
        *through_a_pipe(),
    ]
