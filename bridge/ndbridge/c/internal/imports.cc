// The entries that take Python objects. Each tries a plain ndarray first, and
// leaves everything else, errors included, to the full import.

#include <Python.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "ndbridge/c/internal/entries.h"
#include "ndbridge/c/internal/handles.h"
#include "ndbridge/c/internal/structs.h"
#include "ndbridge/convert/internal/plan.h"
#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/device/internal/order.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/errors.h"
#include "ndbridge/python/from_python.h"
#include "ndbridge/python/internal/frameworks/tentative_import.h"
#include "ndbridge/python/internal/numpy/array_view.h"
#include "ndbridge/python/internal/numpy/described.h"
#include "ndbridge/python/release.h"

namespace ndbridge::inline v1::internal::c {
namespace {

enum class Verdict : uint8_t { kMeets, kFails, kUnknown };

// NeedsOf, for the table. False if `require` may be malformed, or asks for more
// than `needs` can say. The caller sees to a dtype with the number `ignored`.
NDBRIDGE_INLINE bool ReadNeeds(const ndb_require& require, ArrayNeeds& needs,
                               int32_t ignored = NDB_ANY_DTYPE) {
  const auto above = [](int32_t value, uint32_t limit) {
    return static_cast<uint32_t>(value) > limit;
  };
  static_assert(NDB_COPY_NEVER == 1 && NDB_CPU == 1);
  if (require.struct_size != sizeof require ||
      above(require.copy | require.device.type, 1) ||
      above(require.order, NDB_F_ORDER) ||
      (require.dtype != ignored && above(require.dtype, kDTypeCount)) ||
      ((require.flags & ~uint32_t{NDB_REQUIRE_PADDED | NDB_REQUIRE_ANY_PITCH}) |
       require.device.index) != 0) [[unlikely]] {
    return false;
  }
  if (require.dtype != NDB_ANY_DTYPE && require.dtype != ignored)
    needs.dtypes = NDB_DTYPE_BIT(require.dtype - 1);
  needs.order = static_cast<Order>(require.order);
  needs.writable = require.writable != 0;
  needs.shape = require.shape;
  if (require.rank > 0) {
    needs.min_rank = needs.max_rank = require.rank;
  } else if (require.rank < NDB_SCALAR || require.shape != nullptr) {
    return false;
  } else if (require.rank == NDB_SCALAR) {
    needs.max_rank = 0;
  }
  if ((static_cast<uint32_t>(require.min_rank | require.max_rank) |
       require.alignment | require.dtypes) == 0) [[likely]] {
    return true;
  }
  if (require.dtypes != 0) needs.dtypes &= require.dtypes >> 1;
  needs.alignment = require.alignment;
  needs.min_rank = std::max(needs.min_rank, require.min_rank);
  if (require.max_rank != 0)
    needs.max_rank = std::min(needs.max_rank, require.max_rank);
  constexpr uint64_t kKnown = NDB_DTYPE_BIT(kDTypeCount + 1) - 2;
  return (require.dtypes & ~kKnown) == 0 && require.min_rank >= 0 &&
         !above(require.max_rank, NDB_MAX_RANK) &&
         IsValidAlignment(require.alignment);
}

// The dtype of a plain array of records or times that meets `require`, or else
// kBool.
NDBRIDGE_NOINLINE NDBRIDGE_FLATTEN DType
JudgeDescribed(PyObject* object, const ndb_require* require) {
  const DType dtype = PlainDescribedDType(object);
  if (dtype == DType::kBool || require == nullptr) return dtype;
  ArrayNeeds needs;
  const bool meets =
      ReadNeeds(*require, needs, NumberOf(dtype)) && require->dtypes == 0 &&
      (require->dtype == NDB_ANY_DTYPE ||
       (require->dtype == NumberOf(dtype) && !HoldsBool(dtype))) &&
      LayoutMeets(object, dtype, needs);
  return meets ? dtype : DType::kBool;
}

// Whether `object` is a plain array that meets `require`, which may be null or
// malformed. Sets `dtype` unless that is unknown.
NDBRIDGE_INLINE Verdict JudgeArray(PyObject* object, const ndb_require* require,
                                   DType& dtype) {
  if (!IsPlainArray(object, dtype)) [[unlikely]] {
    dtype = JudgeDescribed(object, require);
    return dtype != DType::kBool ? Verdict::kMeets : Verdict::kUnknown;
  }
  if (require == nullptr) return Verdict::kMeets;
  ArrayNeeds needs;
  if (!ReadNeeds(*require, needs)) [[unlikely]]
    return Verdict::kUnknown;
  if (PlainArrayMeets(object, dtype, needs)) [[likely]]
    return Verdict::kMeets;
  // A pitch may yet do, and a rank outside a range has an error of its own.
  return (require->flags & NDB_REQUIRE_ANY_PITCH) != 0 ||
                 (require->min_rank | require->max_rank) != 0
             ? Verdict::kUnknown
             : Verdict::kFails;
}

// If the verdict is kMeets, fills in `result` and `view`.
NDBRIDGE_INLINE Verdict TryArray(PyObject* object, const ndb_require* require,
                                 ndb_tensor** result, ndb_view* view) {
  if (shared_state.load(std::memory_order_acquire) == nullptr ||
      !IsExactArray(object) || result == nullptr ||
      (view != nullptr && !HasKnownSize(view))) [[unlikely]] {
    return Verdict::kUnknown;
  }
  RunShareOfReleases(Releases());
  DType dtype{};
  const Verdict verdict = JudgeArray(object, require, dtype);
  if (verdict != Verdict::kMeets) return verdict;
  Tensor tensor = WrapArray(object, ViewOfArray(object, dtype));
  TensorRep* rep = TensorAccess::Take(tensor);
  if (rep == nullptr) [[unlikely]]
    return Verdict::kUnknown;
  if (view != nullptr) FillView(*view, rep->view);
  *result = reinterpret_cast<ndb_tensor*>(rep);
  return Verdict::kMeets;
}

absl::Status CheckOutputs(PyObject* object, ndb_tensor** result,
                          const ndb_view* view) {
  // An object that is null because the call before failed keeps its exception.
  if (object == nullptr && PyErr_Occurred() != nullptr)
    return StatusFromPythonError();
  NDBRIDGE_RETURN_IF_ERROR(NotNull(object, "object"));
  NDBRIDGE_RETURN_IF_ERROR(NotNull(result, "result"));
  return view == nullptr ? absl::OkStatus() : CheckOutput(view, "view");
}

NDBRIDGE_NOINLINE ndb_error* ImportFully(PyObject* object,
                                         const ndb_require* given,
                                         ndb_tensor** result, ndb_view* view,
                                         bool borrows = false) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(CheckOutputs(object, result, view));
    absl::StatusOr<Tensor> tensor;
    if (given == nullptr) {
      tensor = ImportTensor(object, &OrderedDefault());
    } else {
      const absl::StatusOr<FullRequire> full = ReadRequire(given);
      if (!full.ok()) return full.status();
      tensor = full->same_device
                   ? ImportOnto(full->require.device.value_or(Device{}), object,
                                full->require)
                   : ImportTensor(object, &full->require);
    }
    if (!tensor.ok()) return tensor.status();
    if (borrows && tensor->view().scaled) {
      NDBRIDGE_ASSIGN_OR_RETURN(const FullRequire full, ReadRequire(given));
      NDBRIDGE_RETURN_IF_ERROR(CheckBorrowable(tensor->view(), full.require));
    }
    WriteView(view, tensor->view());
    *result = HandleOf(*std::move(tensor));
    return absl::OkStatus();
  });
}

