"""Usage: record.py COMMIT. Builds that release, and stores its pickles in COMMIT.json.

Run it once for each release, on x86-64 Linux, and never change the result.

Each case has the pickles of one object, and what that object holds. A pickle is a
list in base64: its bytes, and then its out-of-band buffers. The contents are noted
from the inputs. Only a block tensor's are the release's own word.
"""

import base64
import hashlib
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent


def noise(name, size, mask=0xFF):
    return np.frombuffer(hashlib.shake_128(name.encode()).digest(size), "u1") & mask


def elements(nb, name, *shape):
    dtype = nb.dtype(name)
    mask = 1 if name == "bool" else (1 << min(dtype.bits, 8)) - 1
    size = int(np.prod(shape)) * dtype.numpy.itemsize
    return noise(name, size, mask).view(dtype.numpy).reshape(shape)


def contents(array, dtype, *, packed=False, quantization=None):
    strings = dtype == "string"
    return {
        "dtype": dtype,
        "shape": array.shape,
        "packed": packed,
        "readonly": not array.flags.writeable,
        "quantization": quantization,
        "elements": [s.hex() for s in array.flat] if strings else array.tobytes().hex(),
    }


def tensors(nb):
    def case(array, dtype, **options):
        tensor = nb.as_tensor(array, dtype=dtype, **options)
        return tensor, contents(array, dtype, **options)

    def scaled(stored, dtype, scale, zero_point, axis=None, packed=False):
        stored = np.array(stored, "f4")
        values = (stored - zero_point) * scale
        tensor = nb.quantize(values, scale, zero_point, dtype=dtype, axis=axis)
        return nb.as_tensor(tensor, packed=packed), contents(
            stored.astype(nb.dtype(dtype).numpy),
            dtype,
            packed=packed,
            quantization=(scale, zero_point, axis),
        )

    for dtype in nb.dtypes():
        # Only some platforms' NumPy could check a long double.
        local = dtype.numpy.char in "gG"
        if (name := dtype.name) not in ("string", "resource") and not local:
            yield name, *case(elements(nb, name, 2, 3).T, name)
            if dtype.bits < 8:
                yield (
                    f"packed {name}",
                    *case(elements(nb, name, 3, 3), name, packed=True),
                )
    grid = elements(nb, "float32", 3, 4)
    frozen = grid.copy()
    frozen.flags.writeable = False
    layouts = {
        "in C order": grid,
        "read-only": frozen,
        "strided": grid[::-1, 1::2],
        "broadcast": np.broadcast_to(grid[0], (2, 4)),
        "empty": grid[:0],
        "rank 0": grid[1, 1, ...],
    }
    for name, array in layouts.items():
        yield name, *case(array, "float32")
    resource = np.array([(1,), (200,)], [("resource", "u1")])
    yield "resource", nb.as_tensor(resource), contents(resource, "resource")
    strings = np.array([[b"a\0", "é".encode()], [b"", b"\xff"]], object)
    layouts = {"": strings.T, "empty ": strings[:0], "rank 0 ": strings[0, 0, ...]}
    for name, array in layouts.items():
        tensor = nb.as_tensor(array)
        # Strings are copied in, so the array does not decide this flag.
        expected = contents(array, "string") | {"readonly": tensor.readonly}
        yield f"{name}strings", tensor, expected
    yield "scaled", *scaled([20, -40], "qint8", 0.5, 3)
    yield "scaled plain dtype", *scaled([0, 255], "uint8", 0.25, 128)
    yield (
        "scaled per axis",
        *scaled([[1, 3], [2, -1]], "qint16", (0.5, 2.0), (0, -3), 1),
    )
    yield "scaled and packed", *scaled([[3, -7]], "int4", (0.5, 4.0), (1, -1), 1, True)
    if nb.__version__ != "0.1.0":
        yield "scaled floats", *scaled([1.5, -448], "float8_e4m3fn", 2.0, 0)
        shared = nb.empty(3, "int32", shared=True)
        shared[:] = 1, 2, 3
        yield "shared", *case(shared, "int32")


