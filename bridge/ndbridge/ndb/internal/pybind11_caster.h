// pybind11's shell around the Rules that casting.h describes.

#ifndef NDBRIDGE_NDB_INTERNAL_PYBIND11_CASTER_H_
#define NDBRIDGE_NDB_INTERNAL_PYBIND11_CASTER_H_

#include <pybind11/pybind11.h>

#include <memory>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb/internal/casting.h"
#include "ndbridge/ndb/internal/signature.h"

static_assert(PYBIND11_VERSION_MAJOR >= 3, "ndbridge needs pybind11 3");

namespace PYBIND11_NAMESPACE {
namespace detail {

template <class T, class Rules>
class ndb_caster {  // NOLINT(readability-identifier-naming)
 public:
  static constexpr auto name =
      ::ndb::internal::Signature<descr, Rules,
                                 ::ndb::internal::SpellForPybind11>::Get();

  template <class U>
  using cast_op_type = ::ndb::internal::CastFor<U, T, const T&>;

  bool load(handle source, bool convert) {
    if (!source) return false;
    const ::ndb::internal::Loaded loaded =
        Parking([&] { return argument_.Load(source.ptr(), convert); });
    if (loaded == ::ndb::internal::Loaded::kFatal) throw error_already_set();
    if (loaded == ::ndb::internal::Loaded::kNo) return false;
    if (argument_.lender() != nullptr) KeepForTheCall(argument_.lender());
    return true;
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
        return Rules::Cast(std::forward<U>(value),
                           internal || policy == return_value_policy::reference,
                           internal ? parent.ptr() : nullptr);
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
      ::ndb::internal::ParkIfCaughtEnding();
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

  typename Rules::Argument argument_;
};

}  // namespace detail
}  // namespace PYBIND11_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_PYBIND11_CASTER_H_
