"""Tensors in shared memory, and how `multiprocessing` sends them."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler

import ndbridge as nb
import numpy as np
import pytest
import sharing_cases
import systems
from hypothesis import given
from hypothesis import strategies as st
from support import (
    NUMERIC,
    PLAIN,
    address,
    assert_same,
    layouts,
    need,
    random_array,
    run_python,
    wait_until,
)

METHODS = multiprocessing.get_all_start_methods()


def sent(thing):
    return ForkingPickler.loads(ForkingPickler.dumps(thing))


def run_case(name, method=METHODS[0]):
    assert run_python(sharing_cases.__file__, name, method, timeout=240) == "ok\n"


@given(st.sampled_from(PLAIN).flatmap(layouts))
def test_any_array_can_be_copied_in(array):
    tensor = nb.as_tensor(array, shared=True)
    assert tensor.shared
    assert tensor.copy_reason is not None
    assert_same(tensor.numpy(), array)
    assert_same(sent(tensor).numpy(), array)


def test_shared_memory_is_not_copied_again():
    array = nb.empty((4, 6), "f4", shared=True, alignment=4096)
    assert address(array) % 4096 == 0
    for view in (array, array[::-1, 2:], memoryview(array), array[:0]):
        tensor = nb.as_tensor(view, shared=True, copy=False)
        assert (tensor.shared, tensor.copy_reason) == (True, None)
    assert " shared" in repr(tensor)
    assert not nb.as_tensor(array, dtype="f8").shared
    assert nb.as_tensor(array, dtype="f8", shared=True).shared


def test_a_copy_has_its_reason_and_can_be_refused():
    assert nb.as_tensor(np.ones(3), shared=True).copy_reason == "shared"
    for refusal in ({"copy": False}, {"writable": True}):
        with pytest.raises(nb.CopyRequiredError, match="not in shared memory"):
            nb.as_tensor(np.ones(3), shared=True, **refusal)
    with pytest.raises(TypeError, match="strings"):
        nb.as_tensor(["a"], shared=True)
    with pytest.raises(ValueError, match="on the CPU"):
        nb.empty(3, "f4", shared=True, pinned=True)
    with pytest.raises(MemoryError, match="bytes of shared memory"):
        nb.empty(1 << 50, "u1", shared=True)


@pytest.mark.parametrize("dtype", NUMERIC, ids=str)
def test_every_dtype_goes_by_handle(dtype):
    array = random_array(dtype, (3, 8))
    tensor = nb.as_tensor(array, dtype=dtype, shared=True, packed=True)[1:]
    back = sent(tensor)
    for fact in ("data_ptr", "dtype", "shape", "strides", "packed", "readonly"):
        assert getattr(back, fact) == getattr(tensor, fact)


def test_read_only_and_scales_travel():
    scaled = nb.quantize(np.ones((4, 2), "f4"), [1, 2, 3, 4], [0, 1, 0, 1], axis=0)
    view = nb.as_tensor(scaled, shared=True)[1::2]
    assert sent(view).quantization == view.quantization is not None
    array = nb.empty(4, "f4", shared=True)
    array.flags.writeable = False
    assert sent(nb.as_tensor(array)).readonly
    assert not sent(array).flags.writeable


@pytest.mark.parametrize("dtype", [">i4", "M8[s]", "i2,f4", "S3", "?"])
def test_any_numpy_view_goes_by_handle(dtype):
    row = nb.empty(241, "u1", shared=True)
    row[:] = 1
    view = row[1:].view(dtype).reshape(2, -1)[::-1, ::3]
    back = sent(view)
    assert back.__array_interface__ == view.__array_interface__


def test_the_parts_of_a_block_tensor_go_by_handle():
    blocks = nb.quantize_blocks(np.ones((2, 32)), "gguf.q8_0")
    part = nb.as_tensor(blocks.parts["blocks"], shared=True)
    back = sent(nb.BlockTensor(blocks.format, blocks.shape, blocks=part))
    assert back.parts["blocks"].data_ptr == part.data_ptr


def test_other_things_are_sent_as_before():
    nb.empty(1, "u1", shared=True)
    for array in (np.arange(3), np.array([None, {}]), np.ma.array([1], mask=True)):
        back = sent(array)
        assert (type(back), repr(back)) == (type(array), repr(array))
    assert sent(nb.as_tensor(["a"])).numpy().tolist() == [b"a"]


@pytest.mark.parametrize("protocol", [4, 5])
def test_a_plain_pickle_holds_values(protocol):
    tensor = nb.as_tensor(np.arange(5), shared=True)
    stored = pickle.dumps(tensor, protocol)
    assert stored == pickle.dumps(nb.as_tensor(np.arange(5)), protocol)
    assert not pickle.loads(stored).shared


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "name",
    [
        "writes_are_seen_by_every_route",
        "a_sender_may_end_first",
        "a_holder_keeps_what_its_creator_has_dropped",
    ],
)
def test_under_every_start_method(name, method):
    run_case(name, method)


@pytest.mark.parametrize(
    ("name", "features"),
    [
        ("a_killed_senders_tensor_is_an_error", []),
        ("a_message_keeps_what_its_sender_has_dropped", []),
        ("ten_thousand_take_few_descriptors", []),
        ("a_killed_holders_memory_comes_back", ["shared bytes", "freed pages"]),
        (
            "memory_comes_back_after_its_creator_has_ended",
            ["shared bytes", "freed pages"],
        ),
        ("a_dead_creators_own_memory_comes_back", ["shared bytes", "freed pages"]),
        ("descriptors_may_be_closed_and_used_again", ["shared bytes"]),
        ("too_little_is_an_error", ["resource limits"]),
    ],
)
def test_between_processes(name, features):
    need(*features)
    run_case(name)


def test_memory_comes_back_from_more_holders_than_a_record_names():
    need("shared bytes", "fork")
    run_case("memory_comes_back_from_more_holders_than_a_record_names", "fork")


def test_nothing_is_left_when_all_are_killed():
    need("shared bytes")
    names = set(os.listdir("/dev/shm"))
    command = [sys.executable, sharing_cases.__file__, "waits_to_be_killed", "fork"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, start_new_session=True
    ) as parent:
        try:
            child = int(parent.stdout.readline())
            files = systems.shared_files(child)
            # With no name, a file is gone once its last descriptor is.
            assert [file.st_nlink for file in files] == [0]
            assert files[0].st_blocks * 512 >= 64 << 20
        finally:
            os.killpg(parent.pid, signal.SIGKILL)
    assert wait_until(lambda: systems.has_ended(child))
    assert not any("ndbridge" in name for name in set(os.listdir("/dev/shm")) - names)


def test_multiprocessing_is_loaded_by_the_first_shared_tensor():
    code = """
import sys, ndbridge, probe
assert "multiprocessing" not in sys.modules
tensor = probe.shared_tensor()
from multiprocessing.reduction import ForkingPickler
assert ForkingPickler.loads(ForkingPickler.dumps(tensor)).shared
"""
    assert run_python("-c", code) == ""
