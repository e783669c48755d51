"""Makes `multiprocessing` send what is in shared memory by handle.

The runtime imports this module once the process has shared memory, because
`multiprocessing` is slow to load. Everything else is pickled as it was before.
"""

# That may be while `_core` is being imported, so nothing at the top may use it.
from __future__ import annotations

import importlib
import pickle
import sys
from multiprocessing.reduction import ForkingPickler
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np

from ndbridge import _core, _handover

Array: TypeAlias = np.ndarray[Any, Any]

earlier_override = getattr(ForkingPickler, "reducer_override", None)
earlier_dump = ForkingPickler.dump


def reducer_override(pickler: Any, obj: Any) -> Any:
    """Unlike a registered reducer, this sees subclasses, and can decline."""
    kind = type(obj)
    if kind is _core.Tensor:
        if obj.shared:
            return restore_tensor, make_offer(pickler, obj)
    elif issubclass(kind, np.ndarray):
        span = _core._shared_span(obj)
        if span and kind is np.ndarray:
            layout = obj.shape, obj.dtype, span[1], obj.strides
            return restore_array, make_offer(pickler, span[0]) + layout
        # A registered reducer knows better than we do what a subclass consists of.
        if span and kind not in pickler.dispatch_table:
            return reduce_subclass(obj)
    elif kind.__name__ == "UntypedStorage" and (reduced := reduce_storage(obj)):
        return reduced
    return earlier_override(pickler, obj) if earlier_override else NotImplemented


def make_offer(pickler: Any, tensor: _core.Tensor) -> tuple[bytes, str]:
    """Returns the arguments of restore_tensor."""
    offer = _core._offer(tensor)
    getattr(pickler, "ndbridge_offers", []).append(offer)
    return offer, _core.__version__


def dump(pickler: Any, obj: Any, /) -> None:
    """Takes back the offers in a message that cannot be pickled."""
    pickler.ndbridge_offers = []
    try:
        earlier_dump(pickler, obj)
    except BaseException:
        for offer in pickler.ndbridge_offers:
            _core._claim(offer)
        raise


def restore_tensor(offer: bytes, release: str) -> _core.Tensor:
    if release != _core.__version__:
        raise pickle.UnpicklingError(
            f"a shared tensor from ndbridge {release} cannot be received by ndbridge "
            f"{_core.__version__}; install the same release in both processes"
        )
    return _core._claim(offer)


def restore_array(
    offer: bytes,
    release: str,
    shape: tuple[int, ...],
    dtype: np.dtype[Any],
    offset: int,
    strides: tuple[int, ...],
) -> Array:
    row = restore_tensor(offer, release).numpy()
    return np.ndarray(shape, dtype, row, offset, strides)


def reduce_subclass(array: Array) -> tuple[Any, ...]:
    """The class's own pickling would copy the elements, so the attributes go apart.

    If nothing else can pickle those, a copy of the array carries them.
    """
    plain, kind, attributes = np.asarray(array), type(array), object.__getstate__(array)
    try:
        pickle.dumps((kind, attributes), 5, buffer_callback=lambda buffer: None)
    except Exception:
        return restore_like, (plain, pickle.dumps(array))
    return restore_subclass, (plain, kind), attributes, None, None, set_attributes


def restore_subclass(plain: Array, kind: type[Array]) -> Array:
    return plain.view(kind)


def restore_like(plain: Array, pickled: bytes) -> Array:
    copy = pickle.loads(pickled)
    array = restore_subclass(plain, type(copy))
    set_attributes(array, object.__getstate__(copy))
    return array


def set_attributes(array: Array, attributes: Any) -> None:
    """`attributes` is a result of `object.__getstate__`."""
    named, slots = attributes if isinstance(attributes, tuple) else (attributes, {})
    if named:
        vars(array).update(named)
    for name, value in slots.items():
        object.__setattr__(array, name, value)


def reduce_storage(storage: Any) -> tuple[Any, ...] | None:
    """torch itself would move the elements away from their other views."""
    torch = sys.modules.get("torch")
    if type(storage) is not getattr(torch, "UntypedStorage", None):
        return None
    if storage.device.type != "cpu" or not (storage.nbytes() and storage.data_ptr()):
        return None
    interface = {
        "version": 3,
        "typestr": "|u1",
        "shape": (storage.nbytes(),),
        "data": (storage.data_ptr(), False),
    }
    row = np.asarray(SimpleNamespace(__array_interface__=interface, owner=storage))
    return (restore_storage, (row,)) if _core._shared_span(row) else None


def restore_storage(row: Array) -> Any:
    return importlib.import_module("torch").from_numpy(row).untyped_storage()


for method in (reducer_override, dump):
    setattr(ForkingPickler, method.__name__, method)
_handover.arrange()
