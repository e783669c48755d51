// One argument of one overload, for any binding library. Everything needs the
// GIL, except Argument::Use.

#ifndef NDBRIDGE_ADAPTERS_INTERNAL_ARGUMENTS_H_
#define NDBRIDGE_ADAPTERS_INTERNAL_ARGUMENTS_H_

#include <Python.h>

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/adapters/internal/kept_exports.h"
#include "ndbridge/adapters/internal/shared_capsule.h"
#include "ndbridge/adapters/typed_tensor.h"
#include "ndbridge/convert/internal/conform.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/tensor.h"
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/from_python.h"
#include "ndbridge/python/internal/release/gil.h"
#include "ndbridge/python/internal/release/objects.h"
#include "ndbridge/python/internal/release/releaser.h"

namespace ndbridge::inline v1::internal {

template <class T>
concept Adoptable =
    requires(Tensor tensor) { TensorTraits<T>::Adopt(std::move(tensor)); };

template <class T>
struct WithoutStatus {
  using Type = T;
};
template <class T>
struct WithoutStatus<absl::StatusOr<T>> {
  using Type = T;
};

// The types that get a caster, alone and in a StatusOr.
template <class T>
concept TensorLike =
    std::is_same_v<T, Tensor> || Adoptable<T> || Describable<T>;

template <class T>
inline constexpr bool kIsTypedTensor = false;
template <class T, class Lengths, Order kOrder>
inline constexpr bool kIsTypedTensor<TypedTensor<T, Lengths, kOrder>> = true;

// A user's class. Unlike ndbridge's own two, it may borrow the memory that it
// is given, and its type does not say whether it writes to it.
template <class T>
concept UsersClass = !std::is_same_v<T, Tensor> && !kIsTypedTensor<T>;

// What a caster gives a parameter of type `U`, keeping `const`. A parameter by
// value gets `ByValue`.
template <class U, class T, class ByValue,
          class Bare = std::remove_reference_t<U>>
using CastFor = std::conditional_t<
    std::is_pointer_v<Bare>,
    std::conditional_t<std::is_const_v<std::remove_pointer_t<Bare>>, const T*,
                       T*>,
    std::conditional_t<
        std::is_lvalue_reference_v<U>,
        std::conditional_t<std::is_const_v<Bare>, const T&, T&>,
        std::conditional_t<std::is_rvalue_reference_v<U>, T&&, ByValue>>>;

// A refusal in the pass without conversion, where nobody reads the message.
inline absl::Status NeedsConversion() {
  return absl::Status(absl::StatusCode::kInvalidArgument, "");
}

// Imports for an overload that may yet be passed over.
class TentativeImport {
 public:
  TentativeImport() = default;
  TentativeImport(TentativeImport&&) = default;
  TentativeImport& operator=(TentativeImport&&) = default;
  ~TentativeImport() { Settle(); }

  // Without `convert`, takes only what meets `require` as it is. Null `require`
  // is the same as the default one, and faster.
  absl::StatusOr<Tensor> Run(PyObject* object, const Require* require,
                             bool convert) {
    Settle();
    // Arrays are buffers, and a buffer can be asked any number of times.
    if (convert && IsBuffer(object)) [[likely]] {
      return ImportTensor(object, require);
    }
    return RunCarefully(object, require, convert);
  }

  // The tensor is going to the function. Any thread.
  void MarkUsed() { used_ = true; }

  // The function may write to `object`, which the last Run imported. It does if
  // it is called, and `writes` or MarkWritten says so.
  void WatchWrites(PyObject* object, bool writes) {
    if (IsBuffer(object)) return;  // No torch tensor is one.
    watched_ = PyRef::NewRef(object);
    writes_ = writes;
  }
  void MarkWritten() { writes_ = true; }  // Any thread.

 private:
  static bool IsBuffer(PyObject* object) {
    const PyBufferProcs* procs = Py_TYPE(object)->tp_as_buffer;
    return procs != nullptr && procs->bf_getbuffer != nullptr;
  }

  void Settle() {
    if (producer_ || watched_) [[unlikely]] {
      SettleObjects();
    }
    used_ = false;
  }

