"""Operators in TensorFlow, where one op, in operators/tensorflow.cc, runs them all.

Importing this module registers that op and its gradient.
"""

from __future__ import annotations

import functools
import json
import math
import os
import re
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ndbridge import _core
from ndbridge._operators import routes, tracing
from ndbridge._operators.operator import Operator

try:
    # Private: the only public way to run a new op eagerly is tf.load_op_library,
    # which needs a library that links TensorFlow. The code that it writes calls
    # these. Without them, each eager call builds a graph.
    from tensorflow.python.eager.context import context as _context
    from tensorflow.python.eager.execute import execute as _execute
except ImportError:
    _execute = None
try:
    # Private: nothing public teaches tf.vectorized_map an op. Without it, that
    # function logs a warning and loops.
    from tensorflow.python.ops.parallel_for.pfor import RegisterPFor, wrap
except ImportError:
    RegisterPFor = None

_OP = "NdbridgeOperator"
_SCALAR_DTYPES = {bool: np.bool_, int: np.int64, float: np.float64}
_MOST_KEPT = 256  # Of plans, and of scalars as tensors.
_plans: dict[tuple[Any, ...], tracing.Plan] = {}


def _internal(name: str) -> Any:
    """Something that TensorFlow exports only for libraries such as Keras."""
    found = getattr(getattr(tf, "__internal__", None), name, None)
    if found is None:
        raise RuntimeError(
            f"this TensorFlow cannot run operators: it lacks tf.__internal__.{name}"
        )
    return found


# Private: the class shows where TensorFlow's C functions are. Making a tensor to get
# it would start the runtime, after which tf.config refuses changes.
_EagerTensor = _internal("EagerTensor")
# Private: a tape sees only the ops that it is told of.
_record_gradient = _internal("record_gradient")
# Private: nothing public says that a trace is for XLA. Without it the error is
# XLA's own, which names the node, and so the operator.
_xla_context = getattr(tf.__internal__, "get_enclosing_xla_context", lambda: None)


def register(op: Operator) -> None:
    """Does nothing more, since the one op finds every operator by itself."""


@functools.cache
def _dtype_for(dtype: _core.DType) -> Any:
    try:
        return tf.as_dtype(dtype._row()["tensorflow"])
    except TypeError:
        raise TypeError(f"TensorFlow has no type for {dtype.name}") from None


@functools.cache
def _dtype_of(given: Any) -> _core.DType:
    found = tf.as_dtype(given)
    for dtype in _core.dtypes():
        if dtype._row()["tensorflow"] == found.as_datatype_enum and (
            found.is_numeric or found.is_bool
        ):
            return dtype
    raise TypeError(f"in TensorFlow it must hold numbers, not {found.name}")


def _lengths(value: Any) -> tuple[int | None, ...] | None:
    shape = value.shape
    if not isinstance(shape, tf.TensorShape):  # As in Keras.
        return tuple(shape)
    return None if shape.rank is None else tuple(shape.as_list())


def describe(value: Any) -> tracing.Described:
    return _lengths(value), _dtype_of(value.dtype), "array"


def _plan(
    op: Operator, inputs: Sequence[Any], scalars: Mapping[str, Any]
) -> tracing.Plan:
    """tracing.plan, remembered, since it would be a third of a small eager call."""
    key: list[Any] = [op._id, *scalars.values()]
    for value in inputs:
        if type(value) is not _EagerTensor:
            return tracing.plan(op, inputs, scalars)
        key.append((value.dtype.as_datatype_enum, *value.shape.as_list()))
    plan = _plans.get(tuple(key))
    if plan is None:
        if len(_plans) >= _MOST_KEPT:
            _plans.clear()
        plan = _plans[tuple(key)] = tracing.plan(op, inputs, scalars)
    return plan


