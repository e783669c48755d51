#include "ndbridge/convert/copy.h"

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <vector>

#include "ndbridge/blocks/internal/block_loops.h"
#include "ndbridge/convert/conform.h"
#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/convert/internal/loops.h"
#include "ndbridge/convert/quantize.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/views.h"
#include "tests/cpp/support.h"
#include "tests/platform/system.h"

namespace ndbridge::test {
namespace {

// Memory between two pages that fault.
class Fenced {
 public:
  Fenced() { OpenPages(start_, kBytes); }
  ~Fenced() { FreePages(start_ - kLargestPage, kBytes + 2 * kLargestPage); }

  // Points `view`, whose strides are positive, at one end of the memory.
  void Place(TensorView& view, bool at_end) {
    view.data = start_;
    const auto extent = internal::ExtentOf(view);
    if (at_end) view.data = start_ + kBytes - (extent.end - extent.begin);
  }

 private:
  static constexpr size_t kBytes = 1 << 20;
  char* start_ = ReservePages(kBytes + 2 * kLargestPage) + kLargestPage;
};

class CopyTest : public ::testing::TestWithParam<const internal::Loops*> {
 protected:
  void SetUp() override { internal::SetActiveLoops(GetParam()); }
  void TearDown() override { internal::SetActiveLoops(nullptr); }

  Fenced in_;
  Fenced out_;
};

INSTANTIATE_TEST_SUITE_P(EachTarget, CopyTest,
                         ::testing::ValuesIn(internal::SupportedLoops()),
                         [](const auto& info) { return info.param->target; });

TEST_P(CopyTest, TheBlockFormatsFollowTheTarget) {
  const internal::BlockLoops* own = &internal::ActiveBlockLoops();
  for (const internal::Loops* other : internal::SupportedLoops()) {
    internal::SetActiveLoops(other);
    EXPECT_EQ(&internal::ActiveBlockLoops() == own,
              other->level == GetParam()->level)
        << other->target;
  }
}

TEST_P(CopyTest, MovesStayInsideTheirBuffers) {
  for (DType dtype : {DType::kUInt8, DType::kUInt16, DType::kUInt32,
                      DType::kUInt64, DType::kComplex128}) {
    const int64_t size = Info(dtype).itemsize();
    for (int64_t rows : {1, 2, 3, 4, 17, 64, 131}) {
      for (int64_t columns : {2, 3, 4, 16, 64, 65, 128}) {
        for (int64_t gap : {0, 1, 2}) {
          const int64_t shape[] = {rows, columns};
          const int64_t from[] = {size, (rows + gap) * size};
          const int64_t to[] = {columns * size, size};
          TensorView source = {
              .dtype = dtype, .shape = shape, .byte_strides = from};
          TensorView target = {.dtype = dtype,
                               .writable = true,
                               .shape = shape,
                               .byte_strides = to};
          for (bool at_end : {false, true}) {
            in_.Place(source, at_end);
            out_.Place(target, at_end);
            auto* a = static_cast<uint8_t*>(source.data);
            auto* b = static_cast<uint8_t*>(target.data);
            std::iota(a, a + (columns - 1) * from[1] + rows * size, uint8_t{1});
            ASSERT_THAT(CopyInto(target, source), IsOk());
            for (int64_t i = 0; i < rows * columns; ++i) {
              ASSERT_EQ(
                  std::memcmp(b + i * size,
                              a + i / columns * size + i % columns * from[1],
                              size),
                  0);
            }
          }
        }
      }
    }
  }
}

TEST_P(CopyTest, CastsAndPackingStayInsideTheirBuffers) {
  const int64_t zero = 0;
  const bool yes = true;
  for (const DTypeInfo& from : AllDTypes()) {
    for (const DTypeInfo& to : AllDTypes()) {
      // int1 cannot hold a one.
      if (from.kind == DTypeKind::kOpaque || from.dtype == DType::kInt1 ||
          to.dtype == DType::kInt1 ||
          !internal::CheckCast(from.dtype, to.dtype).ok()) {
        continue;
      }
      for (const int64_t length : {1, 31, 64, 1101}) {
        const int64_t sizes[] = {from.itemsize(), to.itemsize()};
        const TensorView ones = {.data = const_cast<bool*>(&yes),
                                 .dtype = DType::kBool,
                                 .shape = {&length, 1},
                                 .byte_strides = {&zero, 1}};
        TensorView views[2];
        for (int i = 0; i < 2; ++i) {
          const DTypeInfo& info = i == 0 ? from : to;
          views[i] = {.dtype = info.dtype,
                      .writable = true,
                      .packed = info.sub_byte() && length != 64,
                      .shape = ones.shape,
                      .byte_strides = {sizes + i, 1}};
          (i == 0 ? in_ : out_).Place(views[i], true);
        }
        const Tensor expected = Must(
            Tensor::Allocate(to.dtype, {length}, {.packed = views[1].packed}));
        ASSERT_THAT(CopyInto(expected.view(), ones), IsOk());
        ASSERT_THAT(CopyInto(views[0], ones), IsOk());
        ASSERT_THAT(CopyInto(views[1], views[0]), IsOk());
        ASSERT_EQ(
            std::memcmp(views[1].data, expected.view().data, views[1].nbytes()),
            0)
            << from.name << " to " << to.name << ", length " << length;
      }
    }
  }
}

TEST_P(CopyTest, LargeCastsAndTransposesOnSeveralThreads) {
  ASSERT_THAT(SetNumThreads(3), IsOk());
  for (const int64_t side : {1024, 2600}) {
    std::vector<int32_t> values(side * side);
    std::iota(values.begin(), values.end(), 0);
    const TensorSpec spec(values.data(), DType::kInt32, {side, side},
                          {4, 4 * side});
    const Tensor copy =
        Must(Conform(Must(Tensor::Wrap(std::move(values), spec)),
                     {.dtype = DType::kFloat32, .order = Order::kC}));
    const auto at = Must(Accessor<const float, 2>::Create(copy.view()));
    for (int64_t i = 0; i < side * side; i += 997) {
      ASSERT_EQ(at(i % side, i / side), i);
    }
  }
}

TEST_P(CopyTest, QuantizesWithTiesToEven) {
  const Tensor q =
      Must(Quantize(TensorOf<float>({0.25, 0.75, 999, 3}, {2, 2}),
                    DType::kQInt8, {.scales = {0.5, 2}, .axis = 0}));
  EXPECT_THAT(ValuesOf<int8_t>(Must(Stored(q))), ElementsAre(0, 2, 127, 2));
  EXPECT_THAT(ValuesOf<float>(Must(Dequantize(q))), ElementsAre(0, 1, 254, 4));
}

}  // namespace
}  // namespace ndbridge::test
