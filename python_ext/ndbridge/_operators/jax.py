"""Operators in JAX: a primitive that lowers to the handler in operators/xla.cc.

It is a primitive, and not a `custom_vjp` around `ffi_call`, so that the gradient of
a mapped call is one call of the vjp, and so that each refusal can name its cause.
"""

from __future__ import annotations

import functools
import marshal
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, xla

from ndbridge import _core
from ndbridge._operators import tracing
from ndbridge._operators.tracing import ArraySpec

if TYPE_CHECKING:
    from ndbridge._operators.operator import Operator

_TARGET = "ndbridge_operator"  # Exported programs hold this name.

# Both take `op`, its packed `scalars`, and an ArraySpec for each of the `results`.
_operator_p = Primitive(_TARGET)
# The derivative, which can only be transposed. It takes the inputs and then the
# tangents of those whose indices are in `moved`.
_tangent_p = Primitive(f"{_TARGET}_tangent")


def register(op: Operator) -> None:
    """One handler serves every operator, and importing this module registers it."""


def describe(value: Any) -> tracing.Described:
    aval = jax.typeof(value)
    return aval.shape, aval.dtype, "weak" if aval.weak_type else "array"


def call(
    op: Operator, inputs: tuple[Any, ...], scalars: dict[str, Any], out: Any
) -> Any:
    if out is not None:
        raise TypeError("JAX's arrays are immutable, so a call on them takes no `out`")
    # As a key, this tells 0.0 from -0.0, and lets a NaN equal itself. Version 2
    # depends on nothing but the values.
    packed = marshal.dumps(scalars, 2)
    for value in inputs:
        kind: type = type(value)
        if not _is_concrete(kind):
            break
    else:
        return _compiled(op._base or op, packed, None)(*inputs)
    plan = tracing.plan(op, inputs, scalars)
    arrays = list(inputs)
    for index, (value, cast) in enumerate(zip(inputs, plan.inputs, strict=True)):
        if not isinstance(value, jax.Array | jax.core.Tracer):
            array = tracing.constant(op, index, value, cast)
            arrays[index] = _passed(op._inputs[index].name, array)
    if any(isinstance(value, jax.core.Tracer) for value in inputs):
        # Under a `jit` of ours, a Python vjp would be traced and cached.
        return _trace(op, packed, plan, arrays)
    return _compiled(op._base or op, packed, plan)(*arrays)


@functools.lru_cache(maxsize=64)
def _is_concrete(kind: type) -> bool:
    return issubclass(kind, jax.Array) and not issubclass(kind, jax.core.Tracer)


@functools.lru_cache(maxsize=256)
def _compiled(op: Operator, packed: bytes, plan: tracing.Plan | None) -> Any:
    """`plan` is None if the inputs are all JAX's own, and so are enough to make it."""

    def function(*inputs: Any) -> Any:
        own = plan or tracing.plan(op, inputs, marshal.loads(packed))
        return _trace(op, packed, own, inputs)

    function.__name__ = op.__name__
    return jax.jit(function, inline=True)


def _trace(
    op: Operator, packed: bytes, plan: tracing.Plan, inputs: Sequence[Any]
) -> Any:
    arrays = [
        _cast(one.name, value, cast)
        for one, value, cast in zip(op._inputs, inputs, plan.inputs, strict=True)
    ]
    results = tuple(
        ArraySpec(shape, _passable(one.name, dtype.numpy))
        for one, (shape, dtype) in zip(op._outputs, plan.outputs, strict=True)
    )
    outputs = _bind(arrays, op=op, scalars=packed, results=results)
    return tuple(outputs) if len(outputs) > 1 else outputs[0]


def _narrows(dtype: np.dtype[Any]) -> bool:
    return bool(jax.dtypes.canonicalize_dtype(dtype) != dtype)


def _passable(name: str, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """`dtype`, if an argument can have it in a call of the handler."""
    if _narrows(dtype):
        why = "which JAX has only with jax_enable_x64"
    elif _core.dtype(dtype).bits < 8:
        why = "but under JAX an operator takes no dtype of fewer than 8 bits"
    else:
        return dtype
    raise TypeError(f"argument '{name}': the call needs {dtype.name}, {why}")


def _passed(name: str, array: Any) -> Any:
    """A constant in a dtype that JAX has. The runtime widens it again."""
    with np.errstate(over="ignore"):
        narrow = array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)
    exact = narrow is array or np.array_equal(narrow, array, equal_nan=True)
    _passable(name, (narrow if exact else array).dtype)
    return narrow


