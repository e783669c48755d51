"""The ONNX example on a real model, beside the onnxruntime package."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import example_onnx
import numpy as np
from harness import Row, at_most, race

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


def row(path: Path, batch: int, requests: int) -> Row:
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
        f"MiniLM in ONNX Runtime: {requests} of shape {inputs['input_ids'].shape}",
        *times.values(),
        at_most(times["ours"].best / times["theirs"].best, None, "`onnxruntime`"),
    ]


def measure() -> list[Row]:
    path = models.minilm()
    return [row(path, *case) for case in ((1, 1), (16, 1), (1, 16))]
