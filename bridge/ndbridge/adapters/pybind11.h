// pybind11's type casters for Tensor, TypedTensor, any class with TensorTraits,
// and an absl::StatusOr of one. Include it in every file that binds them.
// docs/bindings.md has the rules.

#ifndef NDBRIDGE_ADAPTERS_PYBIND11_H_
#define NDBRIDGE_ADAPTERS_PYBIND11_H_

#include <pybind11/pybind11.h>

#include <memory>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/adapters/internal/arguments.h"
#include "ndbridge/adapters/internal/results.h"
#include "ndbridge/adapters/internal/signature.h"
#include "ndbridge/adapters/typed_tensor.h"  // IWYU pragma: export
#include "ndbridge/python/errors.h"

static_assert(PYBIND11_VERSION_MAJOR >= 3, "ndbridge needs pybind11 3");

namespace ndbridge::inline v1 {
// Name this namespace only in a file that also includes nanobind's adapter.
inline namespace for_pybind11 {

// Unless `status` is OK, throws pybind11::error_already_set with the exception
// that Raise gives it. It then takes the GIL, if this thread has released it.
inline void ThrowIfError(const absl::Status& status) {
  if (status.ok()) return;
  const pybind11::gil_scoped_acquire gil;
  Raise(status);
  throw pybind11::error_already_set();
}

// The value of `result`. Throws as ThrowIfError does.
template <class T>
T ValueOrThrow(absl::StatusOr<T> result) {
  for_pybind11::ThrowIfError(result.status());
  return *std::move(result);
}

}  // namespace for_pybind11
}  // namespace ndbridge::inline v1

namespace PYBIND11_NAMESPACE {
namespace detail {

template <class T>
class ndbridge_caster {  // NOLINT(readability-identifier-naming)
 public:
  static constexpr auto name =
      ndbridge::internal::ToDescr<descr,
                                  ndbridge::internal::Signature<T>::Pybind11>();

  template <class U>
  using cast_op_type = ndbridge::internal::CastFor<U, T, const T&>;

  bool load(handle source, bool convert) {
    absl::Status fatal;
    if (source &&
        Parking([&] { return argument_.Load(source.ptr(), convert, fatal); })) {
      if (argument_.lender()) KeepForTheCall(argument_.lender().get());
      return true;
    }
    ndbridge::for_pybind11::ThrowIfError(fatal);
    return false;
  }

  // A call guard has already released the GIL when these run.
  // NOLINTBEGIN(google-explicit-constructor): pybind11's protocol.
  operator const T*() { return std::addressof(argument_.Use()); }
  operator const T&() { return argument_.Use(); }
  operator T*() { return std::addressof(UseToWrite()); }
  operator T&() { return UseToWrite(); }
  operator T&&() && { return std::move(argument_.Use()); }
  // NOLINTEND(google-explicit-constructor)

  template <class U>
  static handle cast(U&& value, return_value_policy policy, handle parent) {
    if constexpr (std::is_pointer_v<std::remove_reference_t<U>>) {
      if (value == nullptr) return none().release();
      if (policy != return_value_policy::take_ownership) {
        return cast(*value, policy, parent);
      }
      const std::unique_ptr<const T> owner(value);
      return cast(std::move(*value), policy, parent);
    } else {
      const bool internal = policy == return_value_policy::reference_internal;
      PyObject* result = Parking([&] {
        return ndbridge::ReturnOrRaise(ndbridge::internal::CastResult(
            std::forward<U>(value),
            internal || policy == return_value_policy::reference,
            internal ? parent.ptr() : nullptr));
      });
      if (result == nullptr) throw error_already_set();
      return result;
    }
  }

 private:
  // Keeps a thread that CPython ends from unwinding through pybind11's frames,
  // whose destructors need the GIL.
  template <class Function>
  static auto Parking(Function function) {
    try {
      return function();
    } catch (...) {
      ndbridge::internal::ParkIfCaughtEnding();
      throw;
    }
  }

  // The caster of a container's element does not last until the call.
  static void KeepForTheCall(handle lender) {
    try {
      loader_life_support::add_patient(lender);
    } catch (const cast_error&) {  // NOLINT(bugprone-empty-catch)
      // There is no call, so it lives as long as this caster.
    }
  }

  // Loading cannot know the parameter's type, so the refusal comes here.
  // pybind11 tries the next overload after this exception.
  T& UseToWrite() {
    if (!argument_.CanBeWritten()) throw reference_cast_error();
    return argument_.UseToWrite();
  }

  ndbridge::internal::Argument<T> argument_;
};

template <ndbridge::internal::TensorLike T>
class type_caster<T> : public ndbridge_caster<T> {};

// Constrained, so that it wins over a project's caster for every StatusOr.
template <ndbridge::internal::TensorLike T>
class type_caster<absl::StatusOr<T>>
    : public ndbridge_caster<absl::StatusOr<T>> {};

}  // namespace detail
}  // namespace PYBIND11_NAMESPACE

#endif  // NDBRIDGE_ADAPTERS_PYBIND11_H_
