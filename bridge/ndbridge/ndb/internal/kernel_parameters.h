// What each parameter of a kernel's function requires, and how it is given.

#ifndef NDBRIDGE_NDB_INTERNAL_KERNEL_PARAMETERS_H_
#define NDBRIDGE_NDB_INTERNAL_KERNEL_PARAMETERS_H_

#include <cstdint>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb/internal/adapter.h"
#include "ndbridge/ndb/internal/arrays.h"
#include "ndbridge/ndb/internal/kept.h"
#include "ndbridge/ndb/operands.h"

NDBRIDGE_BEGIN_NAMESPACE

template <class T>
class As;  // Each adapter's header defines it.

namespace internal {

// A borrowed Python object, which a kernel takes in place of an array.
struct ArrayArgument {
  // NOLINTNEXTLINE(google-explicit-constructor)
  ArrayArgument(PyObject* given = nullptr) : object(given) {}

  PyObject* object;
};

template <class P>
inline constexpr bool kByMutableReference =
    std::is_lvalue_reference_v<P> &&
    !std::is_const_v<std::remove_reference_t<P>>;

// For a parameter of type `P`:
//
//   Given      what the caller passes
//   Declare    fills in the requirement, and returns the parameter's flags
//   Held       holds the value during the call, and is made from the Lent
//
// This one is for what is no array.
template <class P, class T = std::decay_t<P>, class = void>
struct Parameter {
  using Given = P;
  static constexpr bool kIsOperand = false;
  // NOLINTNEXTLINE(readability-identifier-naming): for an array, a function.
  static constexpr uint32_t (*Declare)(Require&) = nullptr;

  struct Held {
    Held(const Lent& /*lent*/, P& given) : value(given) {}
    Error error() const { return {}; }
    P&& get() { return static_cast<P&&>(value); }
    Error Check() const { return {}; }

    std::remove_reference_t<P>& value;
  };
};

struct ArrayParameter {
  using Given = ArrayArgument;
  static constexpr bool kIsOperand = true;
};

template <class P, class Set, uint32_t kAccess, uint32_t kFlags>
struct Parameter<P, Operand<Set, kAccess, kFlags>> : ArrayParameter {
  static uint32_t Declare(Require& require) {
    require.packed(false).any_pitch(NDB_C_ORDER);
    require.writable(kAccess != NDB_READ);
    SetDTypes(Set(), require);
    return kFlags | NDB_PARAMETER_COMMON_DTYPE | NDB_PARAMETER_ITEMS |
           (kAccess != NDB_WRITE ? uint32_t{NDB_PARAMETER_INPUT} : 0);
  }

  struct Held {
    Held(const Lent& lent, Given /*given*/) : value(InPlace(), lent, fault) {}
    Held(const Held&) = delete;
    Error error() const { return {}; }
    P&& get() { return static_cast<P&&>(value); }
    Error Check() const { return fault.error(); }

    IndexFault fault;
    Operand<Set, kAccess, kFlags> value;
  };

 private:
  template <class... T>
  static void SetDTypes(Types<T...> /*set*/, Require& require) {
    if constexpr (sizeof...(T) == 1) {
      (RequireElements<T>(require), ...);
    } else {
      require.dtypes(Set::kDTypes);
    }
  }
};

// Holds a `T` that has the operand's tensor.
template <class T>
struct Adopted {
  Adopted(const Lent& lent, ArrayArgument /*given*/) : value(Adopt(lent)) {}
  const Error& error() const { return value.error(); }
  Error Check() const { return {}; }

  static Result<T> Adopt(const Lent& lent) {
    ndb_tensor* handle = lent.api->retain(lent.tensor);
    if (handle == nullptr) {
      if (ndb_error* error =
              lent.api->wrap(lent.view, nullptr, nullptr, nullptr, &handle))
        return Error(lent.api, error);
    }
    Tensor tensor(lent.api, handle);
    if constexpr (std::is_same_v<T, Tensor>) {
      return tensor;
    } else if constexpr (kIsArray<T>) {
      return ArrayAccess::Adopt<T>(std::move(tensor));
    } else {
      return AdoptLent<T>(std::move(tensor));
    }
  }

