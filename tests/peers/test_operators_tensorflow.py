"""Operators in TensorFlow: eagerly, in graphs, under tapes and in saved models."""

import ctypes
import gc
import itertools
import math
import os
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import ndbridge as nb
import numpy as np
import operator_probe as ops
import pytest
from frameworks import tf
from ndbridge._operators import tensorflow as glue
from numpy.testing import assert_allclose
from support import run_python
from tensorflow.python.ops.parallel_for import pfor

REFUSED = NotImplementedError, tf.errors.UnimplementedError


def normal(*shape, dtype=np.float64):
    return np.random.default_rng([len(shape), *shape]).normal(size=shape).astype(dtype)


def tensors(*arrays):
    return [tf.constant(array) for array in arrays]


def traced(function, shape_of=lambda x: x.shape, **options):
    """Calls `function` in a graph that knows `shape_of` each tensor."""

    def call(*inputs):
        specs = [tf.TensorSpec(shape_of(x), x.dtype) for x in inputs]
        return tf.function(function, specs, autograph=False, **options)(*inputs)

    return call


MODES = {
    "eager": lambda function: function,
    "graph": traced,
    "unknown lengths": lambda function: traced(function, lambda x: [None] * x.ndim),
    "unknown rank": lambda function: traced(function, lambda x: None),
}
each_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def gradient_of(function, **options):
    """The gradients of a weighted sum of the floats that `function` returns."""

    def call(*inputs):
        with tf.GradientTape(**options) as tape:
            tape.watch([x for x in inputs if not x.dtype.is_integer])
            results = tf.nest.flatten(function(*inputs))
            loss = [tf.sin(y) for y in results if not y.dtype.is_integer]
        return tape.gradient(loss, [x for x in inputs if not x.dtype.is_integer])

    return call


def assert_same(found, expected, tolerance=0.0):
    pairs = zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True)
    for one, other in pairs:
        assert isinstance(one, tf.Tensor)
        one, other = np.asarray(one), np.asarray(other)
        assert (one.dtype, one.shape) == (other.dtype, other.shape)
        assert_allclose(
            one.astype(complex), other.astype(complex), tolerance, tolerance
        )


def rms_norm(x, w, eps=1e-6):
    return x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + eps) * w


def product_vjp(a, b, g):
    return g * b, g * a


python_multiply = ops.multiply_no_vjp.with_vjp(product_vjp)

# ---- Results.

CALLS = [
    (ops.rms_norm, [normal(2, 3, 4), normal(4)], {"eps": 0.1}),
    (ops.rms_norm, [normal(0, 4, dtype="float32"), normal(4, dtype="float32")], {}),
    (ops.multiply, [normal(2, 1, 3), normal(4, 1)], {}),
    (ops.multiply, [normal(), normal()], {}),
    (ops.multiply, [normal(3, dtype=ml_dtypes.bfloat16)] * 2, {}),
    (ops.multiply, [normal(3, dtype="float16"), normal(3)], {}),
    (ops.multiply_complex, [normal(3) * 1j, normal(2, 3, dtype="float32")], {}),
    (ops.multiply_integers, [np.arange(3), np.int8([1, 2, 3])], {}),
    (ops.summarize, [normal(2, 5)], {}),
    (ops.take, [normal(5), np.array([4, 0, 4])], {}),
    (ops.total, [normal(2, 3, 4)], {}),
    (ops.histogram, [np.int32([[0, 2], [2, 5]])], {"bins": 6}),
    (lambda x: ops.affine(0.5, x, -3, True), [normal(3)], {}),
    (ops.add_columns, [normal(2, 3, dtype="float32")] * 2, {}),
]


@each_mode
def test_results_equal_those_for_ndarrays(mode):
    def call_all(flat):
        flat = iter(flat)
        return [op(*[next(flat) for _ in x], **scalars) for op, x, scalars in CALLS]

    arrays = [array for _, inputs, _ in CALLS for array in inputs]
    found = mode(lambda *flat: call_all(flat))(*tensors(*arrays))
    assert_same(found, call_all(arrays))


