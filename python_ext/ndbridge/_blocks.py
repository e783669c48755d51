"""Quantized weights whose values come in blocks.

Compiled modules of any release call `fields_of` and `from_fields`, so those two keep
their names and their tuple.

Stored pickles name `restore`, so it keeps its name and reads every version.
Version 1: `restore(1, format, shape, block_shape, parts)`, with a dict of Tensors.
"""

import itertools
import operator
import os
import types
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn, SupportsIndex, final

from ndbridge import _core

VERSION = 1
_MAX_RANK = 64

_Shape = SupportsIndex | Iterable[SupportsIndex]
_Fields = tuple[str, tuple[int, ...], tuple[int, ...] | None, dict[str, _core.Tensor]]


def _lengths(shape: _Shape | None) -> tuple[int, ...] | None:
    if shape is None:
        return None
    items = shape if isinstance(shape, Iterable) else [shape]
    lengths = tuple(map(operator.index, itertools.islice(items, _MAX_RANK + 1)))
    if len(lengths) > _MAX_RANK:
        raise ValueError(f"the shape's rank is above the limit of {_MAX_RANK}")
    return lengths


@final
class BlockTensor:
    """A format, the shape of the values that it stands for, and a few tensors.

    The parts are given by name, and may be anything that `as_tensor` takes. They are
    shared, unless they are strided or misaligned. `block_shape` is for the formats
    that leave it open. `dequantize` gives the values, and `b[i:j]` shares some rows.
    """

    __module__ = "ndbridge"
    __slots__ = ("_fields",)
    _fields: _Fields

    def __new__(
        cls,
        format: str,
        shape: _Shape,
        *,
        block_shape: _Shape | None = None,
        **parts: object,
    ) -> "BlockTensor":
        fields = (format, _lengths(shape), _lengths(block_shape), parts)
        return from_fields(_core._check_blocks(fields))

    @property
    def format(self) -> str:
        """One of the names that `block_formats` gives."""
        return self._fields[0]

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the values."""
        return self._fields[1]

    @property
    def block_shape(self) -> tuple[int, ...] | None:
        """The shape of one block, or None if the format or `g_idx` decides it."""
        return self._fields[2]

    @property
    def parts(self) -> Mapping[str, _core.Tensor]:
        """The parts, in the dtypes and shapes that the format lists."""
        return types.MappingProxyType(self._fields[3])

    @property
    def nbytes(self) -> int:
        """The bytes of all parts."""
        return sum(part.nbytes for part in self.parts.values())

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "BlockTensor":
        if not isinstance(rows, slice) or rows.step not in (None, 1):
            raise TypeError(f"a BlockTensor is indexed as b[i:j], not by {rows!r}")
        start, stop, _ = rows.indices(len(self))
        return from_fields(_core._block_rows(self._fields, start, stop))

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError(f"{self!r} is no array; dequantize it, or take its parts")

    def __repr__(self) -> str:
        return f"ndbridge.BlockTensor({self.format!r}, {self.shape})"

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (VERSION, *self._fields)


def from_fields(fields: _Fields) -> BlockTensor:
    blocks = object.__new__(BlockTensor)
    blocks._fields = fields
    return blocks


def fields_of(obj: object) -> _Fields:
    return as_blocks(obj)._fields


def restore(version: int, *fields: Any) -> BlockTensor:
    import pickle  # It is slow to import, and is loaded already when this runs.

    if version != VERSION:
        raise pickle.UnpicklingError(
            f"the block tensor has format version {version!r}, and this ndbridge "
            f"reads up to {VERSION}"
        )
    try:
        return from_fields(_core._check_blocks(fields))
    except (BufferError, IndexError, OverflowError, TypeError, ValueError) as error:
        message = f"the block tensor is inconsistent: {error}"
        raise pickle.UnpicklingError(message) from error


def as_blocks(obj: object, /) -> BlockTensor:
    """A BlockTensor that shares a quantized tensor of gguf or of torchao.

    It also takes gguf's BF16 tensors, of which that package gives only the bytes.
    """
    if isinstance(obj, BlockTensor):
        return obj
    from ndbridge import _block_sources

    format, shape, parts = _block_sources.describe(obj)
    return BlockTensor(format, shape, **parts)


def _tensors_of_layer(tensors: Mapping[str, Any], layer: str) -> dict[str, Any]:
    """Reads only the layer's own values, since a mapping may load them lazily."""
    # `keys` is all that safetensors' `safe_open` has in common with a mapping.
    every = list(tensors.keys())
    read = getattr(tensors, "get_tensor", None) or tensors.__getitem__
    stem = layer.removesuffix(".").removesuffix(".weight")
    # The tensors of gpt-oss have names such as "experts.down_proj_blocks".
    for prefix in (stem + ".", stem + "_"):
        if names := [name for name in every if name.startswith(prefix)]:
            return {name.removeprefix(prefix): read(name) for name in names}
    hint = f"; the names are like {every[-1]!r}" if every else ""
    raise KeyError(f"no tensor belongs to the layer {layer!r}{hint}")


def _for_json(value: Any) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "to_dict"):
        return value.to_dict()
    return str(getattr(value, "value", value))  # An enum, a dtype or a NumPy scalar.


def layer_blocks(
    tensors: Mapping[str, Any],
    settings: Mapping[str, Any] | str,
    /,
    layer: str | None = None,
) -> BlockTensor:
    """The weight of a checkpoint's layer, in the shape (out_features, in_features).

    `settings` is config.json, its `quantization_config`, or the attributes of a
    MatMulNBits node, as a dict or as JSON. `tensors` are the layer's, by names such
    as "qweight". With `layer`, they are those of all the checkpoint's whose names
    start with it, and `tensors` may also be safetensors' `safe_open`. An unknown
    setting or tensor, or a layer that is not quantized, raises a ValueError.
    """
    import json  # It is slow to import.

    if not hasattr(tensors, "keys"):
        kind = type(tensors).__name__
        raise TypeError(f"tensors must be a dict of tensors by name, not a {kind}")
    if not isinstance(layer, str | None):
        raise TypeError(f"layer must be a name, not a {type(layer).__name__}")
    if isinstance(settings, os.PathLike) or (
        isinstance(settings, str) and "{" not in settings
    ):
        raise ValueError(
            f"settings must be a config's dict or its JSON, not {settings!r:.200}; "
            "ndbridge opens no files"
        )
    own = dict(tensors) if layer is None else _tensors_of_layer(tensors, layer)
    if not isinstance(settings, str):
        settings = json.dumps(settings, default=_for_json)
    return from_fields(_core._layer_blocks(own, settings))


def quantize_blocks(
    x: object,
    format: str,
    *,
    dtype: object = None,
    block_shape: _Shape | None = None,
    **parts: object,
) -> BlockTensor:
    """Encodes floats in a block format, and computes their scales.

    "linear" needs a `block_shape`, takes the `dtype` of its values, which is otherwise
    int8, and may be given `scales` and `zero_points`. "nf4" takes a `block_shape`, and
    "nvfp4" may be given its `global_scale`.
    """
    block_shape = _lengths(block_shape)
    return from_fields(_core._quantize_blocks(x, format, dtype, block_shape, parts))