def call(
    op: Operator, inputs: Sequence[Any], scalars: Mapping[str, Any], out: Any
) -> Any:
    if out is not None:
        raise TypeError(
            f"{op.__name__}() takes no `out` with TensorFlow's tensors, which cannot "
            "be written"
        )
    for one, value in zip(op._inputs, inputs, strict=True):
        if type(value) is not _EagerTensor and isinstance(
            value, tf.RaggedTensor | tf.SparseTensor
        ):
            raise TypeError(
                f"argument '{one.name}': it is a {type(value).__name__}, and an "
                "operator takes only dense tensors"
            )
    # A variable is read first, since under Keras that may change its dtype.
    inputs = [
        tf.convert_to_tensor(value)
        if not isinstance(value, tf.Tensor)
        and routes.route_of(type(value)) == routes.Route.TENSORFLOW
        else value
        for value in inputs
    ]
    plan = _plan(op, inputs, scalars)
    tensors = []
    for index, (value, cast) in enumerate(zip(inputs, plan.inputs, strict=True)):
        dtype = _dtype_for(cast.dtype)
        if not isinstance(value, tf.Tensor):
            value = tf.constant(tracing.constant(op, index, value, cast), dtype)
        elif value.dtype is not dtype and not cast.checked:
            value = tf.cast(value, dtype)
        tensors.append(value)
    specs = [(shape, _dtype_for(dtype)) for shape, dtype in plan.outputs]
    if not tf.executing_eagerly():
        results = _trace(op, tensors, scalars, specs)
    elif _execute is not None:
        results = _run(op, tensors, scalars, specs)
    else:
        traced = tf.function(lambda x: _trace(op, x, scalars, specs), autograph=False)
        results = traced(tensors)
    return results[0] if len(results) == 1 else tuple(results)


def _scalar(value: float) -> Any:
    return tf.constant(np.array(value, _SCALAR_DTYPES[type(value)]))


@functools.lru_cache(maxsize=_MOST_KEPT, typed=True)
def _eager_scalar(value: float, sign: float) -> Any:
    """`sign` keeps the two zeros apart."""
    return _scalar(value)


def _run(
    op: Operator, tensors: list[Any], scalars: Mapping[str, Any], specs: Sequence[Any]
) -> Any:
    tensors += [_eager_scalar(x, math.copysign(1, x)) for x in scalars.values()]
    attributes = (
        *("Tin", [tensor.dtype.as_datatype_enum for tensor in tensors]),
        *("Tout", [dtype.as_datatype_enum for _, dtype in specs]),
        *("id", op._id, "key", op._key),
    )
    results = _execute(_OP, len(specs), tensors, attributes, _context())
    # The op ran without this attribute, each value of which would get a kernel.
    recorded = (*attributes[4:], "refusal", "", "gradient", _Note.of(op, scalars))
    _record_gradient(_OP, tensors, recorded, results)
    return results


def _trace(
    op: Operator, tensors: list[Any], scalars: Mapping[str, Any], specs: Sequence[Any]
) -> Any:
    if _xla_context() is not None:
        raise NotImplementedError(
            f"the operator {op._key} cannot run under jit_compile=True, since "
            "TensorFlow's XLA compiles only its own ops; pass jit_compile=False"
        )
    if op._base is not None:
        _traced.add(op)
    tensors = [*tensors, *map(_scalar, scalars.values())]
    return _add_node(op._id, op._key, tensors, specs, gradient=_Note.of(op, scalars))


def _add_node(
    id: int,
    key: str,
    tensors: Sequence[Any],
    specs: Sequence[Any],
    refusal: str = "",
    gradient: str = "",
) -> Any:
    """`specs` has the shape and the dtype of each output."""
    value = tf.compat.v1.AttrValue
    inputs = [tensor.dtype.as_datatype_enum for tensor in tensors]
    outputs = [dtype.as_datatype_enum for _, dtype in specs]
    texts = {"key": key, "refusal": refusal, "gradient": gradient}
    node = tf.compat.v1.get_default_graph().create_op(
        _OP,
        list(tensors),
        name="ndbridge." + re.sub(r"[^\w.]", "_", key, flags=re.ASCII),
        attrs={
            "Tin": value(list=value.ListValue(type=inputs)),
            "Tout": value(list=value.ListValue(type=outputs)),
            "id": value(i=id),
            **{name: value(s=text.encode()) for name, text in texts.items()},
        },
    )
    results = list(node.outputs)
    for result, (shape, _) in zip(results, specs, strict=True):
        result.set_shape(shape)
    recorded = ("id", id, "key", key, "refusal", refusal, "gradient", gradient)
    _record_gradient(_OP, list(node.inputs), recorded, results)
    return results


