"""The docs' examples run, and their tables are the library's."""

import doc_examples
import dtype_table
import pytest
from support import BUILD, ROOT, run, run_python

PYTHON = dict(doc_examples.examples("python"))


@pytest.mark.parametrize("name", PYTHON)
def test_python_example(name):
    # The examples' modules do not declare that they need no GIL.
    assert run_python("-W", "ignore:The global", "-c", PYTHON[name]) == ""


@pytest.mark.parametrize("name", dict(doc_examples.examples("cpp")))
def test_cpp_example(name):
    if name.startswith("docs_"):
        run(BUILD / "docs" / name)
    else:
        assert any(f"import {name}" in code for code in PYTHON.values())


def test_the_dtype_table():
    assert dtype_table.table() in (ROOT / "docs/dtypes.md").read_text()