def _cast(name: str, value: Any, cast: tracing.Cast) -> Any:
    # The runtime also widens an array to a dtype that JAX lacks without x64.
    left = cast.checked or _narrows(cast.dtype.numpy)
    dtype = _passable(name, value.dtype if left else cast.dtype.numpy)
    return (
        value
        if left or isinstance(value, np.ndarray)
        else jax.lax.convert_element_type(value, dtype)
    )


def _manual_axes(value: Any, how: str) -> frozenset[Any]:
    """The axes of `shard_map` along which a value is "varying" or "unreduced"."""
    aval = jax.typeof(value)
    if hasattr(aval, "manual_axis_type"):  # JAX 0.9 lacks it.
        return frozenset(getattr(aval.manual_axis_type, how))
    return frozenset(aval.vma if how == "varying" else aval.sharding.spec.unreduced)


def _whole(sharding: Any) -> Any:
    return sharding.update(spec=jax.sharding.PartitionSpec())


def _alike(arrays: Sequence[Any]) -> list[Any]:
    """The arrays, gathered along explicit axes, and varying along the same others.

    Both steps are JAX's own, so it also sums and scatters their gradients.
    """
    axes = frozenset().union(*(_manual_axes(one, "varying") for one in arrays))
    results = []
    for array in arrays:
        if _manual_axes(array, "unreduced"):
            raise ValueError(
                "an operator cannot take an unreduced array; psum it first"
            )
        sharding = jax.typeof(array).sharding
        if sharding.spec.unreduced or sharding.spec.reduced or any(sharding.spec):
            array = jax.sharding.reshard(array, _whole(sharding))
        if lacking := axes - _manual_axes(array, "varying"):
            array = jax.lax.pcast(array, tuple(sorted(lacking, key=str)), to="varying")
        results.append(array)
    return results


def _bind(arrays: Sequence[Any], **params: Any) -> Any:
    return _operator_p.bind(*_alike(arrays), **params)


def _result_types(*avals: Any, results: Sequence[ArraySpec], **_: Any) -> list[Any]:
    # A constant knows nothing of the mesh. Otherwise the inputs are alike.
    like = min(avals, key=lambda aval: aval.sharding.mesh.empty)
    sharding = _whole(like.sharding)
    return [
        like.update(shape=shape, dtype=dtype, weak_type=False, sharding=sharding)
        for shape, dtype in results
    ]


def _lower(context: Any, *values: Any, op: Operator, scalars: bytes, **_: Any) -> Any:
    attributes: dict[str, Any] = {
        name: np.float64(value) if isinstance(value, float) else np.int64(value)
        for name, value in marshal.loads(scalars).items()
    }
    attributes |= {"ndbridge.id": np.int64(op._id), "ndbridge.key": op._key}
    # As keywords, a scalar's name could be that of one of JAX's parameters.
    config = {name: mlir.ir_attribute(value) for name, value in attributes.items()}
    return jax.ffi.ffi_lowering(_TARGET, backend_config=config)(context, *values)


def _refuse_platform(context: Any, *values: Any, op: Operator, **_: Any) -> NoReturn:
    platforms = context.platforms or context.module_context.platforms
    others = " or ".join(name for name in platforms if name != "cpu")
    raise ValueError(
        f"under JAX the operator {op._key} runs only on the CPU, and not on {others}"
    )


def _map(
    arrays: Sequence[Any],
    axes: Sequence[int | None],
    *,
    op: Operator,
    scalars: bytes,
    results: Sequence[ArraySpec],
) -> tuple[Any, list[int]]:
    bind = functools.partial(_bind, op=op, scalars=scalars)
    mapped = {
        index: jnp.moveaxis(arrays[index], axis, 0)
        for index, axis in enumerate(axes)
        if axis is not None
    }
    mapped = dict(zip(mapped, _alike(list(mapped.values())), strict=True))
    if op._maps_by_batch and all(op._inputs[index].batched for index in mapped):
        outputs = _map_by_batch(bind, op, arrays, mapped, results)
    else:
        outputs = jax.lax.map(
            lambda items: bind(
                [items.get(index, array) for index, array in enumerate(arrays)],
                results=results,
            ),
            mapped,
        )
    return outputs, [0] * len(results)


