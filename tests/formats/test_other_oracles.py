"""The block formats whose own packages are not among the peers."""

import block_oracles as oracles
import layer_oracles as layers
import ndbridge as nb
import numpy as np
import pytest
from frameworks import torch


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("weights", [oracles.real_weights, oracles.hard_weights])
@pytest.mark.parametrize(
    "oracle",
    [
        oracles.of_ggml,
        oracles.of_bitsandbytes,
        oracles.of_gptqmodel,
        oracles.of_autoawq,
    ],
)
def test_values_and_bytes_are_the_oracles(oracle, weights):
    oracles.check(oracle, weights)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "oracle",
    [
        layers.of_saved_bitsandbytes,
        layers.of_compressed_tensors,
        layers.of_compressed_tensors_in_any_order,
        layers.of_saved_gptqmodel,
        layers.of_saved_autoawq,
        layers.of_transformers,
    ],
)
def test_the_values_of_layers_are_the_oracles(oracle):
    with torch.compiler.set_stance("force_eager"):  # Or each shape is compiled.
        oracles.check(oracle, layers.weights)


@pytest.mark.filterwarnings("ignore")
def test_bitsandbytes_int8_differs_only_in_the_order_of_its_products():
    import bitsandbytes as bnb
    from transformers import BitsAndBytesConfig

    weights = torch.tensor(layers.weights())
    layer = bnb.nn.Linear8bitLt(*weights.shape[::-1], has_fp16_weights=False)
    layer.weight = bnb.nn.Int8Params(weights, requires_grad=False).to("cpu")
    tensors = layer.state_dict()
    settings = BitsAndBytesConfig(load_in_8bit=True)
    # What bitsandbytes logs as it is imported keeps this frame, so no tensor is in it.
    values = np.array(nb.dequantize(nb.layer_blocks(tensors, settings)))
    expected = bnb.functional.int8_vectorwise_dequant(tensors["weight"], tensors["SCB"])
    np.testing.assert_allclose(values, expected, rtol=2**-21)
