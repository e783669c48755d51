"""What every framework's module needs to trace and to differentiate an operator."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ndbridge import _core
from ndbridge._operators import routes
from ndbridge._operators.routes import Route

if TYPE_CHECKING:
    from ndbridge._operators.operator import Operator

# A shape, a dtype, and what holds the values, which decides their weight when
# dtypes are promoted: "array", "weak", "numpy scalar", "list" or "number". The
# shape is None if even its rank is unknown, and so then is that of each output.
Described = tuple[tuple[Any, ...] | None, Any, str]
_FRAMEWORKS = (Route.TORCH, Route.JAX, Route.TENSORFLOW)


class ArraySpec(NamedTuple):
    """The shape and the dtype of an array, as Operator.infer takes and gives them."""

    shape: tuple[Any, ...]
    dtype: Any


ArraySpec.__module__ = "ndbridge"


class Cast(NamedTuple):
    dtype: _core.DType  # In which the function sees an input.
    # The runtime must make this cast, since a framework would let integers wrap.
    checked: bool
    shape: tuple[int, ...] | None  # For an empty list, which cannot show all its axes.


class Plan(NamedTuple):
    inputs: tuple[Cast, ...]
    outputs: tuple[ArraySpec, ...]


def blamed(name: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Calls `function`, and names the argument in its error as an eager call does."""
    try:
        return function(*args, **kwargs)
    except (TypeError, ValueError, OverflowError, BufferError) as error:
        if type(error).__module__ != "builtins":
            raise
        raise type(error)(f"argument '{name}': {error}") from None


def describe(value: Any) -> Described:
    route = Route(routes.route_of(type(value)))
    if route in _FRAMEWORKS:
        described: Described = routes.module_of(route).describe(value)
        return described
    if isinstance(value, np.generic):
        return (), value.dtype, "numpy scalar"
    if hasattr(value, "shape") and hasattr(value, "dtype"):
        # The dtypes of torch and TensorFlow show their names.
        dtype = value.dtype
        name = getattr(dtype, "name", str(dtype).removeprefix("torch."))
        # Any other kind of dtype is left to the import, and to its error.
        with contextlib.suppress(TypeError):
            return tuple(value.shape), _core.dtype(name), "array"
    tensor, first = _core.as_tensor(value), value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, np.generic) or not isinstance(
        first, int | float | complex | list | tuple
    ):
        return tensor.shape, tensor.dtype, "array"
    return tensor.shape, tensor.dtype, "list" if tensor.shape else "number"


def plan_described(
    op: Operator,
    framework: str,
    inputs: Sequence[Described],
    scalars: Mapping[str, Any],
) -> Plan:
    """Checks a call as the runtime would, under the promotion of `framework`."""
    casts, outputs = op._plan(framework, tuple(inputs), scalars)
    return Plan(
        tuple(Cast(*one) for one in casts), tuple(ArraySpec(*one) for one in outputs)
    )


def plan(op: Operator, inputs: Sequence[Any], scalars: Mapping[str, Any]) -> Plan:
    """The same for the arguments themselves. The first framework among them rules."""
    found = (Route(routes.route_of(type(value))) for value in inputs)
    names = (route.name.lower() for route in found if route in _FRAMEWORKS)
    described = [
        blamed(one.name, describe, value)
        for one, value in zip(op._inputs, inputs, strict=True)
    ]
    return plan_described(op, next(names, "numpy"), described, scalars)


def constant(
    op: Operator, index: int, value: Any, cast: Cast, framework: str = "numpy"
) -> Any:
    """An input that is not the tracing framework's, as an ndarray of the call."""
    name = op._inputs[index].name
    if cast.shape is not None:
        return np.empty(cast.shape, cast.dtype.numpy)
    if isinstance(value, int | float | list | tuple):
        blamed(name, _core._check_constant, value, cast.dtype, framework)
    return blamed(name, _core.to_numpy, value, dtype=cast.dtype)


def no_derivative(op: Operator, what: str) -> NotImplementedError:
    """`what` is "gradient", "forward-mode derivative" or the like."""
    if op._outputs[0].gradient_of is not None:
        key, what = op._key.replace(".vjp", ""), "second derivative"
    else:
        key = op._key
    return NotImplementedError(f"the operator {key} was given no {what}")


def gradients(
    op: Operator,
    inputs: Sequence[Any],
    output_gradients: Sequence[Any],
    scalars: Mapping[str, Any],
) -> list[Any]:
    """The gradient of each input, or None where the operator gives none.

    `output_gradients` has an item for each output. Complex gradients follow torch and
    TensorFlow. One from Python may need a sum, as `axes_to_sum` says, and any may
    need a cast. The caller raises `no_derivative` for a None that it needs.
    """
    if op._vjp is None:
        raise no_derivative(op, "gradient; add one with .Vjp or with_vjp")
    given = [
        gradient
        for gradient, output in zip(output_gradients, op._outputs, strict=True)
        if output.differentiable
    ]
    result = op._vjp(*inputs, *given, **scalars)
    found = list(result) if isinstance(result, tuple | list) else [result]
    if len(found) == sum(one.differentiable for one in op._inputs):
        found = [found.pop(0) if one.differentiable else None for one in op._inputs]
    if len(found) != len(op._inputs):
        raise ValueError(
            f"the vjp of {op._key} must return {len(op._inputs)} gradients, "
            f"one for each input, not {len(found)}"
        )
    return found


def axes_to_sum(
    op: Operator, index: int, shape: Sequence[Any], wanted: Sequence[Any]
) -> tuple[int, ...]:
    """The axes of a gradient of `shape` that its input, of `wanted`, lacks.

    Sum over them, and then reshape. A length that is not an int is a symbol.
    """
    extra = len(shape) - len(wanted)
    pairs = list(zip(shape[max(extra, 0) :], wanted, strict=False))
    if extra < 0 or any(
        type(has) is int and type(needs) is int and needs not in (has, 1)
        for has, needs in pairs
    ):
        raise ValueError(
            f"the vjp of {op._key} gave a gradient of shape {tuple(shape)} for "
            f"'{op._inputs[index].name}', which has shape {tuple(wanted)}"
        )
    ones = [
        extra + i
        for i, (_, needs) in enumerate(pairs)
        if type(needs) is int and needs == 1
    ]
    return (*range(extra), *ones)
