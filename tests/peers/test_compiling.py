"""What must, and must not, compile. The environment's g++ knows C++23's floats."""

import importlib
import platform
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import ROOT

COMPILER = Path(sys.prefix) / "bin/g++"
pytestmark = pytest.mark.skipif(not COMPILER.exists(), reason="it has no compiler")


def errors(source, *flags):
    folders = ROOT / "bridge", sysconfig.get_path("include")
    includes = [f"-I{folder}" for folder in folders] + ["-idirafter/usr/include"]
    return subprocess.run(
        [
            COMPILER,
            "-std=c++23",
            "-w",
            "-fsyntax-only",
            *includes,
            *flags,
            "-xc++",
            "-",
        ],
        input=source,
        capture_output=True,
        text=True,
        timeout=120,
    ).stderr


def test_the_standards_floats_are_told_apart():
    source = """
        #include <stdfloat>
        #include "ndbridge/core/access.h"
        using ndbridge::DType, ndbridge::kDTypeOf;
        static_assert(kDTypeOf<std::bfloat16_t> == DType::kBfloat16);
        static_assert(kDTypeOf<std::float16_t> == DType::kFloat16);
        static_assert(kDTypeOf<std::float32_t> == DType::kFloat32);
        static_assert(kDTypeOf<std::float128_t> == DType::kBinary128);
        static_assert(kDTypeOf<std::complex<std::bfloat16_t>> == DType::kBcomplex32);
    """
    assert errors(source) == ""


def test_an_unknown_type_does_not_compile():
    source = """
        #include "ndbridge/core/access.h"
        auto dtype = ndbridge::kDTypeOf<__int128>;
    """
    assert "specialize ndbridge::kDTypeOf" in errors(source)


def test_the_limited_api_is_refused():
    source = '#include "ndbridge/ndbridge.h"'
    assert "abi3" in errors(source, "-DPy_LIMITED_API=0x030B0000")


@pytest.mark.parametrize(
    ("code", "error"),
    [
        (
            "struct Old { std::vector<float> v; ~Old() {} } old;"
            "auto t = ndb::Tensor::Wrap(std::move(old), {old.v.data(), {0}});",
            "leave its memory behind",
        ),
        (
            "struct T {}; template <> struct ndb::Traits<T> {"
            "  static Spec Describe(const T&); static Error Wait(T&); };"
            "auto t = ndb::Tensor::Wrap(T());",
            "discards qualifiers",
        ),
        (
            "auto a = ndb::FromPython<ndb::Array<__int128>>(nullptr);",
            "specialize ndb::kDTypeOf",
        ),
        (
            "std::vector<float> v; auto t = ndb::Tensor::Wrap(v, {v.data(), {0}});",
            "pass it with std::move",
        ),
        (
            "PyListObject* p; float x; auto t = ndb::Tensor::Wrap(p, {&x, {1}});",
            "a raw pointer owns nothing",
        ),
        (
            "struct O { PyObject* ptr() const; std::vector<float> v; } o;"
            "auto t = ndb::Tensor::Wrap(std::move(o), {o.v.data(), {0}});",
            "only the Python object",
        ),
        ("auto v = ndb::Tensor::Allocate(NDB_INT8, {1})->view();", "deleted"),
    ],
)
def test_a_dangerous_use_of_ndb_h_does_not_compile(code, error):
    assert error in errors(f'#include "ndbridge/ndb.h"\n#include <vector>\n{code}')


def test_a_loops_function_is_checked():
    refused = {
        "[](auto x, auto out) { out = x; }": "take an output's element as `auto&`",
        "[](float, double) mutable {}": "take an output's element as `auto&`",
        "[](auto x) { return x; }": "a parameter for each array",
        "[](int, int&) {}": "a parameter for each array",
        "[](auto x, auto&) { return x; }": "returns nothing or an ndb::Error",
    }
    accepted = [
        "[](auto x, auto& out) { out = x; }",
        "[](const auto& x, auto&& out) mutable { out = x; }",
        "[](auto, const auto&) { return ndb::Error(); }",
        "[](auto&&...) {}",
    ]

    def messages(functions):
        found = errors(f"""
            #include "ndbridge/ndb/kernel.h"
            using Set = ndb::Types<ndb::Bfloat16>;
            void Loops(ndb::In<Set> xs, ndb::Out<Set> outs) {{
              {"".join(f"ndb::ForEach({one}, xs, outs);" for one in functions)}
            }}""")
        return [line for line in found.splitlines() if ": error:" in line]

    assert messages(accepted) == []
    found = messages(refused)
    assert len(found) == len(refused)
    for text in refused.values():
        assert sum(text in line for line in found) == [*refused.values()].count(text)


@pytest.mark.parametrize("binder", ["nanobind", "pybind11"])
def test_a_mutable_container_of_tensors_does_not_compile(binder):
    folder = Path(importlib.import_module(binder).__file__).parent / "include"
    stl = ["stl"] if binder == "pybind11" else ["stl/optional", "stl/vector"]
    refused = ["optional<Tensor>&", "vector<Tensor>&", "vector<optional<Tensor>>*"]
    accepted = ["const vector<Tensor>&", "optional<ndb::Array<void>>&", "vector<int>&"]
    source = f"""
        #include "ndbridge/ndb/{binder}.h"
        {chr(10).join(f"#include <{binder}/{name}.h>" for name in stl)}
        using std::optional, std::vector, ndb::Tensor;
        void Define({binder}::module_& m) {{
          {"".join(f'm.def("f", []({one}) {{}});' for one in refused + accepted)}
          m.def("g", []() -> vector<Tensor>& {{ throw 0; }});
        }}
    """
    found = [e for e in errors(source, f"-I{folder}").splitlines() if "error:" in e]
    assert len(found) == len(refused)
    assert all("optional<Array<void>>" in error for error in found)


def test_a_dtype_without_loops_does_not_compile(tmp_path):
    library = shutil.copytree(ROOT / "bridge/ndbridge", tmp_path / "ndbridge")
    header = library / "core/dtype.h"
    row = '{{kNew, "new", Kind::kFloat, 24, kNew, "numpy.new", -1, nullptr, -1, -1}},'
    text = header.read_text().replace("\n};\n\n// A cast", "kNew};\n// A cast")
    header.write_text(text.replace("\n  });\n", f"\n{row}}});\n"))
    source = '#include "ndbridge/convert/internal/simd/casts-inl.h"'
    assert "a dtype has no loops" in errors(source, f"-iquote{tmp_path}")


@pytest.mark.parametrize(
    "header", sorted((ROOT / "bridge").rglob("*-inl.h")), ids=lambda path: path.name
)
def test_a_simd_header_compiles_alone(header):
    # AVX2 is the target that has the most code.
    flags = ["-march=haswell", "-maes"] if platform.machine() == "x86_64" else []
    assert errors(f'#include "{header}"', *flags) == ""