  Result<T> value;
};

template <class P, class T>
struct Parameter<
    P, T,
    std::enable_if_t<std::is_same_v<T, Tensor> || kIsArray<T> || kAdopts<T>>>
    : ArrayParameter {
  static uint32_t Declare(Require& require) {
    if constexpr (kIsArray<T>) {
      require = Require(ArrayAccess::RequireOf<T>());
      return ArrayAccess::RequireOf<T>().writable != 0
                 ? 0
                 : uint32_t{NDB_PARAMETER_INPUT};
    } else {
      if constexpr (kConstrains<T>) Traits<T>::Constrain(require);
      if (kByMutableReference<P>) require.writable();
      return kHasOwnCopy<T> ? uint32_t{NDB_PARAMETER_INPUT} : 0;
    }
  }

  struct Held : Adopted<T> {
    static_assert(!kHasOwnCopy<T> || !kByMutableReference<P>,
                  "writes to this class would be lost, because it is a copy");
    using Adopted<T>::Adopted;
    P&& get() { return static_cast<P&&>(*this->value); }
  };
};

// A class with an adapter is held in an As.
template <class P, class T>
struct Parameter<P, T, std::enable_if_t<kIsAdapted<T> && !kAdopts<T>>>
    : ArrayParameter {
  static constexpr bool kIsHandle = Adapter<T>::kKind == Kind::kHandle;
  static_assert(!kIsHandle || std::is_lvalue_reference_v<P>,
                "take this class as `const T&` to read it, or `T&` to write");
  static_assert(Adapter<T>::kKind != Kind::kOwner || !kByMutableReference<P>,
                "writes to this class would be lost, because it is a copy");
  using Holder =
      As<std::conditional_t<kIsHandle, std::remove_reference_t<P>, T>>;
  static constexpr bool kWrites = Traits<Holder>::kWrites;

  static uint32_t Declare(Require& require) {
    Traits<Holder>::Constrain(require);
    return kWrites ? 0 : uint32_t{NDB_PARAMETER_INPUT};
  }

  struct Held : Adopted<Holder> {
    using Adopted<Holder>::Adopted;
    P&& get() { return static_cast<P&&>(**this->value); }

    // OpenCV gives an output new memory, without a word, if its type differs.
    Error Check() const {
      if constexpr (kIsHandle && kWrites) {
        const Result<Spec> now = Traits<Holder>::Describe(*this->value);
        const View was = this->value->tensor().view();
        if (!now || (now->data != was.data && was.size() != 0)) {
          return Error(NDB_RUNTIME_ERROR,
                       "the kernel gave an output new memory, instead of "
                       "writing to it; its result has another shape or dtype");
        }
      }
      return {};
    }
  };
};

// How many of the parameters `P` before number `end` are arrays.
template <class... P>
constexpr size_t ArraysBefore(size_t end) {
  constexpr bool kAreArrays[] = {Parameter<P>::kIsOperand...};
  size_t count = 0;
  for (size_t i = 0; i < end; ++i) count += kAreArrays[i] ? 1 : 0;
  return count;
}

// Calls `function`, which returns nothing or an Error, with the values that are
// held, unless one of those could not be made.
template <class Function, class... Held>
NDBRIDGE_INLINE Error CallWithHeld(Function& function, Held&&... held) {
  Error error;
  static_cast<void>(
      ((held.error().ok() || (error = held.error()).ok()) && ...));
  if (!error.ok()) return error;
  error = Run(function, held.get()...);
  static_cast<void>(error.ok() && ((error = held.Check()).ok() && ...));
  return error;
}

// The tensor for what a kernel's function returns.
template <class T>
Result<Tensor> TensorFor(T value, [[maybe_unused]] const ndb_operand* operands,
                         [[maybe_unused]] size_t count) {
  if constexpr (std::is_same_v<T, Tensor>) {
    return value;
  } else if constexpr (kIsArray<T>) {
    // Only broadcasting makes a view that is read-only.
    const View& view = value.view();
    return ArrayAccess::RequireOf<T>().writable != 0
               ? value.tensor()
               : BroadcastTo(value.tensor(), Dims::Of(view.shape, view.rank));
  } else if constexpr (kDescribes<T>) {
    return WrapResult(std::move(value), operands, count);
  } else {
    static_assert(kIsAdapted<T>,
                  "a kernel returns arrays; make a number an output with []");
    return WrapResult(As<T>(std::move(value)), operands, count);
  }
}
template <class T>
Result<Tensor> TensorFor(Result<T> result, const ndb_operand* operands,
                         size_t count) {
  if (!result) return result.error();
  return TensorFor(*std::move(result), operands, count);
}

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_KERNEL_PARAMETERS_H_
