"""What was compiled or stored with release 0.2, beside today's package.

`./dev test --released` unpacks that release's sources into SOURCE.
"""

import os
import re

import pytest
from minimal import CHECK_TWICE, compile_module
from support import BUILD, ROOT, run_python

SOURCE = ROOT / "build/released/0.2"
HEADERS = {"its headers": SOURCE / "bridge", "today's headers": ROOT / "bridge"}
# Each of its modules on the table, and its tests of that module.
PROBES = {
    "ndb_probe": "test_table.py",
    "kernel_probe": "test_kernels.py",
    "callback_probe": "test_callbacks.py",
}


def declarations(include):
    """The members of each struct in c_api.h, and the value of each constant."""
    code = re.sub(r"//.*", "", (include / "ndbridge/c_api.h").read_text())
    structs = {
        name: [" ".join(member.split()) for member in body.split(";")[:-1]]
        for name, body in re.findall(r"struct (\w+) \{(.*?)^\}", code, re.S | re.M)
    }
    constants = dict(re.findall(r"(NDB_\w+) =\s+(-?\d+)", code))
    constants |= re.findall(r"#define (NDB_(?!\w*VERSION)\S+) (.+)", code)
    return structs, constants


def test_the_table_has_only_grown():
    old_structs, old_constants = declarations(SOURCE / "bridge")
    structs, constants = declarations(ROOT / "bridge")
    assert len(old_structs["ndb_api"]) > 80
    assert old_constants.items() <= constants.items()
    for name, old in old_structs.items():
        may_grow = old[0] == "size_t struct_size"
        assert structs[name][: len(old) if may_grow else None] == old


@pytest.mark.parametrize("headers", HEADERS)
@pytest.mark.parametrize("name", ["twice.c", "twice.cc"])
def test_its_minimal_modules(name, headers, tmp_path):
    compile_module(SOURCE / "examples/minimal" / name, tmp_path, HEADERS[headers])
    assert run_python("-c", CHECK_TWICE, cwd=tmp_path) == ""


@pytest.mark.parametrize("name", PROBES)
def test_its_modules_pass_its_tests(name, tmp_path):
    source = SOURCE / f"tests/modules/{name}.cc"
    flags = "-O0", f"-DPROBE_INIT=PyInit_{name}", f"-I{SOURCE}"
    compile_module(
        source, tmp_path, HEADERS["today's headers"], *flags, "-fsyntax-only"
    )
    module = compile_module(source, tmp_path, HEADERS["its headers"], *flags)
    module.rename(tmp_path / module.name.replace("twice", name))
    path = os.pathsep.join(map(str, [tmp_path, BUILD / "python"]))
    env = os.environ | {"PYTHONPATH": path}
    found = run_python("-c", f"import {name}; print({name}.__file__)", env=env)
    assert found.startswith(str(tmp_path))
    tests = SOURCE / "tests/python" / PROBES[name]
    chosen = "not linked"  # Those modules are today's.
    output = run_python("-m", "pytest", "-q", tests, "-k", chosen, env=env, cwd=SOURCE)
    assert " passed" in output