  NDBRIDGE_NOINLINE void SettleObjects() {
    if (used_ && producer_) KeptExports::Take(producer_.get());
    if (used_ && watched_ && writes_ && HoldsGil()) {
      const PendingErrorSaved saved;
      ParkIfEnded([this] {
        CatchNoMemory([this] {
          return NoteWrite(watched_.get());
        }).IgnoreError();
      });
    }
    producer_ = PyRef();
    watched_ = PyRef();
  }

  NDBRIDGE_NOINLINE absl::StatusOr<Tensor> RunCarefully(PyObject* object,
                                                        const Require* require,
                                                        bool convert) {
    PyRef twin;
    if (PyCapsule_CheckExact(object)) {
      NDBRIDGE_ASSIGN_OR_RETURN(twin, ShareCapsule(object));
      object = twin.get();
    } else if (object == Py_None || PyList_Check(object) ||
               PyTuple_Check(object) || PyUnicode_Check(object) ||
               PyLong_Check(object) || PyFloat_CheckExact(object)) {
      if (!convert) return NeedsConversion();
    } else if (!IsBuffer(object)) {
      NDBRIDGE_ASSIGN_OR_RETURN(const bool bare, IsBareProducer(object));
      if (bare) return FromBareProducer(object, require, convert);
    }
    if (convert) return ImportTentatively(object, require);
    NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor, ImportAsItIs(object, require));
    return Finish(std::move(tensor), require, convert);
  }

  // Shares the memory in whatever form it has.
  static absl::StatusOr<Tensor> ImportAsItIs(PyObject* object,
                                             const Require* require) {
    Require any_form = require != nullptr ? *require : Require();
    any_form.dtype.reset();
    any_form.device.reset();
    any_form.shape.reset();
    any_form.order = Order::kAny;
    any_form.alignment = 0;
    any_form.writable = false;
    any_form.packed.reset();
    any_form.copy = Copy::kNever;
    return ImportTensor(object, &any_form);
  }

  // Whether `object` offers DLPack and is no array of a framework, whose
  // exports can be repeated.
  static absl::StatusOr<bool> IsBareProducer(PyObject* object) {
    static constinit Name dunder_array("__array__");
    static constinit Name dunder_dlpack("__dlpack__");
    NDBRIDGE_ASSIGN_OR_RETURN(
        PyRef method,
        OptionalAttribute(reinterpret_cast<PyObject*>(Py_TYPE(object)),
                          dunder_array));
    if (method) return false;
    NDBRIDGE_ASSIGN_OR_RETURN(method, OptionalAttribute(object, dunder_dlpack));
    return static_cast<bool>(method);
  }

  absl::StatusOr<Tensor> FromBareProducer(PyObject* object,
                                          const Require* require,
                                          bool convert) {
    producer_ = PyRef::NewRef(object);
    const Py_ssize_t references = Py_REFCNT(object);
    absl::StatusOr<Tensor> tensor = ImportAsItIs(object, require);
    const bool holds_producer = tensor.ok() && Py_REFCNT(object) > references;
    if (IsOrdinaryError(tensor.status())) {
      if (Tensor kept = KeptExports::Take(object)) {
        tensor = std::move(kept);
      } else if (convert) {
        return ImportTensor(object, require);  // It may be able to copy.
      }
    }
    if (!tensor.ok()) return tensor;
    if (!holds_producer) KeptExports::Keep(object, *tensor);
    const bool on_host = tensor->view().device.host_readable();
    tensor = Finish(*std::move(tensor), require, convert);
    if (convert && !on_host && IsOrdinaryError(tensor.status())) {
      return ImportTensor(object, require);  // It may be able to download.
    }
    return tensor;
  }

  // Applies `require` to a tensor that shares its source's memory.
  static absl::StatusOr<Tensor> Finish(Tensor tensor, const Require* require,
                                       bool convert) {
    if (require == nullptr || Meets(tensor.view(), *require)) return tensor;
    if (!convert) {
      // A copy that the class always wants is no conversion.
      if (require->copy != Copy::kAlways) return NeedsConversion();
      Require layout = *require;
      layout.copy = Copy::kNever;
      if (!Meets(tensor.view(), layout)) return NeedsConversion();
    }
    return ConformSource(tensor, *require, {}, WithoutGil);
  }

  PyRef producer_;  // Null unless KeptExports may have its tensor.
  PyRef watched_;
  bool used_ = false;
  bool writes_ = false;
};

// The value of a parameter of type `T`: a TensorLike, or a StatusOr of one.
template <class T>
class Argument {
  using Plain = typename WithoutStatus<T>::Type;

