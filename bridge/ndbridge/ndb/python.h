// A part of ndb.h: importing tensors from Python, and exporting them to it.
//
// Everything here needs the GIL and may run any Python code, so do not hold a
// lock across a call. A function that returns PyObject* returns a new
// reference, or null with a Python exception set.

#ifndef NDBRIDGE_NDB_PYTHON_H_
#define NDBRIDGE_NDB_PYTHON_H_

#include <Python.h>  // Python must come before the standard headers.

#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb/array.h"
#include "ndbridge/ndb/internal/with_python.h"
#include "ndbridge/ndb/layout.h"
#include "ndbridge/ndb/result.h"
#include "ndbridge/ndb/tensor.h"

NDBRIDGE_BEGIN_NAMESPACE

// Imports an ndarray, a framework's tensor, a buffer or a list as a `T`, which
// is Tensor, an Array, or a class with Traits. If the object meets the
// requirement, the result shares the object's memory and keeps it alive.
// Otherwise the result is a copy. An Array's type is its requirement, so the
// second form does not accept an Array.
//
// It fails as `from_python` in c_api.h does. For a class with Traits, it also
// returns any error from Adopt, and fails if Constrain contradicts `require`.
// It fails with NDB_TYPE_ERROR if the class would lose the tensor's scale, or
// if it points to the elements and Adopt has dropped the only reference to
// them.
template <class T = Tensor>
Result<T> FromPython(PyObject* object);
template <class T = Tensor>
Result<T> FromPython(PyObject* object, const Require& require);

// A cheaper FromPython, for when you need the elements only during one call and
// the caller keeps `object` alive for that long. Borrowing a plain ndarray that
// meets the requirement usually allocates nothing and adds no reference.
//
//   const ndb::Borrowed x(object, require);
//   if (!x) return x.error().Raise();
//   Compute(x.view());
//
// Only the constructor needs the GIL. You may read and destroy a Borrowed
// without it.
class Borrowed {
 public:
  explicit Borrowed(PyObject* object) : error_(Load(object, nullptr)) {}
  Borrowed(PyObject* object, const Require& require)
      : error_(Load(object, require.get())) {}
  Borrowed(const Borrowed&) = delete;
  Borrowed& operator=(const Borrowed&) = delete;

  // True if the object was borrowed. Otherwise `error()` says why it was not.
  explicit operator bool() const { return error_.ok(); }
  const Error& error() const { return error_; }

  // The elements and their layout, which are valid while this Borrowed lives.
  // Test the Borrowed first.
  const View& view() const& { return view_; }
  const View& view() const&& = delete;

  // Returns the ndb_copy_reason for which the object had to be copied, or
  // NDB_REASON_NONE if the view shows the object's own memory.
  int32_t copy_reason() const { return holder_.copy_reason(); }

  // See Tensor::quantization and Tensor::stream.
  ndb_quantization quantization() const { return holder_.quantization(); }
  uintptr_t stream() const { return holder_.stream(); }

 private:
  Error Load(PyObject* object, const ndb_require& require) {
    return Load(object, &require);
  }
  Error Load(PyObject* object, const ndb_require* require) {
    const ndb_api* api = Api();
    if (api == nullptr) return Refuse(internal::NotImported());
    ndb_error* error =
        api->borrow(object, require, internal::TensorAccess::Slot(holder_, api),
                    &view_, dims_);
    return error == nullptr ? Error() : Refuse(Error(api, error));
  }
  Error Refuse(Error error) {
    view_ = View();
    return error;
  }

  Tensor holder_;
  View view_{internal::Unset()};
  int64_t dims_[NDB_BORROW_DIMS];
  Error error_;  // Last, because making it fills in the others.
};