@pytest.mark.parametrize("mode", [MODES["eager"], traced], ids=["eager", "graph"])
def test_dtypes_and_other_arguments_are_those_of_a_kernels_call(mode):
    dtypes = [tf.bool, tf.uint8, tf.int64, tf.half, tf.bfloat16, tf.float32, tf.double]
    values = [tf.cast([1.0, 3.0], dtype) for dtype in dtypes]
    others = [2, 0.1, [1.5, 2], np.float64(0.1), normal(3, 4)[::-1, ::2]]

    def call_all(multiply, values):
        pairs = itertools.product(values, [*values, *others])
        return [multiply(a, b) for a, b in pairs] + [multiply(0.1, values[3])]

    found = mode(lambda *values: call_all(ops.multiply, values))(*values)
    assert_same(found, call_all(lambda *x: ops.multiply._run(x, {}), values))


def test_a_remembered_plan_serves_only_its_own_call(monkeypatch):
    monkeypatch.setattr(glue, "_MOST_KEPT", 4)
    for dtype, length, bins in itertools.product(["i4", "i1"], [2, 3], [1, 5, 1]):
        x = np.arange(length, dtype=dtype)
        assert_same(ops.histogram(tf.constant(x), bins), ops.histogram(x, bins))
        assert_same(ops.multiply_integers(*tensors(x, x)), x * x)
    assert len(glue._plans) <= 4
    with pytest.raises(ValueError, match="axis 0 has length 2"):
        ops.multiply_integers(*tensors(x, x[:2]))


def test_a_large_call_is_shared_among_threads_and_right():
    x, w = normal(1024, 512, dtype="float32"), normal(512, dtype="float32")
    assert_same(ops.rms_norm(*tensors(x, w)), ops.rms_norm(x, w))


@pytest.mark.parametrize("mode", [MODES["eager"], traced], ids=["eager", "graph"])
def test_scalars_are_exact_and_keep_equal_nodes_apart(mode):
    x, w = normal(2, 4) * 1e-3, normal(4)
    values = [0.1, math.nextafter(0.1, 1), 0.1 + 1e-12, 1e-300, math.inf, math.nan]

    def call_all(x):
        zeros = [ops.affine(zero, x, negate=True) for zero in (0.0, -0.0, 0.0)]
        return [ops.rms_norm(x, w, eps) for eps in values] + zeros

    assert_same(mode(call_all)(tf.constant(x)), call_all(x))
    assert not np.array_equal(call_all(x)[0], call_all(x)[2])
    signs = [
        np.signbit(glue._eager_scalar(x, math.copysign(1, x))) for x in (0.0, -0.0)
    ]
    assert signs == [False, True]


def test_folding_and_merging_keep_results_right():
    x = normal(2, 4)

    def call_all(x, constant):
        twice = [ops.multiply(x, x), ops.multiply(x, x), ops.total(x), ops.total(x)]
        folded = [ops.rms_norm(constant, constant[0], eps) for eps in (1.0, 2.0)]
        return [*twice, *folded, ops.summarize(constant), ops.root(x * x)]

    function = tf.function(lambda y: call_all(y, tf.constant(x)), autograph=False)
    assert_same(function(tf.constant(x)), call_all(x, x))
    # A node that fails while it is folded fails when it runs.
    with pytest.raises(tf.errors.InvalidArgumentError, match="has no root"):
        tf.function(lambda: ops.root(tf.constant(-1.0)), autograph=False)()


def test_results_have_static_shapes():
    def shapes(op, *given, **scalars):
        specs = [tf.TensorSpec(shape) for shape in given]
        function = tf.function(lambda *x: op(*x, **scalars), autograph=False)
        return [y.shape for y in function.get_concrete_function(*specs).outputs]

    assert shapes(ops.rms_norm, [2, None, None], [4]) == [[2, None, 4]]
    assert shapes(ops.multiply, [None, 1, None], [5, 3]) == [[None, 5, 3]]
    assert shapes(ops.summarize, [None, 2, 3]) == [[None, 2]] * 3
    assert shapes(ops.total, [None, 3]) == [[3]]
    assert shapes(ops.multiply, None, [3])[0].rank is None
    assert ops.rms_norm.infer(tf.Variable(normal(2, 4)), [1] * 4) == ((2, 4), "float64")


