"""Maps the tensors of a model's file, and writes a quantized GGUF file of them."""

import math
from pathlib import Path
from typing import Any

import gguf
import ndbridge as nb
import numpy as np
import safetensors
from tqdm import tqdm

Weights = dict[str, nb.Tensor | nb.BlockTensor]

KINDS = gguf.GGMLQuantizationType
WRITTEN = ("Q4_0", "Q8_0", "Q4_1", "Q5_0", "Q5_1", "MXFP4", "TQ1_0", "TQ2_0")
DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def map_safetensors(path: Path) -> dict[str, nb.Tensor]:
    """The package reads the header. The tensors fill the end of the file, in order."""
    with safetensors.safe_open(path, "numpy") as file:
        slices = {name: file.get_slice(name) for name in file.offset_keys()}
        layouts = {name: (s.get_dtype(), s.get_shape()) for name, s in slices.items()}
    whole, tensors = nb.as_tensor(np.memmap(path, mode="r")), {}
    end = whole.nbytes
    for name, (kind, shape) in reversed(layouts.items()):
        if kind not in DTYPES:
            raise ValueError(f"'{name}' is of {kind}, which this demo does not read")
        end -= math.prod(shape) * nb.dtype(DTYPES[kind]).bits // 8
        tensors[name] = whole.piece(end, DTYPES[kind], shape)
    return dict(reversed(tensors.items()))


def map_gguf(path: Path) -> Weights:
    """The tensors share the mapping, unless the file is big-endian."""

    def share(tensor: Any) -> nb.Tensor | nb.BlockTensor:
        # The package gives bytes for the types that NumPy lacks.
        if tensor.data.dtype == np.uint8:
            return nb.as_blocks(tensor)
        return nb.as_tensor(tensor.data)

    return {tensor.name: share(tensor) for tensor in gguf.GGUFReader(path).tensors}


def write_gguf(tensors: dict[str, nb.Tensor], path: Path) -> None:
    """Gives the matrices one format after another. It holds one tensor at a time."""
    writer, kinds, uses = gguf.GGUFWriter(path, "demo"), {}, dict.fromkeys(WRITTEN, 0)
    for name, tensor in tensors.items():
        kinds[name], shape = KINDS.F32, tensor.shape or (1,)
        if len(shape) == 2 and shape[1] % 32 == 0:
            fit = [
                n for n in uses if shape[1] % gguf.GGML_QUANT_SIZES[KINDS[n]][0] == 0
            ]
            least_used = min(fit, key=uses.__getitem__)
            uses[least_used] += 1
            kinds[name] = KINDS[least_used]
        size = math.prod(gguf.quant_shape_to_byte_shape(shape, kinds[name]))
        writer.add_tensor_info(name, shape, np.dtype("f4"), size, kinds[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    for name, tensor in tqdm(tensors.items(), "Quantizing", unit="tensor", leave=False):
        matrix = tensor if kinds[name] != KINDS.F32 else tensor.reshape(-1)
        pieces = [
            gguf.quantize(
                nb.to_numpy(matrix[row : row + 1024], dtype="f4"), kinds[name]
            )
            for row in range(0, len(matrix) or 1, 1024)
        ]
        writer.write_tensor_data(np.concatenate(pieces))
    writer.close()
