"""The pybind11 and nanobind casters of both interfaces, which follow the same rules."""

import ast
import gc
import sys
import weakref

import ml_dtypes as md
import ndbridge as nb
import numpy as np
import probe_nanobind
import probe_ndb_nanobind
import probe_ndb_pybind11
import probe_pybind11
import pytest
from dlpack_structs import contents
from frameworks import jax, torch
from hypothesis import given
from nanobind.stubgen import StubGen
from support import address, assert_same, byte_swapped, layouts, misaligned, run_python

RELEASED = [probe_pybind11, probe_nanobind]
PYBIND11 = [probe_pybind11, probe_ndb_pybind11]
NANOBIND = [probe_nanobind, probe_ndb_nanobind]


@pytest.fixture(scope="module", params=PYBIND11 + NANOBIND, ids=lambda m: m.__name__)
def m(request):
    return request.param


def refused():
    return pytest.raises(TypeError, match="incompatible function arguments")


def grid():
    return np.arange(6, dtype="f4").reshape(2, 3).copy()


def read_only(array):
    array.flags.writeable = False
    return array


class Producer:
    def __init__(self, export):
        self.export = export

    def __dlpack__(self, **options):
        return self.export()


def capsule_of(array):
    return array.__dlpack__(max_version=(1, 0))


def test_a_tensor_is_shared(m):
    array = grid().astype(md.bfloat16).T
    for function in (m.same, m.same_strict, m.maybe, lambda x: m.many([x])[0]):
        result = function(array)
        assert (address(result), result.strides) == (address(array), array.strides)
        assert_same(result, array)
    tensor = torch.ones(3)
    assert address(m.same_strict(tensor)) == tensor.data_ptr()
    assert not m.same(read_only(grid())).flags.writeable
    assert m.same(["a\0"]).tolist() == [b"a\0"]


@given(layouts(nb.dtype("float32"), rank=2))
def test_every_layout_gives_the_same_values(m, array):
    assert_same(m.same(array), array)
    assert_same(m.native(array), array)
    if array.ndim == 2:
        assert_same(m.transposed(array), array.T)
    else:
        with refused():
            m.transposed(array)


def test_none(m):
    assert m.maybe() is m.maybe(None) is m.null() is None
    for function in (m.same, m.points, m.native):
        with refused():
            function(None)
    if m in NANOBIND:
        assert m.is_null(None)
        assert not m.is_null(grid())


def test_results(m):
    on_device = m.on_device()
    for result in (on_device, m.same(on_device), m.native(on_device)):
        assert (type(result), result.device) == (nb.Tensor, "cuda:0")
    assert m.pending(False).tolist() == [7] * 4
    with pytest.raises(RuntimeError, match="the producer failed"):
        m.pending(True)
    with pytest.raises(RuntimeError, match="it was donated"):
        m.native_donated(grid())
    assert not m.points(grid().astype(float)).flags.writeable
    assert m.transposed(grid()).flags.writeable
    assert m.transposed(grid()).flags.f_contiguous


NEED_A_COPY = {
    "dtype": lambda: grid().astype("f8"),
    "byteorder": lambda: byte_swapped(grid()),
    "alignment": lambda: misaligned(grid()),
    "sequence": lambda: grid().tolist(),
}


@pytest.mark.parametrize("reason", [*NEED_A_COPY, "order"])
def test_noconvert_refuses_what_the_default_copies(m, reason):
    source = NEED_A_COPY.get(reason, lambda: np.asfortranarray(grid()))()
    for lenient, strict in ((m.points, m.points_strict), (m.native, m.native_strict)):
        assert_same(lenient(source), grid())
        with refused():
            strict(source)
        array = grid()
        assert address(strict(array)) == address(array)


@pytest.mark.parametrize("reason", [*NEED_A_COPY, "readonly"])
def test_a_mutable_argument_is_never_a_copy(m, reason):
    source = NEED_A_COPY.get(reason, lambda: read_only(grid()))()
    for function in (m.increment, m.native_mutable):
        with refused():
            function(source)
    for function in (m.increment_explained, m.increment_without_gil):
        with pytest.raises(nb.CopyRequiredError, match="would not reach") as caught:
            function(source)
        assert caught.value.reason == reason
    assert np.array_equal(source, grid())


