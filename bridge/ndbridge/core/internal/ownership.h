// Whether an object of a user's tensor class keeps its own elements valid. Both
// C++ interfaces ask here, each with its own `Traits` for the class, so this
// header is C++17 and stands alone. Any thread.

#ifndef NDBRIDGE_CORE_INTERNAL_OWNERSHIP_H_
#define NDBRIDGE_CORE_INTERNAL_OWNERSHIP_H_

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "ndbridge/platform/internal/compiler.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
struct _object;  // PyObject.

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

// Whether Borrows has the last word on a class.
template <class Traits, class T>
inline constexpr bool kIsOwnershipKnown =
    kStatesOwnership<Traits> || std::is_trivially_destructible_v<T>;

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
               reinterpret_cast<uintptr_t>(NDBRIDGE_ADDRESS_OF(object)) >=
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

// Where the lowest and the highest of an object's elements are. Both addresses
// are null if Describe fails.
struct ElementRange {
  const void* first = nullptr;
  const void* last = nullptr;
  size_t rank = 0;
};

// The ElementRange of a spec of either interface, which need not be valid.
template <class Spec, class Axes>
ElementRange ElementRangeOf(const Spec& spec, const Axes& shape,
                            const Axes& byte_strides, size_t itemsize) {
  const auto rank = static_cast<size_t>(shape.size());
  const bool is_dense = static_cast<size_t>(byte_strides.size()) != rank;
  uintptr_t first = reinterpret_cast<uintptr_t>(spec.data);
  uintptr_t last = first;
  uintptr_t step = itemsize;
  for (size_t axis = spec.packed ? 0 : rank; axis-- > 0;) {
    const auto length = static_cast<uintptr_t>(shape.data()[axis]);
    if (length == 0) return {spec.data, spec.data, rank};
    if (!is_dense) step = static_cast<uintptr_t>(byte_strides.data()[axis]);
    (static_cast<intptr_t>(step) < 0 ? first : last) += step * (length - 1);
    step *= length;
  }
  return {reinterpret_cast<const void*>(first),
          reinterpret_cast<const void*>(last), rank};
}

// Whether an object keeps its own elements valid.
enum class Ownership : uint8_t { kOwns, kUnknown, kBorrows };

// Tells the Ownership of an object of a class with a destructor, from what
// moving it does to its bytes. A move takes an owning pointer away, and leaves
// a plain one behind. Make this just before the move, and ask it just after.
template <class T>
class MoveWatch {
 public:
  explicit MoveWatch(const T& object) : object_(NDBRIDGE_ADDRESS_OF(object)) {
    if constexpr (kIsWatched) std::memcpy(before_, object_, sizeof before_);
  }

  // `moved_to` has the elements at `range`. A view that is taken for an owner
  // would dangle, and an owner that is taken for a view is only copied.
  Ownership Infer(const T& moved_to, const ElementRange& range) const {
    const auto data = reinterpret_cast<uintptr_t>(range.first);
    const auto last = reinterpret_cast<uintptr_t>(range.last);
    const auto place =
        reinterpret_cast<uintptr_t>(NDBRIDGE_ADDRESS_OF(moved_to));
    // The plain pointer may be a base that Describe adds an offset to.
    if (data == 0 || data - place < sizeof(T) ||
        !HasAddress(object_, sizeof(T), data / 2, last)) {
      return Ownership::kOwns;
    }
    return TookOnlyTheLayout(data, range.rank) ? Ownership::kBorrows
                                               : Ownership::kUnknown;
  }

 private:
  static constexpr size_t kWords = sizeof(T) / sizeof(uintptr_t);
  // A view is small, so a larger object is not looked into.
  static constexpr bool kIsWatched = kWords >= 1 && kWords <= 64;

  // Whether the move took a vector with a number for each axis, and otherwise
  // nothing but a name. A move that takes nothing may have counted a reference.
  bool TookOnlyTheLayout([[maybe_unused]] uintptr_t data,
                         [[maybe_unused]] size_t rank) const {
    bool took_layout = false;
    if constexpr (kIsWatched) {
      uintptr_t after[kWords];
      std::memcpy(after, object_, sizeof after);
      for (size_t at = 0; at < kWords; ++at) {
        const uintptr_t* was = before_ + at;
        const uintptr_t* is = after + at;
        if (at + 3 <= kWords && (is[0] | is[1] | is[2]) == 0 &&
            IsLayout(was, data, rank)) {
          took_layout = true;
          at += 2;
        } else if (at + 4 <= kWords && is[0] == AddressOfWord(at + 2) &&
                   is[1] == 0 && data - was[0] > was[1]) {
          at += 3;  // An empty std::string of GCC's points into itself.
        } else if (was[0] != is[0]) {
          return false;
        }
      }
    }
    return took_layout;
  }

  // `vector` is the begin, the end, and the end of the capacity.
  static bool IsLayout(const uintptr_t* vector, uintptr_t data, size_t rank) {
    const uintptr_t bytes = vector[1] - vector[0];
    return (bytes == rank * sizeof(int64_t) ||
            bytes == rank * sizeof(int32_t)) &&
           vector[1] <= vector[2] && data - vector[0] >= vector[2] - vector[0];
  }

  uintptr_t AddressOfWord(size_t index) const {
    return reinterpret_cast<uintptr_t>(object_) + index * sizeof(uintptr_t);
  }

  const void* object_;
  uintptr_t before_[kIsWatched ? kWords : 1];
};

}  // namespace internal
}  // namespace v1
}  // namespace ndbridge

#endif  // NDBRIDGE_CORE_INTERNAL_OWNERSHIP_H_