 public:
  Argument() {}  // NOLINT(modernize-use-equals-default): not zeroed.
  Argument(Argument&&) = default;
  Argument& operator=(Argument&&) = default;
  ~Argument() {
    if constexpr (DestructorMayBlock<Plain>) Drop();
  }

  // Returns whether the overload can take `object`. Sets no Python error: one
  // that must end the call, such as an interrupt, goes to `fatal`.
  bool Load(PyObject* object, bool convert, absl::Status& fatal) {
    static_assert(std::is_same_v<Plain, Tensor> || Adoptable<Plain>,
                  "a parameter's TensorTraits need Adopt");
    Drop();
    absl::StatusOr<Plain> loaded = Import(object, convert);
    if (loaded.ok()) [[likely]] {
      value_.emplace(*std::move(loaded));
      return true;
    }
    if (!IsOrdinaryError(loaded.status())) {
      fatal = loaded.status();
    } else if constexpr (!std::is_same_v<T, Plain>) {
      // The last pass has the last word.
      if (convert) value_.emplace(loaded.status());
    }
    return value_.has_value();
  }

  void LoadNull() { value_.emplace(); }

  // After Load: null, or an object that keeps valid the memory which the value
  // only borrows. The caster keeps it until the call ends.
  PyRef& lender() { return lender_; }

  // Whether a `T&` or `T*` parameter may have the value, to write through it.
  bool CanBeWritten() const { return can_be_written_; }
  T& UseToWrite() {
    import_.MarkWritten();
    return Use();
  }

  // The loaded value, for the function that is about to be called.
  T& Use() {
    import_.MarkUsed();
    return *value_;  // NOLINT(bugprone-unchecked-optional-access)
  }

 private:
  absl::StatusOr<Plain> Import(PyObject* object, bool convert) {
    if constexpr (std::is_same_v<Plain, Tensor>) {
      return import_.Run(object, nullptr, convert);
    } else {
      Require require;
      if constexpr (Constrained<Plain>) TensorTraits<Plain>::Constrain(require);
      NDBRIDGE_ASSIGN_OR_RETURN(Tensor tensor,
                                import_.Run(object, &require, convert));
      const bool shared = tensor.copy_reason() == CopyReason::kNone;
      if (shared && (UsersClass<T> || require.writable)) {
        import_.WatchWrites(object, require.writable);
      }
      if constexpr (!UsersClass<Plain>) {
        return TensorTraits<Plain>::Adopt(std::move(tensor));
      } else {
        can_be_written_ = !std::is_same_v<T, Plain> ||
                          (tensor.view().writable &&
                           (shared || require.copy == Copy::kAlways));
        return AdoptOrLend(std::move(tensor));
      }
    }
  }

  // A span, say, lets go of the Tensor that Adopt gets.
  absl::StatusOr<Plain> AdoptOrLend(Tensor tensor) {
    const auto& references = TensorAccess::Get(tensor)->references;
    const uint32_t before = references;
    absl::StatusOr<Plain> value = TensorTraits<Plain>::Adopt(Tensor(tensor));
    if (value.ok() && references == before &&
        MayPointInto(*value, tensor.view())) {
      NDBRIDGE_ASSIGN_OR_RETURN(lender_, ReleaserOf(std::move(tensor)));
    }
    return value;
  }

  // A class that copies the elements out needs no lender.
  static bool MayPointInto(const Plain& value, const TensorView& view) {
    if constexpr (Describable<Plain>) {
      const absl::StatusOr<TensorSpec> spec =
          TensorTraits<Plain>::Describe(value);
      if (!spec.ok()) return true;
      const auto address = reinterpret_cast<uintptr_t>(spec->data);
      const Extent extent = ExtentOf(view);
      return extent.begin <= address && address <= extent.end;
    } else {
      return true;
    }
  }

  void Drop() {
    if constexpr (DestructorMayBlock<Plain>) {
      if (!value_.has_value()) return;
      const GilReleased released;
      value_.reset();
    } else {
      value_.reset();
    }
    if constexpr (UsersClass<Plain>) lender_ = PyRef();
  }

  TentativeImport import_;
  PyRef lender_;
  std::optional<T> value_;
  bool can_be_written_ = true;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_ADAPTERS_INTERNAL_ARGUMENTS_H_
