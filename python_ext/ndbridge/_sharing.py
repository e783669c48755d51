"""Makes `multiprocessing` send what is in shared memory by handle."""

import functools
import multiprocessing
import pickle
import sys
import time
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np

from ndbridge import _core, _pickle

# How long an ending process waits for its tensors to be received, before it
# starts an heir for them.
PATIENCE_SECONDS = 0.2


def reduce_tensor(tensor: _core.Tensor) -> tuple[Any, ...]:
    if not tensor.shared:
        return _pickle.reduce(tensor, 4)
    prepare()
    return restore_tensor, (_core._offer(tensor), _core.__version__)


def restore_tensor(offer: bytes, release: str = "0.2.0") -> _core.Tensor:
    """Only release 0.2 sends an offer without its name."""
    if release != _core.__version__:
        raise pickle.UnpicklingError(
            f"a shared tensor from ndbridge {release} cannot be received by ndbridge "
            f"{_core.__version__}; install the same release in both processes"
        )
    prepare()
    return _core._claim(offer)


def reduce_array(array: np.ndarray[Any, Any]) -> Any:
    span = _core._shared_span(array)
    if span is None:
        return array.__reduce__()
    return restore_array, (array.shape, array.dtype, *span, array.strides)


def restore_array(
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    row: _core.Tensor,
    offset: int,
    strides: tuple[int, ...],
) -> np.ndarray[Any, Any]:
    return np.ndarray(shape, dtype, row.numpy(), offset, strides)


@functools.cache
def prepare() -> None:
    """Does what only a process that uses shared memory should pay for."""
    from multiprocessing import util

    def arrange_exit(_: object) -> None:
        # After the queues have been flushed, which is at -5.
        util.Finalize(None, bequeath, exitpriority=-10)

    ForkingPickler.register(np.ndarray, reduce_array)
    arrange_exit(None)
    util.register_after_fork(prepare, arrange_exit)


def bequeath() -> None:
    """Keeps what an ending child has sent, for as long as its parent lives."""
    parent = multiprocessing.parent_process()
    if parent is None:
        return
    deadline = time.monotonic() + PATIENCE_SECONDS
    while _core._unclaimed() and time.monotonic() < deadline:
        time.sleep(0.002)
    if unclaimed := _core._unclaimed():
        import subprocess

        heir = subprocess.Popen(
            [sys.executable, "-c", HEIR],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert heir.stdin is not None
        assert heir.stdout is not None
        with heir.stdin, heir.stdout:
            pickle.dump(sys.path, heir.stdin)
            pickle.dump((unclaimed, parent.pid), heir.stdin)
            heir.stdin.flush()
            heir.stdout.read(1)
        heir.returncode = 0  # It is meant to outlive this process.


HEIR = """
import pickle, sys
sys.path = pickle.load(sys.stdin.buffer)
from ndbridge._sharing import inherit
inherit(*pickle.load(sys.stdin.buffer))
"""


def inherit(unclaimed: bytes, parent: int) -> None:
    _core._take_over(unclaimed)
    print(flush=True)
    while _core._unclaimed() and not _core._process_is_gone(parent):
        time.sleep(0.1)


ForkingPickler.register(_core.Tensor, reduce_tensor)
