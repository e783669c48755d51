// A part of kernel.h: loops over the elements of several arrays.
//
// Each loop takes a function, followed by the arrays. The function is compiled
// for every element type that the arrays may have, so its parameters are
// usually `auto`. The elements of an In are const. The function returns nothing
// or an Error. An Error that is not OK ends the loop, and the loop returns it.
//
// The loops may be called on any thread, and do not need the GIL.

#ifndef NDBRIDGE_NDB_LOOPS_H_
#define NDBRIDGE_NDB_LOOPS_H_

#include <cstdint>
#include <utility>

#include "ndbridge/ndb/internal/arrays.h"
#include "ndbridge/ndb/internal/walks.h"
#include "ndbridge/ndb/operands.h"

NDBRIDGE_BEGIN_NAMESPACE

// Calls `function(items...)` with one Item of each operand, once for every
// position of the axes that "..." stands for, in C order. For "x[... d]", each
// Item is a row of `d` elements. An operand whose signature has no "..." gives
// the same Item in every call.
template <class Function, class... Sets, uint32_t... kAccess,
          uint32_t... kFlags>
Error ForEachItem(Function function,
                  const Operand<Sets, kAccess, kFlags>&... operands) {
  return internal::PickElements(
      [&](auto elements) {
        return internal::WalkItems(elements, std::index_sequence_for<Sets...>(),
                                   function, operands...);
      },
      operands...);
}

// Broadcasts the arrays together, and calls `function(count, pointers...)` for
// each run of elements, in no particular order. Each pointer points to `count`
// contiguous elements of one array. The arrays are a kernel's operands or
// Arrays, and may have any strides. The axes of "..." meet each other, and the
// other axes are paired from the last. It fails as `begin_runs` in c_api.h
// does.
template <class Function, class... Arrays>
Error ForEachRun(Function function, const Arrays&... arrays) {
  return internal::PickElements(
      [&](auto elements) {
        return internal::WalkRuns(elements,
                                  std::index_sequence_for<Arrays...>(),
                                  function, arrays...);
      },
      arrays...);
}

// Like ForEachRun, but calls `function(elements...)` with a reference to one
// element of each array. An input's element is passed as a `float` if its type
// is a narrower float, such as Bfloat16. A lambda that takes an element of an
// Out by value does not compile.
template <class Function, class... Arrays>
Error ForEach(Function function, const Arrays&... arrays) {
  return ForEachRun(
      [function](int64_t count, auto*... runs) mutable -> Error {
        return internal::WalkElements<Arrays...>(
            std::index_sequence_for<Arrays...>(), function, count, runs...);
      },
      arrays...);
}

NDBRIDGE_END_NAMESPACE

#endif  // NDBRIDGE_NDB_LOOPS_H_
