"""How to run each example of the last release, and what it must print."""

import shutil

from minimal import CHECK_TWICE
from running import FailureError, Run
from test_embed import CHAT

WEIGHTS = """
import numpy as np, safetensors.numpy
weights = np.random.default_rng(0).normal(size=(8, 256)).astype("f4")
layers = {f"layer.{n}.weight": weights for n in range(9)}
safetensors.numpy.save_file(layers, "model.safetensors")
"""
LAYER = """
import onnx, onnx.parser
text = '''<ir_version: 10, opset_import: ["": 21]>
layer (float[n, 2] x) => (float[n, 2] y) { y = Softmax(x) }'''
onnx.save(onnx.parser.parse_model(text), "layer.onnx")
"""
NEED_PEERS = ("examples/kernels", "examples/onnx", "examples/weights")


def outputs(name, run):
    """Each output, with a piece that it must have."""
    python, folder, program = run.python, run.root / name, run.files[name]
    match name.removeprefix("examples/"):
        case "embed":
            output = run(program, folder / "script.py")
            yield output, "returned: 119.5\nframes that the script kept: 1\n"
        case "kernels":
            yield run(python, folder / "call_kernels.py"), "gradcheck"
        case "minimal/twice.c" | "minimal/twice.cc":
            yield run(python, "-c", f"{CHECK_TWICE}print('doubled')"), "doubled"
        case "onnx":
            run(python, "-c", LAYER)
            yield run(python, folder / "run_model.py", "layer.onnx"), "results equal"
        case "project":
            script = "import scaling; print(scaling.halve([1, 2]))"
            yield run(python, "-c", script), "[0.5 1. ]"
        case "runtime":
            yield run(python, folder / "demo.py"), "came back: 0 tensors alive"
        case "serve":
            models = shutil.copytree(folder, run.folder / "models")
            (models / "chat/model.py").write_text(CHAT, "utf-8")
            for flags in [], ["--workers"]:
                yield run(program, models, *flags), "every answer was right"
        case "weights":
            run(python, "-c", WEIGHTS)
            output = run(python, folder / "decode_model.py", "model.safetensors")
            yield output, "gguf.q4_0"
        case _:
            raise AssertionError(f"nothing runs {name}")


def run_example(name, form, folder):
    run = Run(form, folder, [name], peers=name in NEED_PEERS)
    for output, expected in outputs(name, run):
        if expected not in output:
            raise FailureError(f"{expected!r} is not in:\n{output}")
