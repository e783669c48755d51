"""The class Operator, whose native half is in python_ext/operators."""

from __future__ import annotations

import importlib
import itertools
import keyword
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ndbridge import _core
from ndbridge._operators import routes, tracing

if TYPE_CHECKING:
    import inspect

_serials = itertools.count()


class ArrayParameter(NamedTuple):
    """One array of an operator's signature."""

    name: str
    # The names and lengths in its brackets, but for "...". None if it has none.
    dimensions: tuple[str | int, ...] | None
    required: int  # The dimensions after this many may be absent.
    batched: bool  # It has "...".
    summed: bool
    differentiable: bool
    gradient_of: int | None  # In an operator that computes gradients: which input.


class ScalarParameter(NamedTuple):
    name: str
    type: type[bool | int | float]
    position: int  # Among all the inputs.
    default: bool | int | float | None  # None if it has none.


class Operator(_core._OperatorBase):
    """A native function on arrays that also runs inside compiled models.

    It takes the arrays of NumPy, torch, JAX or TensorFlow, eagerly or while they
    are traced. Operators are defined in C or C++. Threads may share one.

    Attributes:
        signature: the shapes of its arrays, such as "x[... d], w[d] -> out[... d]".
    """

    def __init__(
        self,
        id: int,
        base: Operator | None = None,
        vjp: Callable[..., Any] | None = None,
        /,
    ) -> None:
        facts = self._describe()
        self.__name__: str = facts["name"]
        self.__qualname__ = self.__name__
        self.__module__ = facts["module"]
        self.__doc__ = facts["doc"] or None
        self.signature: str = facts["signature"]
        self._id = id
        self._inputs = tuple(ArrayParameter(*one) for one in facts["inputs"])
        self._outputs = tuple(ArrayParameter(*one) for one in facts["outputs"])
        self._scalars = tuple(ScalarParameter(*one) for one in facts["scalars"])
        self._has_cuda: bool = facts["cuda"]
        # Whether a mapped axis can simply become one more axis of "...".
        self._maps_by_batch: bool = (
            facts["separable"]
            and facts["any_rank"]
            and all(
                not one.summed
                or (
                    one.gradient_of is not None
                    and self._inputs[one.gradient_of].batched
                )
                for one in self._outputs
            )
        )
        self._base = base  # The operator that `with_vjp` made this one from.
        # The same in every process, and no other native operator has it.
        self._key: str = facts["key"]
        # No other object has it. It is text, which torch.compile keeps constant.
        self._serial = str(next(_serials))
        self._vjp = vjp
        if vjp is None and facts["vjp"] is not None:
            self._vjp = Operator(facts["vjp"], None, None)
        for name in (self.__name__, *self._names()):
            if not name.isidentifier() or keyword.iskeyword(name):
                raise ValueError(
                    f"operator {self._key}: {name!r} cannot be a Python name"
                )
        if "out" in self._names():
            raise ValueError(f"operator {self._key}: an input cannot be named 'out'")
        routes.add(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # The interpreter skips this method, but torch.compile reads it.
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            from ndbridge._operators import torch_dynamo

            if torch_dynamo.has_tensor(*args, *kwargs.values()):
                return torch_dynamo.call_operator(self._serial, args, kwargs)
        return _core._OperatorBase.__call__(self, *args, **kwargs)

    def infer(self, /, *args: Any, **kwargs: Any) -> Any:
        """The `shape` and `dtype` of each output of a call with these arguments.

        It computes nothing. An argument may also be anything that has a `shape` and
        a `dtype`, such as an ArraySpec. A length that is not an int is a symbol,
        such as "n" or None, and is passed on as it is.
        """
        inputs, scalars, _ = self._bind(*args, **kwargs)
        outputs = tracing.plan(self, inputs, scalars).outputs
        return outputs if len(outputs) > 1 else outputs[0]

    def with_vjp(self, vjp: Callable[..., Any], /) -> Operator:
        """A new Operator whose gradients `vjp` computes, in every framework.

        `vjp(*inputs, *output_gradients, **scalars)` returns the gradient of each
        input, or None for one that can hold only integers. A gradient may still have
        the axes along which its input was broadcast, and is then summed over them.
        """
        if not callable(vjp):
            raise TypeError(f"with_vjp needs a function, not a {type(vjp).__name__}")
        return Operator(self._id, self._base or self, vjp)

    def _names(self) -> list[str]:
        """The names of the inputs, in the order of the signature."""
        names = [one.name for one in self._inputs]
        for scalar in self._scalars:
            names.insert(scalar.position, scalar.name)
        return names

    @property
    def __signature__(self) -> inspect.Signature:
        from inspect import Parameter, Signature

        parameters = {
            name: Parameter(name, Parameter.POSITIONAL_OR_KEYWORD)
            for name in self._names()
        }
        for name, kind, _, default in self._scalars:
            parameters[name] = parameters[name].replace(
                annotation=kind, default=Parameter.empty if default is None else default
            )
        out = Parameter("out", Parameter.KEYWORD_ONLY, default=None)
        return Signature([*parameters.values(), out])

    def __repr__(self) -> str:
        return (
            f"<ndbridge.Operator {self.__module__}.{self.__name__}: {self.signature}>"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        if self._base is not None:
            return Operator.with_vjp, (self._base, self._vjp)
        module = sys.modules.get(self.__module__)
        found = getattr(module, self.__name__, None)
        # A module may have replaced its operator with one from `with_vjp`.
        if getattr(found, "_id", None) != self._id:
            from pickle import PicklingError

            raise PicklingError(f"{self!r} is not found under its name")
        # A module that was compiled on the fly knows how to come back.
        loader = getattr(module, "__ndbridge_loader__", self.__module__)
        return _find, (loader, self.__name__)

    def __copy__(self) -> Operator:
        return self

    def __deepcopy__(self, memo: object) -> Operator:
        return self


def _find(module: str | Callable[[], Any], name: str) -> Any:
    """What an operator's pickle calls, so its name and arguments must not change."""
    loaded = importlib.import_module(module) if isinstance(module, str) else module()
    found = getattr(loaded, name)
    return getattr(found, "_base", None) or found


Operator.__module__ = "ndbridge"
_core._adopt_operator_class(Operator, routes.known, routes.route_of, routes.handlers)