def test_writes_reach_the_source(m):
    array = grid()
    assert m.increment(array.T[::-1]) is True
    assert m.increment(torch.from_numpy(array)) is True
    assert m.increment_without_gil(array) is False
    m.native_mutable(array)[:] += 1
    assert_same(array, grid() + 4)
    m.increment(np.zeros((0, 3), "f4"))
    with refused():
        m.increment(jax.numpy.array(array))


def test_a_typed_tensor_checks_its_type(m):
    for source in (np.ones((2, 4), "f4"), np.ones(3, "f4"), grid() * 1j, m.on_device()):
        with refused():
            m.points(source)
    assert m.bfloat16(np.array(1, md.bfloat16)) == m.bfloat16(1.0) == 0x3F80
    assert m.cast([1, 2]).tolist() == [1, 2]


@pytest.mark.parametrize("m", RELEASED)
def test_both_interfaces_in_one_module(m):
    x, y = grid(), grid()
    assert [address(a) for a in m.both_interfaces(x, y)] == [address(y), address(x)]


def test_a_typed_tensor_is_made_by_the_rules_of_an_import(m):
    array = grid()
    assert address(m.create_points(array)) == address(array)
    assert address(m.create_grid(array)) == address(array)
    for source in (np.asfortranarray(grid()), grid().astype("f8")):
        assert_same(m.create_points(source), grid())
        with pytest.raises(nb.CopyRequiredError, match="would not reach"):
            m.create_grid(source)
    with pytest.raises(ValueError, match=r"shape \(-1, 3\) is required"):
        m.create_points(np.ones((2, 4), "f4"))


def test_a_class_with_traits(m):
    array = grid()
    private = m.native_private(array)
    assert_same(private, array)
    assert address(private) != address(array)
    with refused():
        m.native_private(array.T)
    with refused():
        m.native(np.ones([1] * 4, "f4"))
    with pytest.raises(RuntimeError, match="no rank 5"):
        m.native(np.ones([1] * 5, "f4"))
    assert isinstance(m.Bound(array), m.Bound)


@pytest.mark.parametrize(
    "method", ["weights", "map", "const_weights", "unowned", "unsure"]
)
def test_an_internal_reference_is_a_view_that_keeps_its_parent(m, method):
    model, others = m.Model(), m.models_alive() - 1
    view = getattr(model, method)()
    model.weights()[0] = 7
    model.copied_weights()[1] = 7
    assert view.flags.writeable == (method != "const_weights")
    del model
    nb.drain()
    assert (m.models_alive(), view.tolist()) == (others + 1, [7, 2, 3])
    del view
    nb.drain()
    assert m.models_alive() == others


def test_a_borrowing_parameters_copy_lives_until_the_call_ends(m):
    def during():
        nb.drain()
        assert nb.stats().live > live
        for _ in range(10):
            nb.to_numpy(np.zeros(64), dtype="float32")

    live = nb.stats().live
    for source in (np.full(64, 5.0), [5] * 64):
        assert m.first(source, during) == m.first_of_many([source], during) == 5
    assert nb.stats().live == live


def test_a_view_of_a_member_without_a_policy_is_a_read_only_copy(m):
    model, others = m.Model(), m.models_alive() - 1
    copies = (
        model.plain_map(),
        model.exported_map(),
        model.wrapped_map(),
        model.shaped(),
    )
    owner = model.new_weights()
    model.weights()[0] = 7
    del model
    nb.drain()
    assert m.models_alive() == others
    assert owner.flags.writeable
    for copy in copies:
        assert (copy.tolist(), copy.flags.writeable) == ([1, 2, 3], False)


def test_the_policy_copy_is_obeyed(m):
    model, array = m.Model(), np.float32([1, 2, 3])
    model.keep(array)
    m.keep(array)
    copies = model.copied_map(), model.copied_unowned(), model.copied_tensor()
    for copy in (*copies, m.copy_of_kept()):
        assert copy.tolist() == [1, 2, 3]
        copy[0] = 7
    assert array[0] == model.weights()[0] == 1
    assert address(m.cast_of_kept()) == address(array)
    m.forget()


