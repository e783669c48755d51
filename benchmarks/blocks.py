"""Decoding and encoding block formats, beside memcpy and their own packages."""

import ctypes
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import ndbridge as nb
import numpy as np
import torch
from charts import draw_bars
from harness import Row, instruction_sets, mark, per_call, race

sys.path += [str(Path(__file__).parents[1] / "tests" / f) for f in ("peers", "python")]
import block_oracles as oracles
import layer_oracles as layers

SHAPE = (1024, 1024)
X = nb.empty(SHAPE, "f4")
X[:] = np.random.default_rng(0).normal(size=SHAPE)
OUT = nb.empty(SHAPE, "f4")
# The targets, as times over that of a memcpy of the float32 values. Decoding to
# float32 may take LIMIT. With AVX-512, the formats below have tighter limits.
LIMIT = 1.5
TIGHTER = dict.fromkeys(
    [
        *("mxfp6_e2m3", "mxfp6_e3m2", "nvfp4", "gguf.nvfp4", "gguf.tq1_0"),
        *("linear, int4 in 1x32", "gptq, in any order"),
    ],
    1.1,
)
# ggml is fast on these, so their limit holds with AVX2 too.
TIGHT = {f"gguf.{name}": 1.15 for name in ("q4_0", "q4_1", "q8_0", "q4_k", "tq2_0")}
# With AVX-512, a 16-bit type is no slower than float32, give or take 5% of noise.
# AVX2 cannot round to bfloat16, so there it may take LIMIT.
NOISE = 1.05
SIXTEEN_BITS = ("bfloat16", "float16")
Work = Callable[[], object]
# Our tensor; the rival's name, its decoder and its encoder; our encoder.
Entry = tuple[str, nb.BlockTensor, str, Work, Work | None, Work | None]


def ggml_entries() -> Iterator[Entry]:
    ggml = oracles.load_ggml()
    for name, kind in oracles.GGUF.items():
        data = np.empty(gguf.quant_shape_to_byte_shape(SHAPE, kind), "u1")
        addresses = X.ctypes.data, data.ctypes.data
        sizes = 0, *SHAPE, oracles.ggml_importance(ggml, kind, SHAPE[1])
        encode = partial(ggml.ggml_quantize_chunk, kind, *addresses, *sizes)
        encode()
        row = ggml[f"dequantize_row_{kind.name.lower().replace('_k', '_K')}"]
        decode = partial(row, data.ctypes, OUT.ctypes, ctypes.c_int64(X.size))
        encodes = name.removeprefix("gguf.") in oracles.ENCODED
        ours = partial(nb.quantize_blocks, X, name) if encodes else None
        yield (
            name,
            nb.BlockTensor(name, SHAPE, blocks=data),
            "ggml",
            decode,
            encode,
            ours,
        )


def torch_entries() -> Iterator[Entry]:
    from bitsandbytes import functional
    from torchao import quantization as q
    from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor

    x, tiles = torch.from_numpy(X), q.granularity.PerBlock([128, 128])
    makers: dict[str, tuple[Callable[[], Any], dict[str, Any]]] = {
        name: (partial(mx_tensor.MXTensor.to_mx, x, dtype, 32), {})
        for name, dtype in oracles.MX.items()
    }
    makers["nvfp4"] = partial(nvfp4_tensor.NVFP4Tensor.to_nvfp4, x), {}
    makers["linear, fp8 in 128x128"] = (
        partial(q.Float8Tensor.from_hp, x, granularity=tiles),
        {"dtype": "float8_e4m3fn", "block_shape": (128, 128)},
    )
    makers["linear, int4 in 1x32"] = (
        partial(q.IntxUnpackedToInt8Tensor.from_hp, x, (1, 32), torch.int4),
        {"dtype": "int4", "block_shape": (1, 32)},
    )
    for title, (make, options) in makers.items():
        ours = partial(nb.quantize_blocks, X, title.partition(",")[0], **options)
        yield title, ours(), "torchao", make().dequantize, make, ours
    encode = partial(functional.quantize_4bit, x, quant_type="nf4")
    ours = partial(nb.quantize_blocks, X, "nf4")
    decode = partial(functional.dequantize_4bit, *encode())
    yield "nf4", ours(), "bitsandbytes", decode, encode, ours
    for title, shuffled in (("gptq", False), ("gptq, in any order", True)):
        layer = oracles.gptq_layer(X, 4, shuffled)
        names = ("qweight", "scales", "qzeros", "g_idx")
        blocks = nb.BlockTensor("gptq", SHAPE, **{n: getattr(layer, n) for n in names})
        yield title, blocks, "GPTQModel", layer.dequantize_weight, None, None
        settings = {"quant_method": "gptq", "bits": 4, "group_size": 64}
        blocks = nb.layer_blocks(layer.state_dict(), settings)
        title_t = title.replace("gptq", "gptq.t")
        yield title_t, blocks, "GPTQModel", layer.dequantize_weight, None, None
    case = next(oracles.of_autoawq(X))
    parts = [torch.tensor(case.parts[n]) for n in ("qweight", "qzeros", "scales")]
    decode = partial(
        oracles.import_awq("utils.packing_utils").dequantize_gemm, *parts, 4, 64
    )
    yield "awq", case.blocks(), "AutoAWQ", decode, None, None
    yield (
        "awq.t",
        nb.BlockTensor("awq.t", SHAPE, **case.parts),
        "AutoAWQ",
        decode,
        None,
        None,
    )


