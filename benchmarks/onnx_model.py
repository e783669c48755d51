"""The ONNX example on a real model, beside the onnxruntime package."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import example_onnx
import numpy as np
from harness import race, table

sys.path.append(str(Path(__file__).parents[1] / "examples" / "onnx"))
import models

SENTENCE = "A tensor crosses from one runtime to another without a single copy."
WORKERS = 2


def timer(function: Callable[[], object]) -> Callable[[], float]:
    def once() -> float:
        start = time.perf_counter_ns()
        function()
        return time.perf_counter_ns() - start

    return once


def row(path: Path, batch: int, requests: int) -> list[object]:
    inputs = models.tokenize([SENTENCE] * batch)
    model = example_onnx.Model(str(path), WORKERS)
    session = models.package_session(path)

    def ours() -> list[object]:
        pending = [model.submit(inputs) for _ in range(requests)]
        return [result.get()["last_hidden_state"] for result in pending]

    def run(_: int) -> object:
        return session.run(None, inputs)[0]

    with ThreadPoolExecutor(WORKERS) as pool:

        def theirs() -> list[object]:
            return list(pool.map(run, range(requests))) if requests > 1 else [run(0)]

        if not np.array_equal(np.array(ours()), np.array(theirs())):
            raise RuntimeError("the results differ from the onnxruntime package's")
        times = race({"ours": timer(ours), "theirs": timer(theirs)}, 25)
    return [
        f"{requests} of shape {inputs['input_ids'].shape}",
        *(f"{timing.median / 1e6:.2f}" for timing in times.values()),
        f"{times['ours'].best / times['theirs'].best:.2f}",
    ]


def measure() -> str:
    path = models.minilm()
    return table(
        ["Milliseconds for requests", "The example", "`onnxruntime`", "Ratio"],
        [row(path, *case) for case in ((1, 1), (16, 1), (1, 16))],
    )
