// Memory that torch has borrowed through `from_dlpack` or `from_numpy`, or has
// lent to an ndarray. An import holds the real owner of such memory. It then
// outlives a move of the storage, and a loop of round trips builds no chain of
// owners.
//
// The context of a storage that borrows its memory is the memory's address and
// a std::function, which has captured the ndarray or the DLPack tensor. Samples
// show where that pointer lies, and which code the function has for each way of
// borrowing. A storage that matches no sample is simply held.

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/device/internal/current.h"
#include "ndbridge/device/internal/guard.h"
#include "ndbridge/device/internal/table.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/exchange.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/dlpack/capsules.h"
#include "ndbridge/python/internal/dlpack/exchange_table.h"
#include "ndbridge/python/internal/frameworks/exchange_types.h"
#include "ndbridge/python/internal/frameworks/torch/memory.h"
#include "ndbridge/python/internal/numpy/array_view.h"
#include "ndbridge/python/internal/release/releaser.h"

namespace ndbridge::inline v1::internal {
namespace {

enum class Borrowing : uint8_t { kArray, kLegacyCapsule, kCapsule, kTable };

// How the context of one way of borrowing is known. Positions are in words.
struct BorrowingMark {
  Borrowing way;
  void (*deleter)(void*);
  size_t lender_position;
  size_t code_position;
  void* code;

  friend bool operator==(const BorrowingMark&, const BorrowingMark&) = default;
};

struct BorrowingMarks {
  std::vector<BorrowingMark> ways;
  // Those of NumPy's DLPack tensors, whose context is the array, or null.
  void (*numpy_legacy_deleter)(DLManagedTensor*) = nullptr;
  void (*numpy_deleter)(DLManagedTensorVersioned*) = nullptr;
};

// No standard library has a shorter context.
constexpr size_t kContextWords = 5;

constinit std::atomic<const BorrowingMarks*> borrowing_marks = nullptr;

void* ContextWord(const StorageHolds::Taken& taken, size_t position) {
  return static_cast<void* const*>(taken.context)[position];
}

// Holds the memory of a torch tensor, and sets `taken` and `bytes`. The result
// has `view`, and is null if there is no hold.
absl::StatusOr<Tensor> HoldMemoryOf(PyObject* object, const TensorView& view,
                                    StorageHolds::Taken& taken, size_t& bytes) {
  static constinit Name name("untyped_storage");
  if (name.get() == nullptr) return StatusFromPythonError();
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef storage,
      Checked(PyObject_CallMethodNoArgs(object, name.get())));
  Tensor tensor;
  const StorageHolds::Outcome outcome =
      WrapStorage(storage.get(), view, tensor, taken);
  if (outcome == StorageHolds::kFailed) return StatusFromPythonError();
  const Py_ssize_t size = PyMapping_Size(storage.get());
  if (size < 0) return StatusFromPythonError();
  bytes = size;
  return outcome == StorageHolds::kHeld ? tensor : Tensor();
}

absl::StatusOr<PyRef> SampleArray() {
  return CallImported("numpy", "zeros", Checked(PyLong_FromLong(1)));
}

// A torch tensor that has borrowed its memory, and the pointer that it keeps.
absl::StatusOr<PyRef> LendSample(Borrowing way, const DLPackExchangeAPI& api,
                                 const Tensor& sample, const void*& lender) {
  if (way == Borrowing::kArray) {
    NDBRIDGE_ASSIGN_OR_RETURN(PyRef array, SampleArray());
    lender = array.get();
    return CallImported("torch", "from_numpy", std::move(array));
  }
  if (way == Borrowing::kTable) {
    // It owns nothing, so it does not matter who ends it after a failure.
    static constinit float element = 0;
    static constinit int64_t one = 1;
    static constinit DLManagedTensorVersioned managed = {
        .version = kDLPackVersion,
        .dl_tensor = {&element, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &one, &one}};
    lender = &managed;
    void* result = nullptr;
    if (api.managed_tensor_to_py_object_no_sync(&managed, &result) != 0)
      return StatusFromPythonError();
    return PyRef::Steal(static_cast<PyObject*>(result));
  }
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyRef capsule,
      ToCapsule(sample, {.legacy = way == Borrowing::kLegacyCapsule}));
  lender =
      PyCapsule_GetPointer(capsule.get(), PyCapsule_GetName(capsule.get()));
  return CallImported("torch", "from_dlpack", std::move(capsule));
}

