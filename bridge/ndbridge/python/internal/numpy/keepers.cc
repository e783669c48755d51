#include "ndbridge/python/internal/numpy/keepers.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <string_view>
#include <utility>

#include "ndbridge/core/internal/allocation.h"
#include "ndbridge/core/internal/dlpack.h"
#include "ndbridge/python/internal/cpython/private_api.h"
#include "ndbridge/python/internal/numpy/array_view.h"
#include "ndbridge/python/internal/release/tensor_objects.h"

namespace ndbridge::inline v1::internal {
namespace {

// Arrays and memoryviews that a search passes through.
constexpr int kMaxLinks = 8;

constinit std::atomic<Tensor (*)(PyObject*, const TensorView&)> hold_base =
    nullptr;

// The object that an array or a memoryview has its memory from, or null.
PyObject* NextLink(PyObject* object) {
  if (PyArray_Check(object)) return MemoryOwner(object);
  return PyMemoryView_Check(object) ? ExporterOfView(object) : nullptr;
}

template <class Managed>
TensorRep* ExportInCapsule(PyObject* capsule, const char* name) {
  if (PyCapsule_IsValid(capsule, name) == 0) return nullptr;
  return ExportedRep(
      static_cast<const Managed*>(PyCapsule_GetPointer(capsule, name)));
}

// This binary's tensor inside `object`, borrowed, or null.
TensorRep* OwnRepIn(PyObject* object) {
  if (const Tensor* tensor = TensorInReleaser(object)) {
    return TensorAccess::Get(*tensor);
  }
  if (const Tensor* tensor = OwnTensorIn(object))
    return TensorAccess::Get(*tensor);
  if (!PyCapsule_CheckExact(object)) return nullptr;
  TensorRep* rep =
      ExportInCapsule<DLManagedTensorVersioned>(object, kNumpyCapsule);
  return rep != nullptr
             ? rep
             : ExportInCapsule<DLManagedTensor>(object, kNumpyLegacyCapsule);
}

// Whether the exporter ends an export by counting, or by nothing at all.
bool UnlocksQuietly(PyObject* exporter) {
  const PyBufferProcs* procs = Py_TYPE(exporter)->tp_as_buffer;
  if (procs == nullptr || procs->bf_releasebuffer == nullptr) return true;
  constexpr std::array<std::string_view, 5> kCounting = {
      "bytearray", "mmap.mmap", "array.array", "memoryview",
      "_io._BytesIOBuffer"};
  for (const PyTypeObject* type = Py_TYPE(exporter);
       type != nullptr && type->tp_as_buffer != nullptr &&
       type->tp_as_buffer->bf_releasebuffer == procs->bf_releasebuffer;
       type = type->tp_base) {
    if (std::ranges::count(kCounting, type->tp_name) != 0) return true;
  }
  return false;
}

// Whether destroying `object` only drops its reference to the next link.
bool EndsQuietly(PyObject* object) {
  const bool plain =
      IsExactArray(object)
          ? PyDataType_METADATA(PyArray_DESCR(AsArray(object))) == nullptr
          : PyMemoryView_Check(object);
  // The head of its list of weak references is at this offset.
  const Py_ssize_t offset = Py_TYPE(object)->tp_weaklistoffset;
  return plain && offset > 0 &&
         reinterpret_cast<PyObject**>(object)[offset / sizeof(PyObject*)] ==
             nullptr;
}

// `tensor`, which holds `array`, with a hold of the memory of `last`, its last
// link, if that needs one.
Tensor WithBaseHeld(Tensor tensor, PyObject* array, PyObject* last) {
  const auto hold = hold_base.load(std::memory_order_relaxed);
  if (!tensor || hold == nullptr) return tensor;
  Tensor held = hold(last, tensor.view());
  if (!held) return tensor;
  PyObject* link = array;
  while (link != nullptr && link != last && EndsQuietly(link))
    link = NextLink(link);
  if (link == last) return held;
  // Something may depend on the life of that link.
  std::pair both(std::move(held), std::move(tensor));
  return WrapPythonOwner(both, TensorView(both.first.view()));
}

}  // namespace

void AttachBaseHolder(Tensor (*hold)(PyObject*, const TensorView&)) {
  hold_base = hold;
}

Tensor WrapBorrowedMemory(PyObject* array, const TensorView& view) {
  PyObject* last = array;
  for (int links = 0; links < kMaxLinks; ++links) {
    PyObject* next = NextLink(last);
    if (next == nullptr) break;
    last = next;
  }
  if (IsExactArray(last)) return WrapObject(array, view);
  if (TensorRep* rep = OwnRepIn(last)) {
    return Alias(BorrowedTensor(rep).get(), view).value_or(Tensor());
  }
  if (PyObject* keeper = KeeperOfObject(last)) return WrapObject(keeper, view);
  return WithBaseHeld(WrapObject(array, view), array, last);
}

PyObject* KeeperOfObject(PyObject* object) {
  for (const Member* member = Shared().members.top(); member != nullptr;
       member = member->next) {
    if (PyObject* keeper = member->keeper_of_object(object)) return keeper;
  }
  return nullptr;
}

PyObject* KeeperOfOwnObject(PyObject* object) {
  TensorRep* rep = OwnRepIn(object);
  return rep != nullptr ? KeeperOf(rep) : nullptr;
}

PyObject* CollectableKeeper(const Tensor& tensor) {
  TensorRep* rep = TensorAccess::Get(tensor);
  PyObject* keeper = KeeperOf(rep);
  if (keeper == nullptr || !IsLastReference(rep)) return nullptr;
  // The collector cannot see into an ndarray either.
  while (keeper != nullptr && IsExactArray(keeper) &&
         ReferenceCount(keeper) == 1)
    keeper = PyArray_BASE(AsArray(keeper));
  return keeper;
}

bool MayBeInCycle(const Tensor& tensor) {
  PyObject* keeper = KeeperOf(TensorAccess::Get(tensor));
  while (keeper != nullptr && IsExactArray(keeper))
    keeper = PyArray_BASE(AsArray(keeper));
  return keeper != nullptr && PyType_IS_GC(Py_TYPE(keeper));
}

PyObject* QuietExporter(PyObject* array) {
  PyObject* exporter = nullptr;
  PyObject* link = array;
  for (int links = 0; links < kMaxLinks && EndsQuietly(link); ++links) {
    PyObject* next = NextLink(link);
    if (next == nullptr) break;
    if (PyMemoryView_Check(link)) {
      if (!UnlocksQuietly(next)) break;
      exporter = next;
    }
    link = next;
  }
  return exporter;
}

}  // namespace ndbridge::inline v1::internal
