"""Fails when a peer has gained a type that the table lacks."""

import ml_dtypes as md
import ndbridge as nb
import numpy as np
import onnx
import pytest
from frameworks import jax, tf, torch

# Packed containers, and placeholders without a defined layout or arithmetic.
NO_ELEMENT_TYPE = {
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (3, 5, 6, 7)),
    *("bits8", "bits16", "bits1x8", "bits2x4", "bits4x2", "quint4x2", "quint2x4"),
    "variant",
}
OTHER_SPELLINGS = {"float4_e2m1fn_x2": "float4_e2m1fn", "object": "string"}


def scalar_types(module):
    return [
        np.dtype(member).name
        for member in vars(module).values()
        if isinstance(member, type)
        and (issubclass(member, np.generic) or type(member) is type(jax.numpy.int8))
        and member.__module__.split(".")[0] != "numpy"
    ]


def of_onnx():
    numbers = [n for n in onnx.TensorProto.DataType.values() if n]
    return {onnx.helper.tensor_dtype_to_np_dtype(n).name: n for n in numbers}


def of_tensorflow():
    enum = tf.compat.v1.AttrValue.DESCRIPTOR.fields_by_name["type"].enum_type
    numbers = [n for n in enum.values_by_number if 0 < n < 100]
    return {tf.as_dtype(n).name: n for n in numbers}


def of_torch():
    types = [t for t in vars(torch).values() if isinstance(t, torch.dtype)]
    return [str(t).removeprefix("torch.") for t in types]


PEERS = {
    "ml_dtypes": lambda: scalar_types(md),
    "jax": lambda: scalar_types(jax.numpy),
    "onnx": of_onnx,
    "tensorflow": of_tensorflow,
    "torch": of_torch,
}


@pytest.mark.parametrize("peer", PEERS)
def test_the_table_has_every_type(peer):
    names = {OTHER_SPELLINGS.get(name, name) for name in PEERS[peer]()}
    assert "bfloat16" in names
    for name in names - NO_ELEMENT_TYPE:
        assert nb.dtype(name).name == name


@pytest.mark.parametrize("peer", ["onnx", "tensorflow"])
def test_the_table_has_the_peers_numbers(peer):
    for name, number in PEERS[peer]().items():
        if name not in NO_ELEMENT_TYPE:
            assert nb.dtype(OTHER_SPELLINGS.get(name, name))._row()[peer] == number
