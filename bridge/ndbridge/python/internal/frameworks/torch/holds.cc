// torch recognizes some memory by its deleter and some by its context, so there
// are three methods, and each leaves alone what torch looks at.
//
// kIntercept, for most memory, replaces the deleter with one that puts the call
// off while there is a hold. The context stays, because `_lazy_clone` and the
// allocator of pinned memory read it. The new deleter stays for good: to put
// the old one back would race with a thread that is resizing the storage.
//
// kTakeContext is for the allocators of GPUs. Their `record_stream` does
// nothing, in silence, unless the deleter is their own. So the hold takes the
// context instead, and with it the duty to free. It gives the context back if
// the storage still has that memory when the hold ends.
//
// kWatch is for shared memory and mapped files, of which torch needs both
// fields. Only a few methods of a storage can replace such memory. They are
// wrapped, and change the hold to kIntercept just before they do.

#include "ndbridge/python/internal/frameworks/torch/holds.h"

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/platform/internal/fork.h"
#include "ndbridge/platform/internal/libraries.h"
#include "ndbridge/python/internal/cpython/gil.h"
#include "ndbridge/python/internal/cpython/objects.h"
#include "ndbridge/python/internal/frameworks/torch/hold_table.h"
#include "ndbridge/python/internal/frameworks/torch/storage.h"
#include "ndbridge/python/internal/release/owners.h"

namespace ndbridge::inline v1::internal {
namespace {

using Deleter = DataPointer::Deleter;

// What a deleter frees: one of torch's two kinds of mapping, or anything else.
enum class Mapping : uint8_t { kNone, kByDescriptor, kByName };

// One of torch's deleters, with the one that stands in for it.
struct KnownDeleter {
  Deleter original;
  Deleter intercepting;
  Mapping mapping;
};
constexpr size_t kMaxDeleters = 32;

// Set once, before the functions are published.
constinit PyObject* storage_type = nullptr;
constinit DataPointer::Layout storage_layout = {};

// No Python code and no deleter runs under it.
constinit HoldTableLock holds_lock;
constinit HoldTable hold_table ABSL_GUARDED_BY(holds_lock);
constinit KnownDeleter known_deleters[kMaxDeleters] ABSL_GUARDED_BY(
    holds_lock) = {};
constinit size_t deleter_count ABSL_GUARDED_BY(holds_lock) = 0;

struct ABSL_SCOPED_LOCKABLE HoldsLocked {
  HoldsLocked() ABSL_EXCLUSIVE_LOCK_FUNCTION(holds_lock) { holds_lock.lock(); }
  ~HoldsLocked() ABSL_UNLOCK_FUNCTION() { holds_lock.unlock(); }
};

StorageHold* FindByDeleter(const void* context, Deleter original)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(holds_lock) {
  return hold_table.Find(context, [&](const StorageHold& hold) {
    return hold.deleter == original && hold.method != HoldMethod::kTakeContext;
  });
}

// Any thread. Storages can share a context that counts its references, so the
// calls are counted too.
void DeleteUnlessHeld(size_t index, void* context) {
  Deleter original = nullptr;
  {
    const HoldsLocked locked;
    original = known_deleters[index].original;
    if (StorageHold* hold = FindByDeleter(context, original)) {
      ++hold->deletions;
      return;
    }
  }
  original(context);
}

template <size_t... kIndices>
constexpr std::array<Deleter, kMaxDeleters> InterceptingDeleters(
    std::index_sequence<kIndices...> /*indices*/) {
  return {[](void* context) { DeleteUnlessHeld(kIndices, context); }...};
}

// By either of its two functions, or null.
const KnownDeleter* FindDeleter(Deleter deleter)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(holds_lock) {
  for (size_t i = 0; i < deleter_count; ++i) {
    const KnownDeleter& known = known_deleters[i];
    if (known.intercepting == deleter || known.original == deleter)
      return &known;
  }
  return nullptr;
}

// The hold of the memory that `storage` has now, or null.
StorageHold* FindHold(PyObject* storage)
    ABSL_EXCLUSIVE_LOCKS_REQUIRED(holds_lock) {
  const DataPointer pointer(storage, storage_layout);
  if (void* context = pointer.context()) {
    const KnownDeleter* known = FindDeleter(pointer.deleter());
    return known != nullptr ? FindByDeleter(context, known->original) : nullptr;
  }
  return hold_table.Find(pointer.data(), [&](const StorageHold& hold) {
    return hold.storage == storage && hold.method == HoldMethod::kTakeContext;
  });
}

// Returns false if the hold took the context, and must now free it.
bool GiveContextBack(const StorageHold& hold) {
  if (hold.method != HoldMethod::kTakeContext) return true;
  const DataPointer pointer(hold.storage, storage_layout);
  return pointer.data() == hold.context &&
         pointer.ReplaceContext(nullptr, hold.context);
}

void DropHold(StorageHold* hold) {
  holds_lock.lock();
  if (--hold->count != 0) return holds_lock.unlock();
  StorageHold ended = *hold;
  hold_table.Remove(hold);
  if (!GiveContextBack(ended)) ++ended.deletions;
  holds_lock.unlock();
  for (; ended.deletions > 0; --ended.deletions) ended.deleter(ended.context);
  Py_DECREF(ended.storage);
}

bool DropHoldQuietly(StorageHold* hold) {
  const HoldsLocked locked;
  if (hold->count > 1) {
    --hold->count;
    return true;
  }
  if (hold->deletions != 0 || !HasOtherReferences(hold->storage) ||
      !GiveContextBack(*hold)) {
    return false;
  }
  Py_DECREF(hold->storage);
  hold_table.Remove(hold);
  return true;
}

// One more hold of a storage's memory, if it has one already.
class ExtraHold {
 public:
  // `storage` may be null, or of any type.
  explicit ExtraHold(PyObject* storage) {
    if (storage == nullptr ||
        !PyObject_TypeCheck(storage,
                            reinterpret_cast<PyTypeObject*>(storage_type))) {
      return;
    }
    const HoldsLocked locked;
    hold_ = FindHold(storage);
    if (hold_ != nullptr) ++hold_->count;
  }

