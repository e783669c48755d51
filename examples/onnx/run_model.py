"""Runs an ONNX model on C++ worker threads, with NumPy arrays in and out."""

import argparse
import sys
from pathlib import Path

import example_onnx
import models
import ndbridge as nb
import numpy as np
from models import Arrays

SENTENCES = [
    "The two programs share the same memory.",
    "Nothing is copied between the processes.",
    "A heron waited at the edge of the lake.",
    "The bird stood still beside the water.",
]


def show_neighbours(outputs: list[Arrays]) -> None:
    vectors = np.stack([o["last_hidden_state"][0].mean(axis=0) for o in outputs])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    scores = vectors @ vectors.T
    np.fill_diagonal(scores, -1)
    for sentence, row in zip(SENTENCES, scores, strict=True):
        print(f"{sentence}\n  nearest ({row.max():.2f}): {SENTENCES[row.argmax()]}")


def equals_package(path: Path, requests: list[Arrays], outputs: list[Arrays]) -> bool:
    session = models.package_session(path)
    names = [output.name for output in session.get_outputs()]
    for request, ours in zip(requests, outputs, strict=True):
        for name, theirs in zip(names, session.run(names, request), strict=True):
            mine, expected = ours[name], nb.to_numpy(theirs)  # Text becomes bytes.
            if not np.array_equal(mine, expected, equal_nan=mine.dtype.kind == "f"):
                return False
    return True


def run(file: Path | None) -> None:
    path = file or models.minilm()
    model = example_onnx.Model(str(path), workers=2)
    if file:
        requests = [models.made_up_inputs(path, seed) for seed in range(4)]
    else:
        requests = [models.tokenize([sentence]) for sentence in SENTENCES]
    pending = [model.submit(request) for request in requests]
    outputs = [result.get() for result in pending]
    stats = nb.stats()

    print(f"{file or models.MINILM}: {len(requests)} requests on 2 workers")
    for direction, arrays in (("in", requests[0]), ("out", outputs[0])):
        for name, array in arrays.items():
            print(f"  {direction:3} {name}: {array.dtype} {array.shape}")
    if not file:
        show_neighbours(outputs)
    print(f"copies: {stats.copies} ({stats.bytes_copied:,} bytes)")
    if not equals_package(path, requests, outputs):
        sys.exit("the results differ from the onnxruntime package's")
    print("the results equal the onnxruntime package's")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev demo onnx", description=__doc__)
    parser.add_argument(
        "file", nargs="?", type=Path, help=f"a .onnx file; by default, {models.MINILM}"
    )
    file = parser.parse_args().file
    try:
        run(file)
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        sys.exit(f"{file or models.MINILM}: {error}")


if __name__ == "__main__":
    main()
