// pybind11's shell around the Rules of rules.h.

#ifndef NDBRIDGE_NDB_INTERNAL_PYBIND11_CASTER_H_
#define NDBRIDGE_NDB_INTERNAL_PYBIND11_CASTER_H_

#include <pybind11/pybind11.h>

#include <memory>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb/internal/callback_slots.h"
#include "ndbridge/ndb/internal/casting.h"
#include "ndbridge/ndb/internal/containers.h"
#include "ndbridge/ndb/internal/signature.h"

static_assert(PYBIND11_VERSION_MAJOR >= 3, "ndbridge needs pybind11 3");

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

// An object that only refers to its C++ one does not hold that one's members.
template <class Class>
Class* OwnedByPybind11(PyObject* self) {
  auto* instance = reinterpret_cast<pybind11::detail::instance*>(self);
  if (!instance->owned || !pybind11::detail::is_holder_constructed(self))
    return nullptr;
  return pybind11::cast<Class*>(pybind11::handle(self));
}

template <auto kMember, auto... kOthers>
pybind11::custom_type_setup SlotsForPybind11() {
  using Class = typename ClassOf<decltype(kMember)>::Get;
  using Slots = CallbackSlots<&OwnedByPybind11<Class>, kMember, kOthers...>;
  return pybind11::custom_type_setup([](PyHeapTypeObject* heap) {
    // dynamic_attr has set slots for the object's dictionary.
    static const traverseproc kTraverse = heap->ht_type.tp_traverse;
    static const inquiry kClear = heap->ht_type.tp_clear;
    heap->ht_type.tp_flags |= Py_TPFLAGS_HAVE_GC;
    heap->ht_type.tp_traverse = [](PyObject* self, visitproc visit, void* arg) {
      if (const int stop = Slots::VisitMembers(self, visit, arg)) return stop;
      return kTraverse != nullptr ? kTraverse(self, visit, arg)
                                  : Slots::VisitType(self, visit, arg);
    };
    heap->ht_type.tp_clear = [](PyObject* self) {
      Slots::Clear(self);
      return kClear != nullptr ? kClear(self) : 0;
    };
  });
}

// The Binder of containers.h.
struct Pybind11 {
  template <class T>
  using Caster = pybind11::detail::make_caster<T>;
  template <class T>
  static constexpr bool kIsBound =
      std::is_base_of_v<pybind11::detail::type_caster_generic, Caster<T>>;
};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

namespace PYBIND11_NAMESPACE {
namespace detail {

// NOLINTBEGIN(readability-identifier-naming)
struct ndb_caster_base {
  // pybind11::cast also asks for `copy`, for any lvalue, and means a copy of
  // the C++ object. This value stands for the policy that a function was given.
  static constexpr auto kDeclaredCopy = static_cast<return_value_policy>(0x80);
};

template <class Return>
struct return_value_policy_override<
    Return,
    enable_if_t<std::is_base_of_v<ndb_caster_base, make_caster<Return>>>> {
  static return_value_policy policy(return_value_policy given) {
    return given == return_value_policy::copy ? ndb_caster_base::kDeclaredCopy
                                              : given;
  }
};

// pybind11 calls cast_op with each parameter's whole type. This overload is
// never chosen, and checks the parameter on the way.
template <class Parameter, class Caster,
          enable_if_t<!::ndb::internal::CheckParameter<
                          ::ndb::internal::Pybind11, Parameter>::kOk,
                      int> = 0>
void cast_op(const volatile Caster&& caster);

template <class T, class Rules>
class ndb_caster : public ndb_caster_base {
  // NOLINTEND(readability-identifier-naming)
  using Lifetime = ::ndb::internal::Lifetime;

 public:
  static constexpr auto name =
      ::ndb::internal::Signature<descr, Rules,
                                 ::ndb::internal::SpellForPybind11>::Get();
  static constexpr bool kNdbWritesByReference =
      Rules::Argument::kWritesByReference;

  template <class U>
  using cast_op_type = ::ndb::internal::CastFor<U, T, const T&>;

  // pybind11 passes a temporary `convert` for a parameter, and for `cast`. Only
  // a class may need more of those than this caster's own life.
  bool load(handle source, bool&& convert) {
    return Rules::Argument::kNeedsItsLender
               ? load(source, convert)
               : source && Load(source, convert, Lifetime::kTheCall);
  }

  // The caster of a container passes its own `convert` on.
  bool load(handle source, const bool& convert) {
    if (!source || !Load(source, convert, Lifetime::kAtMostTheCall))
      return false;
    return argument_.lender() == nullptr ||
           KeepForTheCall(argument_.lender()) ||
           !Rules::Argument::kNeedsItsLender ||
           Load(source, convert, Lifetime::kAnyTime);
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
      auto rule = PolicyOf(policy, parent, std::is_lvalue_reference_v<U>);
      rule.is_result = static_cast<bool>(parent);
      PyObject* result =
          Parking([&] { return Rules::Cast(std::forward<U>(value), rule); });
      if (result == nullptr) throw error_already_set();
      return result;
    }
  }

 private:
  bool Load(handle source, bool convert, Lifetime lifetime) {
    const ::ndb::internal::Loaded loaded = Parking(
        [&] { return argument_.Load(source.ptr(), convert, lifetime); });
    if (loaded == ::ndb::internal::Loaded::kFatal) throw error_already_set();
    return loaded == ::ndb::internal::Loaded::kYes;
  }

  // `parent` is a function's first argument, whatever that is.
  static ::ndb::internal::Policy PolicyOf(return_value_policy policy,
                                          handle parent, bool is_lvalue) {
    using ::ndb::internal::Policy;
    if (policy == return_value_policy::reference_internal)
      return {Policy::kReferenceInternal, parent.ptr()};
    if (policy == return_value_policy::reference) return {Policy::kReference};
    if (policy == kDeclaredCopy ||
        (policy == return_value_policy::copy && (parent || !is_lvalue))) {
      return {Policy::kCopy};
    }
    const bool is_bound =
        Rules::kIsClass && parent &&
        PyObject_TypeCheck(parent.ptr(), reinterpret_cast<PyTypeObject*>(
                                             get_internals().instance_base));
    return {Policy::kAutomatic, is_bound ? parent.ptr() : nullptr};
  }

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

  // The caster of a container's element does not last until the call. Returns
  // false if there is no call.
  static bool KeepForTheCall(handle lender) {
    try {
      loader_life_support::add_patient(lender);
      return true;
    } catch (const cast_error&) {
      return false;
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
