"""A host's script that pickles its objects, or opens such pickles.

The variable STORE or OPEN names a JSON file of pickles. With OPEN, WHEN says which
code opens them, and a description of each is printed.
"""

import base64
import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import helper
import layers.dense
import ndbridge as nb
import numpy as np


class Model:
    class Settings:
        rate = None


def activation(x):
    return x


def make():
    model = Model()
    model.weights = nb.as_tensor(np.float32([[1, 2], [3, 4]]))
    model.settings = Model.Settings()
    model.settings.rate = 0.25
    model.activation = activation
    model.part = helper.Part(nb.quantize([10.0, 20.0], 0.5))
    model.stack = layers.Stack([layers.dense.Dense(nb.as_tensor(np.int16([-1, 7])))])
    return model


def describe(model):
    [dense] = model.stack.layers
    found = [model, model.settings, model.part, model.stack, dense]
    ours = [Model, Model.Settings, helper.Part, layers.Stack, layers.dense.Dense]
    return {
        "ours": [*map(type, found), model.activation] == [*ours, activation],
        "weights": model.weights.numpy().tolist(),
        "rate": model.settings.rate,
        "part": nb.dequantize(model.part.values).numpy().tolist(),
        "bias": dense.bias.numpy().tolist(),
    }


def store(protocol, out_of_band):
    buffers = []
    callback = buffers.append if out_of_band else None
    data = pickle.dumps(make(), protocol, buffer_callback=callback)
    return [base64.b64encode(piece).decode() for piece in [data, *buffers]]


def open_all(loads=pickle.loads):
    for pieces in json.loads(Path(os.environ["OPEN"]).read_text("utf-8")):
        data, *buffers = map(base64.b64decode, pieces)
        print(json.dumps(describe(loads(data, buffers=buffers))))


def loads_elsewhere(data, buffers):
    """With no script on the stack, as when the host calls `pickle.loads`."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(pickle.loads, data, buffers=buffers).result()


def main():
    if "STORE" in os.environ:
        pickles = [store(2, False), store(5, False), store(5, True)]
        Path(os.environ["STORE"]).write_text(json.dumps(pickles), "utf-8")
    elif os.environ["WHEN"] == "called":
        open_all()
    elif os.environ["WHEN"] == "elsewhere":
        open_all(loads_elsewhere)


if os.environ.get("WHEN") == "loading":
    open_all()
