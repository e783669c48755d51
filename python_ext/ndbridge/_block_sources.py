"""The format, shape and parts of other packages' quantized tensors.

A tensor is known by the name of its class, so none of those packages is imported.
"""

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from ndbridge import _core

Description = tuple[str, Any, dict[str, Any]]

# The size of a block, and where its 16-bit floats are. These are the types that
# gguf-convert-endian knows, which is what defines their big-endian form.
_GGUF_FLOATS = {
    "BF16": (2, [0]),
    "Q4_0": (18, [0]),
    "Q8_0": (34, [0]),
    "Q4_K": (144, [0, 2]),
    "Q6_K": (210, [208]),
    "MXFP4": (17, []),
    "NVFP4": (36, []),
}

_MX_FORMATS = {
    "torch.float4_e2m1fn_x2": "mxfp4",
    "fp6_e2m3": "mxfp6_e2m3",
    "fp6_e3m2": "mxfp6_e3m2",
    "torch.float8_e4m3fn": "mxfp8_e4m3",
    "torch.float8_e5m2": "mxfp8_e5m2",
}

# The attributes of torchao's tensors that are read here, and then those that do not
# change what a weight stands for: its dtypes, its kernels, and how inputs are rounded.
_TORCHAO_UNDERSTOOD = frozenset(
    {"qdata", "scale", "zero_point", "per_tensor_scale"}
    | {"block_size", "elem_dtype", "is_swizzled_scales"}
    | {"dtype", "orig_dtype", "target_dtype", "reduce_range"}
    | {"kernel_preference", "mm_config", "use_triton_kernel"}
    | {"act_quant_kwargs", "act_quant_scale", "act_quant_zero_point"}
    | {"act_per_tensor_scale", "activation_quantization"}
)
_TORCHAO_LISTS = (
    "tensor_data_names",
    "tensor_attribute_names",
    "optional_tensor_data_names",
    "optional_tensor_attribute_names",
)


def _exponent_spread(floats: npt.NDArray[np.uint16], mantissa_bits: int) -> float:
    """The share of all exponents that lies between the least and the greatest."""
    magnitudes = floats & 0x7FFF
    exponents = magnitudes[magnitudes != 0] >> mantissa_bits
    return float(np.ptp(exponents) if exponents.size else 0) / (0x8000 >> mantissa_bits)


