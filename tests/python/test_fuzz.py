"""Foreign metadata gives an error, or a tensor with the values that it describes.

`./dev fuzz` runs many more examples, unseeded, under the sanitizers.
"""

import contextlib
import ctypes as c
import math
import os
import pickle
import warnings

import ndbridge as nb
import numpy as np
import test_blocks
from dlpack_structs import PADDED, Versioned
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ndbridge import _pickle
from support import PLAIN, assert_same, native, random_array

FUZZ = int(os.environ.get("NDBRIDGE_FUZZ", "0"))
fuzz = settings(max_examples=FUZZ or 150, derandomize=not FUZZ)
REFUSALS = ValueError, TypeError, BufferError, OverflowError, MemoryError

MEMORY = np.random.default_rng(0).integers(0, 2, 1 << 16, np.uint8)
MIDDLE = MEMORY.ctypes.data + (1 << 15)
EDGES = [s * (1 << p) + d for p in (31, 32, 60, 62) for s in (1, -1) for d in (0, -1)]


def mostly(usual, rare):
    return st.integers(0, 9).flatmap(lambda roll: rare if roll == 9 else usual)


int64s = st.sampled_from([*EDGES, -(1 << 63), (1 << 63) - 1]) | st.integers(-9, 99)
lengths = mostly(st.integers(0, 4), int64s)
steps = mostly(st.integers(-8, 8), int64s)
ranks = mostly(st.integers(0, 4), st.sampled_from([32, 63, 64]))
junk = st.recursive(
    st.none() | int64s | st.integers() | st.floats() | st.text("CF<f4", max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.lists(inner, max_size=3).map(tuple),
    max_leaves=4,
)
typestrs = st.from_regex(
    r"[<>|=]?[biufcSUVMm?](1|2|4|8|16|0|3|99999999999)", fullmatch=True
)


@st.composite
def layouts(draw):
    rank = draw(ranks)
    axis = lengths if rank < 9 else mostly(st.just(1), lengths)
    shape = draw(st.lists(axis, min_size=rank, max_size=rank))
    return shape, draw(st.none() | st.lists(steps, min_size=rank, max_size=rank))


def is_readable(tensor):
    """Whether the producer told the truth, and about something small."""
    reach = sum(
        abs(s) * (n - 1) for s, n in zip(tensor.strides, tensor.shape, strict=True)
    )
    inside = abs(tensor.data_ptr - MIDDLE) + reach < 30_000 or tensor.nbytes == 0
    return tensor.device == "cpu" and inside and tensor.nbytes < 1 << 16


def without_padding(array):
    """A copy clears the six unused bytes of x86's long double."""
    array = native(array)
    if array.dtype.char in "gG" and np.finfo(array.dtype).nmant == 63:
        array.reshape(-1).view("u1").reshape(-1, 16)[:, 10:] = 0
    return array


def exercise(tensor):
    assert all(length >= 0 for length in tensor.shape)
    assert tensor.nbytes >= 0
    repr(tensor)
    with contextlib.suppress(BufferError):
        again = nb.as_tensor(tensor.__dlpack__(max_version=(1, 3), copy=False))
        assert again.shape == tensor.shape
        assert again.data_ptr == tensor.data_ptr or tensor.nbytes == 0
    if not is_readable(tensor):
        return
    dense = nb.to_numpy(tensor, order="C", copy=True)
    if not tensor.packed:
        assert_same(dense, without_padding(tensor.numpy()))
    assert_same(pickle.loads(pickle.dumps(tensor)).numpy(), dense)


def int64_array(values):
    return None if values is None else (c.c_int64 * len(values))(*values)


NEW_CAPSULE = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)
CAPSULE_NAME = b"dltensor_versioned"


@fuzz
@given(
    layout=layouts(),
    ndim=mostly(st.none(), st.sampled_from([-1, 65, -(1 << 31), (1 << 31) - 1])),
    dtype=mostly(
        st.sampled_from([(d._row()["dlpack"], d.bits) for d in PLAIN]),
        st.tuples(st.integers(0, 255), st.integers(0, 255)),
    ),
    lanes=mostly(st.sampled_from([1, 1, 2, 4]), st.integers(0, 65535)),
    device=mostly(st.just((1, 0)), st.tuples(st.integers(-1, 40), st.integers(-1, 2))),
    data=mostly(st.just(MIDDLE), st.sampled_from([0, 1, (1 << 64) - 8])),
    offset=mostly(st.sampled_from([0, 0, 1, 16]), st.integers(0, (1 << 64) - 1)),
    flags=st.integers(0, 15),
    major=mostly(st.just(1), st.integers(0, 3)),
)
def test_dlpack_structs(layout, ndim, dtype, lanes, device, data, offset, flags, major):
    deleted = []
    managed = Versioned(version=(major, 3), flags=flags & ~2)
    managed.deleter = type(managed.deleter)(deleted.append)
    fields = managed.tensor
    fields.shape, fields.strides = map(int64_array, layout)
    fields.ndim = len(layout[0]) if ndim is None else ndim
    fields.code, fields.bits, fields.lanes = *dtype, lanes
    fields.data, fields.byte_offset, fields.device = data, offset, device
    try:
        capsule = NEW_CAPSULE(c.addressof(managed), CAPSULE_NAME, None)
        tensor = nb.as_tensor(capsule, copy=False)
    except REFUSALS:
        pass
    else:
        assert math.prod(tensor.shape) == math.prod(layout[0]) * lanes
        assert tensor.packed == (dtype[1] < 8 and not flags & PADDED)
        exercise(tensor)
        del tensor
    nb.drain()
    assert len(deleted) == 1


