"""A kernel's dtype, against that of each framework's own operations."""

import itertools

import kernel_probe as kernels
import numpy as np
import pytest
from frameworks import BUILT_IN, jax, tf, torch
from hypothesis import given, settings
from hypothesis import strategies as st

jnp = jax.numpy
NAMES = [*BUILT_IN, "bfloat16"]
NUMBERS = [True, 1, 1.0, 1j]
LISTS = [[number] for number in NUMBERS]
SCALARS = [np.int8(1), np.float32(1), np.float64(1)]


def torch_ones():
    # torch promotes no unsigned type that is wider than a byte.
    names = [name for name in NAMES if name not in ("uint16", "uint32", "uint64")]
    dtypes = [getattr(torch, name) for name in names]
    return [torch.ones(shape, dtype=d) for d in dtypes for shape in [(1,), ()]]


def as_torch(x):
    return torch.tensor(x) if isinstance(x, list) else x


@pytest.fixture(params=[torch.float32, torch.float64], ids=str)
def default_float(request):
    torch.set_default_dtype(request.param)
    yield
    torch.set_default_dtype(torch.float32)


@pytest.mark.usefixtures("default_float")
def test_torch():
    tensors = torch_ones()
    for a, b in itertools.product(tensors, tensors + NUMBERS + LISTS + SCALARS):
        expected = torch.result_type(a, as_torch(b))
        if expected.is_complex:
            # The set has no complex type of narrow floats.
            if expected.itemsize < 8:
                expected = torch.complex64
        else:
            quotient = torch.true_divide(a, as_torch(b))
            assert kernels.first_float(a, b, a).dtype == quotient.dtype, (a, b)
        assert kernels.first(a, b, a).dtype == expected, (a, b)


@given(st.data())
def test_three_operands_in_torch(data):
    real = [x for x in torch_ones() if not x.is_complex()]
    a, b, c = (data.draw(st.sampled_from(real)) for _ in range(3))
    if any(x.is_floating_point() for x in (a, b, c)):
        assert kernels.first(a, b, c).dtype == torch.addcmul(a, b, c).dtype


def jax_ones():
    dtypes = {jax.dtypes.canonicalize_dtype(name) for name in NAMES}
    arrays = [jax.device_put(np.ones(1, d)) for d in sorted(dtypes, key=str)]
    return arrays + [jnp.asarray(number) for number in NUMBERS]  # These are weak.


def check_in_jax(*operands):
    arrays = [jnp.asarray(x) if isinstance(x, list) else x for x in operands]
    expected = jnp.result_type(*arrays)
    assert kernels.first(*operands).dtype == expected, operands
    if expected.kind in "biu":
        expected = jax.eval_shape(jnp.sqrt, jax.ShapeDtypeStruct((), expected)).dtype
    if expected.kind != "c":
        assert kernels.first_float(*operands).dtype == expected, operands


@pytest.mark.parametrize("x64", [False, True])
def test_jax(x64):
    with jax.enable_x64(x64):
        arrays = jax_ones()
        others = [*arrays, *NUMBERS, *LISTS, *SCALARS, np.ones(1), np.ones(1, "i8")]
        for a, b in itertools.product(arrays, others):
            check_in_jax(a, b, a)


@settings(max_examples=200)
@given(st.data(), st.booleans())
def test_three_operands_in_jax(data, x64):
    with jax.enable_x64(x64):
        arrays = jax_ones()
        rest = st.sampled_from(arrays + NUMBERS)
        check_in_jax(*map(data.draw, [st.sampled_from(arrays), rest, rest]))


def test_the_values():
    with jax.enable_x64(False):
        result = kernels.add(jnp.ones(2), jnp.arange(2))
    assert (result.dtype, result.tolist()) == ("float32", [1, 2])
    result = kernels.add(torch.ones(2), torch.arange(2))
    assert (result.dtype, result.tolist()) == (torch.float32, [1, 2])
    assert kernels.add(torch.zeros(1).double(), [0.1]).item() == 0.1
    assert kernels.sum(torch.full([1000], 255, dtype=torch.uint8)).item() == 255000
    a, b = (torch.tensor([x], dtype=torch.float64) for x in (1e9 + 1, -1e9))
    assert kernels.add(a, b, torch.empty(1)).item() == 1


def test_tensorflow_converts_pythons_numbers_to_the_tensors_dtype():
    for dtype, other in itertools.product([tf.float16, tf.float32], [1, 1.5, [1.5]]):
        x = tf.ones(1, dtype)
        assert kernels.first(x, other, x).dtype == (x + other).dtype


def test_a_list_does_not_overflow_in_silence():
    half = torch.ones(1).half()
    for x in (half, jnp.ones(1, "float16"), tf.ones(1, tf.float16)):
        with pytest.raises(OverflowError, match=r"'b': 70000 .* float16"):
            kernels.first_float(x, [70000], x)
        assert float(kernels.first_float([np.inf], x, x)[0]) == np.inf
    # torch itself would multiply by this number without rounding it.
    for number in 1e5, torch.tensor(1e5):
        with pytest.raises(OverflowError, match="float16"):
            kernels.first_float(half, number, half)
