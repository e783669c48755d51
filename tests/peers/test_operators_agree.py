"""What an operator does alike in every framework."""

import ndbridge as nb
import numpy as np
import operator_probe as ops
import pint
import pytest
from frameworks import jax, tf, torch

pytestmark = pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])


def traced(framework, function, array):
    if framework == "torch":
        return torch.vmap(function)(torch.from_numpy(array[None]))[0]
    if framework == "jax":
        return jax.jit(function)(array)
    return tf.function(function, autograph=False)(tf.constant(array))


def test_a_list_is_a_constant(framework):
    result = traced(framework, lambda x: ops.multiply(x, [2, 3]), np.ones(2, "f2"))
    assert (nb.to_numpy(result).dtype, nb.to_numpy(result).tolist()) == ("f2", [2, 3])


def test_a_list_does_not_become_infinite(framework):
    with pytest.raises(OverflowError, match="'b': 70000 is too large for float16"):
        traced(framework, lambda x: ops.multiply(x, [2, 70000]), np.ones(2, "f2"))


def test_a_list_does_not_lose_its_units(framework):
    lengths = [pint.Quantity(np.ones(2), "m")]
    with pytest.raises(TypeError, match="argument 'b'.*(unit|Quantity)"):
        traced(framework, lambda x: ops.multiply(x, lengths), np.ones(2, "f4"))