// The mark of a new sample, which `held` then keeps. Empty if it has none.
absl::StatusOr<std::optional<BorrowingMark>> MarkOfSample(
    Borrowing way, const DLPackExchangeAPI& api, LocalTensor& held) {
  NDBRIDGE_ASSIGN_OR_RETURN(const Tensor sample,
                            Tensor::Allocate(DType::kFloat32, {1}));
  const void* lender = nullptr;
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef object,
                            LendSample(way, api, sample, lender));
  StorageHolds::Taken taken = {};
  size_t bytes = 0;
  NDBRIDGE_ASSIGN_OR_RETURN(
      held.tensor, HoldMemoryOf(object.get(), sample.view(), taken, bytes));
  if (!held.tensor || taken.context == taken.data ||
      ContextWord(taken, 0) != taken.data) {
    return std::nullopt;
  }
  for (size_t position = 1; position < kContextWords; ++position) {
    if (ContextWord(taken, position) != lender) continue;
    // GCC's library ends the function with the code that calls it. The others
    // put a table of virtual functions before what it has captured.
    const size_t code = position == 1 ? kContextWords - 1 : position - 1;
    return BorrowingMark{way, taken.deleter, position, code,
                         ContextWord(taken, code)};
  }
  return std::nullopt;
}

template <class Managed>
absl::Status LearnNumpyDeleter(void (*&deleter)(Managed*)) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef array, SampleArray());
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef method,
                            Attribute(array.get(), "__dlpack__"));
  NDBRIDGE_ASSIGN_OR_RETURN(
      const PyRef keywords,
      Checked(kIsLegacy<Managed>
                  ? PyDict_New()
                  : Py_BuildValue("{s(ii)}", "max_version", 1, 0)));
  const absl::StatusOr<PyRef> capsule = Checked(
      PyObject_VectorcallDict(method.get(), nullptr, 0, keywords.get()));
  // An old NumPy has only the legacy kind.
  if (!capsule.ok()) {
    return IsOrdinaryError(capsule.status()) ? absl::OkStatus()
                                             : capsule.status();
  }
  if (PyCapsule_IsValid(capsule->get(), kCapsuleName<Managed>) != 0) {
    const auto* managed = static_cast<const Managed*>(
        PyCapsule_GetPointer(capsule->get(), kCapsuleName<Managed>));
    if (managed->manager_ctx == array.get()) deleter = managed->deleter;
  }
  return absl::OkStatus();
}

// The ndarray that `lender` holds, borrowed, if NumPy made it. Otherwise null.
template <class Managed>
void* ArrayExportedBy(void (*deleter)(Managed*), const void* lender) {
  const auto* managed = static_cast<const Managed*>(lender);
  return deleter != nullptr && managed->deleter == deleter
             ? managed->manager_ctx
             : nullptr;
}

NDBRIDGE_COLD absl::Status LearnBorrowingMarks(const DLPackExchangeAPI& api) {
  auto marks = std::make_unique<BorrowingMarks>();
  for (const Borrowing way : {Borrowing::kArray, Borrowing::kCapsule,
                              Borrowing::kTable, Borrowing::kLegacyCapsule}) {
    // Two that live at once must agree, so that a mark is no accident.
    LocalTensor held[2];
    std::optional<BorrowingMark> found[2];
    for (size_t i = 0; i < 2; ++i) {
      const auto mark = MarkOfSample(way, api, held[i]);
      if (!mark.ok() && !IsOrdinaryError(mark.status())) return mark.status();
      found[i] = mark.value_or(std::nullopt);
    }
    if (const std::optional<BorrowingMark>& mark = found[0];
        mark.has_value() && mark == found[1] && mark->code != nullptr) {
      marks->ways.push_back(*mark);
    }
  }
  NDBRIDGE_RETURN_IF_ERROR(LearnNumpyDeleter(marks->numpy_legacy_deleter));
  NDBRIDGE_RETURN_IF_ERROR(LearnNumpyDeleter(marks->numpy_deleter));
  const BorrowingMarks* learned = marks.release();
  // Another thread may have been quicker.
  if (const BorrowingMarks* none = nullptr;
      !borrowing_marks.compare_exchange_strong(none, learned)) {
    delete learned;
  }
  return absl::OkStatus();
}

// The tensor in a DLPack tensor of this binary's, borrowed, or null.
TensorRep* OwnExport(const void* managed, bool legacy) {
  if (legacy) return ExportedRep(static_cast<const DLManagedTensor*>(managed));
  const auto* versioned = static_cast<const DLManagedTensorVersioned*>(managed);
  TensorRep* rep = ExportedRep(versioned);
  return rep != nullptr ? rep : HandedOverRep(versioned);
}

