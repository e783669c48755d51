// nanobind's type casters for Tensor, TypedTensor, any class with TensorTraits,
// and an absl::StatusOr of one. Include it in every file that binds them.
// docs/bindings.md has the rules.

#ifndef NDBRIDGE_ADAPTERS_NANOBIND_H_
#define NDBRIDGE_ADAPTERS_NANOBIND_H_

#include <nanobind/nanobind.h>

#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/adapters/internal/arguments.h"
#include "ndbridge/adapters/internal/results.h"
#include "ndbridge/adapters/internal/signature.h"
#include "ndbridge/adapters/typed_tensor.h"  // IWYU pragma: export
#include "ndbridge/platform/internal/compiler.h"
#include "ndbridge/python/errors.h"

static_assert(NB_VERSION_MAJOR >= 3, "ndbridge needs nanobind 3");

namespace ndbridge::inline v1 {
// Name this namespace only in a file that also includes pybind11's adapter.
inline namespace for_nanobind {

// Unless `status` is OK, throws nanobind::python_error with the exception that
// Raise gives it. It then takes the GIL, if this thread has released it.
inline void ThrowIfError(const absl::Status& status) {
  if (status.ok()) return;
  const nanobind::gil_scoped_acquire gil;
  Raise(status);
  throw nanobind::python_error();
}

// The value of `result`. Throws as ThrowIfError does.
template <class T>
T ValueOrThrow(absl::StatusOr<T> result) {
  for_nanobind::ThrowIfError(result.status());
  return *std::move(result);
}

}  // namespace for_nanobind

namespace internal {

// The C++ exception that is being handled. Needs the GIL.
NDBRIDGE_COLD inline absl::Status CaughtInNanobindCaster() {
  ParkIfCaughtEnding();
  try {
    throw;
  } catch (nanobind::python_error& error) {
    error.restore();
    return StatusFromPythonError();
  } catch (const std::bad_alloc&) {
    return NoMemory();
  } catch (const std::exception& error) {
    return absl::UnknownError(error.what());
  } catch (...) {
    return absl::UnknownError("TensorTraits threw an unknown C++ exception");
  }
}

// Has Python raise an exception of the class of `status` at its next
// instruction on this thread. Needs the GIL.
NDBRIDGE_COLD inline void RaiseSoon(const absl::Status& status) {
  const nanobind::error_scope pending;
  Raise(status);
  const PyRef exception = TakeException();
  PyThreadState_SetAsyncExc(
      PyThread_get_thread_ident(),
      reinterpret_cast<PyObject*>(Py_TYPE(exception.get())));
}

}  // namespace internal
}  // namespace ndbridge::inline v1

namespace NB_NAMESPACE {
namespace detail {

// nanobind lets no caster throw while it loads. So an error that must end the
// call is accepted as a value, and thrown when the function asks for that. If
// it never asks, the error is raised as a signal's would be.
template <class T>
class ndbridge_caster {  // NOLINT(readability-identifier-naming)
 public:
  using Value = T;
  static constexpr auto Name =
      ndbridge::internal::ToDescr<descr,
                                  ndbridge::internal::Signature<T>::Nanobind>();

  template <class U>
  using Cast = ndbridge::internal::CastFor<U, T, T&&>;

  ndbridge_caster() {}  // NOLINT(modernize-use-equals-default): not zeroed.
  ndbridge_caster(const ndbridge_caster&) = delete;
  ~ndbridge_caster() {
    if (!fatal_.ok()) [[unlikely]] {
      ndbridge::internal::RaiseSoon(fatal_);
    }
  }

  bool from_python(handle source, uint32_t flags,
                   cleanup_list* cleanup) noexcept {
    if constexpr (std::is_same_v<T, ndbridge::Tensor>) {
      if (source.is_none() && (flags & cast_flags::accepts_none) != 0) {
        argument_.LoadNull();
        return true;
      }
    }
    try {
      if (argument_.Load(source.ptr(), (flags & cast_flags::convert) != 0,
                         fatal_)) {
        // The caster of a container's element does not last until the call.
        if (argument_.lender() && cleanup != nullptr) {
          cleanup->append(argument_.lender().release());
        }
        return true;
      }
    } catch (...) {
      fatal_ = ndbridge::internal::CaughtInNanobindCaster();
    }
    return !fatal_.ok();
  }

  // Asked by the casters of containers, which cannot pass an exception on.
  template <class U>
  bool can_cast() const noexcept {
    constexpr bool kWrites =
        std::is_same_v<Cast<U>, T&> || std::is_same_v<Cast<U>, T*>;
    return fatal_.ok() && (!kWrites || argument_.CanBeWritten());
  }

  explicit operator const T*() { return std::addressof(Use()); }
  explicit operator const T&() { return Use(); }
  explicit operator T*() { return std::addressof(UseToWrite()); }
  explicit operator T&() { return UseToWrite(); }
  explicit operator T&&() { return std::move(Use()); }

  template <class U>
  static handle from_cpp(U&& value, rv_policy policy,
                         cleanup_list* cleanup) noexcept {
    if constexpr (std::is_pointer_v<std::remove_reference_t<U>>) {
      if (value == nullptr) return none().release();
      if (policy != rv_policy::take_ownership) {
        return from_cpp(*value, policy, cleanup);
      }
      const std::unique_ptr<const T> owner(value);
      return from_cpp(std::move(*value), policy, cleanup);
    } else {
      try {
        const bool internal = policy == rv_policy::reference_internal;
        return ndbridge::ReturnOrRaise(ndbridge::internal::CastResult(
            std::forward<U>(value), internal || policy == rv_policy::reference,
            internal && cleanup != nullptr ? cleanup->self() : nullptr));
      } catch (...) {
        return ndbridge::Raise(ndbridge::internal::CaughtInNanobindCaster());
      }
    }
  }

 private:
  T& Use() {
    if (!fatal_.ok()) [[unlikely]] {
      ndbridge::for_nanobind::ThrowIfError(
          std::exchange(fatal_, absl::OkStatus()));
    }
    return argument_.Use();
  }

  // Loading cannot know the parameter's type, so the refusal comes here.
  T& UseToWrite() {
    if (fatal_.ok() && !argument_.CanBeWritten()) throw next_overload();
    Use();
    return argument_.UseToWrite();
  }

  ndbridge::internal::Argument<T> argument_;
  absl::Status fatal_;
};

template <ndbridge::internal::TensorLike T>
struct type_caster<T> : ndbridge_caster<T> {};

// Constrained, so that it wins over a project's caster for every StatusOr.
template <ndbridge::internal::TensorLike T>
struct type_caster<absl::StatusOr<T>> : ndbridge_caster<absl::StatusOr<T>> {};

}  // namespace detail
}  // namespace NB_NAMESPACE

#endif  // NDBRIDGE_ADAPTERS_NANOBIND_H_
