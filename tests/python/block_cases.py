"""One comparison of a block format with its oracle, as plain data."""

import pickle
from dataclasses import dataclass, field

import ml_dtypes
import ndbridge as nb
import numpy as np


@dataclass
class Case:
    format: str
    parts: dict  # The oracle's.
    values: np.ndarray  # What the oracle decodes them to, in float32.
    source: np.ndarray | None = None  # What the oracle encoded, if we can too.
    options: dict = field(default_factory=dict)
    block_shape: tuple | None = None

    def blocks(self):
        shape, block_shape = self.values.shape, self.block_shape
        return nb.BlockTensor(self.format, shape, block_shape=block_shape, **self.parts)

    @np.errstate(all="ignore")
    def check(self):
        theirs = self.blocks()
        for dtype in (np.float32, np.float16, ml_dtypes.bfloat16):
            decoded = nb.dequantize(theirs, dtype=dtype).numpy().astype("f4")
            expected = self.values.astype(dtype).astype("f4")
            np.testing.assert_array_equal(decoded, expected, self.format, strict=True)
        if self.source is None:
            return
        ours = nb.quantize_blocks(
            self.source, self.format, block_shape=self.block_shape, **self.options
        )
        assert list(ours.parts) == list(theirs.parts)
        for name, part in ours.parts.items():
            np.testing.assert_array_equal(
                np.frombuffer(part.numpy().tobytes(), "u1"),
                np.frombuffer(theirs.parts[name].numpy().tobytes(), "u1"),
                f"{self.format}: {name}",
            )


@dataclass
class LayerCase:
    tensors: dict  # As the oracle saves them.
    settings: dict | str
    values: np.ndarray  # What it loads them as, in the dtype that it gives.
    layer: str | None = None

    def blocks(self):
        return nb.layer_blocks(self.tensors, self.settings, self.layer)

    @np.errstate(all="ignore")
    def check(self):
        blocks, dtype = self.blocks(), self.values.dtype
        expected = self.values.astype("f4")
        forms = [(blocks, expected), (pickle.loads(pickle.dumps(blocks)), expected)]
        if len(blocks) > 128 and blocks.shape[-1] % 2 == 0:
            forms.append((blocks[128:], expected[128:]))
        for form, values in forms:
            decoded = nb.dequantize(form, dtype=dtype).numpy().astype("f4")
            np.testing.assert_array_equal(
                decoded, values, str(self.settings), strict=True
            )