// A tensor over `view` with the owner of `managed`, or null.
absl::StatusOr<Tensor> HoldExport(const DLPackExchangeAPI& api,
                                  const void* managed, bool legacy,
                                  const TensorView& view) {
  TensorRep* rep = OwnExport(managed, legacy);
  if (HasStreams(view.device)) {
    if (rep == nullptr || api.current_work_stream == nullptr) return Tensor();
    // The import gets a guard of its own, which returns the memory on torch's
    // present stream. That must be the one on which its owner expects it.
    NDBRIDGE_ASSIGN_OR_RETURN(const Stream stream,
                              WorkStream(api, view.device));
    const Tensor inner = UnguardedFor({std::max(stream.handle, kLegacyStream)},
                                      BorrowedTensor(rep).get());
    return inner ? Alias(inner, view) : Tensor();
  }
  if (rep != nullptr) return Alias(BorrowedTensor(rep).get(), view);
  for (const Member* member = Shared().members.top(); member != nullptr;
       member = member->next) {
    if (const PyRef keeper =
            PyRef::Steal(member->keeper_of_export(managed, legacy)))
      return WrapObject(keeper.get(), view);
  }
  return Tensor();
}

// The same for an ndarray.
Tensor HoldArrayOwner(PyObject* array, const TensorView& view) {
  // Arrays and torch tensors may be views of each other to any depth.
  constexpr int kMaxDepth = 8;
  static constinit thread_local int depth = 0;
  PyObject* base = MemoryOwner(array);
  if (base == nullptr || (IsExactArray(base) && MemoryOwner(base) == nullptr) ||
      view.device != Device{} || depth == kMaxDepth) {
    return {};
  }
  ++depth;
  Tensor tensor = WrapBorrowedMemory(array, view);
  --depth;
  return tensor;
}

absl::StatusOr<Tensor> HoldViewOfTensor(PyObject* object,
                                        const TensorView& view) {
  NDBRIDGE_ASSIGN_OR_RETURN(const ExchangeTable table,
                            FindExchangeTable(Py_TYPE(object)));
  if (table.torch == nullptr) return Tensor();
  StorageHolds::Taken taken = {};
  size_t bytes = 0;
  LocalTensor held;
  NDBRIDGE_ASSIGN_OR_RETURN(held.tensor,
                            HoldMemoryOf(object, view, taken, bytes));
  if (!held.tensor || !Extent::Of(taken.data, bytes).Contains(ExtentOf(view)))
    return Tensor();
  if (taken.context != taken.data) {
    NDBRIDGE_RETURN_IF_ERROR(HoldLenderInstead(*table.api, taken, held));
  }
  return std::move(held.tensor);
}

}  // namespace

absl::Status HoldLenderInstead(const DLPackExchangeAPI& api,
                               const StorageHolds::Taken& taken,
                               LocalTensor& held) {
  if (borrowing_marks == nullptr) [[unlikely]] {
    NDBRIDGE_RETURN_IF_ERROR(
        CatchNoMemory([&] { return LearnBorrowingMarks(api); }));
  }
  const BorrowingMarks& marks = *borrowing_marks;
  for (const BorrowingMark& mark : marks.ways) {
    if (taken.deleter != mark.deleter ||
        ContextWord(taken, mark.code_position) != mark.code) {
      continue;
    }
    void* lender = ContextWord(taken, mark.lender_position);
    const TensorView& view = held.tensor.view();
    const bool legacy = mark.way == Borrowing::kLegacyCapsule;
    void* array = mark.way == Borrowing::kArray ? lender
                  : legacy ? ArrayExportedBy(marks.numpy_legacy_deleter, lender)
                           : ArrayExportedBy(marks.numpy_deleter, lender);
    NDBRIDGE_ASSIGN_OR_RETURN(
        Tensor owner, array != nullptr
                          ? HoldArrayOwner(static_cast<PyObject*>(array), view)
                          : HoldExport(api, lender, legacy, view));
    if (owner) held = LocalTensor(std::move(owner));
    break;
  }
  return absl::OkStatus();
}

Tensor HoldTorchBase(PyObject* base, const TensorView& view) {
  // `numpy()` makes a plain tensor for the array, even of a subclass.
  if (std::strcmp(TypeName(base), "Tensor") != 0) return {};
  const PyRef alive = PyRef::NewRef(base);
  Tensor tensor;
  if (EnterForCode([&]() -> absl::Status {
        NDBRIDGE_ASSIGN_OR_RETURN(tensor, HoldViewOfTensor(base, view));
        return absl::OkStatus();
      }) != 0) {
    DropError();
  }
  return tensor;
}

PyObject* KeeperOfOwnExport(const void* managed, bool legacy) {
  TensorRep* rep = OwnExport(managed, legacy);
  if (rep == nullptr) return nullptr;
  if (PyObject* keeper = KeeperOf(rep)) return Py_NewRef(keeper);
  absl::StatusOr<PyRef> releaser = ReleaserOf(BorrowedTensor(rep).get());
  return releaser.ok() ? releaser->release() : nullptr;
}

}  // namespace ndbridge::inline v1::internal