  // For a hold that may be null. It runs Python code, so it is no destructor:
  // a thread that CPython ends would run one without the GIL.
  void Drop() {
    if (hold_ == nullptr) return;
    const PendingErrorSaved saved;
    ParkIfEnded([this] { DropHold(hold_); });
  }

  // Changes `from` to kIntercept, unless the memory is a mapping of `kept`.
  void Intercept(HoldMethod from, Mapping kept) {
    const HoldsLocked locked;
    if (hold_ == nullptr || hold_->method != from) return;
    const KnownDeleter& known = *FindDeleter(hold_->deleter);
    const DataPointer pointer(hold_->storage, storage_layout);
    if ((kept != Mapping::kNone && known.mapping == kept) ||
        !pointer.ReplaceDeleter(known.original, known.intercepting)) {
      return;
    }
    pointer.ReplaceContext(nullptr, hold_->context);
    earlier_ = std::exchange(hold_->method, HoldMethod::kIntercept);
  }

  // Undoes that, if the storage has kept its pointer after all.
  void StopIntercepting() {
    const HoldsLocked locked;
    if (earlier_ == HoldMethod::kIntercept) return;
    const KnownDeleter& known = *FindDeleter(hold_->deleter);
    const DataPointer pointer(hold_->storage, storage_layout);
    if (pointer.context() != hold_->context ||
        !pointer.ReplaceDeleter(known.intercepting, known.original)) {
      return;
    }
    hold_->method = earlier_;
    if (earlier_ == HoldMethod::kTakeContext)
      pointer.ReplaceContext(hold_->context, nullptr);
  }

  // The memory has gone to `storage`. The caller keeps both storages alive.
  void Follow(PyObject* storage) {
    if (hold_ == nullptr) return;
    holds_lock.lock();
    PyObject* before = std::exchange(hold_->storage, Py_NewRef(storage));
    holds_lock.unlock();
    Py_DECREF(before);
  }

 private:
  StorageHold* hold_ = nullptr;
  HoldMethod earlier_ = HoldMethod::kIntercept;
};

PyObject* ArgumentAt(PyObject* arguments, Py_ssize_t index) {
  return index < PyTuple_GET_SIZE(arguments)
             ? PyTuple_GET_ITEM(arguments, index)
             : nullptr;
}

// Wraps a method that takes a storage's pointer away from a hold of `kMethod`,
// unless the memory is a mapping of the kind `kKept`.
template <HoldMethod kMethod, Mapping kKept = Mapping::kNone>
PyObject* CallReplacing(PyObject* original, PyObject* arguments,
                        PyObject* keywords) {
  ExtraHold hold(ArgumentAt(arguments, 0));
  hold.Intercept(kMethod, kKept);
  PyObject* result = PyObject_Call(original, arguments, keywords);
  hold.StopIntercepting();
  hold.Drop();
  return result;
}

// Wraps the method by which two storages exchange their memory.
PyObject* CallSwapping(PyObject* original, PyObject* arguments,
                       PyObject* keywords) {
  PyObject* storages[] = {ArgumentAt(arguments, 0), ArgumentAt(arguments, 1)};
  ExtraHold holds[] = {ExtraHold(storages[0]), ExtraHold(storages[1])};
  PyObject* result = PyObject_Call(original, arguments, keywords);
  if (result != nullptr && storages[1] != nullptr) {
    holds[0].Follow(storages[1]);
    holds[1].Follow(storages[0]);
  }
  for (ExtraHold& hold : holds) hold.Drop();
  return result;
}

struct MethodWrapper {
  MethodWrapper(const char* name, PyCFunctionWithKeywords function)
      : definition{
            name,
            reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function)),
            METH_VARARGS | METH_KEYWORDS, nullptr} {}

