"""Tensors in shared memory, and how `multiprocessing` sends them."""

import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from multiprocessing.reduction import ForkingPickler

import ndbridge as nb
import numpy as np
import pytest
import sender_cases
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


def run_case(name, method=METHODS[0], cases=sharing_cases):
    assert run_python(cases.__file__, name, method, timeout=240) == "ok\n"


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


class Tagged(np.ndarray):
    """It pickles its attribute as NumPy's users commonly do."""

    __slots__ = ("__dict__", "unit")

    def __reduce__(self):
        function, arguments, state = super().__reduce__()
        return function, arguments, (*state, self.tag, self.unit)

    def __setstate__(self, state):
        *state, self.tag, self.unit = state
        self.lock = threading.Lock()
        super().__setstate__(tuple(state))


def shared_ones(dtype="f8"):
    row = nb.empty(6 * np.dtype(dtype).itemsize, "u1", shared=True)
    array = row.view(dtype).reshape(2, 3)
    array[...] = 1
    return array[:, ::-2]


@pytest.mark.filterwarnings("ignore:the matrix subclass")
@pytest.mark.parametrize(
    "make",
    [
        lambda: shared_ones("i2,f4").view(np.recarray),
        lambda: np.asmatrix(shared_ones()),
        lambda: np.ma.array(shared_ones()),
        lambda: np.ma.array(shared_ones(), mask=np.eye(2), fill_value=5),
        lambda: np.ma.array(shared_ones()[0, :1].reshape(()), mask=True),
        lambda: np.broadcast_to(shared_ones().view(np.recarray), (3, 2, 2), subok=True),
        lambda: shared_ones()[:0].view(np.recarray),
    ],
)
def test_numpys_subclasses_go_by_handle(make):
    array = make()
    back = sent(array)
    assert (type(back), repr(back)) == (type(array), repr(array))
    assert back.__array_interface__ == array.__array_interface__
    assert np.ma.getmask(back) is np.ma.nomask or np.ma.is_masked(array)


@pytest.mark.parametrize("only_its_own_way", [False, True])
def test_a_subclass_keeps_its_attributes(only_its_own_way):
    array = shared_ones().view(Tagged)
    array.tag, array.unit = ["depth"], "m"
    array.lock = threading.Lock() if only_its_own_way else array
    back = sent(array)
    assert (type(back), back.tag, back.unit) == (Tagged, ["depth"], "m")
    assert back.__array_interface__ == array.__array_interface__
    assert not back.lock.locked() if only_its_own_way else back.lock is back


def test_a_registered_reducer_still_decides():
    class Own(np.ndarray):
        pass

    ForkingPickler.register(Own, lambda array: (list, ([np.asarray(array)],)))
    array = shared_ones().view(Own)
    assert address(sent(array)[0]) == address(array)


@pytest.mark.parametrize("protocol", [None, 2, 5])
def test_other_things_are_pickled_as_before(protocol):
    nb.empty(1, "u1", shared=True)
    swapped = np.arange(3, dtype=">f4")
    swapped.flags.writeable = False
    for thing in (
        swapped,
        np.eye(3).T,
        np.array([None, {}]),
        np.ma.array([1], mask=True),
        np.zeros(2, "i2,f4").view(np.recarray),
        nb.as_tensor(np.ones(2)),
        nb.as_tensor(["a"]),
    ):
        assert ForkingPickler.dumps(thing, protocol) == pickle.dumps(thing, protocol)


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
            "a_holder_whose_first_thread_has_ended_still_holds",
            ["shared bytes", "freed pages"],
        ),
        ("a_message_that_cannot_be_pickled_keeps_nothing", ["shared bytes"]),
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


@pytest.mark.parametrize(
    ("name", "features"),
    [
        ("idle_clients_delay_nobody", ["socket names"]),
        ("another_user_gets_nothing", ["socket names", "second user"]),
        ("an_impostor_is_told_nothing", ["socket names", "second user"]),
        ("a_sender_may_give_up_its_privileges", ["socket names", "second user"]),
        ("a_stopped_sender_is_awaited_until_ctrl_c", []),
        ("a_sender_that_is_killed_while_awaited_is_an_error", []),
        ("a_sender_needs_no_free_descriptor", ["resource limits"]),
        ("a_receiver_without_descriptors_says_so", ["resource limits"]),
        ("a_descriptor_that_was_used_again_is_not_lent", ["shared bytes"]),
        ("a_successor_runs_no_file_of_the_users", []),
        ("a_successor_that_fails_says_why", []),
        ("tensors_outlive_ctrl_c", []),
    ],
)
def test_whatever_becomes_of_the_sender(name, features):
    need("fork", "process signals", *features)
    run_case(name, "fork", sender_cases)


def test_memory_comes_back_before_a_killed_holder_is_joined():
    need("shared bytes", "freed pages")
    run_case("memory_comes_back_before_a_killed_holder_is_joined", "fork")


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


FIRST = """
import sys, numpy as np, probe
{}
from multiprocessing.reduction import ForkingPickler
np.asarray(ForkingPickler.loads(ForkingPickler.dumps(first)))[0] = 5
assert np.asarray(first)[0] == 5
"""


@pytest.mark.parametrize(
    "lines",
    [
        "import ndbridge; assert 'multiprocessing' not in sys.modules\n"
        "first = probe.shared_tensor()",
        "first = probe.shared_array()[1:].view(np.recarray)",
        "first = np.asarray(probe.shared_buffer()); import ndbridge",
        "import ndbridge; first = ndbridge.as_tensor([1], shared=True)",
    ],
    ids=["tensor", "array", "buffer", "copy"],
)
def test_the_first_shared_memory_goes_by_handle(lines):
    assert run_python("-c", FIRST.format(lines)) == ""


def test_an_extension_needs_no_package_to_give_shared_memory():
    code = "import sys, probe; sys.modules['ndbridge'] = None; probe.shared_array()"
    assert run_python("-c", code) == ""
