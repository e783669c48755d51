"""Who gets a call of an operator: the runtime itself, or a framework's module.

Each such module has `call(op, inputs, scalars, out)`, which takes what
`Operator._bind` returns. One for a framework also has `describe(value)`, as
`tracing` needs it, and `register(op)`.
"""

from __future__ import annotations

import enum
import importlib
import sys
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from types import ModuleType

    from ndbridge._operators.operator import Operator


class Route(enum.IntEnum):
    """`Route` in operator_type.cc has the same numbers."""

    DIRECT = 0
    TORCH = 1
    JAX = 2
    TENSORFLOW = 3
    OVERRIDES = 4


# The classes of each framework's arrays, and of what stands for them in a trace.
_CLASSES = {
    Route.TORCH: ["torch.Tensor", "torch.fx.Proxy"],
    Route.JAX: ["jax.Array", "jax.core.Tracer"],
    Route.TENSORFLOW: [
        "tensorflow.Tensor",
        "tensorflow.Variable",
        "tensorflow.RaggedTensor",
        "tensorflow.SparseTensor",
    ],
}
_MOST_KNOWN = 256  # The dict keeps its classes alive.

# The native call reads these two.
known: dict[type, int] = {}
handlers: list[Callable[..., Any] | None] = [None for _ in Route]

_operators: list[weakref.ref[Operator]] = []
_registering: set[ModuleType] = set()


def module_of(route: Route) -> ModuleType:
    return importlib.import_module(f"ndbridge._operators.{route.name.lower()}")


def _derives(kind: type, path: str) -> bool:
    package, *names = path.split(".")
    found: Any = sys.modules.get(package)
    for name in names:
        found = getattr(found, name, None)
    return isinstance(found, type) and issubclass(kind, found)


def _find_route(kind: type) -> Route:
    for route, paths in _CLASSES.items():
        if any(_derives(kind, path) for path in paths):
            return route
    # Such as a variable of Keras, whose gradient would be lost as a constant.
    if hasattr(kind, "__tf_tensor__") and "tensorflow" in sys.modules:
        return Route.TENSORFLOW
    override = getattr(kind, "__array_ufunc__", None)
    overrides = override is not None and override is not np.ndarray.__array_ufunc__
    # CuPy overrides only to stay on its device.
    overrides = overrides and not _derives(kind, "cupy.ndarray")
    return Route.OVERRIDES if overrides else Route.DIRECT


def route_of(kind: type) -> int:
    """The Route for an argument of this class, whose handler is then ready."""
    route = known.get(kind)
    if route is None:
        route = int(found := _find_route(kind))
        if found is not Route.DIRECT:
            handlers[route] = module_of(found).call
        if len(known) >= _MOST_KNOWN:
            known.clear()
        known[kind] = route
    return route


def add(op: Operator) -> None:
    """Takes note of a new operator."""
    _operators.append(weakref.ref(op, _operators.remove))
    for module in list(_registering):
        module.register(op)


def register_operators(framework: str, /) -> None:
    """Tells "torch", "jax" or "tensorflow" of every operator, now and from now on.

    An operator does that by itself when it is first traced. Call this before you
    load a saved graph, once you have imported the modules of its operators.

    Raises:
        ValueError: for any other name.
        ImportError: if the framework is not installed.
    """
    names = {route.name.lower(): route for route in _CLASSES}
    if framework not in names:
        raise ValueError(
            f"the framework must be one of {list(names)}, not {framework!r}"
        )
    module = module_of(names[framework])
    _registering.add(module)
    for reference in list(_operators):
        if (op := reference()) is not None:
            module.register(op)
