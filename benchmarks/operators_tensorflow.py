"""An operator in TensorFlow, beside tf.numpy_function around the same kernel."""

from collections.abc import Callable
from typing import Any

import bench_kernels_nanobind
import bench_operators
import numpy as np
import tensorflow as tf
from harness import per_call, row

STEPS = 500


def through_python(x: Any, gain: Any) -> Any:
    return tf.numpy_function(
        bench_kernels_nanobind.scale, [x, gain], tf.float32, stateful=False
    )


def rows() -> list[list[object]]:
    x, gain = tf.random.stateless_normal((4, 4), (1, 2)), tf.ones(4)

    def in_graph(step: Callable[[Any, Any], Any]) -> Callable[[], float]:
        """Times one step of a chain, beside which the graph's own call is small."""

        def chain(x: Any, gain: Any) -> Any:
            for _ in range(STEPS):
                x = step(x, gain)
            return x

        graph = tf.function(chain, autograph=False).get_concrete_function(x, gain)
        np.testing.assert_array_equal(graph(x, gain), x)
        timer = per_call(lambda: graph(x, gain), number=1)
        return lambda: timer() / STEPS

    def eagerly(step: Callable[[Any, Any], Any]) -> Callable[[], float]:
        return per_call(lambda: step(x, gain), number=20)

    return [
        row(
            title,
            timed(bench_operators.scale),
            {"`tf.numpy_function`": timed(through_python)},
            target,
            rounds=300,
        )
        for title, timed, target in [
            ("In a TensorFlow graph", in_graph, 15),
            ("Eager, TensorFlow", eagerly, 1),
        ]
    ]