# Operators with a Python vjp. A node knows one by a name that no other process has.
_names: weakref.WeakKeyDictionary[Operator, str] = weakref.WeakKeyDictionary()
_named: weakref.WeakValueDictionary[str, Operator] = weakref.WeakValueDictionary()
# TensorFlow copies and rebuilds graphs, so nothing shows when the last one is gone.
_traced: set[Operator] = set()
_make_native = functools.cache(Operator)


class _Note(str):
    """The attribute "gradient": the name of a Python vjp, and the scalars, as JSON."""

    op: Operator  # So a tape keeps it alive.

    @staticmethod
    def of(op: Operator, scalars: Mapping[str, Any]) -> _Note:
        name = _names.get(op)
        if name is None and op._base is not None:
            name = _names[op] = os.urandom(16).hex()
            _named[name] = op
        note = _Note(json.dumps([name, *scalars.values()]))
        note.op = op
        return note


def _native(id: int) -> Operator | None:
    """None if its module has not been imported."""
    try:
        return _make_native(id, None, None)
    except TypeError:
        return None


def _recall(node: Any) -> tuple[Operator, dict[str, Any]]:
    """The operator and the scalars of a node that is to be differentiated."""
    if refusal := node.get_attr("refusal"):
        raise NotImplementedError(refusal.decode())
    name, *values = json.loads(node.get_attr("gradient"))
    op = _native(node.get_attr("id")) if name is None else _named.get(name)
    if op is None:
        cause = (
            "is not in this process; import its module first"
            if name is None
            else "had its gradient from with_vjp, which a saved graph does not hold"
        )
        key = node.get_attr("key").decode()
        raise NotImplementedError(f"the operator {key} {cause}")
    return op, dict(zip((one.name for one in op._scalars), values, strict=True))


def _has_gradient(tensor: Any) -> bool:
    return bool(tensor.dtype.is_floating or tensor.dtype.is_complex)


def _differentiate(node: Any, *given: Any) -> list[Any]:
    """The gradient of the op. `node` is a tf.Operation, or a tape's record of one."""
    inputs = list(node.inputs)
    # Private: a tape says which inputs it does not watch. Without that, all count.
    unwatched = getattr(node, "skip_input_indices", None) or ()
    wanted = [
        i for i, x in enumerate(inputs) if _has_gradient(x) and i not in unwatched
    ]
    results: list[Any] = [None] * len(inputs)
    outputs = list(zip(node.outputs, given, strict=True))
    if not wanted or not any(g is not None and _has_gradient(y) for y, g in outputs):
        return results
    dense = [
        tf.zeros_like(y) if g is None else tf.convert_to_tensor(g) for y, g in outputs
    ]

    def refuse(index: int, error: NotImplementedError) -> Any:
        if tf.executing_eagerly():
            raise error from None
        # TensorFlow builds the gradient of a tf.function before anybody asks for
        # it, so the error waits in a node. All that a gradient would depend on
        # leads there, so that the gradient of this node is refused in its turn.
        spec = inputs[index].shape, inputs[index].dtype
        key = node.get_attr("key").decode()
        return _add_node(0, key, [*inputs, *dense], [spec], refusal=str(error))[0]

    try:
        op, scalars = _recall(node)
        wanted = [index for index in wanted if index < len(op._inputs)]
        if not wanted:
            return results
        if op._outputs[0].gradient_of is not None and op._vjp is None:
            missing = tracing.no_derivative(op, "second derivative")
            raise NotImplementedError(
                f"{missing}, which TensorFlow needs for forward mode too"
            )
        found = tracing.gradients(op, inputs[: len(op._inputs)], dense, scalars)
    except NotImplementedError as error:
        for index in wanted:
            results[index] = refuse(index, error)
        return results
    for index in wanted:
        if found[index] is None:
            what = f"gradient for '{op._inputs[index].name}'"
            results[index] = refuse(index, tracing.no_derivative(op, what))
        else:
            results[index] = _fit(op, index, found[index], inputs[index])
    return results


