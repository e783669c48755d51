"""The stub that `python -m ndbridge --stub` prints for a module of operators."""

import ast
import inspect
import os
import re
import subprocess
import sys
import types

import operator_probe as probe
import pytest
from ndbridge._stubs import stub
from support import ROOT, run_python

RIGHT = """
from typing import Any, assert_type
import ndbridge as nb, numpy as np, numpy.typing as npt
import odd, operator_probe as p

class Foreign:
    shape: tuple[int, ...]
    dtype: object

Array = npt.NDArray[Any]
Spec = nb.ArraySpec
x, foreign = np.ones((2, 3), np.float32), Foreign()
assert_type(p.rms_norm(x, [1, 2, 3], eps=1e-5), Array)
assert_type(p.rms_norm(w=x, x=foreign), Foreign)
assert_type(p.rms_norm(x, foreign), Any)
assert_type(p.root(nb.as_tensor(x), True, out=None), nb.Tensor)
assert_type(p.root(b"bytes"), Any)
assert_type(p.rms_norm(x, x, 1, out=foreign), Foreign)
assert_type(p.affine(2.5, foreign, negate=True), Foreign)
assert_type(p.summarize(foreign), tuple[Foreign, Foreign, Foreign])
assert_type(p.summarize(x, out=(x, None, None)), tuple[Any, Any, Any])
assert_type(p.rms_norm.infer(Spec(("n", 3), "f4"), x), Spec)
assert_type(p.summarize.infer(x), tuple[Spec, Spec, Spec])
assert_type(p.root.with_vjp(lambda x, g, throws: g)(foreign), Foreign)
assert_type(p.root.signature, str)
operators: list[nb.Operator] = [p.root, p.take]
assert_type(odd.float(foreign, x, 1.5), Foreign)
assert_type(odd.other, Any)
"""
WRONG = """
p.rms_norm(x)
p.rms_norm(x, None)
p.rms_norm(x, x, eps="small")
p.rms_norm(x, x, epsilon=1.0)
p.rms_norm(x, x, 1e-6, x)
p.histogram(x, bins=2.5)
p.affine(x=x)
p.root(x, throws=1)
top, place = p.summarize(x)
p.summarize(x, out=(x, x))
p.root.infer(x, bins=3)
p.root.with_vjp(3)
p.root.with_vjp(print)(x, x, x)
p.missing(x)
"""


def module_of(**members):
    module = types.ModuleType("odd")
    vars(module).update(members)
    return module


def test_it_has_each_operators_own_parameters():
    text = run_python("-m", "ndbridge", "--stub", "operator_probe")
    classes = {n.name: n for n in ast.parse(text).body if isinstance(n, ast.ClassDef)}
    for name, op in vars(probe).items():
        if name.startswith("_"):
            continue
        assert f"\n{name}: _Operator_{name}\n" in text
        wanted = list(inspect.signature(op).parameters.values())
        *calls, _infer, _with_vjp = classes[f"_Operator_{name}"].body
        assert calls
        for call in calls:
            given = [*call.args.args, *call.args.kwonlyargs]
            assert [one.arg for one in given] == [one.name for one in wanted]
            assert list(map(ast.literal_eval, call.args.defaults)) == [
                one.default for one in wanted[:-1] if one.default is not one.empty
            ]
            assert ast.get_docstring(call) == op.__doc__


@pytest.mark.parametrize(
    "text",
    ['"""\nimport os\n"""', "'''\"\"\"", 'a"', "\\", "\\N{x}\r\0\f", "µ ≤ 1\n  two"],
    ids=ascii,
)
def test_any_docstring_stays_text(text):
    op = probe.root.with_vjp(print)
    op.__doc__ = text
    tree = ast.parse(stub(module_of(op=op)).encode())
    texts = [node.value.value for node in ast.walk(tree) if isinstance(node, ast.Expr)]
    assert set(texts) == {text, ...}


def test_an_input_named_self_and_an_infinite_default():
    op = probe.rms_norm.with_vjp(print)
    op._scalars = (op._scalars[0]._replace(name="self", default=float("inf")),)
    text = stub(module_of(op=op))
    assert "self: _builtins.float = ..." in text
    compile(text, "odd.pyi", "exec")  # It refuses two parameters of one name.


def test_it_is_utf8_and_alone_on_stdout(tmp_path):
    (tmp_path / "loud.py").write_text(
        "from operator_probe import root\nroot.__doc__ = '\\u221a'\nprint('hello')"
    )
    command = sys.executable, "-m", "ndbridge", "--stub", "loud"
    env = os.environ | {"PYTHONIOENCODING": "ascii"}
    text = subprocess.check_output(command, cwd=tmp_path, env=env, timeout=60).decode()
    assert "\u221a" in text
    assert "hello" not in text


@pytest.mark.parametrize(
    ("name", "cause"), [("json", "has no operators"), ("absent", "No module named")]
)
def test_a_module_without_a_stub(name, cause):
    command = sys.executable, "-m", "ndbridge", "--stub", name
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout) == (1, "")
    assert re.fullmatch(f"no stub for '{name}': .*{cause}.*\n", result.stderr)


def test_mypy_accepts_right_calls_and_refuses_wrong_ones(tmp_path):
    pytest.importorskip("mypy")
    hiding = dict.fromkeys(["float", "tuple", "property", "Any"], probe.rms_norm)
    odd = module_of(**hiding, np=probe.summarize, other=1)
    for name, module in (("operator_probe", probe), ("odd", odd)):
        (tmp_path / f"{name}.pyi").write_text(stub(module), "utf-8")
    (tmp_path / "calls.py").write_text(RIGHT + WRONG, "utf-8")
    command = "-m", "mypy", "--strict", "--follow-imports=silent", "--config-file="
    output = subprocess.run(
        [sys.executable, *command, f"--cache-dir={os.devnull}", "."],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(ROOT / "python_ext")},
        capture_output=True,
        text=True,
        timeout=300,
    ).stdout
    first = RIGHT.count("\n") + 2
    assert set(re.findall(r"^(\S+:\d+): error", output, re.MULTILINE)) == {
        f"calls.py:{first + i}" for i in range(len(WRONG.strip().splitlines()))
    }, output