def test_autograph_leaves_the_operator_alone(monkeypatch, caplog):
    monkeypatch.setenv("AUTOGRAPH_STRICT_CONVERSION", "1")

    @tf.function
    def repeat(x, w, count):
        for i in tf.range(count):
            x = ops.rms_norm(x, w, eps=0.5) if i > 0 else python_multiply(x, b=w)
        return x

    def expected(x, w, count):
        return rms_norm(rms_norm(x * w, w, 0.5), w, 0.5)

    inputs = tensors(normal(2, 4), normal(4), 3)
    assert_same(repeat(*inputs), expected(*inputs), 1e-12)
    assert_same(gradient_of(repeat)(*inputs), gradient_of(expected)(*inputs), 1e-12)
    assert not caplog.records


def test_a_graph_of_the_first_api_runs_and_has_gradients():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32)
        y = ops.multiply(x, x)
        assert session.run([y, *tf.gradients(y, x)], {x: 3}) == [9, 6]


def test_threads_trace_and_call_at_once():
    def work(n):
        x = tf.constant(float(n))
        return float(traced(python_multiply)(x, x) + ops.affine(n, x))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [2 * n * n for n in range(8)]


def test_a_dataset_maps_in_parallel():
    x, w = normal(50, 4), normal(4)
    rows = tf.data.Dataset.from_tensor_slices(x).batch(3)
    rows = rows.map(lambda x: ops.rms_norm(x, w), num_parallel_calls=4)
    assert_same(tf.concat(list(rows), 0), ops.rms_norm(x, w))


@pytest.mark.skipif(sys.platform == "win32", reason="it calls POSIX functions")
def test_a_dataset_runs_while_another_thread_holds_the_gil(tmp_path):
    """The graph waits for the file "go", maps its rows, and writes "done"."""
    paths = {name: str(tmp_path / name) for name in ("ready", "go", "done")}

    @tf.function(autograph=False)
    def work():
        with tf.control_dependencies([tf.io.write_file(paths["ready"], "")]):
            deadline = tf.timestamp() + 60

        def waits(now):
            # A pattern that depends on the loop is not folded.
            pattern = tf.where(now > 0, paths["go"], "")
            return (tf.size(tf.io.matching_files(pattern)) == 0) & (now < deadline)

        (now,) = tf.while_loop(waits, lambda _: [tf.timestamp()], [tf.timestamp()])
        rows = tf.data.Dataset.range(tf.where(now < deadline, np.int64(100), 0))
        rows = rows.map(lambda x: ops.multiply_integers(x, x), num_parallel_calls=4)
        tf.io.write_file(paths["done"], tf.strings.as_string(rows.reduce(0, tf.add)))

    libc = ctypes.PyDLL(None)  # Its calls keep the GIL.
    interval, deadline = sys.getswitchinterval(), time.monotonic() + 60
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(work)
        while not (result.done() or os.path.exists(paths["ready"])):
            time.sleep(0.001)
        sys.setswitchinterval(1000)
        try:
            time.sleep(0.01)  # Whoever waits for the GIL now waits that long.
            libc.mkdir(os.fsencode(paths["go"]), 0o700)
            while libc.access(os.fsencode(paths["done"]), os.F_OK) != 0:
                assert time.monotonic() < deadline
                libc.usleep(1000)
        finally:
            sys.setswitchinterval(interval)
        result.result()
    assert (tmp_path / "done").read_text() == str(sum(x * x for x in range(100)))


# ---- Errors.