// Without a requirement, it needs far fewer registers.
template <bool kRequires>
NDBRIDGE_NOINLINE NDBRIDGE_FLATTEN ndb_error* ImportQuickly(
    PyObject* object, const ndb_require* given, ndb_tensor** result,
    ndb_view* view) {
  const ndb_require* require = kRequires ? given : nullptr;
  if (TryArray(object, require, result, view) == Verdict::kMeets) [[likely]]
    return nullptr;
  return ImportFully(object, require, result, view);
}

ndb_error* ImportObject(PyObject* object, const ndb_require* require,
                        ndb_tensor** result, ndb_view* view) {
  return require == nullptr
             ? ImportQuickly<false>(object, require, result, view)
             : ImportQuickly<true>(object, require, result, view);
}

NDBRIDGE_NOINLINE ndb_error* BorrowFully(PyObject* object,
                                         const ndb_require* require,
                                         ndb_tensor** holder, ndb_view* view,
                                         const int64_t* dims) {
  if (holder != nullptr && view != nullptr && dims != nullptr) {
    ndb_error* error =
        ImportFully(object, require, holder, view, /*borrows=*/true);
    if (error == nullptr && view->device.type != NDB_CPU)
      NoteBorrowed(BorrowedTensor(RepOf(*holder)).get());
    return error;
  }
  return NewError(ValueError("`",
                             holder == nullptr ? "holder"
                             : view == nullptr ? "view"
                                               : "dims",
                             "` is NULL"));
}

// Whether `object` is an exact array, and the outputs have room for it.
NDBRIDGE_INLINE bool CanBorrowArray(PyObject* object, ndb_tensor** holder,
                                    const ndb_view* view, const int64_t* dims) {
  if (!IsExactArray(object) || holder == nullptr || !HasKnownSize(view))
      [[unlikely]] {
    return false;
  }
  return dims != nullptr &&
         PyArray_NDIM(AsArray(object)) <= NDB_BORROW_DIMS / 2;
}

