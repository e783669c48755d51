// A part of kernel.h: sets of element types, and Dispatch, which chooses the
// C++ type for a dtype at run time.

#ifndef NDBRIDGE_NDB_DISPATCH_H_
#define NDBRIDGE_NDB_DISPATCH_H_

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "ndbridge/ndb/internal/arrays.h"

NDBRIDGE_BEGIN_NAMESPACE

// A set of element types, such as `Types<float, int32_t>`. Pass it to In, Out,
// InOut or Dispatch.
template <class... T>
struct Types {
  static_assert(sizeof...(T) == 1 ||
                    ((kDTypeOf<T> != internal::kDescribedDType) && ...),
                "a record or a time cannot be one of several types");

  // The dtypes of these types, which you can pass to Require::dtypes.
  static constexpr DTypeSet kDTypes = {internal::CheckedDType<T>()...};
};

// The sets that kernels use most often.
using Floats = Types<Float16, Bfloat16, float, double>;
using Integers = Types<int8_t, int16_t, int32_t, int64_t, uint8_t, uint16_t,
                       uint32_t, uint64_t>;

namespace internal {

// One element type is a set of one.
template <class T>
struct SetFor {
  using Type = Types<std::remove_const_t<T>>;
};
template <class... T>
struct SetFor<Types<T...>> {
  using Type = Types<T...>;
};

// How a loop hands out an element. As a `float`, a narrow one can stand beside
// numbers in `?:` and in std::max.
template <class T>
using Reached =
    std::conditional_t<std::is_const_v<T> && kIsNarrow<std::remove_const_t<T>>,
                       float, T&>;

// Calls a function that returns nothing or an Error.
template <class Function, class... Arguments>
NDBRIDGE_INLINE Error Run(Function& function, Arguments&&... arguments) {
  if constexpr (!std::is_invocable_v<Function&, Arguments...>) {
    static_assert(std::is_invocable_v<Function&, Arguments...>,
                  "a loop's function needs a parameter for each array, outputs "
                  "too, that suits all of its dtypes: write `auto`, or in "
                  "ForEach `auto&` for an output");
    return {};
  } else if constexpr (std::is_invocable_r_v<Error, Function&, Arguments...>) {
    return function(std::forward<Arguments>(arguments)...);
  } else {
    static_assert(std::is_void_v<std::invoke_result_t<Function&, Arguments...>>,
                  "a loop's function returns nothing or an ndb::Error, and "
                  "assigns its results to the outputs");
    function(std::forward<Arguments>(arguments)...);
    return {};
  }
}

NDBRIDGE_COLD inline Error NotAmong(DTypeSet dtypes, int32_t dtype) {
  char text[896];  // All names together are shorter.
  const char* lead = ", but must be one of ";
  int size =
      PyOS_snprintf(text, sizeof text, "the dtype is %.99s",
                    dtype > 0 && dtype < kDTypeEnd ? kDTypeFacts[dtype].name
                    : dtype > 0 && *Info(dtype).name != '\0' ? Info(dtype).name
                                                             : "unknown");
  for (int32_t each = 1; each < kDTypeEnd; ++each) {
    if (!dtypes.contains(each)) continue;
    size += PyOS_snprintf(text + size, sizeof text - static_cast<size_t>(size),
                          "%s%s", std::exchange(lead, ", "),
                          kDTypeFacts[each].name);
  }
  return Error(NDB_TYPE_ERROR, text);
}

template <class Set, class Function, class T, class... Rest>
NDBRIDGE_INLINE Error DispatchAmong(Types<T, Rest...> /*left*/, int32_t dtype,
                                    Function& function) {
  if (dtype == DTypeOf<T>()) return Run(function, T());
  if constexpr (sizeof...(Rest) == 0) {
    return NotAmong(Set::kDTypes, dtype);
  } else {
    return DispatchAmong<Set>(Types<Rest...>(), dtype, function);
  }
}

}  // namespace internal

// Finds the type in `Set` whose dtype is `dtype`, and calls `function` with a
// zero of that type, from which a generic lambda can learn the type:
//
//   ndb::Dispatch<ndb::Floats>(view.dtype, [&](auto zero) {
//     using T = decltype(zero);
//     ...
//   });
//
// `function` returns nothing, or an Error, which Dispatch then returns. A dtype
// that is not in the set is an NDB_TYPE_ERROR. Dispatch may be called on any
// thread.
template <class Set, class Function>
Error Dispatch(int32_t dtype, Function function) {
  return internal::DispatchAmong<Set>(Set(), dtype, function);
}

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_DISPATCH_H_