// Waits until the elements are defined, and returns an ndarray that shares the
// tensor's memory and keeps it alive. Strings, packed data and GPU memory give
// a read-only copy, because NumPy cannot use them as they are. An ndarray has
// no scale, so it shows the stored values of integers that have one.
inline PyObject* ToNumpy(const Tensor& tensor,
                         const ndb_export_options* options = nullptr) {
  return tensor.api() != nullptr ? tensor.api()->to_numpy(tensor.get(), options)
                                 : internal::NotImported().Raise();
}

// ToNumpy for an Array. The ndarray is read-only if `T` is const.
template <class T, class Lengths, ndb_order kOrder>
PyObject* ToNumpy(const Array<T, Lengths, kOrder>& array) {
  const ndb_export_options read_only = {sizeof read_only, NDB_EXPORT_READ_ONLY,
                                        0, 0};
  return ToNumpy(array.tensor(), std::is_const_v<T> ? &read_only : nullptr);
}

// ToNumpy for a class with Traits. The object is moved into the ndarray's base,
// and is destroyed exactly once: after the ndarray and all its views are gone,
// or by this call if it fails. An object that owns no memory, such as a span,
// gives a read-only copy.
template <class T, std::enable_if_t<internal::kDescribes<T>, int> = 0>
PyObject* ToNumpy(T tensor);

// Returns an `ndbridge.Tensor`, which unlike an ndarray keeps the tensor's
// scale. It never copies or waits.
inline PyObject* ToPython(const Tensor& tensor) {
  return tensor.api() != nullptr ? tensor.api()->to_python(tensor.get())
                                 : internal::NotImported().Raise();
}

// Exports `tensor` to the framework that `like` stands for: an array of that
// framework, or its class, module or name. Other data, such as a list, gives an
// ndarray. It fails for a tensor whose scale the framework would lose. An
// unchanged import of an ndarray or a torch tensor `like` gives `like` itself.
inline PyObject* ToPythonLike(PyObject* like, const Tensor& tensor) {
  return tensor.api() != nullptr
             ? tensor.api()->to_python_like(like, tensor.get())
             : internal::NotImported().Raise();
}

// Returns the `numpy.dtype` of arrays of `T`. For a struct with NDB_RECORD, it
// lets Python make records that need no conversion. It calls Import itself.
template <class T>
PyObject* NumpyDTypeOf() {
  if (!Import()) return nullptr;
  const Result<Tensor> empty = Tensor::Allocate(DTypeOf<T>(), {0});
  PyObject* array = empty ? ToNumpy(*empty) : empty.error().Raise();
  if (array == nullptr) return nullptr;
  PyObject* result = PyObject_GetAttrString(array, "dtype");
  Py_DECREF(array);
  return result;
}

// Implementation details follow.