class Buffer(c.Structure):
    _fields_ = (
        ("buf", c.c_void_p),
        ("obj", c.c_void_p),
        ("len", c.c_ssize_t),
        ("itemsize", c.c_ssize_t),
        ("readonly", c.c_int),
        ("ndim", c.c_int),
        ("format", c.c_char_p),
        ("shape", c.POINTER(c.c_int64)),
        ("strides", c.POINTER(c.c_int64)),
        ("rest", c.c_void_p * 2),
    )


MEMORY_VIEW = c.PYFUNCTYPE(c.py_object, c.POINTER(Buffer))(
    ("PyMemoryView_FromBuffer", c.pythonapi)
)


def check_like_numpy(source, refusals=REFUSALS):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            tensor = nb.as_tensor(source, copy=False)
        except refusals:
            return
        exercise(tensor)
        if is_readable(tensor):
            assert_same(tensor.numpy(), np.asarray(source))


@fuzz
@given(
    layout=layouts(),
    element=mostly(
        st.sampled_from(
            [("B", 1), ("?", 1), ("<h", 2), (">i", 4), ("=q", 8), ("e", 2), ("Zd", 16)]
        ),
        st.tuples(st.text("<>=@!^ZT{}():,1239xbBhilqnefdgsw?c&", max_size=8), steps),
    ),
    readonly=st.booleans(),
)
@example(layout=([4], [8]), element=("h", 8), readonly=False)
def test_buffer_formats(layout, element, readonly):
    text, itemsize = element
    shape, strides = layout
    if strides is None or itemsize <= 0:
        return  # CPython itself would compute with them.
    buffer = Buffer(MIDDLE, None, 1, itemsize, readonly, len(shape), text.encode())
    buffer.shape, buffer.strides = int64_array(shape), int64_array(strides)
    # NumPy reports some formats with the last two.
    check_like_numpy(
        MEMORY_VIEW(buffer), (*REFUSALS, RuntimeError, NotImplementedError)
    )


@st.composite
def interfaces(draw, *extra):
    shape, strides = draw(layouts())
    fields = {
        "version": 3,
        "shape": tuple(shape),
        "strides": strides and tuple(strides),
        "typestr": draw(st.sampled_from(["<f4", "|u1", "<c8"]) | typestrs),
        "data": (MIDDLE + draw(st.sampled_from([0, 0, 1])), draw(st.booleans())),
    }
    names = st.sampled_from([*fields, "mask", "descr", *extra])
    return fields | draw(mostly(st.just({}), st.dictionaries(names, junk, max_size=2)))


@fuzz
@given(interfaces())
@example(
    {
        "version": 3,
        "shape": (1 << 60,),
        "strides": (-1,),
        "typestr": "|u1",
        "data": (MIDDLE, False),
    }
)
@example({"version": 3, "shape": (), "typestr": "f16", "data": (MIDDLE, False)})
def test_array_interfaces(fields):
    if "S" in str(fields["typestr"]) or "U" in str(fields["typestr"]):
        fields["shape"], fields["strides"] = (0,), None  # Text is read at once.
    check_like_numpy(type("Source", (), {"__array_interface__": fields})())


@fuzz
@given(interfaces("stream"))
def test_cuda_array_interfaces(fields):
    if isinstance(fields.get("stream"), int) and fields["stream"] > 2:
        del fields["stream"]  # A driver would follow it.
    source = type("Source", (), {"__cuda_array_interface__": fields})()
    # No address here is on a GPU, so only an empty array can get through.
    with contextlib.suppress(*REFUSALS, RuntimeError):
        assert nb.as_tensor(source).nbytes == 0


PICKLED = [
    _pickle.reduce(tensor, 4)[1]
    for tensor in (
        nb.as_tensor(np.ones((2, 3), "f4").T),
        nb.as_tensor([1, 2, 3], dtype="int4", packed=True),
        nb.quantize(np.ones((2, 2)), [1, 2], [3, 4], axis=1),
        nb.as_tensor([["a", "b"]]),
    )
]


