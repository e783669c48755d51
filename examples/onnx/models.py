"""The model that the demo and the benchmark run, and inputs for it."""

from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import numpy.typing as npt
import onnx
import onnxruntime
import tokenizers

Arrays = dict[str, npt.NDArray[Any]]
MINILM = "Xenova/all-MiniLM-L6-v2"


def minilm() -> Path:
    """Downloads 90 MB on first use."""
    return Path(huggingface_hub.hf_hub_download(MINILM, "onnx/model.onnx"))


def tokenize(sentences: list[str]) -> Arrays:
    """One batch for MiniLM, padded to its longest sentence."""
    path = huggingface_hub.hf_hub_download(MINILM, "tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(path)
    tokenizer.padding = tokenizers.Padding()
    rows = tokenizer.compile().encode_batch(sentences)
    return {
        "input_ids": np.array([row.ids for row in rows], np.int64),
        "attention_mask": np.array([row.attention_mask for row in rows], np.int64),
        "token_type_ids": np.array([row.type_ids for row in rows], np.int64),
    }


def made_up_inputs(path: Path, seed: int) -> Arrays:
    """Inputs for any model. An axis of any length gets 1, and integers are 0 or 1."""
    graph = onnx.load(path, load_external_data=False).graph
    constants = {tensor.name for tensor in graph.initializer}
    random = np.random.default_rng(seed)
    inputs = {}
    for value in graph.input:
        if value.name in constants:
            continue
        if not value.type.HasField("tensor_type"):
            raise ValueError(f"the input {value.name} is not a tensor")
        tensor = value.type.tensor_type
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        shape = [
            max(axis.dim_value, 0) if axis.HasField("dim_value") else 1
            for axis in tensor.shape.dim
        ]
        values = np.asarray(random.uniform(0, 2, shape))
        inputs[value.name] = (values.astype(str) if dtype.hasobject else values).astype(
            dtype
        )
    return inputs


def package_session(path: Path) -> Any:
    """The onnxruntime package's session, with the example's options."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
