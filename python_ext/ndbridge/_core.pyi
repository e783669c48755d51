from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import (
    Any,
    ClassVar,
    Final,
    Literal,
    Protocol,
    Self,
    SupportsIndex,
    TypeAlias,
    final,
    overload,
)

import numpy as np
import numpy.typing as npt
from _typeshed import structseq

class _TorchDType(Protocol):
    @property
    def is_floating_point(self) -> bool: ...

_DTypeLike: TypeAlias = DType | npt.DTypeLike | _TorchDType
_Order: TypeAlias = Literal["C", "F"] | None
_CopyReason: TypeAlias = Literal[
    "requested",
    "dtype",
    "order",
    "alignment",
    "byteorder",
    "packing",
    "readonly",
    "device",
    "strings",
    "sequence",
    "shared",
]
_Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]
_Index: TypeAlias = SupportsIndex | slice | EllipsisType | None
_Scale: TypeAlias = float | tuple[float, ...]
_ZeroPoint: TypeAlias = int | tuple[int, ...]

class _CudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...

class _TorchStream(Protocol):
    @property
    def native_handle(self) -> int: ...

class _TorchDevice(Protocol):
    @property
    def type(self) -> str: ...

class _CudaDevice(Protocol):
    @property
    def device_id(self) -> int: ...

_Stream: TypeAlias = SupportsIndex | _CudaStream | _TorchStream | Literal["current"]
_Device: TypeAlias = str | _TorchDevice | _CudaDevice

__version__: str

class CopyRequiredError(BufferError, ValueError):
    reason: _CopyReason

@final
class DType:
    @property
    def name(self) -> str: ...
    @property
    def bits(self) -> int: ...
    @property
    def numpy(self) -> np.dtype[Any]: ...
    def __eq__(self, other: object, /) -> bool: ...
    def __hash__(self) -> int: ...
    def _row(self) -> dict[str, str | int | None]: ...

@final
class Quantization(structseq[Any], tuple[_Scale, _ZeroPoint, int | None]):
    __match_args__: Final = ("scale", "zero_point", "axis")
    def __new__(
        cls,
        scale: npt.ArrayLike,
        zero_point: npt.ArrayLike = 0,
        axis: int | None = None,
    ) -> Quantization: ...
    @property
    def scale(self) -> _Scale: ...
    @property
    def zero_point(self) -> _ZeroPoint: ...
    @property
    def axis(self) -> int | None: ...
    @property
    def dtype(self) -> DType | None: ...

@final
class Stats(structseq[int], tuple[int, int, int, int]):
    __match_args__: Final = ("live", "pending", "copies", "bytes_copied")
    @property
    def live(self) -> int: ...
    @property
    def pending(self) -> int: ...
    @property
    def copies(self) -> int: ...
    @property
    def bytes_copied(self) -> int: ...

@final
class Tensor:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def ndim(self) -> int: ...
    @property
    def dtype(self) -> DType: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def data_ptr(self) -> int: ...
    @property
    def readonly(self) -> bool: ...
    @property
    def packed(self) -> bool: ...
    @property
    def shared(self) -> bool: ...
    @property
    def quantization(self) -> Quantization | None: ...
    @property
    def device(self) -> str: ...
    @property
    def copy_reason(self) -> _CopyReason | None: ...
    def numpy(
        self, *, copy: bool | None = None, tagged: bool = False, text: bool = False
    ) -> npt.NDArray[Any]: ...
    def __getitem__(self, key: str | _Index | tuple[_Index, ...], /) -> Tensor: ...
    def __len__(self) -> int: ...
    def __contains__(self, value: object, /) -> bool: ...
    def __array_function__(
        self, func: Any, types: Any, args: Any, kwargs: Any
    ) -> Any: ...
    def __iter__(self) -> Iterator[Tensor]: ...
    @overload
    def reshape(self, shape: _Shape) -> Tensor: ...
    @overload
    def reshape(self, first: SupportsIndex, /, *rest: SupportsIndex) -> Tensor: ...
    @overload
    def transpose(self, axes: _Shape | None = None) -> Tensor: ...
    @overload
    def transpose(self, first: SupportsIndex, /, *rest: SupportsIndex) -> Tensor: ...
    def broadcast_to(self, shape: _Shape) -> Tensor: ...
    def view(self, dtype: _DTypeLike, *, packed: bool | None = None) -> Tensor: ...
    def piece(
        self,
        offset: SupportsIndex,
        dtype: _DTypeLike,
        shape: _Shape,
        *,
        packed: bool = False,
    ) -> Tensor: ...
    def stored(self) -> Tensor: ...
    def wait(self) -> None: ...
    def __await__(self) -> Generator[Any, None, Tensor]: ...
    def __bool__(self) -> bool: ...
    def __int__(self) -> int: ...
    def __float__(self) -> float: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]: ...
    def __array__(
        self, dtype: npt.DTypeLike | None = None, copy: bool | None = None
    ) -> npt.NDArray[Any]: ...
    __dlpack_c_exchange_api__: ClassVar[object]
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __reduce_ex__(self, protocol: SupportsIndex, /) -> tuple[Any, ...]: ...

