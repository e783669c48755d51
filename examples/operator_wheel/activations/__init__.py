"""Activation functions for NumPy, torch, JAX and TensorFlow."""

from activations.native import softsign

__all__ = ["softsign"]
