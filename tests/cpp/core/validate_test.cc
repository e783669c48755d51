#include "ndbridge/core/internal/validate.h"

#include <cstdint>
#include <cstdlib>
#include <random>
#include <set>
#include <vector>

#include "ndbridge/core/internal/overlap.h"
#include "tests/cpp/support.h"

namespace ndbridge::test {
namespace {

// The rule of the validator, in arithmetic that cannot overflow.
bool IsValidExactly(const TensorView& view) {
  using Wide = __int128;
  Wide bytes = Info(view.dtype).itemsize();
  Wide begin = reinterpret_cast<uintptr_t>(view.data);
  Wide end = begin + bytes;
  bool empty = false;
  for (const int64_t length : view.shape) {
    empty |= length == 0;
    bytes *= length == 0 ? 1 : length;
    if (length < 0 || bytes > INT64_MAX) return false;
  }
  if (empty) return true;
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    const Wide reach = Wide{view.shape[axis] - 1} * view.byte_strides[axis];
    (reach < 0 ? begin : end) += reach;
  }
  return view.data != nullptr && end - begin <= INT64_MAX && begin >= 0 &&
         end <= UINTPTR_MAX;
}

TEST(ValidateTest, NeitherTheCheckNorItsShortcutErrs) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  // Mostly small, and otherwise of any magnitude and sign.
  const auto number = [&] {
    if (random() % 4 != 0) return static_cast<int64_t>(random() % 6);
    return static_cast<int64_t>(random() >> (random() % 64)) ^
           (random() % 8 == 0 ? -1 : 0);
  };
  int sure = 0;
  int refused = 0;
  for (int round = 0; round < 50'000; ++round) {
    std::vector<int64_t> shape(random() % 5);
    std::vector<int64_t> strides(shape.size());
    for (int64_t& length : shape) length = number();
    for (int64_t& stride : strides) stride = number();
    const TensorView view = {
        .data = reinterpret_cast<void*>(number()),
        .dtype = AllDTypes()[random() % AllDTypes().size()].dtype,
        .shape = shape,
        .byte_strides = strides};
    const bool valid = IsValidExactly(view);
    ASSERT_EQ(internal::CheckView(view).ok(), valid) << round;
    if (internal::IsSurelyValid(view.data, shape, strides)) {
      ASSERT_TRUE(valid) << round;
      ++sure;
    }
    refused += valid ? 0 : 1;
  }
  EXPECT_GT(sure, 5000);
  EXPECT_GT(refused, 5000);
}

TEST(Validate, OverlapWithinAViewIsFoundExactly) {
  std::mt19937_64 random(0);  // NOLINT(bugprone-random-generator-seed)
  const auto pick = [&](int64_t least, int64_t most) {
    return std::uniform_int_distribution<int64_t>(least, most)(random);
  };
  int16_t memory[1] = {};  // It is never read.
  int overlapping = 0;
  for (int round = 0; round < 5000; ++round) {
    const int64_t shape[] = {pick(0, 3), pick(1, 3), pick(1, 3)};
    const int64_t strides[] = {pick(-20, 20), pick(-8, 8), pick(-20, 20)};
    const TensorView view = {.data = memory,
                             .dtype = DType::kInt16,
                             .shape = shape,
                             .byte_strides = strides};
    std::set<int64_t> bytes;
    for (int64_t i = 0; i < view.size(); ++i) {
      const int64_t start = i % shape[0] * strides[0] +
                            i / shape[0] % shape[1] * strides[1] +
                            i / shape[0] / shape[1] * strides[2];
      bytes.insert({start, start + 1});
    }
    const bool overlaps = std::ssize(bytes) != view.nbytes();
    ASSERT_EQ(internal::OverlapsItself(view), overlaps) << round;
    overlapping += overlaps ? 1 : 0;
  }
  EXPECT_GT(overlapping, 500);
}

}  // namespace
}  // namespace ndbridge::test