@fuzz
@given(
    st.sampled_from(PICKLED),
    st.dictionaries(
        st.integers(0, 7),
        junk
        | st.sampled_from([field for fields in PICKLED for field in fields])
        | st.sampled_from([d.name for d in nb.dtypes()])
        | st.lists(lengths, max_size=3).map(tuple)
        | st.binary(max_size=24),
        max_size=3,
    ),
)
def test_pickles(fields, changes):
    fields = [changes.get(index, field) for index, field in enumerate(fields)]
    try:
        tensor = _pickle.restore(*fields)
    except pickle.UnpicklingError:
        return
    array = tensor.numpy()  # All of it must be readable.
    assert (array.shape, array.copy().size) == (tensor.shape, math.prod(tensor.shape))
    assert pickle.loads(pickle.dumps(tensor)).quantization == tensor.quantization


@st.composite
def block_tensors(draw):
    """The arguments of a valid BlockTensor, with random bytes in its parts."""
    name = draw(st.sampled_from(nb.block_formats()))
    rows, columns = draw(st.integers(0, 5)), draw(st.sampled_from([0, 1, 17, 40, 1025]))
    shape, block, parts = (rows, columns), None, {}

    def noise(dtype, *lengths):
        return random_array(nb.dtype(dtype), lengths)

    if name.startswith(("gptq", "awq")):
        awq = name.startswith("awq")
        bits = 4 if awq else draw(st.sampled_from([2, 3, 4, 8]))
        columns *= 8 if awq else 1
        shape, words = (32 * rows, columns), -(-columns * bits // 32)
        packed = (32 * rows, words) if awq else (bits * rows, columns)
        parts = {
            "qweight": noise("int32", *packed),
            "scales": noise("float16", rows, columns),
            "qzeros": noise("int32", rows, words),
            "g_idx": draw(st.sampled_from([None, np.arange(32 * rows) % max(rows, 1)])),
        }
        shape = shape[::-1] if name.endswith(".t") else shape
    elif name == "grouped_uint":
        dtype = draw(st.sampled_from(["uint2", "uint4", "uint8"]))
        block = (1, draw(st.sampled_from([1, 3, 16, 32, 2000])))
        grid = rows, -(-columns // block[1])
        parts = {
            "values": nb.as_tensor(noise(dtype, *shape), packed=draw(st.booleans())),
            "scales": noise("bfloat16", *grid),
            "zero_points": draw(st.sampled_from([None, noise(dtype, *grid)])),
            "g_idx": draw(
                st.sampled_from([None, np.arange(columns)[::-1] // block[1]])
            ),
        }
    elif name in ("nf4", "fp4"):
        parts["values"] = noise("uint8", -(-rows * columns // 2))
        parts["absmax"] = noise("float32", -(-rows * columns // 64))
    elif name == "linear":
        dtype = draw(
            st.sampled_from(["int2", "uint4", "int8", "int16", "float8_e4m3fn"])
        )
        block = draw(st.tuples(*[st.sampled_from([1, 3, 16, 32, 2000])] * 2))
        grid = [-(-n // b) for n, b in zip(shape, block, strict=True)]
        parts = {"scales": noise("bfloat16", *grid), "zero_points": noise(dtype, *grid)}
        parts["values"] = nb.as_tensor(noise(dtype, *shape), packed=draw(st.booleans()))
    else:
        shape = (rows, 256 * (columns % 6) if "gguf" in name else 32 * columns)
        parts = test_blocks.sample(name, *shape).parts
    return {"format": name, "shape": shape, "block_shape": block, **parts}


@fuzz
@given(block_tensors(), st.data())
def test_block_tensors(arguments, data):
    nb.dequantize(nb.BlockTensor(**arguments))
    for key in data.draw(st.lists(st.sampled_from(list(arguments)), max_size=2)):
        choices = (
            junk | st.lists(lengths, max_size=3) | st.sampled_from(nb.block_formats())
        )
        if isinstance(arguments[key], np.ndarray | nb.Tensor):
            part = nb.to_numpy(arguments[key])
            forms = [part.ravel()[:-1], part.T, part.ravel().view("u1"), part[None]]
            forms += [np.full(part.shape, n, "i4") for n in (-1, 5, 2**31 - 1)]
            choices |= st.sampled_from(forms).map(np.copy)
        arguments[key] = data.draw(choices)
    with contextlib.suppress(*REFUSALS, IndexError):
        blocks = nb.BlockTensor(**arguments)
        rows = blocks[data.draw(int64s) : data.draw(int64s)]
        for each in (blocks, rows):
            dtype = data.draw(st.sampled_from(["float32", "bfloat16", "float64"]))
            assert nb.dequantize(each, dtype=dtype).shape == each.shape