def test_a_member_tensor_that_is_stored_back_makes_no_cycle(m):
    model, others = m.Model(), m.models_alive() - 1
    model.keep(grid())
    model.keep(model.tensor())
    del model
    nb.drain()
    assert m.models_alive() == others


@pytest.mark.parametrize(
    "name",
    [
        "same_map",
        "same_shaped",
        "first_shaped",
        "map_of_array",
        "shaped_of_array",
        "offset_of_array",
        "of_optional",
    ],
)
def test_a_view_of_an_argument_keeps_it_alive(m, name):
    def view_of(x):
        return getattr(m, name)(0, [x] if name == "first_shaped" else x)

    array = np.float32([1, 2, 3])
    alive, view = weakref.ref(array), view_of(array)
    assert address(view) == address(array)
    assert not view_of(read_only(array)).flags.writeable
    del array
    nb.drain()
    assert alive() is not None
    del view
    nb.drain()
    assert alive() is None
    live = nb.stats().live
    views = [view_of(np.full(3, n, "f8")) for n in range(9)]
    assert nb.stats().live >= live + 9
    assert [(v[2], v.flags.writeable) for v in views] == [(n, False) for n in range(9)]


def test_a_view_of_any_bound_objects_member_is_a_read_only_copy(m):
    model = m.Model()
    copies = m.Model().offset(model), m.offset_of_model(model)
    model.weights()[:] = 7
    for copy in copies:
        assert (copy.tolist(), copy.flags.writeable) == ([2, 3], False)


def test_a_pointer_beside_its_owner_is_not_copied(m):
    copies, result = nb.stats().copies, m.beside_its_owner()
    assert (result.tolist(), result.flags.writeable) == ([2, 3], True)
    assert nb.stats().copies == copies


def test_a_class_that_may_borrow_at_an_offset_keeps_self(m):
    others, view = m.models_alive(), m.Model().unsure_offset()
    nb.drain()
    assert (m.models_alive(), view.tolist()) == (others + 1, [2, 3])


class Fresh:
    """Gives new memory each time that it is asked, as an image or a lazy array does."""

    def __init__(self):
        self.given = []

    def __array__(self, dtype=None, copy=None):
        array = np.float32([1, 2, 3])
        self.given.append(weakref.ref(array))
        return array


def test_a_view_keeps_the_memory_that_its_argument_gave(m):
    views_of = [m.map_of_array, m.shaped_of_array, m.offset_of_array, m.of_optional]
    for view_of in (*views_of, lambda _, x: m.of_many([x], 0)):
        source = Fresh()
        view = view_of(0, source)
        nb.drain()
        (given,) = source.given
        assert address(given()) == address(view)


@pytest.mark.parametrize("index", [0, 70, 99])
def test_a_view_keeps_any_one_of_many_arguments(m, index):
    arrays = [np.full(3, n, "f4") for n in range(100)]
    alive, view = [weakref.ref(a) for a in arrays], m.of_many(arrays, index)
    del arrays
    nb.drain()
    assert [n for n, one in enumerate(alive) if one() is not None] == [index]
    assert view.tolist() == [index] * 3


def test_a_view_keeps_the_argument_that_has_all_of_it(m):
    whole = np.float32([1, 2, 3])
    part = read_only(whole[:1])
    assert m.of_either(part, whole).flags.writeable
    assert m.of_either(whole, part).flags.writeable


def test_a_long_call_does_not_hold_all_that_it_has_cast(m):
    source = Fresh()

    def make():
        nb.drain()
        assert sum(given() is not None for given in source.given) < 8
        return [np.asarray(source), source]

    m.cast_lists(make, 30)
    assert len(source.given) == 60


@pytest.mark.parametrize("m", [probe_ndb_pybind11, probe_ndb_nanobind])
def test_a_kernels_view_at_an_offset_keeps_its_operand(m):
    array = np.float32([1, 2, 3])
    alive, view = weakref.ref(array), m.offset_of_operand(array)
    del array
    nb.drain()
    assert address(view) == address(alive()) + 4


def test_a_long_chain_of_views_is_freed(m):
    script = f"""
import ndbridge as nb, numpy as np, {m.__name__} as m
x = np.ones(3, "f4")
for _ in range(50_000): x = m.same_shaped(0, x)
del x
while nb.drain(): pass
print(nb.stats().live)
"""
    assert run_python("-c", script) == "0\n"


