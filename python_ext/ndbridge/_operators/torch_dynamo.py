"""What torch.compile finds in Operator.__call__. Only it imports this module."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

import torch

from ndbridge._operators import routes

if TYPE_CHECKING:
    from ndbridge._operators.operator import Operator

_found: weakref.WeakValueDictionary[str, Operator] = weakref.WeakValueDictionary()


def has_tensor(*values: Any) -> bool:
    return any(isinstance(value, torch.Tensor) for value in values)


def _known(value: Any) -> Any:
    """A symbolic number's value, on which torch then specializes the graph."""
    if isinstance(value, list | tuple):
        return type(value)(map(_known, value))
    if isinstance(value, torch.SymBool):
        return bool(value)
    if isinstance(value, torch.SymInt):
        return int(value)
    return float(value) if isinstance(value, torch.SymFloat) else value


def call_operator(serial: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Dynamo records this call as it is, and torch's later tracers run it.

    So arguments are bound and checked as they are eagerly. torch's cache on disk
    also keeps no derivative of a graph with such a call, which an edited vjp would
    make stale.
    """
    if (op := _found.get(serial)) is None:
        live = (reference() for reference in list(routes._operators))
        op = _found[serial] = next(op for op in live if op and op._serial == serial)
    return op(*_known(args), **{name: _known(one) for name, one in kwargs.items()})


torch.compiler.allow_in_graph(call_operator)
call_unseen = torch.compiler.disable(routes.module_of(routes.Route.TORCH).call)
