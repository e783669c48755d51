import copy
import multiprocessing
import pickle

import ml_dtypes as md
import ndbridge as nb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ndbridge._pickle import restore
from support import NUMERIC, assert_same, layouts


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
@given(data=st.data(), protocol=st.integers(0, 5), packed=st.booleans())
def test_round_trip(dtype, data, protocol, packed):
    array = data.draw(layouts(dtype))
    tensor = nb.as_tensor(array, dtype=dtype, packed=packed)
    back = pickle.loads(pickle.dumps(tensor, protocol))
    for name in ("dtype", "packed", "readonly"):
        assert getattr(back, name) == getattr(tensor, name)
    assert_same(back.numpy(), array)


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
@pytest.mark.parametrize("order", "CF")
def test_out_of_band_buffers_are_not_copied(dtype, order):
    tensor = nb.as_tensor(np.zeros((30, 40), dtype.numpy, order), dtype=dtype)
    buffers = []
    header = pickle.dumps(tensor, 5, buffer_callback=buffers.append)
    back = pickle.loads(header, buffers=buffers)
    assert len(header) < 200
    assert (back.data_ptr, back.strides) == (tensor.data_ptr, tensor.strides)
    with pytest.raises(pickle.UnpicklingError, match="bytes, but has"):
        pickle.loads(header, buffers=[buffers[0].raw()[:-1]])
    shifted = memoryview(bytes(1) + buffers[0].raw())[1:]
    assert pickle.loads(header, buffers=[shifted]).numpy().flags.aligned


def test_strings_and_resources():
    for source in (
        np.array([[b"a\0", b""]], object).T,
        np.ones(2, [("resource", "u1")]),
    ):
        assert copy.deepcopy(nb.as_tensor(source)).numpy().tolist() == source.tolist()


def test_every_truncation_raises():
    whole = pickle.dumps(nb.as_tensor([1.0, 2.0]))
    for length in range(len(whole)):
        with pytest.raises((EOFError, pickle.UnpicklingError)):
            pickle.loads(whole[:length])


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        (0, 2, "version 2"),
        (1, "int32", "needs 8 bytes, but has 2"),
        (1, "nope", "nope"),
        (1, "string", "inconsistent"),
        (1, object, "strings"),
        (2, (-2,), "negative"),
        (2, (1 << 40,), "but has 2"),
        (3, "K", "order"),
        (4, True, "packed"),
        (6, (0.0, 0, None), "positive"),
        (6, ((1.0,) * 3, 0, 0), "3 scales"),
        (7, [1, 2], "bytes-like"),
    ],
)
def test_an_inconsistent_pickle_raises(field, value, message):
    fields = [1, "int8", (2,), "C", False, False, None, b"ab"]
    fields[field] = value
    with pytest.raises(pickle.UnpicklingError, match=message):
        restore(*fields)


def test_through_multiprocessing():
    array = np.arange(6).astype(md.bfloat16).reshape(2, 3).T
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        back = pool.apply_async(nb.as_tensor, [nb.as_tensor(array)]).get(60)
    assert_same(back.numpy(), array)
