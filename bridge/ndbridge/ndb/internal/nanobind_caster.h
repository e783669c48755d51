// nanobind's shell around the Rules of rules.h.

#ifndef NDBRIDGE_NDB_INTERNAL_NANOBIND_CASTER_H_
#define NDBRIDGE_NDB_INTERNAL_NANOBIND_CASTER_H_

#include <nanobind/nanobind.h>

#include <cstdint>
#include <exception>
#include <memory>
#include <new>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "ndbridge/ndb/internal/callback_slots.h"
#include "ndbridge/ndb/internal/casting.h"
#include "ndbridge/ndb/internal/containers.h"
#include "ndbridge/ndb/internal/signature.h"

static_assert(NB_VERSION_MAJOR >= 3, "ndbridge needs nanobind 3");

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// An object that only refers to its C++ one does not hold that one's members.
template <class Class>
Class* OwnedByNanobind(PyObject* self) {
  const auto [ready, owned] = nanobind::inst_state(self);
  return ready && owned ? nanobind::inst_ptr<Class>(self) : nullptr;
}

template <auto kMember, auto... kOthers>
nanobind::type_slots SlotsForNanobind() {
  using Class = typename ClassOf<decltype(kMember)>::Get;
  using Slots = CallbackSlots<&OwnedByNanobind<Class>, kMember, kOthers...>;
  const traverseproc traverse = [](PyObject* self, visitproc visit, void* arg) {
    const int stop = Slots::VisitMembers(self, visit, arg);
    return stop != 0 ? stop : Slots::VisitType(self, visit, arg);
  };
  static const PyType_Slot kSlots[] = {
      {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
      {Py_tp_clear, reinterpret_cast<void*>(&Slots::Clear)},
      {0, nullptr}};
  return nanobind::type_slots(kSlots);
}

// The Binder of containers.h.
struct Nanobind {
  template <class T>
  using Caster = nanobind::detail::make_caster<T>;
  template <class T>
  static constexpr bool kIsBound =
      nanobind::detail::is_base_caster_v<Caster<T>>;
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

namespace NB_NAMESPACE {
namespace detail {

// This flag is all that nanobind looks up by a parameter's whole type. These
// keep its value, and check the parameter on the way.
template <class Parameter>
inline constexpr uint32_t kNdbCheckedFlag =
    ::ndb::internal::CheckParameter<::ndb::internal::Nanobind,
                                    Parameter>::kOk &&
            !std::is_pointer_v<Parameter>
        ? none_disallowed_flag<intrinsic_t<Parameter>>
        : 0;
// NOLINTBEGIN(readability-identifier-naming)
template <class T>
inline constexpr uint32_t none_disallowed_flag<std::optional<T>&> =
    kNdbCheckedFlag<std::optional<T>&>;
template <class T>
inline constexpr uint32_t none_disallowed_flag<std::optional<T>*> =
    kNdbCheckedFlag<std::optional<T>*>;
template <class T, class Allocator>
inline constexpr uint32_t none_disallowed_flag<std::vector<T, Allocator>&> =
    kNdbCheckedFlag<std::vector<T, Allocator>&>;
template <class T, class Allocator>
inline constexpr uint32_t none_disallowed_flag<std::vector<T, Allocator>*> =
    kNdbCheckedFlag<std::vector<T, Allocator>*>;
// NOLINTEND(readability-identifier-naming)

// nanobind's casters cannot report an error while they load: those of
// containers are noexcept, and an exception that is left set is replaced. So an
// error that must end the call is accepted as a value, and thrown when the
// function asks for that value. If it never asks, nothing in nanobind can raise
// the error, so Python is told to raise its class at the next instruction, as
// for a signal.
template <class T, class Rules>
class ndb_caster {  // NOLINT(readability-identifier-naming)
 public:
  using Value = T;
  static constexpr auto Name =
      ::ndb::internal::Signature<descr, Rules,
                                 ::ndb::internal::SpellForNanobind>::Get();
  static constexpr bool kNdbWritesByReference =
      Rules::Argument::kWritesByReference;

  template <class U>
  using Cast = ::ndb::internal::CastFor<U, T, T&&>;

  ndb_caster() {}  // NOLINT(modernize-use-equals-default): not zeroed.
  ndb_caster(const ndb_caster&) = delete;
  ~ndb_caster() {
    if (fatal_.has_value()) {
      PyThreadState_SetAsyncExc(PyThread_get_thread_ident(),
                                fatal_->type().ptr());
    }
  }

  bool from_python(handle source, uint32_t flags,
                   cleanup_list* cleanup) noexcept {
    if constexpr (Rules::kNullable) {
      if (source.is_none() && (flags & cast_flags::accepts_none) != 0) {
        argument_.LoadNull();
        return true;
      }
    }
    cleanup_ = cleanup;
    try {
      using ::ndb::internal::Lifetime;
      const ::ndb::internal::Loaded loaded = argument_.Load(
          source.ptr(), (flags & cast_flags::convert) != 0,
          (flags & cast_flags::manual) == 0 ? Lifetime::kTheCall
                                            : Lifetime::kAnyTime);
      if (loaded == ::ndb::internal::Loaded::kNo) return false;
      if (loaded == ::ndb::internal::Loaded::kYes) {
        // The caster of a container's element does not last until the call.
        if (argument_.lender() != nullptr && cleanup != nullptr)
          cleanup->append(Py_NewRef(argument_.lender()));
        return true;
      }
    } catch (...) {
      RaiseCaught();
    }
    fatal_.emplace();
    return true;
  }

  // Asked only by the casters of containers, which cannot pass an exception on,
  // and may end this one before the call.
  template <class U>
  bool can_cast() const noexcept {
    constexpr bool kWrites =
        std::is_same_v<Cast<U>, T&> || std::is_same_v<Cast<U>, T*>;
    if (fatal_.has_value() || (kWrites && !argument_.CanBeWritten()))
      return false;
    if (cleanup_ == nullptr) return true;
    if (PyObject* lender = argument_.NewLateLender()) {
      cleanup_->append(lender);
    } else if (PyErr_Occurred() != nullptr) {
      fatal_.emplace();
    }
    return !fatal_.has_value();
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
        using ::ndb::internal::Policy;
        return Rules::Cast(
            std::forward<U>(value),
            {policy == rv_policy::reference_internal
                 ? Policy::kReferenceInternal
             : policy == rv_policy::reference ? Policy::kReference
             : policy == rv_policy::copy      ? Policy::kCopy
                                              : Policy::kAutomatic,
             cleanup != nullptr ? cleanup->self() : nullptr,
             cleanup != nullptr});
      } catch (...) {
        RaiseCaught();
        return {};
      }
    }
  }

 private:
  // Sets the Python exception for the C++ one that is being handled.
  NDBRIDGE_COLD static void RaiseCaught() {
    ::ndb::internal::ParkIfCaughtEnding();
    try {
      throw;
    } catch (python_error& error) {
      error.restore();
    } catch (const std::bad_alloc&) {
      PyErr_NoMemory();
    } catch (const std::exception& error) {
      PyErr_Format(PyExc_RuntimeError, "%s", error.what());
    } catch (...) {
      PyErr_SetString(PyExc_RuntimeError,
                      "a tensor class's traits threw an unknown C++ exception");
    }
  }

  [[noreturn]] NDBRIDGE_COLD void ThrowFatal() {
    python_error error =
        std::move(*fatal_);  // NOLINT(bugprone-unchecked-optional-access)
    fatal_.reset();
    throw error;
  }

  T& Use() {
    if (fatal_.has_value()) ThrowFatal();
    return argument_.Use();
  }

  // Loading cannot know the parameter's type, so the refusal comes here.
  T& UseToWrite() {
    if (!fatal_.has_value() && !argument_.CanBeWritten()) throw next_overload();
    Use();
    return argument_.UseToWrite();
  }

  typename Rules::Argument argument_;
  cleanup_list* cleanup_ = nullptr;
  mutable std::optional<python_error> fatal_;
};

}  // namespace detail
}  // namespace NB_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_NANOBIND_CASTER_H_
