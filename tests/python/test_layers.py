"""The library keeps to its layers, and the check for that finds each fault."""

import check_layers
import pytest
from support import ROOT


def test_the_library_keeps_to_its_layers():
    assert list(check_layers.faults(ROOT)) == []


@pytest.mark.parametrize(
    ("name", "line", "fault"),
    [
        ("core/a.cc", '#include "ndbridge/convert/copy.h"', "a later layer"),
        ("convert/a.cc", '#include "ndbridge/cuda/allocate.h"', "use device/"),
        ("python/a.cc", '#include "ndbridge/cuda/allocate.h"', "use device/"),
        (
            "python/internal/release/a.cc",
            '#include "ndbridge/python/internal/numpy/api.h"',
            "a later layer",
        ),
        (
            "python/internal/numpy/a.h",
            '#include "ndbridge/python/from_python.h"',
            "a later layer",
        ),
        ("ndb/a.h", '#include "absl/status/status.h"', "of the C table"),
        ("ndb/a.h", '#include "ndbridge/core/dtype.h"', "of the C table"),
        ("core/a.cc", "#include <unistd.h>", "only platform/"),
        ("embed/a.cc", "#ifdef _WIN32", "only platform/"),
        ("core/a.h", "[[gnu::cold]] void F();", "only platform/"),
        ("python/a.cc", 'Py_BuildValue(\n"{sk}", "stream", handle);', "long long"),
        ("python/a.cc", 'PyArg_ParseTuple(arguments, "Ol", &a, &b);', "long long"),
        ("python/a.cc", "size = PyLong_AsLong(object);", "long long"),
        ("core/a.cc", '#include "ndbridge/sharing/internal/arena.h"', "a later layer"),
        (
            "convert/a.cc",
            '#include "ndbridge/blocks/internal/codec.h"',
            "a later layer",
        ),
        ("worker/a.cc", '#include "ndbridge/python/py_ref.h"', "a later layer"),
        ("worker/a.cc", '#include "ndbridge/embed/interpreter.h"', "a later layer"),
        ("python/a.cc", "return _Py_IsFinalizing();", "only python/internal/cpython/"),
        ("new/a.cc", "", "no layer"),
    ],
)
def test_a_fault_is_found(tmp_path, name, line, fault):
    path = tmp_path / "bridge/ndbridge" / name
    path.parent.mkdir(parents=True)
    path.write_text(line)
    [found] = check_layers.faults(tmp_path)
    assert found.startswith(f"bridge/ndbridge/{name}:1: ")
    assert fault in found