def test_an_import_that_would_dangle_fails(m):
    for source in ([1.0, 2.0], np.ones(2, "f4")):
        for function in (m.import_map, m.import_shaped):
            with pytest.raises(TypeError, match="dropped the only reference"):
                function(source)
        assert m.import_matrix(source).tolist() == [1]
    if m in NANOBIND:
        with pytest.raises(RuntimeError, match="bad_cast"):
            m.cast_map([5.0], nb.drain)
    else:  # pybind11 keeps the copy until the call ends.
        assert m.cast_map([5.0], lambda: nb.to_numpy([6], dtype="float32")) == 5


def writers(m):
    return m.write, m.write_pointer, m.write_result, m.write_tensor, m.write_any_dtype


def test_only_a_parameter_that_is_written_needs_writable_memory(m):
    ones = np.ones(2, "f4")
    frozen = np.frombuffer(ones.tobytes(), "f4")
    repeated = torch.ones(1).expand(4)
    for source in (frozen, byte_swapped(ones), misaligned(ones), [1.0], repeated):
        for write in writers(m):
            with refused():
                write(source)
        assert m.read(source) == 1
    for write, source in (
        (m.write, np.ones(1)),
        (m.write_tensor, b"abcd"),
        (m.write_any_dtype, grid().T),
        (m.write_matrix, ones),  # Its Adopt copies the elements.
    ):
        with refused():
            write(source)


def test_a_write_reaches_the_source_and_autograd(m):
    for write in writers(m):
        array, tensor = np.ones(1, "f4"), torch.ones(1)
        m.same(tensor)
        assert tensor._version == 0
        write(array)
        write(tensor)
        assert array[0] == tensor[0] == 9
        assert tensor._version > 0


@pytest.mark.parametrize("reason", NEED_A_COPY)
def test_a_hidden_copy_is_read_only(m, reason):
    source = NEED_A_COPY[reason]()
    assert not m.native(source).flags.writeable
    assert m.same(source).flags.writeable == (reason == "dtype")
    assert m.native_private(grid()).flags.writeable


@pytest.mark.parametrize("call", ["m.same(x)", "m.many([x])", "m.pick(x)"])
def test_a_daemon_thread_inside_a_caster_at_exit(m, call):
    script = f"""
import sys, threading, time, {m.__name__} as m
class Slow:
    def __dlpack__(self, sleep=time.sleep, **options):
        entered.set()
        while True: sleep(0.001)
class SlowToFinalize:
    def __del__(self, sleep=time.sleep): sleep(0.2)
x, entered = Slow(), threading.Event()
threading.Thread(target=lambda: {call}, daemon=True).start()
entered.wait()
sys.modules["slow"] = SlowToFinalize()
"""
    # nanobind lists the functions that the thread still holds.
    assert "terminate" not in run_python("-c", script)


def test_a_blocking_destructor_runs_without_the_gil(m):
    run_python("-c", f"import {m.__name__} as m; m.native_blocking([1.0])")


def test_an_exact_overload_beats_an_earlier_conversion(m):
    copies = nb.stats().copies
    assert m.pick(np.float32([2])) == m.pick(torch.full([1], 2.0)) == ("float32", 2)
    assert m.pick(np.float64([2])) == ("float64", 2)
    assert m.pick("text") == ("str", 0)
    assert m.pick(grid() + 2) == ("points", 2)
    assert nb.stats().copies == copies
    assert m.pick([2]) == m.pick(np.int8([2])) == ("float64", 2)
    with pytest.raises(ValueError, match=r"shape \(-1, 3\) is required"):
        m.pick(np.ones((2, 2)))


def one_shot(array):
    return Producer([capsule_of(array)].pop)


def stored(array):
    capsule = capsule_of(array)
    return Producer(lambda: capsule)


@pytest.mark.parametrize("wrap", [capsule_of, np.ndarray.__dlpack__, one_shot, stored])
def test_a_failed_overload_uses_nothing_up(m, wrap):
    array = grid()
    alive = weakref.ref(array)
    assert m.pick(wrap(array[1])) == ("float32", 3)
    assert m.pick(wrap(np.int8([2]))) == ("float64", 2)
    assert address(m.late(wrap(array), 1)) == address(array)
    source = wrap(array)
    with refused():
        m.late(source, [])
    assert address(m.same(source)) == address(array)
    with refused():
        m.late(wrap(array), [])
    del source, array
    while nb.drain():
        pass
    assert alive() is None