def compressed_entry() -> Entry:
    from compressed_tensors.compressors import PackedQuantizationCompressor

    model, tensors, config = layers.compressed_model(X, ["W4A16_ASYM"], torch.float32)
    own = {name.removeprefix("0."): torch.tensor(x) for name, x in tensors.items()}
    scheme = model[0].quantization_scheme
    decode = partial(PackedQuantizationCompressor.decompress, own, scheme)
    blocks = nb.layer_blocks(own, config)
    return "grouped_uint, W4A16", blocks, "compressed-tensors", decode, None, None


def costs(entry: Entry) -> dict[str, float]:
    """Times over that of memcpy, with the instruction set that is in use."""
    _, blocks, rival, decode, encode, ours = entry
    work: dict[str, Work] = {"memcpy": partial(np.copyto, OUT, X)}
    for dtype in (np.float32, ml_dtypes.bfloat16, np.float16):
        out = OUT.ravel().view(dtype)[: X.size].reshape(SHAPE)
        work[dtype.__name__] = partial(nb.dequantize, blocks, out=out)
    if encode and ours:
        work["encode"] = ours
    if rival == "ggml":
        work["decode"] = decode
    times = race({name: per_call(f, number=3) for name, f in work.items()}, 600)
    theirs = {"decode": decode} | ({"rival": encode} if encode and ours else {})
    # The rest run apart, because they are slow, or would empty the caches.
    times = (
        race({name: per_call(f, number=2) for name, f in theirs.items()}, 10) | times
    )
    return {name: time.best / times["memcpy"].best for name, time in times.items()}


def decoding(title: str, instructions: str, cost: dict[str, float]) -> str:
    f32, wide = cost["float32"], instructions == "AVX-512"
    limit = (TIGHT | TIGHTER if wide else TIGHT).get(title, LIMIT)
    narrow = NOISE * f32 if wide else LIMIT
    figures = [mark(cost[name], cost[name] <= narrow) for name in SIXTEEN_BITS]
    return " / ".join([mark(f32, f32 <= limit), *figures])


def row(entry: Entry, by_set: dict[str, dict[str, float]]) -> Row:
    title, rival = entry[0], entry[2]
    runs = by_set.values()
    # The rivals choose their own instructions. Each lead must hold in every run.
    lead = 2 if title.startswith(oracles.LATTICES) else 1 if rival == "ggml" else 3
    leads = all(cost["decode"] >= lead * cost["float32"] for cost in runs)
    cells: list[object] = [
        f"`{title}`",
        *(decoding(title, name, cost) for name, cost in by_set.items()),
        f"{rival} {mark(min(cost['decode'] for cost in runs), leads)}",
    ]
    if not all("encode" in cost for cost in runs):
        return [*cells, "", ""]
    encoding = [
        mark(cost["encode"], rival != "ggml" or cost["rival"] >= 3 * cost["encode"])
        for cost in runs
    ]
    return [*cells, " / ".join(encoding), f"{min(cost['rival'] for cost in runs):.1f}"]


def measure(chart: Path | None = None) -> list[Row]:
    """The header, and then the rows."""
    warnings.simplefilter("ignore")
    nb.set_num_threads(1)
    torch.set_num_threads(1)
    entries = [*ggml_entries(), *torch_entries(), compressed_entry()]
    sets = list(instruction_sets())
    runs = [{name: costs(entry) for name in instruction_sets()} for entry in entries]
    if chart:
        results = {
            entry[0]: {
                "ndbridge": run[sets[0]]["float32"],
                "Rival": run[sets[0]]["decode"],
            }
            for entry, run in zip(entries, runs, strict=True)
        }
        colors = {"ndbridge": "C0", "Rival": "0.7"}
        draw_bars(results, colors, "Time to decode to float32, over memcpy's", chart)
    header: Row = [
        "Format",
        *(f"{name}: to float32 / bfloat16 / float16" for name in sets),
        "Rival",
        f"Encoding: {' / '.join(sets)}",
        "Rival's",
    ]
    return [header, *map(row, entries, runs)]
