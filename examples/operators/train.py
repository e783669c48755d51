"""Trains one model in compiled torch and in JAX, with norms.cc as its RMS norm.

Beside each run, the same model trains with the framework's own norm. The data are
the 1,797 handwritten digits that scikit-learn ships, from "Optical Recognition of
Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI Machine Learning Repository).
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import ndbridge as nb
import numpy as np
import torch
from sklearn.datasets import load_digits

EPOCHS, BATCH, WIDTH, RATE, EPS = 8, 64, 128, 0.05, 1e-6
TRAINING = 1472  # The other digits are kept for the test.
TOLERANCE = 1e-4  # Rounding differs between the norms, and training adds it up.

Weights = dict[str, Any]
Norm = Callable[[Any, Any], Any]
# Takes a step on a batch and returns its loss; and gives the scores of some images.
Trainer = tuple[Callable[[Any, Any], float], Callable[[Any], Any]]


def initial_weights() -> Weights:
    random = np.random.default_rng(0)
    shapes = {"first": (64, WIDTH), "second": (WIDTH, WIDTH), "last": (WIDTH, 10)}
    weights = {
        name: (random.standard_normal(shape) / np.sqrt(shape[0])).astype(np.float32)
        for name, shape in shapes.items()
    }
    return weights | {
        name: np.ones(WIDTH, np.float32) for name in ("gain", "last_gain")
    }


def scores(weights: Weights, images: Any, norm: Norm, activate: Any) -> Any:
    hidden = images @ weights["first"]
    hidden = hidden + activate(norm(hidden, weights["gain"]) @ weights["second"])
    return norm(hidden, weights["last_gain"]) @ weights["last"]


def in_torch(norm: Norm) -> Trainer:
    weights = {
        k: torch.tensor(v, requires_grad=True) for k, v in initial_weights().items()
    }
    optimizer = torch.optim.SGD(weights.values(), lr=RATE)

    def loss(images: Any, labels: Any) -> Any:
        guesses = scores(weights, images, norm, torch.tanh)
        return torch.nn.functional.cross_entropy(guesses, labels)

    compiled = torch.compile(loss, fullgraph=True)

    def step(images: Any, labels: Any) -> float:
        optimizer.zero_grad()
        value = compiled(torch.from_numpy(images), torch.from_numpy(labels))
        value.backward()
        optimizer.step()
        return float(value.detach())

    return step, lambda x: scores(
        weights, torch.from_numpy(x), norm, torch.tanh
    ).detach()


def in_jax(norm: Norm) -> Trainer:
    weights = jax.tree.map(jnp.asarray, initial_weights())

    def loss(weights: Weights, images: Any, labels: Any) -> Any:
        guesses = jax.nn.log_softmax(scores(weights, images, norm, jnp.tanh))
        return -jnp.take_along_axis(guesses, labels[:, None], 1).mean()

    def update(weights: Weights, images: Any, labels: Any) -> Any:
        value, gradients = jax.value_and_grad(loss)(weights, images, labels)
        return value, jax.tree.map(lambda w, g: w - RATE * g, weights, gradients)

    compiled = jax.jit(update)

    def step(images: Any, labels: Any) -> float:
        nonlocal weights
        value, weights = compiled(weights, images, labels)
        return float(value)

    return step, lambda x: scores(weights, jnp.asarray(x), norm, jnp.tanh)


def train(title: str, ours: Trainer, own: Trainer, images: Any, labels: Any) -> float:
    """Trains both side by side, and returns the largest difference of their losses."""
    print(f"\n{title}; the first epoch also compiles", flush=True)
    print("epoch  loss with the operator  with its own norm  test accuracy  seconds")
    random = np.random.default_rng(1)
    largest = 0.0
    for epoch in range(1, EPOCHS + 1):
        start = time.perf_counter()
        batches = random.permutation(TRAINING).reshape(-1, BATCH)
        losses = np.array(
            [
                [step(images[rows], labels[rows]) for step, _ in (ours, own)]
                for rows in batches
            ]
        )
        largest = max(largest, np.nan_to_num(np.abs(np.diff(losses)), nan=np.inf).max())
        guesses = nb.to_numpy(ours[1](images[TRAINING:])).argmax(1)
        right = np.mean(guesses == labels[TRAINING:])
        mean, seconds = losses.mean(0), time.perf_counter() - start
        line = f"{epoch:5}  {mean[0]:22.6f}  {mean[1]:17.6f}  {right:13.1%}"
        print(f"{line}  {seconds:7.2f}", flush=True)
    print(f"The losses of a step differed by at most {largest:.1e}.")
    return largest


def main() -> None:
    print("Compiling norms.cc, unless it is in the cache.", flush=True)
    norms = nb.load(Path(__file__).with_name("norms.cc"))
    print(norms.rms_norm)
    digits = load_digits()
    data = (digits.data / 16).astype(np.float32), digits.target

    def operator(x: Any, w: Any) -> Any:
        return norms.rms_norm(x, w, eps=EPS)

    def torchs_own(x: Any, w: Any) -> Any:
        return torch.nn.functional.rms_norm(x, w.shape, w, EPS)

    def jaxs_own(x: Any, w: Any) -> Any:
        return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + EPS) * w

    differences = [
        train("torch.compile", in_torch(operator), in_torch(torchs_own), *data),
        train("jax.jit", in_jax(operator), in_jax(jaxs_own), *data),
    ]
    if max(differences) > TOLERANCE:
        sys.exit(f"The losses differ by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()
