#include "ndbridge/core/internal/overlap.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>

#include "ndbridge/core/dims.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/platform/internal/compiler.h"

namespace ndbridge::inline v1::internal {
namespace {

uint64_t Magnitude(int64_t stride) {
  const auto bits = static_cast<uint64_t>(stride);
  return stride < 0 ? 0 - bits : bits;
}

// A sum in which each term is a step, taken from 0 to `times` times. A view
// spans less than 2^63 bytes, so the terms of two of them cannot overflow.
class BoundedSum {
 public:
  void Add(uint64_t step, uint64_t times) {
    if (step != 0 && times != 0) terms_[count_++] = {step, times};
  }

  // The offsets of all its bytes from the lowest.
  void AddBytesOf(const TensorView& view) {
    if (view.packed) return Add(1, view.nbytes() - 1);
    Add(1, Info(view.dtype).itemsize() - 1);
    for (size_t axis = 0; axis < view.rank(); ++axis)
      Add(Magnitude(view.byte_strides[axis]), view.shape[axis] - 1);
  }

  bool CanBe(uint64_t total) {
    Merge();
    uint64_t reach = 0;
    uint64_t divisor = 0;
    for (size_t i = 0; i < count_; ++i) {
      terms_[i].reach_below = reach;
      reach += terms_[i].step * terms_[i].times;
      terms_[i].divisor = divisor = std::gcd(divisor, terms_[i].step);
    }
    return Search(count_, total);
  }

 private:
  struct Term {
    uint64_t step;
    uint64_t times;
    uint64_t reach_below;  // The largest sum of the terms before this one.
    uint64_t divisor;      // Of this step and those before it.
  };

  // Sorts by step. A term takes in a larger one if together they reach every
  // multiple of its step.
  void Merge() {
    std::sort(terms_, terms_ + count_,
              [](const Term& a, const Term& b) { return a.step < b.step; });
    size_t kept = 0;
    for (size_t i = 0; i < count_; ++i) {
      Term& last = terms_[kept == 0 ? 0 : kept - 1];
      const uint64_t ratio = terms_[i].step / last.step;
      if (kept != 0 && ratio * last.step == terms_[i].step &&
          ratio <= last.times + 1) {
        last.times += ratio * terms_[i].times;
      } else {
        terms_[kept++] = terms_[i];
      }
    }
    count_ = kept;
  }

  // Whether the first `count` terms can make `total`.
  bool Search(size_t count, uint64_t total) {
    if (count == 0) return total == 0;
    const Term& term = terms_[count - 1];
    if (total % term.divisor != 0) return false;
    const uint64_t fewest = total > term.reach_below
                                ? (total - term.reach_below - 1) / term.step + 1
                                : 0;
    const uint64_t most = std::min(term.times, total / term.step);
    for (uint64_t times = fewest; times <= most; ++times) {
      if (--steps_left_ < 0 || Search(count - 1, total - times * term.step))
        return true;
    }
    return false;
  }

  int steps_left_ = 1 << 16;
  size_t count_ = 0;
  Term terms_[2 * kMaxRank + 2];
};

// Whether each step along an axis passes all that the faster axes of `order`
// reach. That is so of a dense view, and of any slice of one.
NDBRIDGE_INLINE bool AxesNest(const TensorView& view, Order order) {
  uint64_t reach = Info(view.dtype).itemsize();
  for (size_t i = 0; i < view.rank(); ++i) {
    const size_t axis = order == Order::kF ? i : view.rank() - 1 - i;
    if (view.shape[axis] == 1) continue;
    const uint64_t step = Magnitude(view.byte_strides[axis]);
    if (step < reach) return false;
    reach += step * (view.shape[axis] - 1);
  }
  return true;
}

}  // namespace

bool Overlap(const TensorView& a, const TensorView& b) {
  const Extent first = ExtentOf(a);
  const Extent second = ExtentOf(b);
  if (std::max(first.begin, second.begin) >= std::min(first.end, second.end))
    return false;
  // Counting up from the start of one and down from the end of the other, the
  // two must meet.
  BoundedSum sum;
  sum.AddBytesOf(a);
  sum.AddBytesOf(b);
  return sum.CanBe(second.end - 1 - first.begin);
}

bool OverlapsItself(const TensorView& view) {
  if (AxesNest(view, Order::kC) || AxesNest(view, Order::kF) ||
      view.size() == 0)
    return false;
  // Two elements first differ along some axis. So compare the first slab of
  // each axis with the rest of that axis.
  int64_t lengths[kMaxRank];
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.shape[axis] == 1) continue;
    TensorView slab = view;
    slab.shape.remove_prefix(axis + 1);
    slab.byte_strides.remove_prefix(axis + 1);
    TensorView rest = view;
    rest.data = static_cast<char*>(view.data) + view.byte_strides[axis];
    std::ranges::copy(view.shape.subspan(axis), lengths);
    --lengths[0];
    rest.shape = {lengths, view.rank() - axis};
    rest.byte_strides.remove_prefix(axis);
    if (Overlap(slab, rest)) return true;
  }
  return false;
}

bool Coincide(const TensorView& a, const TensorView& b) {
  if (a.data != b.data || a.shape != b.shape || a.packed != b.packed ||
      Info(a.dtype).bits != Info(b.dtype).bits) {
    return false;
  }
  for (size_t axis = 0; axis < a.rank(); ++axis) {
    if (a.shape[axis] > 1 && a.byte_strides[axis] != b.byte_strides[axis])
      return false;
  }
  return true;
}

}  // namespace ndbridge::inline v1::internal
