"""The docs' examples run, and their tables are the library's."""

import os

import doc_examples
import dtype_table
import pytest
from support import BUILD, ROOT, run, run_python

PYTHON = dict(doc_examples.examples("python"))
CPP = dict(doc_examples.examples("cpp"))


def environment(code):
    if "Needs a GPU" not in code:
        return None
    if not (BUILD / "double").exists():
        pytest.skip("built without CUDA")
    return os.environ | {"LD_LIBRARY_PATH": str(BUILD / "double")}


@pytest.mark.parametrize("name", PYTHON)
def test_python_example(name):
    # The examples' modules do not declare that they need no GIL.
    code = PYTHON[name]
    assert (
        run_python("-W", "ignore:The global", "-c", code, env=environment(code)) == ""
    )


@pytest.mark.parametrize("name", CPP)
def test_cpp_example(name):
    if name.startswith("docs_"):
        run(BUILD / "docs" / name, env=environment(CPP[name]))
    else:
        assert any(f"import {name}" in code for code in PYTHON.values())


def test_the_dtype_table():
    assert dtype_table.table() in (ROOT / "docs/dtypes.md").read_text()
