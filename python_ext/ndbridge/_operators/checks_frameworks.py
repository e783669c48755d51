"""How `check_operator` calls, traces, maps and differentiates in each framework."""

from __future__ import annotations

import abc
import contextlib
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ndbridge import _core
from ndbridge._operators.checks_example import Example, is_inexact, widened
from ndbridge._operators.checks_gradients import Gradients

Function = Callable[..., Any]


class Framework(abc.ABC):
    @abc.abstractmethod
    def settings(self, arrays: Sequence[Any]) -> contextlib.AbstractContextManager[Any]:
        """What holds, in this thread, for a call with these inputs and outputs."""

    @abc.abstractmethod
    def array(self, array: Any) -> Any: ...

    @abc.abstractmethod
    def trace(self, function: Function) -> Any: ...

    @abc.abstractmethod
    def map(self, function: Function, stack: Any) -> Any: ...

    @abc.abstractmethod
    def pull(self, function: Function, inputs: list[Any], weights: list[Any]) -> Any:
        """The gradients of `inputs`, in torch's convention."""


class Torch(Framework):
    def __init__(self) -> None:
        import torch

        self.torch = torch

    @contextlib.contextmanager
    def settings(self, arrays: Sequence[Any]) -> Iterator[None]:
        with self.torch.inference_mode(False), self.torch.enable_grad():
            yield

    def array(self, array: Any) -> Any:
        return _core.to_framework(array.copy(), self.torch.empty(0, device="cpu"))

    def trace(self, function: Function) -> Any:
        # torch compiles one code object only a few times, so this is a new one.
        fresh = types.FunctionType(
            function.__code__.replace(),
            function.__globals__,
            closure=function.__closure__,
        )
        # Inductor would call the same kernel, after seconds of compiling.
        return self.torch.compile(
            fresh, fullgraph=True, dynamic=False, backend="aot_eager"
        )

    def map(self, function: Function, stack: Any) -> Any:
        return self.torch.vmap(function)(stack)

    def pull(self, function: Function, inputs: list[Any], weights: list[Any]) -> Any:
        leaves = [one.requires_grad_() for one in inputs]
        found = self.torch.autograd.grad(function(*leaves), leaves, weights)
        return [one.detach().resolve_conj() for one in found]


class Jax(Framework):
    def __init__(self) -> None:
        import jax

        self.jax = jax

    @contextlib.contextmanager
    def settings(self, arrays: Sequence[Any]) -> Iterator[None]:
        jax = self.jax
        kept = all(jax.dtypes.canonicalize_dtype(a.dtype) == a.dtype for a in arrays)
        with (
            contextlib.nullcontext() if kept else jax.enable_x64(True),
            jax.default_device(jax.devices("cpu")[0]),
        ):
            yield

    def array(self, array: Any) -> Any:
        return self.jax.numpy.array(array)

    def trace(self, function: Function) -> Any:
        return self.jax.jit(function)

    def map(self, function: Function, stack: Any) -> Any:
        return self.jax.vmap(function)(stack)

    def pull(self, function: Function, inputs: list[Any], weights: list[Any]) -> Any:
        _, pull = self.jax.vjp(function, *inputs)
        return [one.conj() for one in pull([one.conj() for one in weights])]


class TensorFlow(Framework):
    def __init__(self) -> None:
        import tensorflow

        self.tf = tensorflow

    def settings(self, arrays: Sequence[Any]) -> Any:
        return self.tf.device("/CPU:0")

    def array(self, array: Any) -> Any:
        return self.tf.constant(array)

    def trace(self, function: Function) -> Any:
        return self.tf.function(function, autograph=False)

    def map(self, function: Function, stack: Any) -> Any:
        return self.tf.vectorized_map(function, stack, warn=False)

    def pull(self, function: Function, inputs: list[Any], weights: list[Any]) -> Any:
        with self.tf.GradientTape() as tape:
            tape.watch(inputs)
            outputs = function(*inputs)
        found = tape.gradient(outputs, inputs, weights)
        return [one if one is None else self.tf.convert_to_tensor(one) for one in found]


def _to_numpy(arrays: Sequence[Any]) -> list[Any]:
    return [one if one is None else _core.to_numpy(one, copy=True) for one in arrays]


def _eager(framework: Framework, gradients: Gradients) -> None:
    example = gradients.example
    actual = example.call(*map(framework.array, example.arrays))
    example.compare_outputs("", _to_numpy(actual), example.results())


def _traced(framework: Framework, gradients: Gradients) -> None:
    example = gradients.example
    traced = framework.trace(lambda *arrays: example.call(*arrays))
    actual = traced(*map(framework.array, example.arrays))
    example.compare_outputs("", _to_numpy(actual), example.results())


def _with(
    arrays: Sequence[Any], places: Sequence[int], new: Sequence[Any]
) -> list[Any]:
    replaced = dict(zip(places, new, strict=True))
    return [replaced.get(i, array) for i, array in enumerate(arrays)]


def _map_one(framework: Framework, example: Example, index: int) -> None:
    x = example.arrays[index]
    items, results = [x] * 3, [example.results()] * 3
    # A factor keeps signs and order, so that most functions take the new values.
    for n, factor in enumerate([0.75, 0.5] if is_inexact(x) else [], 1):
        item = np.asarray(widened(x) * factor).astype(x.dtype)
        with contextlib.suppress(Exception):
            results[n] = example.call(*_with(example.arrays, [index], [item]))
            items[n] = item
    arrays = [framework.array(array) for array in example.arrays]
    actual = framework.map(
        lambda item: example.call(*_with(arrays, [index], [item])),
        framework.array(np.stack(items)),
    )
    example.compare_outputs(
        f"mapped over '{example.op._inputs[index].name}', ",
        _to_numpy(actual),
        [np.stack(one) for one in zip(*results, strict=True)],
    )


def _mapped(framework: Framework, gradients: Gradients) -> None:
    for index in range(len(gradients.example.arrays)):
        _map_one(framework, gradients.example, index)


def _gradient(framework: Framework, gradients: Gradients) -> None:
    def differentiate(
        example: Example, wanted: Sequence[int], weights: Sequence[Any]
    ) -> list[Any]:
        with framework.settings([*example.arrays, *example.results()]):
            arrays = [framework.array(array) for array in example.arrays]
            used = [i for i, weight in enumerate(weights) if weight is not None]

            def function(*inputs: Any) -> list[Any]:
                outputs = example.call(*_with(arrays, wanted, inputs))
                return [outputs[i] for i in used]

            given = [framework.array(weights[i]) for i in used]
            return _to_numpy(
                framework.pull(function, [arrays[i] for i in wanted], given)
            )

    gradients.check(differentiate)


FRAMEWORKS: dict[str, Callable[[], Framework]] = {
    "torch": Torch,
    "jax": Jax,
    "tensorflow": TensorFlow,
}
CHECKS = {"eager": _eager, "traced": _traced, "mapped": _mapped, "gradient": _gradient}


def run(name: str, check: str, gradients: Gradients) -> None:
    framework, example = FRAMEWORKS[name](), gradients.example
    with framework.settings([*example.arrays, *example.results()]):
        CHECKS[check](framework, gradients)
