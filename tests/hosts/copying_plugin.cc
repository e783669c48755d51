// A plug-in that links only ndbridge::convert, for unloader.cc.

#include <cstdlib>

#include "ndbridge/convert/copy.h"
#include "ndbridge/core/tensor.h"
#include "tests/platform/system.h"

// Makes a copy that is large enough to wake the copy threads.
TEST_EXPORT bool CopyOnThreads() {
  using ndbridge::DType, ndbridge::Tensor;
  const Tensor from = Tensor::Allocate(DType::kUInt8, {16 << 20}).value();
  const Tensor to = Tensor::Allocate(DType::kInt16, {16 << 20}).value();
  return ndbridge::SetNumThreads(4).ok() &&
         ndbridge::CopyInto(to.view(), from.view()).ok();
}

namespace {

// On Windows this runs after the system has ended the copy threads.
struct CopyAtExit {
  ~CopyAtExit() {
    if (!CopyOnThreads()) std::abort();
  }
} copy_at_exit;

}  // namespace
