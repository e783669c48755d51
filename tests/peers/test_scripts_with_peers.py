"""Scripts that use torch and joblib, which cache modules by name."""

import subprocess
import sys

import pytest
from hosting import ScriptHost, write
from script_corpus import outcome

pytest.importorskip("torch")

MODULES = {
    "job": """
        import pathlib, torch, net
        file = pathlib.Path(__file__).with_name("saved.pt")
        def main():
            torch.save(net.Net(), file)
            with torch.serialization.safe_globals([net.Net]):
                model = torch.load(file)
            compiled = torch.compile(model, backend="eager", fullgraph=True)
            return type(model) is net.Net, compiled(torch.ones(2)).tolist()
    """,
    "net": """
        import torch
        class Net(torch.nn.Module):
            def forward(self, x):
                import settings
                return x * settings.GAIN
    """,
    "settings": "GAIN = 3",
}


def test_a_saved_model_opens_in_the_host_and_outside(tmp_path):
    expected = outcome(tmp_path / "python", MODULES, "python")
    for way in ("worker", "reload"):
        assert outcome(tmp_path / way, MODULES, way) == expected
    code = "import torch; print(torch.load('saved.pt', weights_only=False))"
    command = [sys.executable, "-c", code]
    output = subprocess.check_output(command, cwd=tmp_path / "reload", timeout=200)
    assert output.strip() == b"Net()"


def test_torch_compile_follows_a_reload(tmp_path):
    source = """
        import torch, ops
        compiled = torch.compile(lambda x: ops.scale(x), backend="eager")
        def main():
            ops.GAIN += 1
            return str(int(compiled(torch.ones(()))))
    """
    script = write(
        tmp_path, model=source, ops="GAIN = 0\ndef scale(x): return x * GAIN"
    )
    with ScriptHost() as host:
        host("load", "script", script)
        assert host("call", "script", "main") == "1"
        host("reload", "script")
        assert [host("call", "script", "main") for _ in range(2)] == ["1", "2"]


def test_joblib_follows_a_reload_and_a_second_folder(tmp_path):
    pytest.importorskip("joblib")
    source = """
        import joblib
        def work(): return {!r}
        def main(): return "".join(joblib.Parallel(2)([joblib.delayed(work)()] * 2))
    """
    with ScriptHost() as host:
        host("load", "a", write(tmp_path / "a", model=source.format("a")))
        assert host("call", "a", "main") == "aa"
        write(tmp_path / "a", model=source.format("new"))
        host("reload", "a")
        assert host("call", "a", "main") == "newnew"
        host("load", "b", write(tmp_path / "b", model=source.format("b")))
        assert [host("call", name, "main") for name in "ba"] == ["bb", "newnew"]
