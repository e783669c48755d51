#include "ndbridge/python/internal/frameworks/torch/storage.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "ndbridge/core/internal/errors.h"
#include "ndbridge/python/internal/cpython/objects.h"

namespace ndbridge::inline v1::internal {
namespace {

constexpr int kSampleBytes = 77;
// No version of c10::StorageImpl is shorter.
constexpr size_t kStorageWords = 9;

// For the one thread that is trying a layout.
struct DeleterTrial {
  DataPointer::Deleter original;
  int calls;
};
constinit thread_local DeleterTrial deleter_trial = {};

void CountDeletion(void* context) {
  ++deleter_trial.calls;
  deleter_trial.original(context);
}

absl::StatusOr<void*> AddressFrom(PyObject* result) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef number, Checked(result));
  void* address = PyLong_AsVoidPtr(number.get());
  if (PyErr_Occurred() != nullptr) return StatusFromPythonError();
  return address;
}

absl::StatusOr<std::optional<DataPointer::Layout>> InspectSample(
    PyObject* type) {
  NDBRIDGE_ASSIGN_OR_RETURN(const PyRef sample, Checked(PyObject_CallFunction(
                                                    type, "i", kSampleBytes)));
  PyObject* storage = sample.get();
  NDBRIDGE_ASSIGN_OR_RETURN(
      void* inner, AddressFrom(PyObject_GetAttrString(storage, "_cdata")));
  NDBRIDGE_ASSIGN_OR_RETURN(void* data, AddressFrom(PyObject_CallMethod(
                                            storage, "data_ptr", nullptr)));
  DataPointer::Layout layout = {};
  const size_t object_words = Py_TYPE(storage)->tp_basicsize / sizeof(void*);
  auto* fields = reinterpret_cast<void* const*>(storage);
  layout.storage = std::find(fields + sizeof(PyObject) / sizeof(void*),
                             fields + object_words, inner) -
                   fields;
  if (inner == nullptr || layout.storage == object_words) return std::nullopt;

  // The address, a std::unique_ptr of the context, the device, and the size.
  // The standard libraries differ in the order of the unique_ptr's two words.
  auto* words = static_cast<void* const*>(inner);
  layout.data = std::find(words, words + kStorageWords, data) - words;
  layout.device = layout.data + 3;
  if (layout.device + 1 >= kStorageWords) return std::nullopt;
  const bool context_first = words[layout.data + 1] == data;
  layout.context = layout.data + (context_first ? 1 : 2);
  layout.deleter = layout.data + (context_first ? 2 : 1);
  const DataPointer pointer(storage, layout);
  if (pointer.context() != data || pointer.deleter() == nullptr ||
      words[layout.deleter] == data || !pointer.on_cpu() ||
      reinterpret_cast<intptr_t>(words[layout.device + 1]) != kSampleBytes) {
    return std::nullopt;
  }

  // torch must also call what it finds there.
  deleter_trial = {pointer.deleter(), 0};
  pointer.ReplaceDeleter(deleter_trial.original, CountDeletion);
  const absl::Status resized = CallMethod(storage, "resize_", "i", 0).status();
  pointer.ReplaceDeleter(CountDeletion, deleter_trial.original);
  NDBRIDGE_RETURN_IF_ERROR(resized);
  if (deleter_trial.calls != 1) return std::nullopt;
  return layout;
}

}  // namespace

absl::StatusOr<std::optional<DataPointer::Layout>> DataPointer::FindLayout(
    PyObject* type) {
  absl::StatusOr<std::optional<Layout>> layout = InspectSample(type);
  if (IsOrdinaryError(layout.status())) return std::nullopt;
  return layout;
}

}  // namespace ndbridge::inline v1::internal