def _map_by_batch(
    bind: Callable[..., Any],
    op: Operator,
    arrays: Sequence[Any],
    mapped: Mapping[int, Any],
    results: Sequence[ArraySpec],
) -> list[Any]:
    """Makes the first axis of the `mapped` inputs the first axis of "..."."""
    size = next(iter(mapped.values())).shape[0]
    inputs = [mapped.get(index, array) for index, array in enumerate(arrays)]
    ranks = {
        index: arrays[index].ndim - (index in mapped) - len(one.dimensions or ())
        for index, one in enumerate(op._inputs)
        if one.batched
    }
    computes_gradients = op._outputs[0].gradient_of is not None
    for index, rank in ranks.items():
        if index not in mapped:
            if not computes_gradients:
                continue
            # Or else its gradient would be summed over the mapped axis.
            inputs[index] = jax.lax.broadcast(inputs[index], (size,))
        padding = range(1, 1 + max(ranks.values()) - rank)
        inputs[index] = jax.lax.expand_dims(inputs[index], tuple(padding))
    padded = tuple(
        ArraySpec(
            (size, *shape)
            if one.gradient_of is None
            else inputs[one.gradient_of].shape,
            dtype,
        )
        for one, (shape, dtype) in zip(op._outputs, results, strict=True)
    )
    return [
        output.reshape(size, *result.shape)
        for output, result in zip(bind(inputs, results=padded), results, strict=True)
    ]


def _is_inexact(value: Any) -> bool:
    return bool(jnp.issubdtype(value.dtype, jnp.inexact))


def _differentiate(
    inputs: Sequence[Any], tangents: Sequence[Any], **params: Any
) -> tuple[Any, list[Any]]:
    outputs = _operator_p.bind(*inputs, **params)
    moved = tuple(
        index
        for index, tangent in enumerate(tangents)
        if not isinstance(tangent, ad.Zero) and _is_inexact(jax.typeof(inputs[index]))
    )
    found = [ad.Zero(jax.typeof(output).to_tangent_aval()) for output in outputs]
    if moved and any(map(_is_inexact, outputs)):
        given = (tangents[index] for index in moved)
        linear = _tangent_p.bind(*inputs, *given, moved=moved, **params)
        found = [
            tangent if _is_inexact(tangent) else zero
            for tangent, zero in zip(linear, found, strict=True)
        ]
    return outputs, found


def _transpose(
    cotangents: Sequence[Any],
    *arrays: Any,
    op: Operator,
    scalars: bytes,
    results: Sequence[ArraySpec],
    moved: Sequence[int],
) -> list[Any]:
    found: list[Any] = [None] * len(arrays)
    if all(isinstance(one, ad.Zero) for one in cotangents):
        return found
    inputs = [jnp.asarray(one) for one in arrays[: len(op._inputs)]]
    # JAX's complex cotangents are the conjugates of other frameworks' gradients.
    given = [
        jnp.zeros(*result) if isinstance(one, ad.Zero) else jnp.conj(one)
        for one, result in zip(cotangents, results, strict=True)
    ]
    gradients = tracing.gradients(op, inputs, given, marshal.loads(scalars))
    for position, index in enumerate(moved, len(inputs)):
        if not ad.is_undefined_primal(arrays[position]):
            continue
        if gradients[index] is None:
            raise tracing.no_derivative(op, f"gradient for '{op._inputs[index].name}'")
        found[position] = jnp.conj(_fit(op, index, gradients[index], inputs[index]))
    return found


def _fit(op: Operator, index: int, gradient: Any, like: Any) -> Any:
    """A gradient from a vjp, with the type of its input."""
    gradient = _alike([jnp.asarray(gradient), like])[0]
    if not jnp.iscomplexobj(like):
        gradient = gradient.real
    if gradient.shape != like.shape:
        axes = tracing.axes_to_sum(op, index, gradient.shape, like.shape)
        wide = jnp.float32 if gradient.dtype.itemsize < 4 else None
        gradient = gradient.sum(axes, wide).reshape(like.shape)
    return gradient.astype(like.dtype)


def _refuse_forward_mode(*_: Any, op: Operator, **params: Any) -> NoReturn:
    raise tracing.no_derivative(op, "forward-mode derivative")


jax.ffi.register_ffi_target(_TARGET, _core._xla_handler(), platform="cpu")

_operator_p.multiple_results = True
_operator_p.def_impl(functools.partial(xla.apply_primitive, _operator_p))
_operator_p.def_abstract_eval(_result_types)
mlir.register_lowering(_operator_p, _lower, platform="cpu")
mlir.register_lowering(_operator_p, _refuse_platform)
batching.primitive_batchers[_operator_p] = _map
ad.primitive_jvps[_operator_p] = _differentiate

_tangent_p.multiple_results = True
_tangent_p.def_impl(_refuse_forward_mode)
_tangent_p.def_abstract_eval(_result_types)
mlir.register_lowering(_tangent_p, _refuse_forward_mode)
batching.primitive_batchers[_tangent_p] = _refuse_forward_mode
ad.primitive_jvps[_tangent_p] = _refuse_forward_mode
ad.primitive_transposes[_tangent_p] = _transpose