  // Does nothing the second time, or if this torch lacks the method. If two
  // threads both wrap it, that is harmless.
  absl::Status Install() {
    if (installed) return absl::OkStatus();
    Name name(definition.ml_name);
    NDBRIDGE_ASSIGN_OR_RETURN(const PyRef original,
                              OptionalAttribute(storage_type, name));
    if (original) {
      NDBRIDGE_ASSIGN_OR_RETURN(
          const PyRef function,
          Checked(PyCFunction_New(&definition, original.get())));
      NDBRIDGE_ASSIGN_OR_RETURN(const PyRef method,
                                Checked(PyInstanceMethod_New(function.get())));
      NDBRIDGE_RETURN_IF_ERROR(CheckedCode(
          PyObject_SetAttr(storage_type, name.get(), method.get())));
    }
    installed = true;
    return absl::OkStatus();
  }

  PyMethodDef definition;
  std::atomic<bool> installed = false;
};

// Wraps the methods of torch.UntypedStorage of which such a hold must know.
absl::Status WrapMethodsFor(HoldMethod method) {
  using enum HoldMethod;
  if (method == kIntercept) return absl::OkStatus();
  static MethodWrapper swap("_swap_data_ptr_", CallSwapping);
  NDBRIDGE_RETURN_IF_ERROR(swap.Install());
  if (method == kTakeContext) {
    // It moves the pointer into one that waits for the other processes.
    static MethodWrapper send("_share_cuda_", CallReplacing<kTakeContext>);
    return send.Install();
  }
  static MethodWrapper replacing[] = {
      {"resize_", CallReplacing<kWatch>},
      {"_share_fd_cpu_", CallReplacing<kWatch, Mapping::kByDescriptor>},
      {"_share_filename_cpu_", CallReplacing<kWatch, Mapping::kByName>}};
  for (MethodWrapper& wrapper : replacing)
    NDBRIDGE_RETURN_IF_ERROR(wrapper.Install());
  return absl::OkStatus();
}

absl::StatusOr<Mapping> MappingOf(PyObject* storage) {
  if (!DataPointer(storage, storage_layout).on_cpu()) return Mapping::kNone;
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef shared,
                            CallMethod(storage, "is_shared"));
  if (shared.get() != Py_True) return Mapping::kNone;
  const absl::Status asked = CallMethod(storage, "_get_shared_fd").status();
  if (IsOrdinaryError(asked)) return Mapping::kByName;
  NDBRIDGE_RETURN_IF_ERROR(asked);
  return Mapping::kByDescriptor;
}

HoldMethod MethodFor(const DataPointer& pointer, const KnownDeleter& known) {
  if (pointer.deleter() == known.intercepting) return HoldMethod::kIntercept;
  if (known.mapping != Mapping::kNone) return HoldMethod::kWatch;
  return !pointer.on_cpu() && pointer.context() == pointer.data()
             ? HoldMethod::kTakeContext
             : HoldMethod::kIntercept;
}

// Adds the storage's deleter to those that are known, if there is room.
NDBRIDGE_COLD absl::Status LearnDeleter(PyObject* storage) {
  // This ends copy-on-write, which torch recognizes by its deleter too.
  NDBRIDGE_RETURN_IF_ERROR(CallMethod(storage, "data_ptr").status());
  const Deleter deleter = DataPointer(storage, storage_layout).deleter();
  NDBRIDGE_ASSIGN_OR_RETURN(const Mapping mapping, MappingOf(storage));
  const DataPointer pointer(storage, storage_layout);
  NDBRIDGE_RETURN_IF_ERROR(
      WrapMethodsFor(mapping != Mapping::kNone ? HoldMethod::kWatch
                     : pointer.on_cpu()        ? HoldMethod::kIntercept
                                               : HoldMethod::kTakeContext));
  static constexpr std::array<Deleter, kMaxDeleters> kIntercepting =
      InterceptingDeleters(std::make_index_sequence<kMaxDeleters>());
  const HoldsLocked locked;
  if (pointer.deleter() == deleter && FindDeleter(deleter) == nullptr &&
      deleter_count < kMaxDeleters) {
    known_deleters[deleter_count] = {deleter, kIntercepting[deleter_count],
                                     mapping};
    ++deleter_count;
  }
  return absl::OkStatus();
}