def others(nb):
    for name in ("float32", "bfloat16", "qint8", "int4", "string"):
        yield f"dtype {name}", nb.dtype(name), ["DType", name]
    per_axis = (0.5, 0.25), (1, -1), 1
    for name, fields in {"": (0.5, 3, None), " per axis": per_axis}.items():
        tensor = nb.quantize([[1.0, 2.0]], *fields[:2], axis=fields[2])
        yield f"quantization{name}", tensor.quantization, ["Quantization", fields]
    # Each step of qint8 is 0.5, and its lowest value stands for 0.
    ranged = nb.quantization_from_range(0, 127.5)
    yield "quantization of a range", ranged, ["Quantization", (0.5, -128, None)]
    yield "stats", nb.Stats((1, 2, 3, 4)), ["Stats", (1, 2, 3, 4)]
    try:
        nb.as_tensor([1.0], copy=False)
    except nb.CopyRequiredError as error:
        yield "error", error, ["CopyRequiredError", ("sequence", str(error))]


# The values and the bytes of one block.
GGUF = {
    "q4_0": (32, 18),
    "q4_1": (32, 20),
    "q5_0": (32, 22),
    "q5_1": (32, 24),
    "q8_0": (32, 34),
    "q2_k": (256, 84),
    "q3_k": (256, 110),
    "q4_k": (256, 144),
    "q5_k": (256, 176),
    "q6_k": (256, 210),
    "tq1_0": (256, 54),
    "tq2_0": (256, 66),
    "iq4_nl": (32, 18),
    "iq4_xs": (256, 136),
    "mxfp4": (32, 17),
    "nvfp4": (64, 36),
    "q1_0": (128, 18),
    "iq1_s": (256, 50),
    "iq1_m": (256, 56),
    "iq2_xxs": (256, 66),
    "iq2_xs": (256, 74),
    "iq2_s": (256, 82),
    "iq3_xxs": (256, 98),
    "iq3_s": (256, 110),
}


