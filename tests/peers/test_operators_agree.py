"""What an operator does alike in every framework."""

import ndbridge as nb
import numpy as np
import operator_probe as ops
import pint
import pytest
from frameworks import jax, tf, torch

each = pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])


def traced(framework, function, array):
    if framework == "torch":
        return torch.vmap(function)(torch.from_numpy(array[None]))[0]
    if framework == "jax":
        return jax.jit(function)(array)
    return tf.function(function, autograph=False)(tf.constant(array))


@each
def test_a_list_is_a_constant(framework):
    result = traced(framework, lambda x: ops.multiply(x, [2, 3]), np.ones(2, "f2"))
    assert (nb.to_numpy(result).dtype, nb.to_numpy(result).tolist()) == ("f2", [2, 3])


@each
def test_a_list_does_not_become_infinite(framework):
    with pytest.raises(OverflowError, match="'b': 70000 is too large for float16"):
        traced(framework, lambda x: ops.multiply(x, [2, 70000]), np.ones(2, "f2"))


@each
def test_a_list_does_not_lose_its_units(framework):
    lengths = [pint.Quantity(np.ones(2), "m")]
    with pytest.raises(TypeError, match="argument 'b'.*(unit|Quantity)"):
        traced(framework, lambda x: ops.multiply(x, lengths), np.ones(2, "f4"))


@each
def test_an_empty_list_gets_the_axes_that_it_cannot_show(framework):
    assert traced(framework, lambda w: ops.rms_norm([], w), np.ones(3, "f4")).shape == (
        0,
        3,
    )
    assert traced(
        framework, lambda table: ops.take(table, []), np.ones(3, "f4")
    ).shape == (0,)


def test_an_output_without_a_batch_leaves_the_gradient_summed():
    x = torch.arange(12.0).reshape(4, 3)
    w = torch.ones(3, requires_grad=True)
    ops.scale_and_count(x, w)[0].sum().backward()
    assert w.grad.tolist() == x.sum(0).tolist()


def test_jax_takes_a_constant_that_it_can_hold_exactly():
    with jax.enable_x64(False):
        x = jax.numpy.ones(2)
        assert ops.add_wide(x, 2).tolist() == [3, 3]
        with pytest.raises(TypeError, match="'n': the call needs int64"):
            ops.add_wide(x, 2**40)


def test_a_ragged_tensor_is_refused_by_name():
    with pytest.raises(TypeError, match="'b': it is a RaggedTensor"):
        ops.multiply(1.0, tf.ragged.constant([[1.0], []]))