def test_a_producer_that_was_used_is_asked_again(m):
    source = one_shot(grid())
    m.late(source, 1)
    with refused():
        m.same(source)


@pytest.mark.parametrize("wrap", [capsule_of, np.ndarray.__dlpack__])
def test_a_capsule_stays_valid_for_other_consumers(m, wrap):
    array = np.arange(3.0)
    alive = weakref.ref(array)
    capsule = wrap(array)
    del array
    ours = m.late_optional(capsule, 1)
    theirs = torch.from_dlpack(m.or_object(capsule))
    with refused():
        m.same(capsule)
    del capsule, theirs
    nb.drain()
    assert alive() is not None
    assert ours.tolist() == [0, 1, 2]
    del ours
    nb.drain()
    assert alive() is None


def test_a_malformed_capsule_is_left_alone(m):
    for field, value in (("version", (9, 0)), ("ndim", -1)):
        capsule = capsule_of(grid())
        struct = contents(capsule)
        setattr(struct if field == "version" else struct.tensor, field, value)
        with pytest.raises((BufferError, ValueError), match=field):
            m.increment_explained(capsule)
        assert "used" not in repr(capsule)


def test_an_iterator_is_not_advanced(m):
    values = iter([1.0, 2.0])
    assert list(m.or_object(values)) == [1.0, 2.0]


def raising(error):
    def export():
        raise error

    return Producer(export)


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError, SystemExit])
def test_a_fatal_error_ends_the_call(m, error):
    for function in (m.same, m.pick, m.or_object, m.increment_without_gil):
        with pytest.raises(error, match="stop"):
            function(raising(error("stop")))


@pytest.mark.parametrize("call", ["m.many([x])", "m.maybe(x)", "m.late(x, [])"])
def test_an_interrupt_gets_out_of_any_caster(m, call):
    script = f"""
import {m.__name__} as m
class Interrupted:
    def __dlpack__(self, **options): raise KeyboardInterrupt
x = Interrupted()
try:
    try: {call}
    except TypeError: pass
    for _ in range(100): pass
except KeyboardInterrupt: print("interrupted")
"""
    assert run_python("-c", script) == "interrupted\n"


def test_an_ordinary_error_moves_on_or_is_shown(m):
    source = raising(KeyError("broken"))
    assert m.or_object(source) is source
    with pytest.raises(KeyError, match="broken"):
        m.increment_explained(source)


def test_round_trips_build_no_chain(m):
    array = grid()
    references = sys.getrefcount(array)
    result = array
    for _ in range(500):
        result = m.points(m.same(result))
    nb.drain()
    assert sys.getrefcount(array) == references + 1
    live = nb.stats().live
    result = m.points(m.same(result))
    assert nb.stats().live == live


@pytest.mark.parametrize("m", PYBIND11)
def test_pybind11_signatures(m):
    shared = "numpy.typing.NDArray[numpy.float32]"
    points = '"[?, 3]", "flags.c_contiguous"]'
    assert m.points.__doc__.strip() == (
        "points(arg0: typing.Annotated[numpy.typing.ArrayLike, numpy.float32, "
        f"{points}) -> typing.Annotated[{shared}, {points}"
    )
    assert f"x: typing.Annotated[{shared}, {points}" in m.points_strict.__doc__
    assert f'{shared}, "[?, ?]", "flags.writeable"]' in m.increment.__doc__
    assert "ml_dtypes.bfloat16" in m.bfloat16.__doc__
    assert "x: numpy.typing.ArrayLike | None" in m.maybe.__doc__


@pytest.mark.parametrize("m", NANOBIND)
def test_nanobind_signatures_and_stubs(m):
    assert (
        "ndarray[dtype=float32, shape=(*, 3), order='C', device='cpu', writable=False]"
        in m.points.__doc__
    )
    generator = StubGen(m)
    generator.put(m)
    stub = generator.get()
    exec(stub, {"Model": object})  # Every name in it exists.
    signatures = {
        node.name: ast.unparse(node.args)
        for node in ast.parse(stub).body
        if isinstance(node, ast.FunctionDef)
    }
    assert signatures["increment"] == (
        "arg: Annotated[NDArray[numpy.float32], "
        "dict(shape=(None, None), device='cpu', writable=True)], /"
    )
    assert "dtype='bfloat16', shape=()" in signatures["bfloat16"]
    assert "ArrayLike" in signatures["same"]