def _little_endian(tensor: Any) -> npt.NDArray[np.uint8]:
    """The bytes of a big-endian file's tensor, as a little-endian file has them."""
    kind = tensor.tensor_type.name
    if kind not in _GGUF_FLOATS:
        raise ValueError(
            f"'{tensor.name}' comes from a big-endian file, and gguf defines no "
            f"big-endian form of {kind}"
        )
    size, offsets = _GGUF_FLOATS[kind]
    data: npt.NDArray[np.uint8] = np.array(tensor.data) if offsets else tensor.data
    for offset in offsets:
        floats = data.reshape(-1, size)[:, offset : offset + 2].view(np.uint16)
        # GGUFWriter marks a file as big-endian, but swaps no array of bytes. Swapping
        # those would make the random ends of the mantissas into exponents.
        sample, bits = floats[:: len(floats) // 4096 + 1], 7 if kind == "BF16" else 10
        unswapped = _exponent_spread(sample, bits)
        floats.byteswap(inplace=True)
        if _exponent_spread(sample, bits) > max(unswapped, 0.5):
            raise ValueError(
                f"'{tensor.name}' comes from a big-endian file, but its bytes are "
                "little-endian; write the file as little-endian, and then convert it "
                "with gguf-convert-endian"
            )
    return data


def _gguf(tensor: Any) -> Description:
    kind, shape = tensor.tensor_type.name, tensor.shape[::-1].tolist()
    if tensor.data.dtype != np.uint8:
        raise TypeError(
            f"'{tensor.name}' is of {kind}, which has no blocks; take .data"
        )
    data = tensor.data if tensor.shape.dtype.isnative else _little_endian(tensor)
    if kind != "BF16":
        return f"gguf.{kind.lower()}", shape, {"blocks": data}
    values = _core.as_tensor(data).view("bfloat16")
    whole = [max(length, 1) for length in shape]
    return "linear", shape, {"block_shape": whole, "values": values, "scales": 1.0}


def _check_torchao(tensor: Any, known: type) -> None:
    """Refuses whatever could make the weight stand for other values than its parts."""
    if getattr(tensor, "act_pre_scale", None) is not None:
        raise ValueError(
            "its layer multiplies each input by act_pre_scale, which a BlockTensor "
            "cannot hold; keep that factor for your own inputs, and set the attribute "
            "to None"
        )
    if type(tensor).dequantize is not getattr(known, "dequantize", None):
        raise TypeError(
            f"a {type(tensor).__name__} does not dequantize as a {known.__name__} does"
        )
    names = {name for names in _TORCHAO_LISTS for name in getattr(tensor, names, ())}
    names |= {name for name, held in vars(tensor).items() if hasattr(held, "shape")}
    for name in sorted(names - _TORCHAO_UNDERSTOOD):
        value = getattr(tensor, name, None)
        if value is not None and value is not False:
            raise ValueError(f"its attribute {name} is unknown, and may change values")


def _unswizzled(scales: Any, rows: int, columns: int) -> Any:
    """A copy in C order of a torch tensor's scales, which are laid out for a GPU.

    They lie in tiles of 128 rows by four columns, in which rows 0, 32, 64 and 96
    come first. Moving four scales as one integer is many times faster.
    """
    down, across = -(-rows // 128), -(-columns // 4)
    words = scales.reshape(-1).contiguous()
    if words.storage_offset() % 4:
        words = words.clone()
    words = words.view(importlib.import_module("torch").int32)
    words = words.view(down, across, 32, 4).permute(0, 3, 2, 1).reshape(-1)
    return words.view(scales.dtype).view(128 * down, 4 * across)[:rows, :columns]


def _microscaled(tensor: Any, block: int) -> dict[str, Any]:
    if tensor.block_size != block:
        raise ValueError(f"its blocks have {tensor.block_size} values, not {block}")
    values, scales = tensor.qdata, tensor.scale
    if values.ndim > 1 and values.stride(-2) < values.stride(-1):
        raise ValueError("it is transposed, so its blocks do not lie along its rows")
    if tensor.is_swizzled_scales:
        *leading, columns = tensor.shape
        scales = _unswizzled(scales, math.prod(leading), columns // block)
        scales = scales.reshape(*leading, columns // block)
    return {"values": values, "scales": scales}


def _mx(tensor: Any) -> Description:
    if (format := _MX_FORMATS.get(str(tensor.elem_dtype))) is None:
        raise ValueError(f"no MX format has elements of {tensor.elem_dtype}")
    return format, tensor.shape, _microscaled(tensor, 32)


def _nvfp4(tensor: Any) -> Description:
    parts = _microscaled(tensor, 16) | {"global_scale": tensor.per_tensor_scale}
    return "nvfp4", tensor.shape, parts


def _linear(tensor: Any) -> Description:
    parts = {
        "block_shape": tensor.block_size,
        "values": tensor.qdata,
        "scales": tensor.scale,
        "zero_points": getattr(tensor, "zero_point", None),
    }
    return "linear", tensor.shape, parts


_KNOWN: dict[tuple[str, str], Callable[[Any], Description]] = {
    ("gguf", "ReaderTensor"): _gguf,
    ("torchao", "MXTensor"): _mx,
    ("torchao", "NVFP4Tensor"): _nvfp4,
    ("torchao", "Float8Tensor"): _linear,
    ("torchao", "Int8Tensor"): _linear,
    ("torchao", "IntxUnpackedToInt8Tensor"): _linear,
}


def describe(obj: object) -> Description:
    for base in type(obj).__mro__:
        package = base.__module__.partition(".")[0]
        if known := _KNOWN.get((package, base.__name__)):
            if package == "torchao":
                _check_torchao(obj, base)
            return known(obj)
    names = ", ".join(f"{package}'s {name}" for package, name in _KNOWN)
    raise TypeError(
        f"expected a BlockTensor, or {names}; got a {type(obj).__name__}. For the "
        "plain tensors of a checkpoint, use layer_blocks"
    )