namespace internal {

template <class T, class = void>
inline constexpr bool kAdopts = false;
template <class T>
inline constexpr bool
    kAdopts<T, std::void_t<decltype(Traits<T>::Adopt(Tensor()))>> = true;

// Whether the memory stays valid for as long as what Adopt returns.
template <class T>
inline constexpr bool kKeepsItsTensor = false;

// Whether an import gives `T` a copy of the elements, whatever they are like.
template <class T>
inline constexpr bool kHasOwnCopy = false;

// Makes a `T` of a tensor that was imported with `require`, which may be null.
// If `lent`, the caller keeps the memory valid for as long as the object lives.
template <class T>
Result<T> AdoptClass(Tensor tensor, const ndb_require* require, bool lent) {
  static_assert(kAdopts<T>,
                "the Traits of a class that is imported need Adopt");
  bool keeps_scale =
      require != nullptr && (require->flags & NDB_REQUIRE_ACCEPT_SCALE) != 0;
  const auto check = [&](const void* pointers, size_t size) {
    return CallEntry(tensor.api(), &ndb_api::check_adopted, tensor.get(),
                     pointers, lent ? 0 : size, keeps_scale ? 1 : 0);
  };
  if constexpr (kKeepsItsTensor<T>) {
    if (Error error = check(nullptr, 0); !error.ok()) return error;
    return Traits<T>::Adopt(std::move(tensor));
  } else {
    Result<T> value = Traits<T>::Adopt(Tensor(tensor));
    if (!value) return value;
    const void* data = nullptr;
    const void* pointers = value.operator->();
    size_t size = sizeof(T);
    if constexpr (kDescribes<T>) {
      if (const auto spec = Traits<T>::Describe(*value); ErrorOf(spec).ok()) {
        keeps_scale = keeps_scale || HasScale(ValueOf(spec));
        data = ValueOf(spec).data;
        pointers = &data;
        size = sizeof data;
      }
    }
    if (Error error = check(pointers, size); !error.ok()) return error;
    return value;
  }
}

// AdoptClass for a kernel, which has applied Constrain and keeps the tensor.
template <class T>
Result<T> AdoptLent(Tensor tensor) {
  Require constraints;
  if constexpr (kConstrains<T> && !kKeepsItsTensor<T>)
    Traits<T>::Constrain(constraints);
  const ndb_require require = constraints.get();
  return AdoptClass<T>(std::move(tensor), &require, /*lent=*/true);
}

template <class T>
Result<T> ImportAs(PyObject* object, const ndb_require* require) {
  const ndb_api* api = Api();
  if (api == nullptr) return internal::NotImported();
  const auto fill = [&](Tensor& tensor, View* view) {
    return Error(api, api->from_python(object, require,
                                       TensorAccess::Slot(tensor, api), view));
  };
  if constexpr (kIsArray<T>) {
    return {InPlace(), [] { return T(); },
            [&](T& array) {
              return fill(ArrayAccess::TensorIn(array),
                          ArrayAccess::ViewIn(array));
            }};
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return {InPlace(), [] { return Tensor(); },
            [&](Tensor& tensor) { return fill(tensor, nullptr); }};
  } else {
    Tensor tensor;
    if (Error error = fill(tensor, nullptr); !error.ok()) return error;
    return AdoptClass<T>(std::move(tensor), require, /*lent=*/false);
  }
}

// The first part of `was` that `now` no longer requires, or null.
inline const char* LostPart(const ndb_require& was, const ndb_require& now) {
  constexpr uint32_t kPitch = NDB_REQUIRE_ANY_PITCH;
  const auto changed = [](auto before, auto after) {
    return before != 0 && before != after;
  };
  if (changed(was.dtype, now.dtype)) return "dtype";
  if (was.dtypes != 0 && (now.dtypes == 0 || (now.dtypes & ~was.dtypes) != 0))
    return "dtypes";
  if (changed(was.order, now.order)) return "order";
  if (was.order != 0 && (now.flags & ~was.flags & kPitch) != 0) return "order";
  if (was.min_rank > now.min_rank ||
      (was.max_rank != 0 && now.rank != NDB_SCALAR &&
       (now.max_rank == 0 || now.max_rank > was.max_rank)))
    return "ranks";
  if (changed(was.writable, now.writable)) return "writable";
  if (changed(was.copy, now.copy)) return "copy";
  if (changed(was.stream, now.stream)) return "stream";
  if (changed(was.rank, now.rank)) return "rank";
  if (was.alignment > now.alignment) return "alignment";
  if ((was.flags & ~now.flags & ~kPitch) != 0) return "flags";
  if (was.device.type != 0 && (was.device.type != now.device.type ||
                               was.device.index != now.device.index))
    return "device";
  for (int32_t axis = 0; was.shape != nullptr && axis < was.rank; ++axis) {
    if (was.shape[axis] != -1 &&
        (now.shape == nullptr || was.shape[axis] != now.shape[axis]))
      return "shape";
  }
  return nullptr;
}

NDBRIDGE_COLD inline Error Contradiction(const char* part) {
  char message[96];
  PyOS_snprintf(
      message, sizeof message,
      "the class's Constrain contradicts the %s that the caller requires",
      part);
  return Error(NDB_VALUE_ERROR, message);
}

// The room for an owner inside an array's base. It is given back if the owner's
// code throws or refuses.
class Room {
 public:
  Room(const ndb_api* api, size_t size)
      : api_(api), room_(api->begin_array(size)) {}
  Room(const Room&) = delete;
  ~Room() {
    if (room_ != nullptr) Abandon();
  }