def test_out_is_refused():
    x = tf.ones(3)
    for a, out in [(x, np.ones(3, np.float32)), (np.ones(3), tf.Variable(x))]:
        with pytest.raises(TypeError, match="takes no `out` with TensorFlow"):
            ops.multiply(a, a, out=out)


WRONG = [
    (ops.rms_norm, [normal(2, 3), normal(4)]),
    (ops.multiply, [normal(2, 3), normal(2)]),
    (ops.take, [normal(2, 3), np.int32([0])]),
    (ops.add_columns, [normal(3, dtype="float32")] * 2),
    (ops.multiply, [normal(3) * 1j, normal(3)]),
    (ops.take, [normal(3), normal(3)]),
]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("op", "inputs"), WRONG)
def test_a_wrong_shape_or_dtype_gets_the_message_that_ndarrays_get(mode, op, inputs):
    with pytest.raises((ValueError, TypeError)) as expected:
        op(*inputs)
    with pytest.raises((expected.type, tf.errors.InvalidArgumentError)) as found:
        MODES[mode](op)(*tensors(*inputs))
    message = str(expected.value)
    if found.type is not expected.type:  # Only the run could see it.
        assert (mode.split()[0], expected.type) == ("unknown", ValueError)
        assert f"{op._key}: {message}" in found.value.message
    elif mode == "unknown lengths":
        assert str(found.value) == message.replace("(2, 3)", "(?, ?)").replace(
            "(3,)", "(?,)"
        )
    elif mode == "unknown rank":
        assert str(found.value) == message.replace(" of shape (3,)", "")
    else:
        assert str(found.value) == message


@each_mode
def test_strings_are_refused(mode):
    with pytest.raises(
        TypeError, match=r"argument 'b'.* must hold numbers, not string"
    ):
        mode(ops.multiply)(*tensors(1.0, "text"))


@pytest.mark.parametrize("mode", [MODES["eager"], traced], ids=["eager", "graph"])
def test_errors_of_a_run_are_tensorflows(mode):
    def check(message, function, *inputs, kind=tf.errors.InvalidArgumentError):
        with pytest.raises(kind, match=message):
            mode(function)(*tensors(*inputs))

    check("operator_probe.root: a negative number has no root", ops.root, -1.0)
    check("thrown at a", lambda x: ops.root(x, True), -1.0, kind=tf.errors.OpError)
    # These two are not OutOfRangeError, which would end a loop over a dataset.
    check("an id is outside the table", ops.take, [1.0], [1])
    check(r"argument 'ids'.* does not fit in int32", ops.take, [1.0], [2**32])
    # TensorFlow would abort at such a shape.
    huge = [tf.zeros([2**40, 1, 0]), tf.zeros([2**40, 0])]
    with pytest.raises(tf.errors.InvalidArgumentError, match="overflows"):
        MODES["unknown rank"](ops.multiply)(*huge)


def test_jit_compile_is_refused_by_name():
    x = tf.ones(3)
    refusal = r"operator_probe\.multiply cannot run under jit_compile=True"
    inner = tf.function(ops.multiply, autograph=False)
    for function in (ops.multiply, lambda a, b: inner(a, b)):
        with pytest.raises(NotImplementedError, match=refusal):
            traced(function, jit_compile=True)(x, x)
    # Only XLA itself sees a function that was traced before.
    inner(x, x)
    with pytest.raises(tf.errors.InvalidArgumentError, match="unsupported") as error:
        traced(lambda a, b: inner(a, b), jit_compile=True)(x, x)
    assert "XLA" in error.value.message
    assert "ndbridge.operator_probe.multiply" in error.value.message


