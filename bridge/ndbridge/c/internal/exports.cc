// The entries that give tensors to Python.

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include "ndbridge/c/internal/entries.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/c/internal/structs.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/internal/validate.h"
#include "ndbridge/cuda/event.h"
#include "ndbridge/device/internal/guard.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/exchange.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/unchanged.h"
#include "ndbridge/python/internal/numpy/new_array.h"
#include "ndbridge/python/internal/release/new_releaser.h"
#include "ndbridge/python/internal/release/owners.h"
#include "ndbridge/python/internal/release/releaser.h"
#include "ndbridge/python/to_numpy.h"

namespace ndbridge::inline v1::internal::c {
namespace {

struct Exported {
  Tensor tensor;
  Copy copy;
  ndb_export_options options;
};

absl::StatusOr<Exported> ReadExported(const ndb_tensor* handle,
                                      const ndb_export_options* given,
                                      uint32_t known_flags) {
  NDBRIDGE_RETURN_IF_ERROR(NotNull(handle, "tensor"));
  NDBRIDGE_ASSIGN_OR_RETURN(const ndb_export_options options,
                            ReadStruct(given, "options"));
  NDBRIDGE_RETURN_IF_ERROR(
      CheckFlags(options.flags, known_flags | NDB_EXPORT_READ_ONLY, "options"));
  NDBRIDGE_ASSIGN_OR_RETURN(const Copy copy, ReadCopy(options.copy));
  Tensor tensor = TensorOf(handle);
  if ((options.flags & NDB_EXPORT_READ_ONLY) != 0) {
    NDBRIDGE_ASSIGN_OR_RETURN(tensor, ReadOnly(tensor));
  }
  return Exported{std::move(tensor), copy, options};
}

PyObject* ExportToNumpy(const ndb_tensor* tensor,
                        const ndb_export_options* options) {
  return Enter([&]() -> absl::StatusOr<PyRef> {
    if (tensor != nullptr && options == nullptr)
      return ToNumpy(TensorOf(tensor));
    NDBRIDGE_ASSIGN_OR_RETURN(
        Exported exported,
        ReadExported(
            tensor, options,
            NDB_EXPORT_TAGGED | NDB_EXPORT_KEEP_ALL | NDB_EXPORT_TEXT));
    const uint32_t flags = exported.options.flags;
    if ((flags & NDB_EXPORT_KEEP_ALL) != 0 &&
        !FitsInArray(exported.tensor.view())) {
      Tensor& kept = exported.tensor;
      if (exported.copy == Copy::kAlways) {
        const Stream stream =
            OrderOf(kept) != nullptr ? StreamOf(kept) : Stream();
        NDBRIDGE_ASSIGN_OR_RETURN(
            kept, ConformSource(kept, {.copy = Copy::kAlways, .stream = stream},
                                {}, WithoutGil));
      }
      return ToPython(std::move(kept));
    }
    return ToNumpy(std::move(exported.tensor),
                   {exported.copy, (flags & NDB_EXPORT_TAGGED) != 0,
                    (flags & NDB_EXPORT_TEXT) != 0});
  });
}

PyObject* ExportToCapsule(const ndb_tensor* tensor,
                          const ndb_export_options* options) {
  return Enter([&]() -> absl::StatusOr<PyRef> {
    NDBRIDGE_ASSIGN_OR_RETURN(const Exported exported,
                              ReadExported(tensor, options, NDB_EXPORT_LEGACY));
    return ToCapsule(exported.tensor,
                     {(exported.options.flags & NDB_EXPORT_LEGACY) != 0,
                      exported.copy, ReadStream(exported.options.stream)});
  });
}

PyObject* ExportToPackage(const ndb_tensor* tensor) {
  return Enter([&]() -> absl::StatusOr<PyRef> {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(tensor, "tensor"));
    return ToPython(TensorOf(tensor));
  });
}

PyObject* ExportLike(PyObject* like, const ndb_tensor* tensor) {
  return Enter([&]() -> absl::StatusOr<PyRef> {
    NDBRIDGE_RETURN_IF_ERROR(NotNull(tensor, "tensor"));
    return ToPythonLike(like, TensorOf(tensor));
  });
}

int32_t MayStandFor(const ndb_tensor* handle, PyObject* object) {
  if (handle == nullptr || object == nullptr) return 0;
  const absl::StatusOr<bool> same =
      CatchNoMemory([&]() -> absl::StatusOr<bool> {
        NDBRIDGE_RETURN_IF_ERROR(EnsureInitialized());
        // The class of a function's result must not depend on the path that it
        // took.
        if (FitsInArray(RepOf(handle)->view) != (PyArray_Check(object) != 0))
          return false;
        return IsUnchanged(BorrowedTensor(RepOf(handle)).get(), object);
      });
  if (same.ok()) return *same ? 1 : 0;
  Raise(same.status());
  return -1;
}

// What a releaser of the table holds. The room for an owner follows it.
struct ReleaseHeader {
  void (*release)(void*);
  void* context;
};

// An owner is a handle, or a small matrix.
constexpr size_t kMaxOwnerSize = size_t{1} << 30;

void CallRelease(Releaser* releaser) {
  const ReleaseHeader& header = *releaser->owner<ReleaseHeader>();
  if (header.release != nullptr)
    ParkIfEnded([&] { header.release(header.context); });
}

NDBRIDGE_INLINE void* BeginArray(size_t owner_size) {
  if (const absl::Status status = EnsureInitialized(); !status.ok())
      [[unlikely]] {
    return Raise(status);
  }
  Releaser* releaser =
      owner_size <= kMaxOwnerSize
          ? AllocateReleaser(sizeof(ReleaseHeader) + owner_size, CallRelease)
          : nullptr;
  if (releaser == nullptr) [[unlikely]]
    return PyErr_NoMemory();
  return releaser->owner<ReleaseHeader>() + 1;
}

NDBRIDGE_NOINLINE PyObject* CheckAndFinish(Releaser* releaser,
                                           const ndb_view* view,
                                           uint32_t flags) {
  return Enter([&]() -> absl::StatusOr<PyRef> {
    const PyRef owner = PyRef::Steal(&releaser->header);
    NDBRIDGE_RETURN_IF_ERROR(CheckFlags(flags, NDB_EXPORT_KEEP_ALL, "flags"));
    NDBRIDGE_ASSIGN_OR_RETURN(const TensorSpec spec, ReadView(view, "view"));
    if (flags == 0) {
      Py_INCREF(owner.get());
      return FinishArray(releaser, spec, {});
    }
    NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor, WrapObject(owner.get(), spec));
    return ToArrayOrTensor(std::move(tensor));
  });
}

