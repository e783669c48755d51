import os
import threading

import ndbridge as nb
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    PLAIN,
    address,
    assert_same,
    byte_swapped,
    layouts,
    misaligned,
    need,
    random_array,
    run_python,
)

SIZES = ["u1", "u2", "u4", "u8", "c16"]
PAIRS = [*((d, d) for d in SIZES), ("u1", "f4"), ("i8", "i2"), ("u2", "c16")]
on_each_target = pytest.mark.usefixtures("simd_target")


def numbers(dtype, shape):
    count = int(np.prod(shape))
    return np.resize(
        np.random.default_rng(0).integers(0, 256, 1009).astype(dtype), count
    ).reshape(shape)


def check(source, dtype):
    """Copies into the middle of a buffer, whose ends must stay as they were."""
    buffer = np.full(source.size + 130, 7, dtype)
    out = buffer[65:-65].reshape(source.shape)
    nb.copy_into(out, source)
    assert np.array_equal(out, source), (source.shape, source.strides)
    assert (buffer[:65] == 7).all()
    assert (buffer[-65:] == 7).all()


@pytest.mark.parametrize("dtype", PLAIN, ids=str)
@given(data=st.data(), spoil=st.sampled_from([np.asarray, misaligned, byte_swapped]))
def test_any_layout_into_any_layout(dtype, data, spoil):
    source = data.draw(layouts(dtype, side=20, rank=3))
    order = data.draw(st.permutations(range(source.ndim)))
    steps = [data.draw(st.sampled_from([1, 1, -1, 2])) for _ in order]
    shape = [source.shape[a] * abs(s) for a, s in zip(order, steps, strict=True)]
    out = spoil(random_array(dtype, shape, seed=99))
    out = out[(*(slice(None, None, s) for s in steps), ...)].transpose(
        np.argsort(order)
    )
    nb.copy_into(out, source)
    assert_same(nb.to_numpy(out), source)


@on_each_target
@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_transposes_and_channels_of_every_size(source, target):
    lengths = (1, 2, 3, 4, 5, 15, 16, 17, 33, 64, 65, 129, 600)
    for rows in lengths:
        for columns in lengths:
            plane = numbers(source, (rows, columns))
            for view in (plane.T, plane[:, ::-1].T, plane[:, :3].T, plane[::2, 1::3]):
                check(view, target)
    for step in (2, 3, 4, -1):
        check(numbers(source, (9999,))[::step], target)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("megabytes", [4, 32])