@pytest.mark.parametrize(
    ("op", "inputs", "outputs", "message"),
    [
        (None, [1.0], [tf.float32], "some.name is not in this process; import its"),
        (ops.multiply, [1.0], [tf.float32], "gives it 1 inputs and 1 outputs"),
        (ops.multiply, [1.0, 1.0], [tf.float32] * 2, "2 inputs and 2 outputs"),
        (ops.multiply, [1.0, 1.0], [tf.int8], "does not take float32 for 'out'"),
        (ops.multiply, [1.0, "x"], [tf.float32], "'b'.* must hold numbers"),
        (ops.root, [1.0, 1], [tf.float32], "'throws' must be one bool"),
        (ops.root, [1.0, np.zeros(0, bool)], [tf.float32], "must be one bool"),
        (ops.histogram, [1, np.int64(-1)], [tf.int32], "'bins'"),
    ],
)
def test_the_kernel_checks_a_node_that_no_call_made(op, inputs, outputs, message):
    id = 1 if op is None else op._id
    specs = [(None, dtype) for dtype in outputs]
    with pytest.raises(tf.errors.OpError, match=message):
        traced(lambda *x: glue._add_node(id, "some.name", x, specs))(*tensors(*inputs))


def test_too_many_axes_are_refused():
    x = tf.ones([1] * 70)
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"more than \d+ axes"):
        MODES["unknown rank"](ops.root)(x)


# ---- Gradients.


def top_of(x):
    return tf.reduce_max(x, -1)


DIFFERENTIABLE = [
    (
        lambda x, w: ops.rms_norm(x, w, 0.1),
        lambda x, w: rms_norm(x, w, 0.1),
        (2, 3, 4),
        (4,),
    ),
    (ops.multiply, tf.multiply, (2, 1, 3), (4, 1)),
    (ops.multiply, tf.multiply, (0, 3), ()),
    (python_multiply, tf.multiply, (2, 1, 3), (4, 1)),
    (python_multiply, tf.multiply, (1, 3), (2, 3)),
    (python_multiply, tf.multiply, (0, 3), ()),
    (lambda x: ops.summarize(x)[0], top_of, (2, 5)),
    (lambda x: ops.summarize(x)[1:], lambda x: tf.reduce_sum(x, -1), (2, 5)),
    (lambda x: ops.take(x, [4, 0, 4]), lambda x: tf.gather(x, [4, 0, 4]) + 0, (5,)),
    (ops.total, lambda x: tf.reduce_sum(x, (0, 1)), (2, 3, 4)),
]


def each_function(which):
    def call(*flat):
        flat = iter(flat)
        return [case[which](*[next(flat) for _ in case[2:]]) for case in DIFFERENTIABLE]

    return call


@each_mode
@pytest.mark.parametrize("tape", ["inside", "around"])
def test_gradients_equal_those_of_tensorflows_ops(mode, tape):
    inputs = tensors(*[normal(*shape) for case in DIFFERENTIABLE for shape in case[2:]])
    ours = each_function(0)
    found = mode(gradient_of(ours)) if tape == "inside" else gradient_of(mode(ours))
    expected = gradient_of(each_function(1))(*inputs)
    assert_same(found(*inputs), [tf.convert_to_tensor(x) for x in expected], 1e-12)


@each_mode
def test_gradients_of_mixed_and_complex_dtypes(mode):
    def ours(z, w, half, single, ids):
        mixed = ops.multiply(half, single), python_multiply(single, half)
        return ops.multiply_complex(z, w), mixed, ops.take(single, ids)

    def theirs(z, w, half, single, ids):
        mixed = tf.cast(half, tf.float32) * single
        return z * w, mixed, mixed, tf.gather(single, ids)

    inputs = tensors(
        normal(2, 3) + 0.5j,
        normal(3) * 1j,
        normal(2, 1, dtype="float16"),
        normal(3, dtype="float32"),
        np.int64([2, 2]),
    )
    assert_same(mode(gradient_of(ours))(*inputs), gradient_of(theirs)(*inputs), 2e-3)


