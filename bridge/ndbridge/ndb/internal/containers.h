// Refuses a parameter that is a mutable reference to an optional or a vector of
// tensors. Such a reference says that the function writes, but the binding
// library loads the elements as values, which may be read-only or copies.

#ifndef NDBRIDGE_NDB_INTERNAL_CONTAINERS_H_
#define NDBRIDGE_NDB_INTERNAL_CONTAINERS_H_

#include <optional>
#include <type_traits>
#include <vector>

#include "ndbridge/ndb/internal/base.h"

NDBRIDGE_BEGIN_NAMESPACE

namespace internal {

template <class Caster, class = void>
inline constexpr bool kWritesByReference = false;
template <class Caster>
inline constexpr bool kWritesByReference<
    Caster, std::enable_if_t<Caster::kNdbWritesByReference>> = true;

// `Binder` has `Caster<T>`, and `kIsBound<T>` for a type that it does not
// convert.
template <class Binder, class T>
struct HoldsUntyped
    : std::bool_constant<
          kWritesByReference<typename Binder::template Caster<T>>> {};

template <class Binder, class Container>
constexpr bool ConvertsUntyped() {
  if constexpr (Binder::template kIsBound<Container>) {
    return false;
  } else {
    return HoldsUntyped<Binder, typename Container::value_type>::value;
  }
}

template <class Binder, class T>
struct HoldsUntyped<Binder, std::optional<T>>
    : std::bool_constant<ConvertsUntyped<Binder, std::optional<T>>()> {};
template <class Binder, class T, class Allocator>
struct HoldsUntyped<Binder, std::vector<T, Allocator>>
    : std::bool_constant<ConvertsUntyped<Binder, std::vector<T, Allocator>>()> {
};

// Naming `kOk` checks the type of a parameter.
template <class Binder, class Parameter>
struct CheckParameter {
  static constexpr bool kOk = true;
};

template <class Binder, class Container>
struct CheckMutable {
  static constexpr bool kOk = !HoldsUntyped<Binder, Container>::value;
  static_assert(kOk,
                "the tensors in an optional or a vector may be read-only, or "
                "copies; to read them, take it by value or as `const&`; to "
                "write, take optional<Array<void>> or vector<Array<void>> "
                "(TypedTensor on ndbridge.h), or by value a class whose "
                "Constrain asks for writable memory");
};

template <class Binder, class T>
struct CheckParameter<Binder, std::optional<T>&>
    : CheckMutable<Binder, std::optional<T>> {};
template <class Binder, class T, class Allocator>
struct CheckParameter<Binder, std::vector<T, Allocator>&>
    : CheckMutable<Binder, std::vector<T, Allocator>> {};
template <class Binder, class T>
struct CheckParameter<Binder, std::optional<T>*>
    : CheckMutable<Binder, std::optional<T>> {};
template <class Binder, class T, class Allocator>
struct CheckParameter<Binder, std::vector<T, Allocator>*>
    : CheckMutable<Binder, std::vector<T, Allocator>> {};

}  // namespace internal

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_INTERNAL_CONTAINERS_H_
