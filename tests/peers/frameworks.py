"""How each framework makes, takes and shows a tensor."""

import ctypes
import os
from collections.abc import Callable
from dataclasses import dataclass

os.environ["JAX_ENABLE_X64"] = "1"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # It rounds differently.
os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"

import jax
import ndbridge as nb
import numpy as np
import pyarrow as pa
import tensorflow as tf
import torch
from dlpack_structs import DLTensor, contents
from support import PLAIN, address

EVERY = [d.name for d in PLAIN]
INTEGERS = [f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)]
REAL = [*INTEGERS, "float16", "float32", "float64"]
BUILT_IN = ["bool", *REAL, "complex64", "complex128"]
FP8 = [d.name for d in PLAIN if "float8" in d.name and d._row()["dlpack"] >= 0]


@dataclass(frozen=True)
class Framework:
    name: str
    dtypes: list[str]  # Those that cross without a copy.
    make: Callable  # From a C-ordered array, without ndbridge.
    values: Callable  # To an array, without ndbridge.
    address: Callable
    take: Callable  # From an nb.Tensor, as a user would.
    gives: tuple[str, ...]  # The layouts that it has.
    takes: tuple[str, ...]  # The layouts that it shares.


def torch_make(array):
    raw = torch.tensor(np.frombuffer(array.tobytes(), np.uint8))
    return raw.view(getattr(torch, array.dtype.name)).reshape(array.shape)


def torch_values(tensor):
    dense = tensor.contiguous()
    raw = ctypes.string_at(dense.data_ptr(), dense.nbytes)
    name = str(tensor.dtype).removeprefix("torch.")
    return np.frombuffer(raw, name).reshape(tensor.shape)


def tensorflow_address(tensor):
    capsule = tf.experimental.dlpack.to_dlpack(tensor)
    return contents(capsule, DLTensor, b"dltensor").data


FRAMEWORKS = [
    Framework(
        "NumPy",
        EVERY,
        np.array,
        np.asarray,
        address,
        nb.to_numpy,
        gives=("dense", "transposed", "sliced", "reversed"),
        takes=("dense", "transposed", "sliced", "reversed"),
    ),
    Framework(
        "torch",
        [*BUILT_IN, "bfloat16", *(name for name in FP8 if hasattr(torch, name))],
        torch_make,
        torch_values,
        torch.Tensor.data_ptr,
        torch.from_dlpack,
        gives=("dense", "transposed", "sliced"),
        takes=("dense", "transposed", "sliced"),
    ),
    Framework(
        "JAX",
        [*BUILT_IN, "bfloat16", *FP8],
        jax.numpy.array,
        np.asarray,
        lambda array: array.unsafe_buffer_pointer(),
        jax.dlpack.from_dlpack,
        gives=("dense",),
        takes=("dense", "transposed"),
    ),
    Framework(
        "TensorFlow",
        [*BUILT_IN, "bfloat16"],
        tf.constant,
        lambda tensor: tensor.numpy(),
        tensorflow_address,
        lambda tensor: nb.to_framework(tensor, tf),
        gives=("dense",),
        takes=("dense",),
    ),
    Framework(
        "pyarrow",
        REAL,
        lambda array: pa.Tensor.from_numpy(array.copy()),
        lambda tensor: tensor.to_numpy(),
        lambda tensor: address(tensor.to_numpy()),
        lambda tensor: pa.Tensor.from_numpy(tensor.numpy()),
        gives=("dense",),
        takes=("dense", "transposed"),
    ),
]