def _fit(op: Operator, index: int, gradient: Any, tensor: Any) -> Any:
    """Gives a gradient the shape and the dtype of its input, `tensor`."""
    gradient = tf.convert_to_tensor(gradient, dtype_hint=tensor.dtype)
    has, needs = _lengths(gradient), _lengths(tensor)
    known = has is not None and needs is not None and None not in (*has, *needs)
    if op._base is not None and not (known and has == needs):
        axes: Any = None
        if has is not None and needs is not None:
            axes = tracing.axes_to_sum(op, index, has, needs)
        shape = tf.shape(tensor, tf.int64)
        if not known:  # Any length may turn out to be 1.
            axes, _ = tf.raw_ops.BroadcastGradientArgs(
                s0=shape, s1=tf.shape(gradient, tf.int64)
            )
        if gradient.dtype.size < tf.float32.size:
            gradient = tf.cast(gradient, tf.float32)
        gradient = tf.reshape(tf.reduce_sum(gradient, axes), shape)
    if gradient.dtype != tensor.dtype:
        gradient = tf.cast(gradient, tensor.dtype)
    gradient.set_shape(tensor.shape)
    return gradient


def _vectorize(given: Any) -> list[Any]:
    """A node under tf.vectorized_map. A stacked input has the mapped axis first."""
    id = given.get_attr("id")
    texts = [given.get_attr(name).decode() for name in ("key", "refusal", "gradient")]

    def add(tensors: Sequence[Any], specs: Sequence[Any]) -> Any:
        return _add_node(id, texts[0], tensors, specs, *texts[1:])

    inputs = [one.t for one in given.inputs]
    mapped = {i: one.t for i, one in enumerate(given.inputs) if one.is_stacked}
    op = _native(id)
    ranks = {} if op is None else _batch_ranks(op, given.op.inputs)
    if op is None or not mapped.keys() <= ranks.keys():
        specs = [(y.shape, y.dtype) for y in given.outputs]
        results = tf.map_fn(
            lambda items: add([items.get(i, x) for i, x in enumerate(inputs)], specs),
            mapped,
            fn_output_signature=[tf.TensorSpec(*spec) for spec in specs],
        )
        return [wrap(y, True) for y in results]

    sources = [one.gradient_of for one in op._outputs]
    padding = {i: range(1, 1 + max(ranks.values()) - ranks[i]) for i in ranks}
    for index in ranks if sources[0] is not None else mapped:
        if index not in mapped:  # Or its gradient would be summed over the mapped axis.
            count = given.pfor.loop_len_vector[0]
            inputs[index] = tf.repeat(inputs[index][None], count, 0)
        for axis in padding[index]:
            inputs[index] = tf.expand_dims(inputs[index], axis)
    results = add(inputs, [(None, y.dtype) for y in given.outputs])
    return [
        wrap(
            tf.squeeze(y, list(padding[i])) if i is not None and padding[i] else y, True
        )
        for y, i in zip(results, sources, strict=True)
    ]


def _batch_ranks(op: Operator, inputs: Sequence[Any]) -> dict[int, int]:
    """The rank of "..." in each input, if a mapped axis can become a part of it."""
    if not op._maps_by_batch or any(x.shape.rank is None for x in inputs):
        return {}
    return {
        index: inputs[index].shape.rank - len(one.dimensions or ())
        for index, one in enumerate(op._inputs)
        if one.batched
    }


if _core._register_tensorflow_op(_EagerTensor):
    tf.RegisterGradient(_OP)(_differentiate)
    if RegisterPFor is not None:
        RegisterPFor(_OP)(_vectorize)
