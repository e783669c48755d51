// The arguments of this thread's calls in progress, for a result that points
// into one of them. Everything needs the GIL.

#ifndef NDBRIDGE_NDB_INTERNAL_OPEN_ARGUMENTS_H_
#define NDBRIDGE_NDB_INTERNAL_OPEN_ARGUMENTS_H_

#include <Python.h>  // Python must come before the standard headers.

#include <cstddef>
#include <new>
#include <utility>
#include <vector>

#include "ndbridge/ndb/internal/kept.h"
#include "ndbridge/ndb/internal/with_python.h"
#include "ndbridge/ndb/result.h"
#include "ndbridge/ndb/tensor.h"

NDB_BEGIN_NAMESPACE

namespace internal {

inline bool EndsTheCall(const Error& error) {
  return error.kind() == NDB_INTERRUPT || error.kind() == NDB_MEMORY_ERROR;
}

// An ndarray is listed as its object, which costs a call almost nothing, and is
// imported again if a result asks. Any other object might give other memory the
// second time, so its tensor is listed, in a lender.
class OpenArguments {
 public:
  NDBRIDGE_HIDDEN static OpenArguments& Get() {
    static thread_local OpenArguments open;
    return open;
  }

  bool empty() const { return count_ == 0 && lenders_ == nullptr; }

  // Returns false if `object` needs a lender instead. Otherwise the caller
  // keeps it alive until it is removed.
  bool AddArray(PyObject* object) {
    if (count_ == kRoom ||
        (Py_TYPE(object) != ndarray_ && !LearnArrayType(object))) {
      return false;
    }
    arrays_[count_++] = object;
    return true;
  }
  void RemoveArray(PyObject* object) {
    for (int i = count_; i-- > 0;) {
      if (arrays_[i] != object) continue;
      arrays_[i] = arrays_[--count_];
      return;
    }
  }

  // A new capsule, which lends `tensor` for as long as it lives, or null with
  // an exception set. A `weak` one may stop once nothing else has the tensor.
  NDBRIDGE_HIDDEN PyObject* NewLender(const Tensor& tensor, bool weak) {
    if (lenders_ == nullptr) until_sweep_ = 0;
    if (weak && until_sweep_-- == 0) Sweep();
    auto* lender = new (std::nothrow) Lender{tensor, weak};
    if (lender == nullptr) return PyErr_NoMemory();
    PyObject* capsule = PyCapsule_New(lender, nullptr, [](PyObject* own) {
      auto* ended = static_cast<Lender*>(PyCapsule_GetPointer(own, nullptr));
      ended->Unlink();
      delete ended;
    });
    if (capsule == nullptr) {
      delete lender;
      return nullptr;
    }
    lender->Link(lenders_);
    return capsule;
  }

  // The tensor of a listed ndarray, or a null one. The function may have
  // dropped its own by now.
  static Result<Tensor> Reload(const ndb_api* api, PyObject* array) {
    Tensor tensor;
    ndb_argument* state = nullptr;
    Error error(api, api->load_argument(array, nullptr, 0,
                                        TensorAccess::Slot(tensor, api),
                                        nullptr, &state));
    if (state != nullptr) api->end_argument(state, NDB_ARGUMENT_USED);
    if (EndsTheCall(error)) return error;
    return tensor;
  }

  // The tensor of an argument that has all of `range`, or a null one.
  Result<Tensor> Find(const ndb_api* api, const ElementRange& range) const {
    for (const Lender* one = lenders_; one != nullptr; one = one->next) {
      if (Covers(one->tensor.api(), one->tensor.get(), range))
        return one->tensor;
    }
    for (int i = count_; i-- > 0;) {
      Result<Tensor> tensor = Reload(api, arrays_[i]);
      if (!tensor || Covers(api, tensor->get(), range)) return tensor;
    }
    return Tensor();
  }

 private:
  static constexpr int kRoom = 64;

  struct Lender {
    void Link(Lender*& head) {
      next = std::exchange(head, this);
      link = &head;
      if (next != nullptr) next->link = &next;
    }
    void Unlink() {
      if (link == nullptr) return;
      if (next != nullptr) next->link = link;
      *std::exchange(link, nullptr) = next;
    }

    Tensor tensor;
    bool weak;
    Lender* next = nullptr;
    Lender** link = nullptr;  // What points to this one, while it is listed.
  };

  // Returns whether `object` is the first ndarray that this thread has seen.
  NDBRIDGE_COLD bool LearnArrayType(PyObject* object) {
    if (ndarray_ != nullptr) return false;
    PyObject* numpy = PyDict_GetItemString(PyImport_GetModuleDict(), "numpy");
    if (numpy == nullptr || !PyModule_Check(numpy)) return false;
    // NumPy's types are never freed.
    ndarray_ = reinterpret_cast<PyTypeObject*>(
        PyDict_GetItemString(PyModule_GetDict(numpy), "ndarray"));
    return Py_TYPE(object) == ndarray_;
  }

  // Keeps a long call that converts many containers from holding them all. The
  // sweeps get rarer as the list grows.
  void Sweep() {
    std::vector<Tensor> dropped;  // Releasing them may run any code.
    until_sweep_ = 0;
    for (Lender* one = lenders_; one != nullptr; one = one->next) {
      if (one->weak && IsLastReference(one->tensor)) {
        dropped.push_back(std::move(one->tensor));
        one->Unlink();
      } else {
        ++until_sweep_;
      }
    }
  }

  // That is when a pointer to the elements could not do without this one.
  static bool IsLastReference(const Tensor& tensor) {
    const void* data = tensor.view().data;
    return !CallEntry(tensor.api(), &ndb_api::check_adopted, tensor.get(),
                      &data, sizeof data, /*keeps_scale=*/1)
                .ok();
  }

  int count_;
  PyTypeObject* ndarray_;
  Lender* lenders_;
  size_t until_sweep_;
  PyObject* arrays_[kRoom];
};

}  // namespace internal

NDB_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_OPEN_ARGUMENTS_H_