NDBRIDGE_INLINE ndb_error* BorrowArray(PyObject* object, DType dtype,
                                       ndb_tensor** holder, ndb_view* view,
                                       int64_t* dims) {
  *holder = nullptr;
  const TensorView own = ViewOfArray(object, dtype);
  FillView(*view, own);
  // Another thread may reshape the array once the caller releases the GIL.
  view->shape = dims;
  view->byte_strides = dims + own.rank();
  CopyDims(own, dims);
  return nullptr;
}

NDBRIDGE_NOINLINE NDBRIDGE_FLATTEN ndb_error* JudgeAndBorrow(
    PyObject* object, const ndb_require* require, ndb_tensor** holder,
    ndb_view* view, int64_t* dims) {
  if (DType dtype{}; CanBorrowArray(object, holder, view, dims) &&
                     JudgeArray(object, require, dtype) == Verdict::kMeets)
      [[likely]] {
    return BorrowArray(object, dtype, holder, view, dims);
  }
  return BorrowFully(object, require, holder, view, dims);
}

// A dense array without a requirement needs no call, and so no saved registers.
NDBRIDGE_FLATTEN ndb_error* BorrowForACall(PyObject* object,
                                           const ndb_require* require,
                                           ndb_tensor** holder, ndb_view* view,
                                           int64_t* dims) {
  if (DType dtype{}; require == nullptr &&
                     CanBorrowArray(object, holder, view, dims) &&
                     HasPlainElements(object, dtype) &&
                     IsSurelyValidArray(object)) [[likely]] {
    return BorrowArray(object, dtype, holder, view, dims);
  }
  return JudgeAndBorrow(object, require, holder, view, dims);
}

NDBRIDGE_NOINLINE ndb_error* LoadFully(PyObject* object,
                                       const ndb_require* given, uint32_t flags,
                                       ndb_tensor** result, ndb_view* view,
                                       ndb_argument** argument) {
  return Entry([&]() -> absl::Status {
    NDBRIDGE_RETURN_IF_ERROR(CheckOutputs(object, result, view));
    NDBRIDGE_RETURN_IF_ERROR(NotNull(argument, "argument"));
    NDBRIDGE_RETURN_IF_ERROR(CheckFlags(
        flags, NDB_ARGUMENT_CONVERT | NDB_ARGUMENT_WRITTEN, "flags"));
    absl::StatusOr<FullRequire> full = ReadRequire(given);
    if (!full.ok()) return full.status();
    Require& require = full->require;
    const std::optional<Device> same_device =
        full->same_device ? std::exchange(require.device, {}) : std::nullopt;
    TentativeImport import;
    NDBRIDGE_ASSIGN_OR_RETURN(
        Tensor tensor,
        import.Run(object, given != nullptr ? require : OrderedDefault(),
                   (flags & NDB_ARGUMENT_CONVERT) != 0));
    if (same_device.has_value() && tensor.view().device != *same_device) {
      return ValueError("got a tensor on ", DeviceName(tensor.view().device),
                        " where one on ", DeviceName(*same_device),
                        " is required");
    }
    if (tensor.copy_reason() == CopyReason::kNone &&
        (require.writable || (flags & NDB_ARGUMENT_WRITTEN) != 0)) {
      import.WatchWrites(object, require.writable);
    }
    *argument = reinterpret_cast<ndb_argument*>(
        import.has_work() ? new TentativeImport(std::move(import)) : nullptr);
    WriteView(view, tensor.view());
    *result = HandleOf(std::move(tensor));
    return absl::OkStatus();
  });
}

NDBRIDGE_FLATTEN ndb_error* LoadArgument(PyObject* object,
                                         const ndb_require* require,
                                         uint32_t flags, ndb_tensor** result,
                                         ndb_view* view,
                                         ndb_argument** argument) {
  if (argument != nullptr &&
      flags <= (NDB_ARGUMENT_CONVERT | NDB_ARGUMENT_WRITTEN)) [[likely]] {
    const Verdict verdict = TryArray(object, require, result, view);
    if (verdict == Verdict::kMeets) [[likely]] {
      *argument = nullptr;
      return nullptr;
    }
    if (verdict == Verdict::kFails && (flags & NDB_ARGUMENT_CONVERT) == 0)
      return NewError(NeedsConversion());
  }
  return LoadFully(object, require, flags, result, view, argument);
}

void EndArgument(ndb_argument* argument, uint32_t flags) {
  const std::unique_ptr<TentativeImport> import(
      reinterpret_cast<TentativeImport*>(argument));
  if (import == nullptr) return;
  if ((flags & NDB_ARGUMENT_USED) != 0) import->MarkUsed();
  if ((flags & NDB_ARGUMENT_WRITTEN) != 0) import->MarkWritten();
}

}  // namespace

void AddImportEntries(ndb_api& api) {
  api.initialize = [] { return NewError(Initialize()); };
  api.from_python = ImportObject;
  api.borrow = BorrowForACall;
  api.load_argument = LoadArgument;
  api.end_argument = EndArgument;
  api.drain = DrainDecrefCache;
  api.delayed_decref = DelayedDecref;
}

}  // namespace ndbridge::inline v1::internal::c
