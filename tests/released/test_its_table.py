"""A module that was built on the last release's C table runs on today's package."""

import re

import pytest
from minimal import CHECK_TWICE
from release import ROOT, SOURCE, UPGRADED
from running import TABLE_TESTS, Run, built_by_release, link_modules, run_tests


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


@pytest.mark.parametrize("name", ["twice_c", "twice_cc"])
def test_its_minimal_modules(name, tmp_path):
    run = Run(UPGRADED, tmp_path)
    link_modules(run.modules, {"twice": built_by_release(name)[name]})
    assert run(run.python, "-c", CHECK_TWICE) == ""


@pytest.mark.parametrize("tests", TABLE_TESTS.values())
def test_its_modules_pass_its_tests(tests, tmp_path):
    """The tests take the steps of breaks.toml. The modules are never rebuilt."""
    assert re.search(r"\d+ passed", run_tests(tests, UPGRADED, tmp_path))