NDBRIDGE_INLINE PyObject* FinishWith(void* room, ReleaseHeader header,
                                     const ndb_view* view, uint32_t flags) {
  auto* releaser =
      reinterpret_cast<Releaser*>(new (static_cast<ReleaseHeader*>(room) - 1)
                                      ReleaseHeader(header)) -
      1;
  if (HasKnownSize(view) && FlagsOf(*view) == 0 &&
      (flags & ~uint32_t{NDB_EXPORT_KEEP_ALL}) == 0 &&
      static_cast<uint32_t>(view->dtype) - 1 < kDTypeCount &&
      static_cast<uint32_t>(view->rank) <= kMaxRank && view->shape != nullptr &&
      static_cast<uint32_t>(view->device.type) <= NDB_CPU &&
      (view->device.index | view->packed) == 0) [[likely]] {
    const absl::Span<const int64_t> shape(view->shape, view->rank);
    PyObject* descriptor = KnownDescriptor(static_cast<DType>(view->dtype - 1));
    if (descriptor != nullptr &&
        (view->byte_strides == nullptr
             ? IsSurelyValid(view->data, shape, {})
             : IsSurelyValid(view->data, shape,
                             {view->byte_strides, shape.size()}))) [[likely]] {
      return NewArray(releaser, descriptor, view->data, shape,
                      view->byte_strides, view->writable != 0);
    }
  }
  return CheckAndFinish(releaser, view, flags);
}

PyObject* FinishInRoom(void* room, void (*release)(void*), const ndb_view* view,
                       uint32_t flags) {
  if (room == nullptr) [[unlikely]]
    return Raise(NotNull(room, "room"));
  return FinishWith(room, {release, room}, view, flags);
}

PyObject* ArrayOverMemory(const ndb_view* view, void (*release)(void*),
                          void* context) {
  void* room = BeginArray(0);
  if (room != nullptr) [[likely]]
    return FinishWith(room, {release, context}, view, 0);
  const PendingErrorSaved saved;
  if (release != nullptr) ParkIfEnded([&] { release(context); });
  return nullptr;
}

}  // namespace

void AddExportEntries(ndb_api& api) {
  api.to_numpy = ExportToNumpy;
  api.to_python = ExportToPackage;
  api.to_python_like = ExportLike;
  api.to_capsule = ExportToCapsule;
  api.array_from_memory = ArrayOverMemory;
  api.begin_array = BeginArray;
  api.finish_array = FinishInRoom;
  api.is_unchanged = MayStandFor;
}

}  // namespace ndbridge::inline v1::internal::c
