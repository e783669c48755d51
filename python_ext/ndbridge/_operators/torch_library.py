"""Operators as ops of torch's dispatcher, in the namespace `torch.ops.ndbridge`.

Each has two, which take its input arrays, its scalars and its id. Modes, subclasses
and saved graphs see the public one. The bare one has no rule for autograd, which
would run Python at each call, and serves torch.compile once that has the gradient.
"""

from __future__ import annotations

import hashlib
import os
import re
import sys
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from ndbridge import _core
from ndbridge._operators import torch_cuda
from ndbridge._operators import torch_shapes as shapes
from ndbridge._operators.torch_autograd import (
    NdbridgeOperator,
    NdbridgeTransformedOperator,
    NdbridgeUnnamedOperator,
    Scalars,
    is_compiling,
    library,
)

if TYPE_CHECKING:
    from ndbridge._operators.operator import Operator


class Ops(NamedTuple):
    public: Any
    bare: Any


_lock = threading.RLock()
_defined: dict[str, tuple[Operator, Any]] = {}  # By name. torch keeps them for ever.
_registered: dict[str, Ops] = {}  # By the operator's serial.

# Private, and what torch.library's own rules for autograd use. Without it, the
# public op is recorded as the bare one by make_fx, whose graph then has no gradient.
_below_autograd = getattr(torch._C, "_AutoDispatchBelowAutograd", None)


def _builds_graph() -> bool:
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    return bool(
        is_compiling()
        or torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or (proxies is not None and proxies.get_proxy_mode() is not None)
    )


def dispatch(op: Operator, inputs: Sequence[Any], scalars: Scalars) -> Any:
    """Calls the operator where all of torch can see it."""
    # torch would keep an op for each closure for ever, which only a graph needs.
    if _vjp_name(op) is None and not _builds_graph():
        return NdbridgeUnnamedOperator.apply((dispatch, op, scalars), *inputs)
    public, bare = ops_of(op)
    chosen = bare if torch.is_inference_mode_enabled() and is_compiling() else public
    return chosen(*inputs, *scalars.values())


def _past_autograd(op: Operator, inputs: Sequence[Any], scalars: Scalars) -> Any:
    public, bare = ops_of(op)
    if _below_autograd is None or is_compiling():
        return bare(*inputs, *scalars.values())
    with _below_autograd():
        return public(*inputs, *scalars.values())


def _differentiate(op: Operator, inputs: Sequence[Any], scalars: Scalars) -> Any:
    return NdbridgeOperator.apply((_past_autograd, op, scalars), *inputs)


def _transform(op: Operator, inputs: Sequence[Any], scalars: Scalars) -> Any:
    return NdbridgeTransformedOperator.apply((dispatch, op, scalars), *inputs)


def _fake(op: Operator, inputs: Sequence[Any], scalars: Scalars) -> Any:
    shapes.device_of(op, inputs)
    planned = shapes.plan(op, inputs, scalars)
    return shapes.as_result(shapes.empty_outputs(inputs[0], planned))


def _compute(op: Operator, inputs: Sequence[Any], scalars: Scalars) -> Any:
    """The kernel of every device. The CPU has a native one, if torch allows."""
    inputs, planned = shapes.prepare(op, inputs, scalars)
    if inputs[0].is_cuda:
        return shapes.as_result(torch_cuda.run(op, inputs, scalars, planned))
    result = op._run(tuple(value.detach() for value in inputs), scalars)
    return shapes.as_result([one.contiguous() for one in shapes.as_outputs(result)])


def _define(op: Operator, name: str, is_public: bool) -> Any:
    count, names = len(op._inputs), [one.name for one in op._scalars]

    def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
        def unpack(*args: Any) -> Any:
            given, last = args[count:], args[count + len(names) :]
            if last not in ((), (op._id,)):
                raise ValueError(f"the id of the operator {op._key} is not {last[0]}")
            return function(op, args[:count], dict(zip(names, given, strict=False)))

        return unpack

    parameters = [
        *(f"Tensor array{i}" for i in range(count)),
        *(f"{one.type.__name__} scalar{i}" for i, one in enumerate(op._scalars)),
        f"int id={op._id}",
    ]
    results = ", ".join("Tensor" for _ in op._outputs)
    library.define(
        f"{name}({', '.join(parameters)}) -> ({results})",
        tags=(torch.Tag.pt2_compliant_tag, torch.Tag.flexible_layout),
    )
    library.impl(name, kernel(_compute), "CompositeExplicitAutograd")
    _core._add_torch_kernel(op, name)
    torch.library.register_fake(f"ndbridge::{name}", kernel(_fake), lib=library)
    # This key comes before every transform of torch.func, whose rules only a
    # Function can give.
    library.impl(name, kernel(_transform), "FuncTorchDynamicLayerFrontMode")
    if is_public:
        library.impl(name, kernel(_differentiate), "Autograd")
    return getattr(torch.ops.ndbridge, name).default


def _name(op: Operator, *details: object) -> str:
    digest = hashlib.sha256(ascii((op._key, *details)).encode()).hexdigest()
    return f"{re.sub('[^0-9A-Za-z]', '_', op._key)}_{digest[:12]}"


def _vjp_name(op: Operator) -> str | None:
    """Where another process finds the function given to `with_vjp`, if it can."""
    if op._base is None:
        return ""
    module, name = (getattr(op._vjp, a, "") for a in ("__module__", "__qualname__"))
    found = getattr(sys.modules.get(module), name, None)
    return f"{module}.{name}" if found is op._vjp else None


def _define_public(op: Operator) -> Any:
    """Saved graphs hold its name, so the way to choose that must never change."""
    vjp_name = _vjp_name(op)
    name = _name(op, vjp_name, 0)
    owner, defined = _defined.get(name, (op, None))
    if vjp_name is None or (op._base is not None and owner._vjp is not op._vjp):
        # No other process has this name, and so none can take another vjp for it.
        name, defined = _name(op, os.urandom(16)), None
    if defined is None:
        defined = _define(op, name, is_public=True)
        _defined[name] = op, defined
    return defined


def ops_of(op: Operator) -> Ops:
    if (found := _registered.get(op._serial)) is not None:
        return found
    with _lock:
        if op._serial not in _registered:
            # Inductor's cache on disk knows an op only by its name.
            name = "bare_" + _name(op, _core._kernel_types(op))
            if name not in _defined:
                base = op._base or op
                _defined[name] = base, _define(base, name, is_public=False)
            _registered[op._serial] = Ops(_define_public(op), _defined[name][1])
        return _registered[op._serial]


def register(op: Operator) -> None:
    if _vjp_name(op) is not None:
        ops_of(op)
