"""Calls with an argument that overrides `__array_ufunc__`.

Each such argument is offered the call, in NumPy's order. The methods of Dask,
pandas, polars and xarray would refuse many operators, or cut their arrays in
the wrong places, so a module for each of those answers in their stead.
"""

from __future__ import annotations

import contextlib
import importlib
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ndbridge._operators import overrides_axes, routes, tracing
from ndbridge._operators.routes import Route

if TYPE_CHECKING:
    from ndbridge._operators.operator import Operator

# By where a class has its method from, so that a subclass's own one is called.
_LIBRARIES = {
    "dask.array.": "dask",
    "dask.dataframe.": "dask_frames",
    "pandas.": "pandas",
    "polars.series.": "polars",
    "xarray.": "xarray",
}
_CODES = "?bBhHiIlLqQefdFD"  # NumPy's dtypes, in the order of a ufunc's loops.


class Ufunc:
    """What `__array_ufunc__` gets in place of a ufunc, for one call of an operator.

    Attributes:
        operator: the Operator.
        scalars: its scalar arguments by name, which a call of this object passes on.
        signature: as a gufunc's, or None if the operator works element by element.
    """

    identity = None

    def __init__(
        self, op: Operator, scalars: Mapping[str, Any], ranks: Sequence[int]
    ) -> None:
        self.operator = op
        self.scalars = dict(scalars)
        # It has a dot, because pandas and pint would take any "multiply" for NumPy's.
        self.__name__ = op._key
        self.nin, self.nout = len(op._inputs), len(op._outputs)
        self.nargs = self.nin + self.nout
        self.signature = overrides_axes.gufunc_signature(op, ranks)
        self._ranks = tuple(ranks)

    def __call__(self, *inputs: Any, out: Any = None, dtype: Any = None) -> Any:
        names = (one.name for one in self.operator._inputs)
        arguments = dict(zip(names, inputs, strict=True)) | self.scalars
        if dtype is not None:
            for made in tracing.plan(self.operator, inputs, self.scalars).outputs:
                if made.dtype.numpy != dtype:
                    raise TypeError(f"{self!r} gives {made.dtype.name}, not {dtype}")
        return self.operator(**arguments, out=out)

    @property
    def types(self) -> list[str]:
        """The dtypes that it computes in, written as a ufunc's are."""
        found = set()
        for code in _CODES:
            given = [((None,) * n, np.dtype(code).name, "array") for n in self._ranks]
            with contextlib.suppress(TypeError):
                plan = tracing.plan_described(
                    self.operator, "numpy", given, self.scalars
                )
                sides = ("".join(one.dtype.numpy.char for one in side) for side in plan)
                found.add("->".join(sides))
        return sorted(found, key=lambda text: ([_CODES.find(c) for c in text], text))

    def __repr__(self) -> str:
        return f"<ufunc for the operator {self.__name__}>"

    def __dask_tokenize__(self) -> object:
        from dask.base import tokenize

        # Two programs on one cluster may compile other sources under one name.
        module = sys.modules.get(self.operator.__module__)
        loader = getattr(module, "__ndbridge_loader__", None)
        return self.__name__, repr(self.scalars), tokenize(loader)


def overrides(value: object) -> bool:
    return routes.route_of(type(value)) == Route.OVERRIDES


def library_of(value: object) -> str | None:
    """The name of the module that answers for `value`, which overrides, if one does."""
    method = getattr(type(value), "__array_ufunc__", None)
    home = getattr(method, "__module__", None) or ""
    return next((v for k, v in _LIBRARIES.items() if home.startswith(k)), None)


def _in_order(arguments: Sequence[Any]) -> list[Any]:
    """One of each class that overrides: from left to right, but subclasses first."""
    left: dict[type, Any] = {}
    for value in filter(overrides, arguments):
        left.setdefault(type(value), value)
    found = []
    while left:
        leaves = (k for k in left if sum(k in other.__mro__ for other in left) == 1)
        found.append(left.pop(next(leaves)))
    return found


def _type_name(value: object) -> str:
    return f"{type(value).__module__.partition('.')[0]}.{type(value).__name__}"


def _check_for_library(
    op: Operator, owner: object, inputs: Sequence[Any], out: object
) -> None:
    if out is not None:
        raise TypeError(
            f"the operator {op._key} takes no `out` in a call with a "
            f"{_type_name(owner)}; use the result that it returns"
        )
    for one, value in zip(op._inputs, inputs, strict=True):
        if routes.route_of(type(value)) not in (Route.DIRECT, Route.OVERRIDES):
            raise TypeError(
                f"argument '{one.name}': beside a {_type_name(owner)}, a "
                f"{_type_name(value)} would lose its gradient and its place in a "
                "graph; convert one of the two"
            )


def call(
    op: Operator,
    inputs: tuple[Any, ...],
    scalars: Mapping[str, Any],
    out: tuple[Any, ...] | None,
) -> Any:
    arguments = [*inputs, *(one for one in out or () if one is not None)]
    for value in arguments:
        kind = type(value)
        # In a class with `__dlpack__`, None says only that it is a tensor.
        if getattr(kind, "__array_ufunc__", True) is None and (
            issubclass(kind, np.ndarray) or not hasattr(kind, "__dlpack__")
        ):
            raise TypeError(
                f"the operator {op._key} cannot take a {_type_name(value)}, whose "
                "__array_ufunc__ is None"
            )
    ufunc = Ufunc(op, scalars, [overrides_axes.rank_of(one) for one in inputs])
    candidates = _in_order(arguments)
    for value in candidates:
        if (library := library_of(value)) is not None:
            module = importlib.import_module(f"{__name__}_{library}")
            if not all(map(module.accepts, candidates)):
                continue
            _check_for_library(op, value, inputs, out)
            result = module.call(ufunc, inputs)
        # Its method may end in pandas' own, which hands over each block transposed.
        elif ufunc.signature and routes._derives(type(value), "pandas.DataFrame"):
            continue
        else:
            keywords = {} if out is None else {"out": out}
            method = type(value).__array_ufunc__
            result = method(value, ufunc, "__call__", *inputs, **keywords)
        if result is not NotImplemented:
            return result
    raise TypeError(
        f"the operator {op._key} is not implemented for "
        f"({', '.join(map(_type_name, arguments))}): no __array_ufunc__ of theirs "
        "took the call; pass plain arrays, in the units that the operator expects"
    )
