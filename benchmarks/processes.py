"""Calls of a worker, and tensors that are sent to another process."""

import multiprocessing
import statistics
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import Connection
from pathlib import Path

import callee
import ndbridge as nb
import numpy as np
import torch
import torch.multiprocessing
from harness import Timing, at_most, faster, race, table

SIZES = {"1 KiB": 1 << 8, "64 MiB": 1 << 24}


def median_of(count: int, call: Callable[[], object]) -> Callable[[], float]:
    def once() -> float:
        start = time.perf_counter()
        call()
        return (time.perf_counter() - start) * 1e6

    return lambda: statistics.median(once() for _ in range(count))


def acknowledge(pipe: Connection) -> None:
    while pipe.recv() is not None:
        pipe.send_bytes(b"x")


def through_a_pipe() -> list[list[object]]:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=acknowledge, args=(theirs,))
    child.start()

    def timer(tensor: object) -> Callable[[], float]:
        def send() -> None:
            ours.send(tensor)
            ours.recv_bytes()

        return median_of(200, send)

    rows: list[list[object]] = []
    for size, length in SIZES.items():
        rivals = {
            "ours": timer(nb.as_tensor(np.ones(length, "f4"), shared=True)),
            "torch": timer(torch.ones(length).share_memory_()),
        }
        times = race(rivals, 9)
        result = faster(times["torch"].best / times["ours"].best, 2, "torch")
        rows.append(
            [f"A shared `Tensor` of {size} through a pipe", times["ours"], result]
        )
        rows.append(["The same for torch's", times["torch"], ""])
    ours.send(None)
    child.join()
    return rows


def through_an_executor() -> list[list[object]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:

        def timer(length: int) -> Timing:
            array = np.ones(length, "f4")
            count = 200 if length < 1 << 20 else 1
            call = median_of(count, lambda: pool.submit(callee.same, array).result())
            return race({"": call}, 5)[""]

        return [
            [f"`ProcessPoolExecutor`, with {size}", timer(length), ""]
            for size, length in SIZES.items()
        ]


def measure() -> str:
    program = Path(nb.__file__).parents[2] / "benchmarks/bench_workers"
    output = subprocess.check_output([program, Path(__file__).parent])
    rounds = np.array(output.split()).astype(float).reshape(-1, 14)
    # Where the system happens to place two processes decides a round's time, so
    # these compare the medians.
    times = np.median(rounds, axis=0)
    bare, small, limited, small_shared, large_shared = times[:5]
    late_bare, late, crowd_bare, crowd, one, two, _ = times[7:]
    # A call that went over a socket pair was held to twice the bare round trip.
    # Five times faster than that is 2.5 times faster than the socket itself.
    labels = [
        ("A byte over a socket pair, and back", ""),
        ("A `Worker` call with 1 KiB", faster(bare / small, 2.5, "the socket")),
        ("The same with a deadline", at_most(limited / small, 1.1, "without")),
        ("The same with 1 KiB in shared memory", ""),
        (
            "The same with 64 MiB in shared memory",
            at_most(large_shared / small_shared, 2, "1 KiB there"),
        ),
        ("The same with 64 MiB that must be copied", ""),
        ("The same with a string of 8 MiB", ""),
        ("The socket pair after a pause of 1 ms", ""),
        ("The call after that pause", at_most(late / late_bare, 2, "the socket")),
        ("Four socket pairs for each core, all busy", ""),
        (
            "Four workers for each core, all busy",
            at_most(crowd / crowd_bare, 2, "the sockets"),
        ),
        ("A script that the GIL binds, on one worker", ""),
        ("The same on two", faster(one / two, 1.8, "one", digits=2)),
        ("CPU time of an idle worker and its host, each second", "target 0"),
    ]
    rows: list[list[object]] = [
        [label, f"{time:,.1f}", result]
        for (label, result), time in zip(labels, times, strict=True)
    ]
    rows += through_an_executor() + through_a_pipe()
    return table(["Round trip", "Microseconds", "Result"], rows)
