"""No name looks public by accident."""

import pkgutil
import re

import ndbridge as nb
import ndbridge.testing
from support import ROOT

LIBRARY = ROOT / "bridge/ndbridge"
C_HEADERS = [LIBRARY / "c_api.h", LIBRARY / "host.h"]
OTHER_HEADERS = sorted({*LIBRARY.rglob("*.h")} - {*C_HEADERS})


def found(pattern, headers):
    code = "".join(re.sub(r"//.*", "", path.read_text("utf-8")) for path in headers)
    return set(re.findall(pattern, code, re.M))


def public(names):
    return {name for name in names if not name.startswith("_")}


def test_helper_macros_have_the_internal_prefix():
    macros = found(r"^# *define (?!NDBRIDGE_)(\w+)", OTHER_HEADERS)
    of_other_libraries = r"(HWY|NPY|PY_ARRAY)_\w+|NO_IMPORT_ARRAY|NOMINMAX|WIN32_\w+"
    ours = {name for name in macros if not re.fullmatch(of_other_libraries, name)}
    assert ours == {"NDB_MODULE", "NDB_RECORD"}


def test_only_the_c_headers_declare_functions_and_constants_with_the_public_prefix():
    pattern = r"^static inline [^(]*\b(ndb_\w+)\(|^ +(NDB_\w+) = "
    assert found(pattern, OTHER_HEADERS) - found(pattern, C_HEADERS) == set()
    assert ("ndb_host_load", "") in found(pattern, OTHER_HEADERS)


def test_the_package_shows_only_what_it_lists():
    assert public(m.name for m in pkgutil.iter_modules(nb.__path__)) == {"testing"}
    assert public(dir(nb)) == {*nb.__all__, "testing"}
    assert public(dir(ndbridge.testing)) == set(ndbridge.testing.__all__)
