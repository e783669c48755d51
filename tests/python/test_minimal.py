"""The smallest modules, built by one compiler command, on tables of each version."""

import os
import re
import shutil
import sysconfig
import tomllib
from pathlib import Path

import generate
import ndbridge as nb
import pytest
from minimal import CHECK_TWICE, EXAMPLES, compile_module
from support import ROOT, run_python

QUIET = "-W", "ignore:The global"  # The examples do not declare that they need no GIL.
HEADER = ROOT / "bridge/ndbridge/c_api.h"

# Makes the package offer a table from the future, with more entries at its end.
NEWER_TABLE = """
import ctypes, ndbridge._core as core
python = ctypes.pythonapi
python.PyCapsule_GetPointer.restype = ctypes.c_void_p
name, capsule = b"ndbridge._core._C_API", ctypes.py_object(core._C_API)
old = python.PyCapsule_GetPointer(capsule, name)
size = ctypes.c_size_t.from_address(old).value
table = ctypes.create_string_buffer(ctypes.string_at(old, size), size + 64)
ctypes.c_size_t.from_buffer(table).value += 64
ctypes.c_uint32.from_buffer(table, 8).value += 5
python.PyCapsule_SetPointer(capsule, table)
python.Py_IncRef(ctypes.py_object(table))
"""
IMPORT_FAILS = """
try: import twice
except ImportError as error: print(error)
"""


@pytest.fixture(scope="module", params=["twice.c", "twice.cc"])
def source(request):
    return EXAMPLES / request.param


@pytest.fixture(scope="module")
def built(source, tmp_path_factory):
    return compile_module(source, tmp_path_factory.mktemp("twice"), nb.get_include())


def test_it_works_and_is_small(built):
    assert run_python(*QUIET, "-c", CHECK_TWICE, cwd=built.parent) == ""
    # For ARM, the linker pads the file with zeros to pages of 64 KiB.
    assert len(built.read_bytes().replace(bytes(4096), b"")) <= 40_000
    assert b"absl" not in built.read_bytes()


def test_an_older_header_with_a_newer_table(built):
    assert run_python(*QUIET, "-c", NEWER_TABLE + CHECK_TWICE, cwd=built.parent) == ""


def test_a_newer_header_with_an_older_table(source, tmp_path):
    include = shutil.copytree(HEADER.parent, tmp_path / "include/ndbridge").parent
    text = HEADER.read_text("utf-8")
    version = int(re.search(r"#define NDB_API_VERSION (\d+)", text)[1])
    text = text.replace(f"NDB_API_VERSION {version}", f"NDB_API_VERSION {version + 1}")
    text = text.replace(f'"{nb.__version__}"', '"99.0.0"')
    text = re.sub(
        r"^\} ndb_(api|view|require);", r"  int64_t added;\n\g<0>", text, flags=re.M
    )
    (include / "ndbridge/c_api.h").write_text(text)

    compile_module(source, tmp_path, include)
    assert run_python(*QUIET, "-c", IMPORT_FAILS, cwd=tmp_path) == (
        f"this module was built on ndbridge 99.0.0 and needs version {version + 1} "
        f"of its C API, but the installed ndbridge {nb.__version__} has version "
        f"{version}; upgrade ndbridge\n"
    )
    compile_module(source, tmp_path, include, f"-DNDB_MIN_API_VERSION={version}")
    assert run_python(*QUIET, "-c", CHECK_TWICE, cwd=tmp_path) == ""


def test_two_modules_element_types_of_one_name_stay_apart(tmp_path):
    for dtype in ("float16", "bfloat16"):
        source = tmp_path / dtype / "twice.cc"
        source.parent.mkdir()
        element = (
            "struct Half { short bits; void operator*=(int) const {} };\n"
            f"template <> constexpr int ndb::kDTypeOf<Half> = NDB_{dtype.upper()};\n"
        )
        text = (EXAMPLES / "twice.cc").read_text("utf-8").replace("float&", "auto&")
        text = text.replace("<float", "<const Half").replace("\n\n", f"\n{element}", 1)
        source.write_text(text)
        compile_module(source, source.parent, nb.get_include())
    script = """
import float16.twice, bfloat16.twice
print(float16.twice.twice([1]).dtype, bfloat16.twice.twice([1]).dtype)"""
    assert run_python(*QUIET, "-c", script, cwd=tmp_path) == "float16 bfloat16\n"


def test_without_the_package(built):
    script = "import sys; sys.modules['ndbridge'] = None" + IMPORT_FAILS
    assert "ndbridge" in run_python(*QUIET, "-c", script, cwd=built.parent)


def test_a_module_that_forgets_to_import_says_so(tmp_path):
    source = tmp_path / "twice.cc"
    source.write_text(
        (EXAMPLES / "twice.cc").read_text("utf-8").replace("ndb::Import()", "true")
    )
    compile_module(source, tmp_path, nb.get_include())
    script = "import twice\ntry: twice.twice([1])\nexcept RuntimeError as e: print(e)"
    assert "call ndb::Import()" in run_python(*QUIET, "-c", script, cwd=tmp_path)


@pytest.mark.skipif("NDBRIDGE_ABI3" not in os.environ, reason="for ./dev test --matrix")
@pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
    reason="free-threaded builds have no abi3",
)
@pytest.mark.parametrize("language", ["c", "cc"])
def test_the_one_binary_of_every_python(language):
    folder = Path(os.environ["NDBRIDGE_ABI3"], language)
    assert run_python("-c", CHECK_TWICE, cwd=folder) == ""


def test_the_generated_files_are_current():
    for path, text in generate.files().items():
        assert path.read_text("utf-8") == text, "run tools/generate.py"


@pytest.mark.parametrize(
    ("header", "table", "pins"),
    [("c_api.h", "ndb_api", "layout.c"), ("host.h", "ndb_host_api", "host_layout.c")],
)
def test_every_name_of_the_header_is_pinned(header, table, pins):
    code = re.sub(r"//.*", "", HEADER.with_name(header).read_text("utf-8"))
    pinned = (ROOT / "tests/c" / pins).read_text("utf-8")
    for constant in re.findall(r"(NDB_\w+) = ", code):
        assert f"IS({constant}, " in pinned
    for entry in re.findall(
        r"^  \w[\w *]*\(\*(\w+)\)", code[code.index(f"struct {table}") :], re.M
    ):
        assert f"AT({table}, {entry}, " in pinned


def test_the_versions_agree():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    parts = re.findall(r"#define NDB_VERSION_\w+ (\d+)", HEADER.read_text("utf-8"))
    assert project["version"] == ".".join(parts) == nb.__version__
    assert f"VERSION {nb.__version__} " in (ROOT / "CMakeLists.txt").read_text("utf-8")
