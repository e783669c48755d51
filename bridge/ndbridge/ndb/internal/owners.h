// The objects that keep a wrapped tensor's memory valid.

#ifndef NDBRIDGE_NDB_INTERNAL_OWNERS_H_
#define NDBRIDGE_NDB_INTERNAL_OWNERS_H_

#include <cstddef>
#include <cstdint>
#include <new>
#include <utility>

#include "ndbridge/core/internal/ownership.h"
#include "ndbridge/ndb/internal/base.h"
#include "ndbridge/ndb/internal/handle.h"
#include "ndbridge/ndb/layout.h"
#include "ndbridge/ndb/result.h"
#include "ndbridge/ndb/traits.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// A Python reference that any thread may drop. Making one needs the GIL, and
// Import must have succeeded.
class PythonRef {
 public:
  // A template, so that only its callers need Python's header.
  template <class Object>
  static PythonRef NewRef(Object* object) {
    Py_IncRef(object);
    return PythonRef(object);
  }
  static PythonRef NewRef(std::nullptr_t) { return PythonRef(nullptr); }
  PythonRef(PythonRef&& other) noexcept
      : object_(std::exchange(other.object_, nullptr)) {}
  PythonRef& operator=(PythonRef&& other) noexcept {
    std::swap(api_, other.api_);
    std::swap(object_, other.object_);
    return *this;
  }
  ~PythonRef() {
    if (object_ != nullptr) api_->delayed_decref(object_);
  }

 private:
  explicit PythonRef(PyObject* object) : object_(object) {}

  const ndb_api* api_ = Api();
  PyObject* object_;
};

// Whether `object`, which has `spec`, does not keep its elements valid.
template <class T>
bool IsBorrower(const T& object, const Spec& spec) {
  return ::ndbridge::internal::Borrows<Traits<T>>(object,
                                                  [&] { return spec.data; });
}

inline bool HasScale(const Spec& spec) {
  return spec.scales != nullptr || spec.scale != 0 || spec.zero_point != 0;
}

// The result points into `spec`, or where its `scales` does.
inline ndb_quantization ScaleOf(const Spec& spec) {
  if (spec.scales == nullptr)
    return {sizeof(ndb_quantization), 1, &spec.scale, &spec.zero_point, 0, 0};
  const int32_t axis = spec.scale_axis;
  const bool has_axis = axis >= 0 && axis < spec.shape.size();
  return {sizeof(ndb_quantization),
          has_axis ? static_cast<size_t>(spec.shape.data()[axis]) : 0,
          spec.scales,
          spec.zero_points,
          1,
          axis};
}

// An owner on the heap, until the table takes it over and makes a `Tensor`.
template <class T, class Tensor>
class Boxed {
 public:
  explicit Boxed(T& owner)
      : box_(new (std::nothrow) Box{Api(), std::move(owner)}) {}
  Boxed(const Boxed&) = delete;
  ~Boxed() { delete box_; }

  Error error() const {
    if (Api() == nullptr) return NotImported();
    return box_ != nullptr ? Error() : Error(NDB_MEMORY_ERROR, "out of memory");
  }
  const T& owner() const { return box_->owner; }

  // The owner ends by the rule of its destructor, and `error` is returned.
  Error Refuse(Error error) {
    static_cast<void>(Give(nullptr, {sizeof(ndb_wrap_options), 0, nullptr,
                                     nullptr, nullptr, 0, nullptr, 0, 0}));
    return error;
  }

  // `data` replaces that of `spec`.
  Result<Tensor> Wrap(const Spec& spec, const void* data) {
    View view = spec.view();
    view.data = const_cast<void*>(data);
    const ndb_quantization scale = ScaleOf(spec);
    return Give(&view,
                {sizeof(ndb_wrap_options),
                 spec.ready_on_stream ? uint64_t{NDB_WRAP_READY_ON_STREAM} : 0,
                 HasScale(spec) ? &scale : nullptr, nullptr, spec.cuda_event,
                 spec.ready_on_stream.value_or(0), nullptr, 0, 0});
  }

 private:
  Result<Tensor> Give(const ndb_view* view, ndb_wrap_options options) {
    if constexpr (kMayBlock<T>) options.flags |= NDB_WRAP_RELEASE_MAY_BLOCK;
    if constexpr (kWaits<T>) {
      options.wait = [](void* context) {
        const Box& box = *static_cast<Box*>(context);
        return ErrorAccess::ReleaseTo(box.api, Traits<T>::Wait(box.owner));
      };
    }
    if constexpr (kNotifies<T>) {
      options.when_ready = [](void* box, void (*ready)(void*), void* argument) {
        Traits<T>::WhenReady(static_cast<Box*>(box)->owner,
                             Ready(ready, argument));
      };
    }
    const ndb_api* api = box_->api;
    return MakeBy<Tensor>(
        api, &ndb_api::wrap, view,
        +[](void* box) { delete static_cast<Box*>(box); },
        std::exchange(box_, nullptr), &options);
  }

  struct Box {
    const ndb_api* api;
    T owner;
  };

  Box* box_;
};

template <class T>
uintptr_t AddressOf(const T& object) {
  return reinterpret_cast<uintptr_t>(&reinterpret_cast<const char&>(object));
}

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_OWNERS_H_
