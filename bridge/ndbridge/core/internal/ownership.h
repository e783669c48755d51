// Whether an object of a user's tensor class keeps its own elements valid. Both
// C++ interfaces ask here, each with its own `Traits` for the class, so this
// header is C++17 and stands alone. Any thread.

#ifndef NDBRIDGE_CORE_INTERNAL_OWNERSHIP_H_
#define NDBRIDGE_CORE_INTERNAL_OWNERSHIP_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <type_traits>
#include <utility>

struct _object;  // NOLINT(bugprone-reserved-identifier): PyObject.

namespace ndbridge {
inline namespace v1 {
namespace internal {

// Whether `T` is a Python object of pybind11 or nanobind.
template <class T, class = void>
inline constexpr bool kIsBindersObject = false;
template <class T>
inline constexpr bool kIsBindersObject<
    T, std::enable_if_t<std::is_convertible_v<
           decltype(std::declval<const T&>().ptr()), _object*>>> = true;

template <class Traits, class = void>
inline constexpr bool kStatesOwnership = false;
template <class Traits>
inline constexpr bool
    kStatesOwnership<Traits, std::void_t<decltype(&Traits::OwnsMemory)>> = true;

// Whether one of the pointer-sized words in `size` bytes is from `first` to
// `last`.
inline bool HasAddress(const void* bytes, size_t size, uintptr_t first,
                       uintptr_t last) {
  for (size_t at = 0; at + sizeof first <= size; at += sizeof first) {
    uintptr_t word = 0;
    std::memcpy(&word, static_cast<const char*>(bytes) + at, sizeof word);
    if (first <= word && word <= last) return true;
  }
  return false;
}

// Whether `object` certainly does not keep its elements valid. `data()` gives
// their address. A class without a destructor can own only what is inside it.
template <class Traits, class T, class Data>
bool Borrows([[maybe_unused]] const T& object, [[maybe_unused]] Data data) {
  if constexpr (kStatesOwnership<Traits>) {
    return !Traits::OwnsMemory(object);
  } else if constexpr (std::is_trivially_destructible_v<T>) {
    return reinterpret_cast<uintptr_t>(data()) -
               reinterpret_cast<uintptr_t>(std::addressof(object)) >=
           sizeof(T);
  } else {
    return false;
  }
}

template <class T, class = void>
inline constexpr bool kIsContainerOfNumbers = false;
template <class T>
inline constexpr bool kIsContainerOfNumbers<
    T, std::enable_if_t<
           std::is_same_v<decltype(std::declval<const T&>().data()),
                          const typename T::value_type*> &&
           std::is_same_v<decltype(std::declval<const T&>().begin()),
                          typename T::const_iterator> &&
           std::is_same_v<decltype(std::declval<const T&>().size()), size_t>>> =
    std::is_trivially_destructible_v<typename T::value_type>;

// False for a container of numbers that has no element at `data`, such as a
// copy of the one that has. It could keep nothing else valid.
template <class Owner>
bool MayOwn([[maybe_unused]] const Owner& owner,
            [[maybe_unused]] const void* data) {
  if constexpr (kIsContainerOfNumbers<Owner>) {
    return data == nullptr ||
           reinterpret_cast<uintptr_t>(data) -
                   reinterpret_cast<uintptr_t>(owner.data()) <=
               owner.size() * sizeof(*owner.data());
  } else {
    return true;
  }
}

inline constexpr char kNotTheOwner[] =
    "the memory lies outside its owner; pass the buffer itself, and not a copy "
    "of it";

// Whether a class that has a destructor may borrow all the same. Moving an
// object takes an owning pointer away, and leaves a plain one behind. Since the
// owner may be another member, this is a reason to keep more alive, and never
// to copy or refuse.
template <class Traits, class T>
bool MayBorrow(const T& moved_from, const void* data) {
  const auto address = reinterpret_cast<uintptr_t>(data);
  return !kStatesOwnership<Traits> && data != nullptr &&
         HasAddress(std::addressof(moved_from), sizeof(T), address, address);
}

}  // namespace internal
}  // namespace v1
}  // namespace ndbridge

#endif  // NDBRIDGE_CORE_INTERNAL_OWNERSHIP_H_
