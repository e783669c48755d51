"""The docs' examples run, and their tables are the library's."""

import re
import shutil

import doc_examples
import dtype_table
import header_hosts
import ndbridge as nb
import pytest
import systems
from support import BUILD, ROOT, host_program, run, run_python

PYTHON = dict(doc_examples.examples("python"))
CPP = dict(doc_examples.examples("cpp")) | dict(doc_examples.examples("c"))


def environment(code):
    if "Needs a GPU" not in code:
        return None
    if not (BUILD / "double").exists():
        pytest.skip("built without CUDA")
    return systems.with_driver_from(BUILD / "double")


@pytest.mark.parametrize("name", PYTHON)
def test_python_example(name):
    # The examples' modules do not declare that they need no GIL.
    code = PYTHON[name]
    assert (
        run_python("-W", "ignore:The global", "-c", code, env=environment(code)) == ""
    )


@pytest.mark.parametrize("name", CPP)
def test_cpp_example(name):
    if re.search(r"ndbridge/(ndb/)?host.h", CPP[name]):
        run(*host_program(f"docs/{name}"), env=header_hosts.environment(), timeout=200)
    elif name.startswith("docs_"):
        if systems.WINDOWS and environment(CPP[name]):
            shutil.copy(BUILD / "double" / systems.DRIVER, BUILD / "docs")
        run(*host_program(f"docs/{name}"), env=environment(CPP[name]))
    else:
        assert any(f"import {name}" in code for code in PYTHON.values())


def test_the_manual_shows_the_minimal_examples():
    assert CPP["twice"] == (ROOT / "examples/minimal/twice.cc").read_text("utf-8")
    assert (ROOT / "examples/minimal/host.c").read_text("utf-8") in CPP.values()


def test_the_dtype_table():
    # An older ml_dtypes hides some rows.
    manual = (ROOT / "docs/dtypes.md").read_text("utf-8").splitlines()
    assert set(dtype_table.table().splitlines()) <= set(manual)


def test_the_references_are_complete():
    python = (ROOT / "docs/python.md").read_text("utf-8")
    for name in nb.__all__:
        signature = getattr(getattr(nb, name), "__text_signature__", None)
        assert f"`{name}{signature if name.islower() and signature else ''}" in python
    library = ROOT / "bridge/ndbridge"
    for header in [*library.glob("*/*.h"), *library.glob("ndb/host/*.h")]:
        assert f"[{header.relative_to(library).as_posix()}]" in (
            ROOT / "docs/cpp.md"
        ).read_text("utf-8")


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.S)
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                assert (
                    f"# {anchor.replace('-', ' ')}\n"
                    in target.read_text("utf-8").lower()
                )
