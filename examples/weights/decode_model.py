"""Hands a model's weights to a C++ runtime without a copy, and decodes them there.

A safetensors file is first quantized into a GGUF file, by the gguf package.
"""

import argparse
import collections
import math
import sys
import tempfile
import time
import tracemalloc
from dataclasses import dataclass
from pathlib import Path

import example_weights as runtime
import files
import gguf
import ndbridge as nb
import numpy as np
import numpy.typing as npt
import safetensors
from tqdm import tqdm

MODELS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2")


@dataclass
class Totals:
    tensors: int = 0
    values: int = 0
    stored_bytes: int = 0
    seconds: float = 0
    squared_error: float = 0
    squared_original: float = 0


def download() -> Path:
    import huggingface_hub

    for model in MODELS:
        try:
            return Path(huggingface_hub.hf_hub_download(model, "model.safetensors"))
        except OSError as error:
            print(f"Cannot download {model}: {error}", file=sys.stderr)
    sys.exit("Give the demo a GGUF or safetensors file of your own.")


def stored(weight: nb.Tensor | nb.BlockTensor) -> nb.Tensor:
    """The tensor that holds a weight's values: for blocks, their first part."""
    if isinstance(weight, nb.BlockTensor):
        return next(iter(weight.parts.values()))
    return weight


def check(name: str, weight: nb.BlockTensor, decoded: npt.NDArray[np.float32]) -> None:
    """Compares the first rows with the gguf package's own decoder, which is slow."""
    kind = files.KINDS[weight.format.removeprefix("gguf.").upper()]
    rows = slice(8 if len(weight.shape) > 1 else None)
    expected = gguf.dequantize(weight.parts["blocks"][rows].numpy(), kind)
    if not np.array_equal(decoded[rows], expected, equal_nan=True):
        sys.exit(f"'{name}' does not decode as it does in the gguf package")


def add_error(
    totals: Totals, decoded: npt.NDArray[np.float32], exact: nb.Tensor
) -> None:
    exact, step = exact.reshape(-1), 1 << 18
    for start in range(0, decoded.size, step):
        piece = nb.to_numpy(exact[start : start + step], dtype="f8")
        totals.squared_error += np.square(
            piece - decoded.ravel()[start : start + step]
        ).sum()
        totals.squared_original += np.square(piece).sum()


def decode_all(
    weights: files.Weights, originals: dict[str, nb.Tensor]
) -> dict[str, Totals]:
    for name, weight in weights.items():
        if runtime.add(weight) != stored(weight).data_ptr:
            sys.exit(f"'{name}' was copied on its way to the runtime")
    largest = max((math.prod(weight.shape) for weight in weights.values()), default=0)
    room = nb.empty(largest, "float32")
    room[:] = 0  # So that page faults are not timed.
    formats: dict[str, Totals] = collections.defaultdict(Totals)
    progress = tqdm(weights.items(), "Decoding", unit="tensor", leave=False)
    for index, (name, weight) in enumerate(progress):
        decoded = room[: math.prod(weight.shape)].reshape(weight.shape)
        start = time.perf_counter()
        runtime.decode(index, decoded)
        seconds = time.perf_counter() - start
        if isinstance(weight, nb.BlockTensor) and weight.format.startswith("gguf."):
            check(name, weight, decoded)
            totals = formats[weight.format]
        else:
            totals = formats[stored(weight).dtype.name]
        totals.tensors += 1
        totals.values += decoded.size
        totals.stored_bytes += weight.nbytes
        totals.seconds += seconds
        if name in originals:
            add_error(totals, decoded, originals[name])
    peak, most = tracemalloc.get_traced_memory()[1] / 2**20, room.nbytes / 2**20
    print(f"{len(weights)} tensors reached the runtime without a copy.")
    print(f"Beyond the mapping, memory peaked at {peak:.0f} MiB.", end=" ")
    print(f"The largest tensor has {most:.0f} MiB as float32.\n")
    return formats


def report(formats: dict[str, Totals]) -> None:
    print("Format       Tensors      MiB  Bits a value  GB/s decoded  RMS error")
    for name, t in sorted(formats.items()):
        known = t.squared_original > 0
        error = (
            f"{(t.squared_error / t.squared_original) ** 0.5:.2%}"
            if known
            else "unknown"
        )
        print(
            f"{name:<12} {t.tensors:>7} {t.stored_bytes / 2**20:>8.1f} "
            f"{8 * t.stored_bytes / max(t.values, 1):>13.2f} "
            f"{4 * t.values / t.seconds / 1e9:>13.1f} {error:>10}"
        )
    print("\nThe error is relative to the original weights, where those are at hand.")
    print("Each quantized tensor's first rows equal what the gguf package decodes.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev demo weights", description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help=f"by default, {MODELS[0]}")
    parser.add_argument("--to", type=Path, help="keep the quantized file there")
    options = parser.parse_args()
    path, originals = options.file or download(), {}
    tracemalloc.start()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            if path.suffix != ".gguf":
                originals = files.map_safetensors(path)
                files.write_gguf(
                    originals, path := options.to or Path(folder, "model.gguf")
                )
            report(decode_all(files.map_gguf(path), originals))
        except (OSError, ValueError, safetensors.SafetensorError) as error:
            sys.exit(f"{path}: {error}")


if __name__ == "__main__":
    main()
