#include "ndbridge/platform/internal/processor.h"

namespace ndbridge::inline v1::internal {

VectorLevel SupportedVectorLevel() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("sse4.2") || !__builtin_cpu_supports("aes") ||
      !__builtin_cpu_supports("pclmul")) {
    return VectorLevel::kBaseline;
  }
  // Every processor with these also has F16C.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2") ||
      !__builtin_cpu_supports("fma")) {
    return VectorLevel::kSse4;
  }
  if (!__builtin_cpu_supports("avx512vl") ||
      !__builtin_cpu_supports("avx512dq") ||
      !__builtin_cpu_supports("avx512bw")) {
    return VectorLevel::kAvx2;
  }
  return VectorLevel::kAvx512;
#else
  return VectorLevel::kBaseline;
#endif
}

}  // namespace ndbridge::inline v1::internal