def block_tensors(nb):
    def floats(*shape):
        return (elements(nb, "int8", *shape) / 16).astype("f4")

    def words(*shape, mask=0xFF):
        return noise("words", 4 * shape[0] * shape[1], mask).view("i4").reshape(shape)

    def grouped(name, rows, groups, **options):
        return nb.BlockTensor(
            name,
            (rows, 8),
            qweight=words(rows, 1) if name == "awq" else words(rows // 8, 8),
            qzeros=words(groups, 1, mask=0x77),  # Readers disagree on a field of 15.
            scales=floats(groups, 8).astype("f2"),
            **options,
        )

    for name in nb.block_formats():
        if name.startswith("gguf."):
            length, size = GGUF[name.removeprefix("gguf.")]
            data = noise(name, size, 0x7B if "mxfp4" in name else 0xBB)  # No NaN scale.
            yield name, nb.BlockTensor(name, (1, length), blocks=data)
        elif name in ("gptq", "gptq_v2", "awq"):
            yield name, grouped(name, 16, 2)
        elif name.endswith(".t"):
            yield name, nb.BlockTensor(name, (8, 16), **grouped(name[:-2], 16, 2).parts)
        elif name == "fp4":
            parts = nb.quantize_blocks(floats(2, 32), "nf4").parts
            yield name, nb.BlockTensor(name, (2, 32), **parts)
        elif name == "grouped_uint":
            parts = {"values": elements(nb, "uint4", 2, 32), "scales": floats(2, 2)}
            yield name, nb.BlockTensor(name, (2, 32), block_shape=(1, 16), **parts)
        elif name == "linear":
            options = {"block_shape": (2, 3), "dtype": "uint4"}
            yield name, nb.quantize_blocks(floats(3, 8), name, **options)
        else:
            yield name, nb.quantize_blocks(floats(2, 32), name)
    order = np.int32([1, 0] * 8)
    yield "gptq with g_idx", grouped("gptq", 16, 2, g_idx=order)
    yield "gptq with both", grouped("gptq", 16, 2, g_idx=order, block_shape=(8, 1))
    yield "awq in guessed groups of 12", grouped("awq", 24, 2)
    options = {"block_shape": (2, 2), "dtype": "float8_e4m3fn"}
    yield "linear floats", nb.quantize_blocks(floats(3, 4), "linear", **options)


def blocks(nb):
    for name, tensor in block_tensors(nb):
        values = nb.dequantize(tensor).numpy()
        assert np.isfinite(values).all()
        assert values.any()
        yield name, tensor, describe_blocks(nb, tensor)


def describe_blocks(nb, tensor):
    return {
        "format": tensor.format,
        "shape": tensor.shape,
        "block_shape": tensor.block_shape,
        "parts": {
            key: [part.dtype.name, part.shape, part.packed, digest(part.numpy())]
            for key, part in tensor.parts.items()
        },
        "values": digest(nb.dequantize(tensor).numpy()),
    }


def digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


def store(value, protocol, out_of_band=False):
    buffers = []
    callback = buffers.append if out_of_band else None
    data = pickle.dumps(value, protocol, buffer_callback=callback)
    return [base64.b64encode(piece).decode() for piece in [data, *buffers]]


def package_cases(nb):
    kinds = {"tensor": tensors, "other": others}
    if hasattr(nb, "BlockTensor"):
        kinds["blocks"] = blocks
    for kind, cases in kinds.items():
        for index, (name, value, expected) in enumerate(cases(nb)):
            pickles = [store(value, index % 6), store(value, 5, out_of_band=True)]
            yield {"kind": kind, "name": name, "holds": expected, "pickles": pickles}


def script_cases(build, version):
    script = shutil.copytree(HERE / "script", build / "script") / "model.py"
    namesake = shutil.copytree(HERE / "script", build / "namesake") / "model.py"
    ways = {"alone": [script]}
    if version != "0.1.0":
        ways["after a namesake"] = [namesake, script]
        ways["reloadable"] = ["--reloadable", script]
    file = build / "stored.json"
    env = os.environ | {"STORE": str(file), "PYTHONPATH": str(build / "release/python")}
    holds = {
        "ours": True,
        "weights": [[1, 2], [3, 4]],
        "rate": 0.25,
        "part": [10, 20],
        "bias": [-1, 7],
    }
    for name, arguments in ways.items():
        subprocess.run([build / "host", *arguments], env=env, check=True)
        pickles = json.loads(file.read_text("utf-8"))
        yield {"kind": "script", "name": name, "holds": holds, "pickles": pickles}


def build_release(commit, folder):
    source, build = folder / "source", folder / "build"
    archive = ["git", "-C", HERE.parents[2], "archive", "--prefix=source/", commit]
    subprocess.run(
        ["tar", "-xC", folder], input=subprocess.check_output(archive), check=True
    )
    options = [f"-DRELEASE={source}", f"-DPython_EXECUTABLE={sys.executable}"]
    options += [
        "-DCMAKE_BUILD_TYPE=None",
        "-DCMAKE_CXX_FLAGS=-DHWY_COMPILE_ONLY_STATIC",
    ]
    subprocess.run(["cmake", "-GNinja", "-S", HERE, "-B", build, *options], check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    return build


def record(commit, build):
    sys.path.insert(0, str(build / "release/python"))
    import ndbridge as nb

    assert Path(nb.__file__).is_relative_to(build)
    cases = [*package_cases(nb), *script_cases(build, nb.__version__)]
    lines = ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases)
    (HERE / f"{commit}.json").write_text(f"[\n{lines}\n]\n", "utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        record(sys.argv[1], build_release(sys.argv[1], Path(temporary)))