@pytest.mark.filterwarnings("ignore:Converting sparse IndexedSlices")
@pytest.mark.parametrize("mode", [MODES["eager"], traced], ids=["eager", "graph"])
def test_gradients_may_arrive_and_leave_as_indexed_slices(mode):
    def scatter(table, ids, g):
        return tf.IndexedSlices(g, ids, tf.shape(table)), None

    def ours(a, b):
        product = ops.multiply(ops.take.with_vjp(scatter)(a, [1, 1, 0]), b)
        return tf.gather(product, [2, 0, 2])

    def theirs(a, b):
        return tf.gather(tf.stack([a[1], a[1], a[0]]) * b, [2, 0, 2])

    inputs = tensors(normal(4), normal(3))
    assert_same(mode(gradient_of(ours))(*inputs), gradient_of(theirs)(*inputs), 1e-12)


@each_mode
def test_a_python_vjp_gets_the_scalars_and_is_summed_in_float32(mode):
    def vjp(x, g, *, scale, shift, negate):
        assert (scale, shift, negate) == (0.1, 2, True)
        assert [type(shift), type(negate)] == [int, bool]
        return 7 * g

    x = tf.constant(0.0)
    found = mode(gradient_of(lambda x: ops.affine.with_vjp(vjp)(0.1, x, 2, True)))(x)
    assert_same(found, 7 * tf.cos(2.0), 1e-6)
    ones = tf.ones(4096, tf.half), tf.zeros((), tf.half)
    assert mode(gradient_of(python_multiply))(*ones)[1] == 4096


def test_operators_with_one_function_keep_their_own_gradients():
    def both(x):
        others = [
            ops.multiply.with_vjp(lambda a, b, g, k=k: (k * g, g)) for k in (3, 5)
        ]
        results = [op(x, 1.0) for op in (ops.multiply, *others)]
        gc.collect(0)
        return results

    for function in (both, traced(both)):
        assert_same(gradient_of(function)(tf.constant(0.0)), np.float32(1 + 3 + 5))


def test_a_tape_lets_go_of_an_operator():
    op = ops.multiply.with_vjp(product_vjp)
    gradient_of(op)(*tensors(1.0, 2.0))
    alive = weakref.ref(op)
    del op
    assert alive() is None


def test_a_python_vjp_of_the_wrong_shape_is_refused():
    op = ops.multiply.with_vjp(lambda a, b, g: (tf.transpose(g), g))
    inputs = tensors(normal(2, 3), normal(2, 3))
    for name in ("eager", "graph"):
        with pytest.raises(ValueError, match=r"shape \(3, 2\) for 'a'"):
            MODES[name](gradient_of(op))(*inputs)
    for name in ("unknown lengths", "unknown rank"):
        with pytest.raises(tf.errors.InvalidArgumentError, match="Incompatible shapes"):
            MODES[name](gradient_of(op))(*inputs)


@pytest.mark.parametrize("mode", [MODES["eager"], traced], ids=["eager", "graph"])
def test_variables_are_read_and_watched(mode):
    import keras

    x = tf.constant(normal(2, 4, dtype="float32"))
    for w in (tf.Variable(x[0]), keras.Variable(x[0])):

        def step(norm, x, w=w):
            with tf.GradientTape() as tape:
                y = norm(x, w), norm(x.numpy() if tf.executing_eagerly() else x, w)
            return y, tape.gradient(y, w)

        w.assign(x[1])
        expected = step(lambda x, w: rms_norm(x, tf.convert_to_tensor(w)), x)
        assert_same(mode(lambda x: step(ops.rms_norm, x))(x), expected, 1e-5)


def test_a_keras_layer_trains():
    import keras

    def weights_after_a_step(norm):
        class Norm(keras.layers.Layer):
            def build(self, shape):
                self.w = self.add_weight(shape=shape[-1:], initializer="ones")

            def call(self, x):
                return norm(x, self.w)

        model = keras.Sequential([keras.Input([4]), Norm()])
        assert model.output_shape == (None, 4)
        model.compile("sgd", "mse", jit_compile=False)
        model.train_on_batch(normal(8, 4), np.zeros((8, 4)))
        return model.get_weights()[0]

    found = weights_after_a_step(ops.rms_norm)
    assert (found < 1).all()
    assert_allclose(found, weights_after_a_step(rms_norm), 1e-6)