@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_large_copies(source, target, megabytes, threads):
    nb.set_num_threads(threads)
    plane = numbers(source, ((megabytes << 10) // np.dtype(target).itemsize, 1024))
    for view in (
        plane,
        plane.T,
        plane[3:, 5:].T,
        plane[::-1, 1:],
        plane.reshape(-1, 4)[:, :3].T,
        plane.reshape(4, -1).T,
        plane.reshape(8, 64, -1).transpose(0, 2, 1),
    ):
        check(view, target)


@on_each_target
@pytest.mark.parametrize(
    ("source", "target"),
    [(name, "float32") for name in ("float16", "bfloat16", "float8_e4m3fn")]
    + [("float32", "float16"), ("float32", "bfloat16")],
)
def test_a_large_cast_at_any_address(source, target):
    nb.set_num_threads(1)
    values = numbers(source, (8_800_052 // np.dtype(target).itemsize,))
    expected = values.astype(target).view("u1")
    room = nb.empty(expected.size + 64, "u1")
    for offset in (0, 4, 1):
        room[:] = 0xAB
        out = room[offset:][: expected.size]
        nb.copy_into(out.view(target), values)
        assert np.array_equal(out, expected)
        assert (room[offset + out.size :] == 0xAB).all()


@pytest.mark.parametrize("megabytes", [0.4, 3, 17])
@pytest.mark.parametrize(("source", "target"), PAIRS)
def test_a_transpose_writes_its_rows_and_nothing_between(source, target, megabytes):
    itemsize = np.dtype(target).itemsize
    # Rows that start anywhere in a line, and ones whose last tile is a sliver.
    for columns, gap, offset, threads in [
        (661, 0, 16, 1),
        (1025, 3, 1, 3),
        (2045, 3 * itemsize, 8, 2),
        (37, 5, 63, 1),
    ]:
        nb.set_num_threads(threads)
        width = columns * itemsize
        rows = int(megabytes * 2**20) // width
        values = numbers(source, (columns, rows)).T
        room = nb.empty(offset + rows * (width + gap) + 64, "u1")
        room[:] = 0xAB
        expected = room.copy()
        ours, numpys = (
            np.ndarray(values.shape, target, memory, offset, (width + gap, itemsize))
            for memory in (room, expected)
        )
        nb.copy_into(ours, values)
        numpys[:] = values
        assert np.array_equal(room, expected)


@pytest.mark.parametrize("name", ["int2", "uint4", "float6_e3m2fn"])
@pytest.mark.parametrize(
    "shape", [(200_001,), (3, 70_001), (7, 131, 257), (2, 2, 65_537)]
)
@on_each_target
def test_packed_data_in_several_slabs(name, shape):
    array = random_array(nb.dtype(name), shape[::-1]).T
    packed = nb.as_tensor(array, packed=True)
    assert_same(nb.to_numpy(packed, dtype="f4", order="F"), array.astype("f4"))
    nb.copy_into(packed, array[::-1])
    assert_same(packed.numpy(), array[::-1])


@pytest.mark.parametrize(
    "views",
    [
        lambda a: (a, a),
        lambda a: (a, a.T),
        lambda a: (a[1:], a[:-1]),
        lambda a: (a[:, :-1], a[::-1, 1:]),
        lambda a: (a.view("f4"), a),
    ],
)
def test_overlap(views):
    out, source = views(numbers("i4", (300, 300)))
    expected = source.astype(out.dtype)
    nb.copy_into(out, source)
    assert_same(out, expected)


OUT = np.zeros(50_000, "i1")


@pytest.mark.parametrize(
    ("destination", "source", "error", "message"),
    [
        (OUT, np.r_[np.ones(49_999, int), 128], OverflowError, "-128 to 127"),
        (OUT, np.ones(3, "i1"), ValueError, r"\(3,\) into int8 of shape \(50000,\)"),
        (OUT, np.ones(50_000), TypeError, "float64 to int8"),
        (b"ab", b"cd", ValueError, "read-only"),
        ([0], [1], nb.CopyRequiredError, "list, has no memory"),
        (np.array(["a"]), ["b"], nb.CopyRequiredError, "no memory of numbers"),
        (
            np.lib.stride_tricks.as_strided(OUT, (2,), (0,)),
            [1, 2],
            ValueError,
            "repeats",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_failed_copy_changes_nothing(destination, source, error, message):
    with pytest.raises(error, match=message):
        nb.copy_into(destination, source)
    assert not OUT.any()


def test_python_integers_go_into_unsigned_types():
    out = bytearray(2)
    nb.copy_into(out, [1, 255])
    assert out == b"\x01\xff"
    wide = np.zeros((1, 2), "i4")
    nb.copy_into(wide, [np.array([1, 2], ">i4")])
    assert wide.tolist() == [[1, 2]]


def test_threads_share_the_pool():
    nb.set_num_threads(4)
    source = numbers("u4", (1000, 1100)).T
    results = []
    threads = [
        threading.Thread(target=lambda: results.append(nb.to_numpy(source, order="C")))
        for _ in range(8)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert [np.array_equal(result, source) for result in results] == [True] * 8
    with pytest.raises(ValueError, match="from 1 to"):
        nb.set_num_threads(0)


def test_only_large_copies_use_threads_and_a_child_gets_its_own():
    need("thread list")
    run_python(
        "-W",
        "ignore::DeprecationWarning",
        "-c",
        """
import os, numpy as np, ndbridge as nb, systems
def helpers():
    return systems.count_threads_named("ndbridge-copy")
def copy(side):
    array = np.arange(side * side).reshape(side, side).T
    assert np.array_equal(nb.to_numpy(array, order="C"), array)
nb.set_num_threads(2)
copy(128)
assert helpers() == 0
copy(1024)
assert helpers() == 1
if "fork" not in systems.LACKING:
    if os.fork() == 0:
        copy(1024)
        os._exit(helpers() != 1)
    assert helpers() == 0  # Or Python would have warned of the fork.
    assert os.wait()[1] == 0
copy(1024)
assert helpers() == 1
""",
    )


@on_each_target
@pytest.mark.parametrize(
    "dtype", [">u2", ">u4", ">u8", "float16", "float8_e4m3fn", "float6_e3m2fn"]
)
def test_a_result_that_may_be_written_past_the_caches(dtype):
    swaps = dtype.startswith(">")
    piece = np.random.default_rng(0).uniform(0, 28 * 99 if swaps else 28, 1009)
    piece = piece.astype(dtype if swaps else nb.dtype(dtype).numpy)
    expected = piece.astype(dtype[1:] if swaps else "f4")
    # Each thread's share is more than 8 MiB, and no end lies on a cache line.
    count = (18 << 20) // expected.itemsize + 5
    out = np.full(count + 2, 99, expected.dtype)
    nb.set_num_threads(2)
    nb.copy_into(out[1:-1], np.resize(piece, count).astype(piece.dtype))
    nb.set_num_threads(os.cpu_count())
    assert_same(out[1:-1], np.resize(expected, count))
    assert out[0] == out[-1] == 99


def test_a_large_copy_releases_the_gil():
    run_python(
        "-c",
        """
import sys, threading, numpy as np, ndbridge as nb
source, out, gate, ran = np.ones(1 << 20), np.ones(1 << 20), threading.Event(), []
sys.setswitchinterval(1000)
threading.Thread(target=lambda: ran.append(gate.wait())).start()
gate.set()
while not ran:
    nb.copy_into(out, source)
""",
    )


def test_extra_memory_is_under_a_mebibyte_for_each_thread():
    need("exact memory")
    run_python(
        "-c",
        """
import numpy as np, ndbridge as nb
from systems import peak_memory as peak
nb.set_num_threads(2)
source = np.ones((4096, 8192), "u1")
outs = [np.ones(source.shape[::-1], dtype) for dtype in ("u1", "f2", "f4", "i1")]
before = peak()
for out in outs:
    nb.copy_into(out, source.T)
assert peak() - before <= 2 << 20, peak() - before
""",
    )


@pytest.mark.skipif("NDBRIDGE_EXHAUSTIVE" not in os.environ, reason="opt-in: 13 GB")
def test_more_than_2_to_the_32_elements():
    row = numbers("u1", (65_537,))
    source = np.empty((65_539, len(row)), "u1")
    source[:] = row
    source[-1] += 1
    out = nb.to_numpy(source.T, dtype="i2", order="C")
    for index in (0, 32_768, 65_536):
        assert np.array_equal(out[index], source[:, index])
    assert np.array_equal(out[:, -1], row + 1)
    assert out.sum(dtype="i8") == source.sum(dtype="i8")


@pytest.mark.parametrize("alignment", [64, 4096])
def test_aligned_allocations(alignment):
    with nb.aligned_allocations(alignment):
        arrays = [
            make(n, "f4") for make in (np.ones, np.zeros) for n in (1, 999, 1 << 24)
        ]
        grown = np.arange(5)
    for array in arrays:
        assert nb.as_tensor(array, alignment=alignment).copy_reason is None
    assert not any(array.any() for array in arrays[3:])
    for length in (6, 100, 1 << 12, 1 << 20, 1 << 23, 5):
        grown.resize(length, refcheck=False)
        assert (address(grown) % alignment, grown[:5].tolist()) == (0, [0, 1, 2, 3, 4])
    assert np._core.multiarray.get_handler_name() == "default_allocator"
    with pytest.raises(ValueError, match="power of two"), nb.aligned_allocations(48):
        pass
