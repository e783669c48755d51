// The arguments of this thread's calls in progress, for a result that points
// into one of them, or is one of them. Everything needs the GIL.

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

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

inline bool EndsTheCall(const Error& error) {
  return error.kind() == NDB_INTERRUPT || error.kind() == NDB_MEMORY_ERROR;
}

// Where an argument's tensor came from.
struct Origin {
  PyObject* object;  // Null if the tensor is a copy.
  // Only a hint, since the function may have dropped it.
  const ndb_tensor* tensor;
  bool read_only;  // Whether the parameter's type says so.
};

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

  // Returns false if the object needs a lender instead. Otherwise the caller
  // keeps it alive until it is removed.
  bool AddArray(const Origin& origin) {
    if (count_ == kRoom || (Py_TYPE(origin.object) != ndarray_ &&
                            !LearnArrayType(origin.object))) {
      return false;
    }
    arrays_[count_++] = origin;
    return true;
  }
  void RemoveArray(PyObject* object, const ndb_tensor* tensor) {
    for (int i = count_; i-- > 0;) {
      if (arrays_[i].object != object || arrays_[i].tensor != tensor) continue;
      if (i != --count_) arrays_[i] = arrays_[count_];
      return;
    }
  }

  // A new capsule, which lends `tensor` for as long as it lives, or null with
  // an exception set. A `weak` one may stop once nothing else has the tensor.
  NDBRIDGE_HIDDEN PyObject* NewLender(const Tensor& tensor,
                                      const Origin& origin, bool weak) {
    if (lenders_ == nullptr) until_sweep_ = 0;
    if (weak && until_sweep_-- == 0) Sweep();
    auto* lender = new (std::nothrow) Lender{tensor, origin, weak};
    if (lender == nullptr) return PyErr_NoMemory();
    PyObject* capsule = PyCapsule_New(lender, nullptr, [](PyObject* own) {
      auto* ended = static_cast<Lender*>(PyCapsule_GetPointer(own, nullptr));
      ended->Unlink();
      Py_XDECREF(ended->origin.object);
      delete ended;
    });
    if (capsule == nullptr) {
      delete lender;
      return nullptr;
    }
    Py_XINCREF(origin.object);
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
      Result<Tensor> tensor = Reload(api, arrays_[i].object);
      if (!tensor || Covers(api, tensor->get(), range)) return tensor;
    }
    return Tensor();
  }

  // The argument that was loaded as `tensor`, borrowed, or null. If
  // `read_only`, it must have been loaded for a parameter that is too.
  PyObject* ObjectOf(const ndb_tensor* tensor, bool read_only) const {
    const auto matches = [&](const Origin& origin) {
      return origin.tensor == tensor && (origin.read_only || !read_only);
    };
    for (int i = count_; i-- > 0;) {
      if (matches(arrays_[i])) return arrays_[i].object;
    }
    // A call that returns a long list of its arguments must not take quadratic
    // time, so only the latest lenders count.
    int left = kRoom;
    for (const Lender* one = lenders_; one != nullptr && left-- > 0;
         one = one->next) {
      if (matches(one->origin)) return one->origin.object;
    }
    return nullptr;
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
    Origin origin;  // It has a reference to the object.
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
    // Releasing these may run any code.
    std::vector<std::pair<Tensor, PyObject*>> dropped;
    until_sweep_ = 0;
    for (Lender* one = lenders_; one != nullptr; one = one->next) {
      if (one->weak && IsLastReference(one->tensor)) {
        dropped.emplace_back(std::move(one->tensor), one->origin.object);
        one->origin.object = nullptr;
        one->Unlink();
      } else {
        ++until_sweep_;
      }
    }
    for (const auto& one : dropped) Py_XDECREF(one.second);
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
  Origin arrays_[kRoom];
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_OPEN_ARGUMENTS_H_