@pytest.mark.parametrize("op", [ops.multiply, python_multiply])
def test_jacobians(op):
    def jacobian(function, at_once):
        inputs = tensors(normal(2, 3), normal(3))
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(inputs)
            y = function(*inputs)
        return tape.jacobian(y, inputs, experimental_use_pfor=at_once)

    for at_once in (True, False):
        assert_same(jacobian(op, at_once), jacobian(tf.multiply, False), 1e-12)


@pytest.mark.parametrize(("count", "rule"), [(3, True), (0, True), (2, False)])
def test_vectorized_map(monkeypatch, count, rule):
    if not rule:
        monkeypatch.delitem(pfor._pfor_converter_registry, "NdbridgeOperator")
    other = tf.constant(normal(3, 1, 4))

    def ours(x, w, ws):
        def each(pair):
            x, row = pair
            norms = ops.rms_norm(x, w), ops.rms_norm(x, row)
            gradients = map(tf.stop_gradient, gradient_of(ops.multiply)(row, other))
            return *norms, ops.total(x), python_multiply(row, other), *gradients

        return tf.vectorized_map(each, (x, ws), fallback_to_while_loop=not rule)

    def theirs(x, w, ws):
        norms = rms_norm(x, w), rms_norm(x, ws[:, None])
        rows = ws[:, None, None]
        g = tf.cos(rows * other)
        gradients = map(tf.stop_gradient, [tf.reduce_sum(g * other, (1, 2)), g * rows])
        return *norms, tf.reduce_sum(x, 1), rows * other, *gradients

    inputs = tensors(normal(count, 2, 4), normal(4), normal(count, 4))
    assert_same(ours(*inputs), theirs(*inputs), 1e-12)
    assert_same(gradient_of(ours)(*inputs), gradient_of(theirs)(*inputs), 1e-12)


def test_vectorized_map_makes_one_call_if_it_can():
    def sizes(x):
        return tf.vectorized_map(ops.piece_size, x, fallback_to_while_loop=False)

    for name in ("eager", "unknown lengths"):
        assert_same(MODES[name](sizes)(tf.ones([2, 3])), np.full((2, 3), 6, "f4"))


# ---- Derivatives that were not given.


def second_order(op):
    return gradient_of(gradient_of(lambda x: op(x, x)))


def forward_mode(op):
    def call(x):
        with tf.autodiff.ForwardAccumulator(x, tf.ones_like(x)) as accumulator:
            y = op(x, x)
        return accumulator.jvp(y)

    return call


PLACES = {
    "eager": lambda derive, op: derive(op),
    "inside a graph": lambda derive, op: traced(derive(op)),
    "around a graph": lambda derive, op: derive(traced(op)),
}
each_place = pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)


@each_place
@pytest.mark.parametrize("derive", [second_order, forward_mode])
def test_other_derivatives_are_right_or_refused(place, derive):
    x = tf.constant(normal(3))
    assert_same(place(derive, python_multiply)(x), derive(tf.multiply)(x), 1e-12)
    with pytest.raises(REFUSED, match=r"multiply was given no second .* forward mode"):
        place(derive, ops.multiply)(x)
    with pytest.raises(REFUSED, match="multiply_no_vjp was given no gradient"):
        place(derive, ops.multiply_no_vjp)(x)


@each_place
def test_a_missing_gradient_is_refused(place):
    inputs = tensors(2.0, 3.0)
    with pytest.raises(REFUSED, match="multiply_no_vjp was given no gradient; add"):
        place(gradient_of, ops.multiply_no_vjp)(*inputs)
    half = ops.multiply.with_vjp(lambda a, b, g: (g * b, None))
    with pytest.raises(REFUSED, match="was given no gradient for 'b'"):
        place(gradient_of, half)(*inputs)
    found = place(gradient_of, lambda a: half(a, 3.0))(inputs[0])
    assert_same(found, 3 * tf.cos(6.0), 1e-6)