  explicit operator bool() const { return room_ != nullptr; }

  template <class T>
  T& Place(T& owner) {
    T* placed = ::new (room_) T(std::move(owner));
    release_ = [](void* room) { static_cast<T*>(room)->~T(); };
    return *placed;
  }

  PyObject* Finish(const ndb_view* view, uint32_t flags) {
    return api_->finish_array(std::exchange(room_, nullptr), release_, view,
                              flags);
  }

 private:
  // Finishing without a view fails, and ends the owner.
  NDBRIDGE_NOINLINE void Abandon() {
    PyObject* pending[3];
    PyErr_Fetch(&pending[0], &pending[1], &pending[2]);
    Finish(nullptr, 0);
    PyErr_Restore(pending[0], pending[1], pending[2]);
  }

  const ndb_api* api_;
  void* room_;
  void (*release_)(void*) = nullptr;
};

inline PyObject* ExportTensor(const Result<Tensor>& tensor, uint32_t flags) {
  const ndb_export_options options = {sizeof options, flags, 0, 0};
  return tensor ? ToNumpy(*tensor, &options) : tensor.error().Raise();
}

// `flags` is 0 or NDB_EXPORT_KEEP_ALL.
template <class T>
PyObject* ExportClass(T& owner, uint32_t flags) {
  if constexpr (kMayBlock<T> || kWaits<T> || alignof(T) > alignof(int64_t)) {
    return ExportTensor(Tensor::Wrap(std::move(owner)), flags);
  } else {
    if (Api() == nullptr) return internal::NotImported().Raise();
    Room room(Api(), sizeof(T));
    if (!room) return nullptr;
    T& placed = room.Place(owner);
    const auto spec = Traits<T>::Describe(placed);
    if (const Error error = ErrorOf(spec); !error.ok()) return error.Raise();
    // Only a tensor can carry a scale or an event, or be copied.
    if (const Spec& own = ValueOf(spec);
        HasScale(own) || own.ready_on_stream.has_value() ||
        own.cuda_event != nullptr || IsBorrower(placed, own))
      return ExportTensor(Tensor::Wrap(std::move(placed)), flags);
    const View view = ValueOf(spec).view();
    return room.Finish(&view, flags);
  }
}

}  // namespace internal

template <class T>
Result<T> FromPython(PyObject* object) {
  if constexpr (internal::kIsArray<T>) {
    return internal::ImportAs<T>(object,
                                 &internal::ArrayAccess::RequireOf<T>());
  } else if constexpr (internal::kConstrains<T>) {
    return FromPython<T>(object, Require());
  } else {
    return internal::ImportAs<T>(object, nullptr);
  }
}

template <class T>
Result<T> FromPython(PyObject* object, const Require& require) {
  static_assert(!internal::kIsArray<T>,
                "an Array's type is its requirement; for another, import a "
                "Tensor and call Array::From");
  if constexpr (internal::kConstrains<T>) {
    Require constrained = require;
    Traits<T>::Constrain(constrained);
    const ndb_require c = constrained.get();
    if (const char* part = internal::LostPart(require.get(), c))
      return internal::Contradiction(part);
    return internal::ImportAs<T>(object, &c);
  } else {
    const ndb_require c = require.get();
    return internal::ImportAs<T>(object, &c);
  }
}

template <class T, std::enable_if_t<internal::kDescribes<T>, int>>
PyObject* ToNumpy(T tensor) {
  return internal::ExportClass(tensor, 0);
}

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_PYTHON_H_
