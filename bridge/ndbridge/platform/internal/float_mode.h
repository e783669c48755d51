// The floating-point mode: rounding, subnormals and traps.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_FLOAT_MODE_H_
#define NDBRIDGE_PLATFORM_INTERNAL_FLOAT_MODE_H_

#include "ndbridge/platform/internal/system.h"

#if NDBRIDGE_X86
#include <xmmintrin.h>
#else
#include <cfenv>
#endif

namespace ndbridge::inline v1::internal {

// Gives this thread the default mode while it lives. A host or a framework may
// have chosen another, and a result must not depend on that.
class DefaultFloatMode {
 public:
  DefaultFloatMode(const DefaultFloatMode&) = delete;

#if NDBRIDGE_X86
  // Reading this one register is far cheaper than saving the environment.
  DefaultFloatMode() : before_(_mm_getcsr()) {
    if (differs()) _mm_setcsr(kDefault);
  }
  ~DefaultFloatMode() {
    if (differs()) _mm_setcsr(before_);
  }

 private:
  static constexpr unsigned kDefault = 0x1F80;
  static constexpr unsigned kStatusFlags = 0x3F;

  bool differs() const { return (before_ & ~kStatusFlags) != kDefault; }

  unsigned before_;
#else
  DefaultFloatMode() {
    std::fegetenv(&before_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_;
#endif
};

// Calls `function` in the default mode. A compiler may move arithmetic past a
// change of mode, but not out of a call that it cannot inline.
template <class Function>
auto InDefaultFloatMode(Function function) {
  const DefaultFloatMode mode;
  auto (*volatile call)(Function&)->decltype(function()) = [](Function& inner) {
    return inner();
  };
  return call(function);
}

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_FLOAT_MODE_H_
