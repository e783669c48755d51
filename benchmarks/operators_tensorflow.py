"""An operator in TensorFlow, beside tf.numpy_function around the same kernel."""

from collections.abc import Callable
from typing import Any

import bench_kernels_nanobind
import bench_operators
import numpy as np
import tensorflow as tf
from harness import per_call, race, row

STEPS = 500


def through_python(x: Any, gain: Any) -> Any:
    return tf.numpy_function(
        bench_kernels_nanobind.scale, [x, gain], tf.float32, stateful=False
    )


def measure() -> list[list[object]]:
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
        # The first run finds the caches filled, and the threads asleep, after the other
        # side's turn.
        return lambda: min(timer(), timer(), timer()) / STEPS

    def eagerly(step: Callable[[Any, Any], Any]) -> Callable[[], float]:
        return per_call(lambda: step(x, gain), number=20)

    ours = bench_operators.scale
    rivals = {"`tf.numpy_function`": in_graph(through_python)}
    # Eagerly, tf.numpy_function only calls its function, and is no op.
    eager = race({"ours": eagerly(ours), "native": eagerly(tf.multiply)}, 1000)
    lag = eager["ours"].best / eager["native"].best
    return [
        row("TensorFlow, in a graph", in_graph(ours), rivals, 15, rounds=150),
        ["TensorFlow, eager", *eager.values(), f"{lag:.2f}x `tf.multiply`"],
    ]
