"""A script that saves and compiles a torch model, in a host and under `python`."""

import subprocess
import sys

import pytest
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