def _to_bytes(tensor: Tensor, /) -> tuple[str, Tensor]: ...
def _from_bytes(
    data: memoryview,
    dtype: str,
    shape: tuple[int, ...],
    order: str,
    packed: bool,
    readonly: bool,
    quantization: tuple[_Scale, _ZeroPoint, int | None] | None,
    /,
) -> Tensor: ...
def as_tensor(
    obj: object,
    /,
    *,
    dtype: _DTypeLike | None = None,
    order: _Order = None,
    alignment: int = 0,
    writable: bool = False,
    packed: bool | None = None,
    device: _Device | None = None,
    copy: bool | None = None,
    stream: _Stream | None = None,
    quantization: Quantization | None = None,
    shared: bool = False,
    non_blocking: bool = False,
) -> Tensor: ...
def to_framework(obj: object, /, like: object) -> Any: ...
def to_numpy(
    obj: object,
    /,
    *,
    dtype: _DTypeLike | None = None,
    order: _Order = None,
    copy: bool | None = None,
    text: bool = False,
) -> npt.NDArray[Any]: ...
@overload
def empty(
    shape: _Shape,
    dtype: _DTypeLike,
    *,
    alignment: int = 64,
    pinned: bool = False,
    shared: bool = False,
    device: Literal["cpu", "cuda_host"] | None = None,
    stream: _Stream | None = "current",
) -> npt.NDArray[Any]: ...
@overload
def empty(
    shape: _Shape,
    dtype: _DTypeLike,
    *,
    alignment: int = 64,
    pinned: bool = False,
    shared: bool = False,
    device: _Device,
    stream: _Stream | None = "current",
) -> Any: ...
def pin(obj: object, /) -> Tensor: ...
def dtype(name_or_numpy_dtype: _DTypeLike) -> DType: ...
def dtypes() -> tuple[DType, ...]: ...
def drain() -> int: ...
def stats() -> Stats: ...
def copy_into(
    destination: object,
    source: object,
    /,
    *,
    saturate: bool = False,
    round: Literal["nearest", "trunc", "up"] | None = None,
) -> None: ...
def quantize(
    x: object,
    scale: npt.ArrayLike | Quantization,
    zero_point: npt.ArrayLike = 0,
    *,
    dtype: _DTypeLike | None = None,
    axis: int | None = None,
) -> Tensor: ...
def dequantize(
    tensor: object,
    scale: npt.ArrayLike | Quantization | None = None,
    zero_point: npt.ArrayLike | None = None,
    *,
    dtype: _DTypeLike = "float32",
    axis: int | None = None,
    out: object = None,
) -> Tensor: ...
def quantization_from_range(
    min: float,
    max: float,
    *,
    dtype: _DTypeLike = "qint8",
    mode: Literal["MIN_COMBINED", "MIN_FIRST", "SCALED"] = "MIN_COMBINED",
    narrow_range: bool = False,
) -> Quantization: ...
def set_num_threads(n: int) -> None: ...
def _set_allocator(handler: object, pinned: bool = False, /) -> object: ...
def _offer(tensor: Tensor, /) -> bytes: ...
def _claim(offer: bytes, /) -> Tensor: ...
def _shared_span(array: npt.NDArray[Any], /) -> tuple[Tensor, int] | None: ...
def _unclaimed() -> bytes: ...
def _keep_offers(
    unclaimed: bytes, parent: int, on_ready: Callable[[], object], /
) -> None: ...
def _serve(prepare: Callable[[list[str], list[str]], None], /) -> None: ...
def _use_target(index: int, /) -> str | None: ...
def block_formats() -> tuple[str, ...]: ...
def _check_blocks(fields: object, /) -> Any: ...
def _block_rows(fields: object, start: int, stop: int, /) -> Any: ...
def _layer_blocks(tensors: object, settings: str, /) -> Any: ...
def _quantize_blocks(
    x: object, format: str, dtype: object, block_shape: object, parts: object, /
) -> Any: ...

class _OperatorBase:
    def __new__(cls, id: int, /, *args: Any) -> Self: ...
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    # A call's input arrays, its scalars, and None or an item for each output.
    def _bind(
        self, /, *args: Any, **kwargs: Any
    ) -> tuple[tuple[Any, ...], dict[str, Any], tuple[Any, ...] | None]: ...
    # Runs such a call at once, as a kernel would, unseen by any framework.
    def _run(
        self, inputs: tuple[Any, ...], scalars: Mapping[str, Any], out: Any = None, /
    ) -> Any: ...
    def _plan(
        self, framework: str, inputs: tuple[Any, ...], scalars: Mapping[str, Any], /
    ) -> tuple[tuple[Any, ...], tuple[Any, ...]]: ...
    def _describe(self) -> dict[str, Any]: ...

def _xla_handler() -> object: ...
def _register_tensorflow_op(native_class: type, /) -> bool: ...
def _is_plain_in_torch(inputs: tuple[Any, ...], /) -> bool: ...
def _kernel_types(op: _OperatorBase, /) -> str: ...
def _add_torch_kernel(op: _OperatorBase, name: str, /) -> bool: ...

# Each array is an address, a dtype and a shape, and is in C order.
def _run_on_cuda(
    op: _OperatorBase,
    arrays: tuple[tuple[int, DType, tuple[int, ...]], ...],
    scalars: Mapping[str, Any],
    device: int,
    stream: int,
    /,
) -> None: ...
def _check_constant(value: object, dtype: DType, framework: str, /) -> None: ...
def _adopt_operator_class(
    cls: type[_OperatorBase],
    routes: dict[type, int],
    route_of: Callable[[type], int],
    handlers: list[Callable[..., Any] | None],
    /,
) -> None: ...