@pytest.mark.parametrize("dtype", ["int8", "qint8"])
def test_a_scale_is_kept_or_refused(m, dtype):
    scaled = nb.quantize([1.0], 0.5, dtype=dtype)
    model = m.Model()
    model.keep(scaled)
    for result in (
        m.same(scaled),
        m.any_dtype(scaled),
        model.tensor(),
        model.copied_tensor(),
    ):
        assert result.quantization == scaled.quantization
    for function in (m.int8, m.bytes, m.import_bytes):
        with pytest.raises(TypeError, match=r"dequantize.*stored\(\)"):
            function(scaled)
        assert function(scaled.stored()).tolist() == [2]


def test_an_array_of_any_shape_or_dtype(m):
    assert (m.any_shape(1.0).shape, m.any_shape(grid()).shape) == ((), (2, 3))
    assert (
        'numpy.float64, "[...]"]'
        if m in PYBIND11
        else "ndarray[dtype=float64, device='cpu', writable=False]"
    ) in m.any_shape.__doc__
    array = grid().astype("i2").T
    assert_same(m.any_dtype(array), array)
    assert m.any_dtype(array).flags.c_contiguous


@pytest.mark.parametrize("m", [probe_ndb_pybind11, probe_ndb_nanobind])
def test_a_parameter_may_require_the_same_device(m):
    assert m.on_this_device(np.ones(2, "f4")).tolist() == [1, 1]
    assert m.on_this_device([1]).tolist() == [1]
    with pytest.raises(ValueError, match="on cuda:0 where one on cpu is required"):
        m.on_this_device(m.on_device())


def test_a_cycle_through_a_callback_is_collected(m):
    class Listener:
        def __init__(self):
            self.hook = m.Hook()
            self.hook.set(self.notice)

        def notice(self):
            return "noticed"

    listener, other = Listener(), m.Hook()
    alive = weakref.ref(listener)
    m.share(listener.hook, other)
    del listener
    gc.collect()
    assert other.get()() == "noticed"
    assert alive().hook.get() is not None
    del other
    gc.collect()
    assert alive() is None


def test_a_callback_is_called_on_a_worker(m):
    assert m.same_callback(np.negative) is np.negative
    assert "collections.abc.Callable" in m.same_callback.__doc__
    with refused():
        m.same_callback(3)
    for function in (np.negative, lambda x: -torch.from_numpy(x), jax.numpy.negative):
        assert_same(m.call_on_a_worker(function, grid()), -grid())
    with pytest.raises(TypeError, match="float64, but float32 was declared"):
        m.call_on_a_worker(lambda x: torch.ones(1).double(), grid())
    raised = StopIteration("mine")

    def fail(x):
        raise raised

    with pytest.raises(StopIteration) as caught:
        m.call_on_a_worker(fail, grid())
    assert caught.value is raised


def test_a_binders_object_that_owns_a_tensor_is_dropped_on_a_thread(m):
    script = f"""
import ndbridge as nb, {m.__name__} as m
class Owner:
    def __del__(self): print("released")
m.drop_owner_on_a_thread(Owner)
nb.drain()
"""
    assert run_python("-c", script) == "released\n"


def test_a_binders_object_can_own_a_tensors_memory(m):
    owner = Producer(None)
    alive = weakref.ref(owner)
    tensor = nb.as_tensor(m.owned_by(owner))
    del owner
    nb.drain()
    assert alive() is not None
    assert tensor.numpy().tolist() == [7, 0, 0]
    del tensor
    nb.drain()
    assert alive() is None


@pytest.mark.parametrize("m", [probe_ndb_pybind11, probe_ndb_nanobind])
def test_a_new_reference_is_returned_or_its_error_thrown(m):
    assert isinstance(m.like(torch.empty(0), grid(), False), torch.Tensor)
    with pytest.raises(ValueError, match="tensor"):
        m.like(torch.empty(0), grid(), True)
