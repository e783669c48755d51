// Named places at which a test can switch a guard or a wait off, to show that
// another test then fails:
//
//   if (!NDBRIDGE_FAULT("skip_the_wait")) Wait();
//
// In a normal build the macro is the constant `false`. With the CMake option
// NDBRIDGE_FAULT_POINTS, it is true for the one name that the environment
// variable NDBRIDGE_FAULT holds. tests/faults has a test for each name.

#ifndef NDBRIDGE_CORE_INTERNAL_FAULT_POINTS_H_
#define NDBRIDGE_CORE_INTERNAL_FAULT_POINTS_H_

#ifdef NDBRIDGE_FAULT_POINTS

#include <cstdlib>
#include <string_view>

namespace ndbridge::inline v1::internal {

inline bool FaultIsOn(std::string_view name) {
  static const char* const kChosen = std::getenv("NDBRIDGE_FAULT");
  return kChosen != nullptr && name == kChosen;
}

}  // namespace ndbridge::inline v1::internal

#define NDBRIDGE_FAULT(name) (::ndbridge::internal::FaultIsOn(name))
#else
#define NDBRIDGE_FAULT(name) (false)
#endif

#endif  // NDBRIDGE_CORE_INTERNAL_FAULT_POINTS_H_
