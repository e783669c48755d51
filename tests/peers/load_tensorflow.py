"""Imports TensorFlow, as `tf`, beside the newest NumPy.

TensorFlow 2.22 sets an attribute on `np.issubdtype` as it loads, which fails on
NumPy 2.6, where that function is built in. So it is given a wrapper meanwhile.
"""

from unittest import mock

import numpy as np

__all__ = ["tf"]

_issubdtype = np.issubdtype
with mock.patch.object(np, "issubdtype", lambda a, b: _issubdtype(a, b)):
    import tensorflow as tf