// It is kUnsupported if the deleter is not known, and kFailed, with no
// exception, if memory ran out.
StorageHolds::Outcome TakeKnown(PyObject* storage, StorageHolds::Taken& taken) {
  const HoldsLocked locked;
  const DataPointer pointer(storage, storage_layout);
  StorageHold* hold = FindHold(storage);
  taken = {.data = pointer.data()};
  void* context = pointer.context();
  if (hold == nullptr) {
    if (context == nullptr) return StorageHolds::kUnowned;
    const KnownDeleter* known = FindDeleter(pointer.deleter());
    if (known == nullptr) return StorageHolds::kUnsupported;
    const HoldMethod method = MethodFor(pointer, *known);
    hold = hold_table.Add({.context = context,
                           .deleter = known->original,
                           .storage = storage,
                           .method = method});
    if (hold == nullptr) return StorageHolds::kFailed;
    Py_INCREF(storage);
    if (method == HoldMethod::kTakeContext)
      pointer.ReplaceContext(context, nullptr);
  }
  // Of the storages that share a context, each needs the deleter.
  if (hold->method == HoldMethod::kIntercept &&
      pointer.deleter() == hold->deleter) {
    pointer.ReplaceDeleter(hold->deleter,
                           FindDeleter(hold->deleter)->intercepting);
  }
  ++hold->count;
  taken.hold = hold;
  taken.context = hold->context;
  taken.deleter = hold->deleter;
  return StorageHolds::kHeld;
}

StorageHolds::Outcome TakeHold(PyObject* storage, StorageHolds::Taken* taken) {
  if (!PyObject_TypeCheck(storage,
                          reinterpret_cast<PyTypeObject*>(storage_type))) {
    return StorageHolds::kUnsupported;
  }
  StorageHolds::Outcome outcome = TakeKnown(storage, *taken);
  if (outcome == StorageHolds::kUnsupported) [[unlikely]] {
    if (EnterForCode([&] { return LearnDeleter(storage); }) != 0)
      return StorageHolds::kFailed;
    outcome = TakeKnown(storage, *taken);
  }
  if (outcome == StorageHolds::kFailed) PyErr_NoMemory();
  return outcome;
}

constexpr char kStorageHoldsName[] = "ndbridge.torch_storage_holds.1";
constinit StorageHolds own_holds = {
    .take = TakeHold, .drop = DropHold, .drop_quietly = DropHoldQuietly};

// Prepares this binary's functions. Returns false if they cannot work.
absl::StatusOr<bool> PrepareOwnHolds() {
  NDBRIDGE_ASSIGN_OR_RETURN(PyRef type,
                            ImportAttribute("torch", "UntypedStorage"));
  NDBRIDGE_ASSIGN_OR_RETURN(const std::optional<DataPointer::Layout> layout,
                            DataPointer::FindLayout(type.get()));
  if (!layout.has_value() || !PyType_Check(type.get())) return false;
  [[maybe_unused]] static const bool kOnce = [&] {
    KeepLoaded();  // torch keeps the deleters.
    storage_layout = *layout;
    storage_type = type.release();
    static constexpr auto kUnlock = []() ABSL_NO_THREAD_SAFETY_ANALYSIS {
      holds_lock.unlock();
    };
    static constexpr ForkHandlers kHandlers = {
        []() ABSL_NO_THREAD_SAFETY_ANALYSIS { holds_lock.lock(); }, kUnlock,
        kUnlock};
    OnFork(ForkStage::kTorchHolds, kHandlers);
    return true;
  }();
  return true;
}

}  // namespace

absl::StatusOr<const StorageHolds*> FindStorageHolds() {
  NDBRIDGE_ASSIGN_OR_RETURN(
      PyObject * capsule,
      InterpreterItem(kStorageHoldsName, []() -> absl::StatusOr<PyRef> {
        NDBRIDGE_ASSIGN_OR_RETURN(const bool usable, PrepareOwnHolds());
        return usable ? Checked(PyCapsule_New(&own_holds, kStorageHoldsName,
                                              nullptr))
                      : PyRef();
      }));
  if (capsule == nullptr) return nullptr;
  void* holds = PyCapsule_GetPointer(capsule, kStorageHoldsName);
  if (holds == nullptr) return StatusFromPythonError();
  return static_cast<const StorageHolds*>(holds);
}

}  // namespace ndbridge::inline v1::internal