def test_a_missing_gradient_is_refused_in_a_jacobian():
    x = tf.ones(2)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = ops.multiply_no_vjp(x, x)
    with pytest.raises(REFUSED, match="multiply_no_vjp was given no gradient"):
        tape.jacobian(y, x)


def test_a_missing_derivative_is_not_refused_until_it_is_asked_for():
    x = tf.constant(3.0)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        assert traced(ops.multiply_no_vjp)(x, x) == 9
        y = traced(ops.multiply)(x, x)
        stopped = traced(lambda x: x * tf.stop_gradient(ops.multiply_no_vjp(x, x)))(x)
        counts = tf.cast(ops.summarize(x[None])[1], x.dtype)
    with tf.GradientTape() as outer:  # It makes TensorFlow build the second order.
        outer.watch(x)
        assert tape.gradient(y, x) == 6
    assert tape.gradient(stopped, x) == 9
    assert tape.gradient(counts, x) is None


# ---- TensorFlow's private parts, and other processes.


def test_eager_calls_work_without_the_private_way_to_run_an_op(monkeypatch):
    assert glue._execute is not None
    monkeypatch.setattr(glue, "_execute", None)
    inputs = tensors(normal(2, 4), normal(4))
    assert_same(ops.rms_norm(*inputs), rms_norm(*inputs), 1e-12)
    found = gradient_of(ops.rms_norm)(*inputs)
    assert_same(found, gradient_of(rms_norm)(*inputs), 1e-12)


def test_a_tensorflow_that_lacks_something_is_refused_by_name(monkeypatch):
    monkeypatch.delattr(tf.__internal__, "record_gradient")
    with pytest.raises(RuntimeError, match=r"lacks tf\.__internal__\.record_gradient"):
        glue._internal("record_gradient")


def test_the_op_is_registered_once():
    nb.register_operators("tensorflow")
    assert nb._core._register_tensorflow_op(tf.__internal__.EagerTensor) is False
    assert ops.multiply(tf.constant(2.0), 3) == 6


LOAD = """
import importlib.util, shutil, sys
import ndbridge as nb

assert "tensorflow" not in sys.modules
import tensorflow as tf

def error_of(function, *args):
    try:
        function(*args)
    except (tf.errors.OpError, RuntimeError) as error:
        return str(error)
    raise AssertionError("it did not fail")

def gradient(function):
    with tf.GradientTape() as tape:
        y = function(x)
    return tape.gradient(y, model.w).numpy().tolist()

assert "does not export" in error_of(nb._core._register_tensorflow_op, int)
nb.register_operators("tensorflow")
tf.config.threading.set_inter_op_parallelism_threads(2)  # Nothing has started yet.
model, x = tf.saved_model.load(sys.argv[1]), tf.constant([[3.0, 4.0]])
assert "operator_probe.rms_norm is not in this process" in error_of(model.native, x)

import operator_probe

assert model.native(x).numpy().tolist() == [[0.375, 1.0]]
assert gradient(model.native) == [0.375, 0.5]
assert model.python(x).numpy().tolist() == [[3, 8]]
assert "had its gradient from with_vjp" in error_of(gradient, model.python)

copy = shutil.copy(nb._core.__file__, sys.argv[1])
spec = importlib.util.spec_from_file_location("_core", copy)
other = importlib.util.module_from_spec(spec)
spec.loader.exec_module(other)
register = other._register_tensorflow_op
assert "another copy of ndbridge" in error_of(register, tf.__internal__.EagerTensor)
"""


def test_a_saved_model_loads_in_another_process(tmp_path):
    model, specs = tf.Module(), [tf.TensorSpec([None, 2])]
    model.w = tf.Variable([1.0, 2.0])
    python = ops.multiply.with_vjp(product_vjp)
    model.native = tf.function(lambda x: ops.rms_norm(x, model.w, 51.5), specs, False)
    model.python = tf.function(lambda x: python(x, model.w), specs, False)
    tf.saved_model.save(model, str(tmp_path))
    run_python("-W", "ignore", "-c", LOAD, tmp_path, timeout=240)
