"""Records and times, through the binding libraries and to other frameworks."""

import re

import ndbridge as nb
import numpy as np
import probe_nanobind
import probe_ndb_nanobind
import probe_ndb_pybind11
import probe_pybind11
import pyarrow as pa
import pytest

BODY = np.dtype([("at", "f8", 2), ("id", "i2")], align=True)


@pytest.mark.parametrize(
    "m", [probe_nanobind, probe_ndb_nanobind, probe_ndb_pybind11, probe_pybind11]
)
def test_casters(m):
    bodies = np.ones(2, BODY)
    other = np.array([(7, (1, 2))], [("id", ">i8"), ("at", ">f4", 2)])
    assert [m.bodies(x) for x in (bodies, other, np.ones((1, 3)))] == [1, 7, -1]
    m.move_body(bodies)
    assert bodies["at"][0].tolist() == [1, 9]
    with pytest.raises(ValueError, match="field 'at'"):
        m.move_body(other)
    assert m.same(bodies) is bodies


@pytest.mark.parametrize("framework", ["torch", "jax", "tensorflow"])
@pytest.mark.parametrize("dtype", [BODY, "M8[ns]", "m8[s]"], ids=str)
def test_a_framework_without_the_type_gets_a_refusal(framework, dtype):
    tensor = nb.as_tensor(np.zeros(2, dtype))
    with pytest.raises((TypeError, BufferError), match=re.escape(tensor.dtype.name)):
        nb.to_framework(tensor, framework)


def test_arrow_gets_times():
    times = np.array([5, "NaT"], "m8[ms]")
    given = nb.to_framework(times, "pyarrow")
    assert (given.type, given.null_count) == (pa.duration("ms"), 1)
    with pytest.raises((TypeError, NotImplementedError)):
        nb.to_framework(times.reshape(1, 2), "pyarrow")
