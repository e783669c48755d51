#include "ndbridge/convert/internal/converter.h"

#include <algorithm>
#include <bit>
#include <cstdint>

#include "ndbridge/convert/internal/cast_rules.h"
#include "ndbridge/convert/internal/wide_steps.h"
#include "ndbridge/core/internal/float_format.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/platform/internal/processor.h"

namespace ndbridge::inline v1::internal {
namespace {

bool IsSigned(DType dtype) { return Info(dtype).kind == DTypeKind::kSigned; }

// The C++ type that an integer type is computed in.
DType Carrier(DType dtype) {
  if (!Info(dtype).sub_byte()) return dtype;
  return IsSigned(dtype) ? DType::kInt8 : DType::kUInt8;
}

}  // namespace

Converter::Converter(DType from, DType to, const Conversion& conversion)
    : loops_(ActiveLoops()),
      source_size_(Info(from).itemsize()),
      destination_size_(Info(to).itemsize()),
      // Of the floats, only those of 8 bits or fewer saturate.
      parameters_{
          .saturate = (conversion.saturate || (conversion.scales != nullptr &&
                                               !conversion.dequantize)) &&
                      (Info(to).bits <= 8 || IsInteger(to)),
          .round = conversion.round,
          .scales = conversion.scales,
          .zero_points = conversion.zero_points,
          .may_stream = conversion.may_stream},
      wide_(IsWideFloat(PartOf(from)) || IsWideFloat(PartOf(to))) {
  from = Info(from).storage;
  to = Info(to).storage;
  if (from == to && conversion.scales == nullptr &&
      PartOf(to) != DType::kFloat80 &&
      conversion.swap_source == conversion.swap_destination)
    return;
  // Complex numbers go as twice as many of their parts.
  if (PartOf(from) != from) {
    parts_ = 2;
    from = PartOf(from);
    to = PartOf(to);
  }
  if (conversion.swap_source) Add(loops_.swap(from));
  if (IsNarrowFloat(PartOf(to)) && PartOf(to) != to) {
    if (from != PartOf(to)) AddCastTo(PartOf(to), AddDecode(from));
    // Widening the 16 bits puts a zero after them.
    static_assert(std::endian::native == std::endian::little);
    Add(loops_.cast(DType::kUInt16, DType::kUInt32));
  } else if (conversion.scales == nullptr && IsInteger(to) &&
             Info(from).kind == DTypeKind::kFloat) {
    AddRound(to, AddDecode(from));
  } else if (conversion.scales == nullptr) {
    if (from != to) {
      AddCastTo(to, AddDecode(from));
    } else if (to == DType::kFloat80) {
      Add(CopyFloat80);
    }
  } else if (conversion.dequantize) {
    Add(loops_.dequantize(AddDecode(from)));
    AddCastTo(to, DType::kFloat32);
  } else if (!IsInteger(to)) {
    AddCastTo(DType::kFloat32, AddDecode(from));
    parameters_.refuse_nan = Info(to).bits < 8;  // fp4 and fp6.
    Add(loops_.quantize(DType::kFloat32));
    AddCastTo(to, DType::kFloat32);
  } else {
    AddCastTo(DType::kFloat32, AddDecode(from));
    parameters_.min = static_cast<int32_t>(RangeOf(to).min);
    parameters_.max = static_cast<int32_t>(RangeOf(to).max);
    Add(loops_.quantize(Carrier(to)));
    AddCastTo(to, Carrier(to));
  }
  if (conversion.swap_destination) {
    if (PartOf(to) != to) parts_ = 2;
    Add(loops_.swap(PartOf(to)));
  }
}

void Converter::Add(Step step, int bits) {
  steps_[step_count_++] = {step, bits, parts_};
}

// Returns the C++ type that the values then have.
DType Converter::AddDecode(DType from) {
  if (IsNarrowFloat(from)) {
    Add(loops_.decode(from));
    return DType::kFloat32;
  }
  if (Info(from).sub_byte()) Add(loops_.widen(IsSigned(from)), Info(from).bits);
  return Carrier(from);
}

void Converter::AddRound(DType to, DType from) {
  if (IsWideFloat(from)) {
    Add(RoundWide(from, IsSigned(to)), Info(to).bits);
    AddCastTo(to, IsSigned(to) ? DType::kInt64 : DType::kUInt64);
    return;
  }
  Add(loops_.round(from, Carrier(to), parameters_.round == Rounding::kTrunc),
      Info(to).bits);
  AddCastTo(to, Carrier(to));
}

void Converter::AddCastTo(DType to, DType from) {
  if (IsWideFloat(PartOf(to))) {
    if (Info(from).bits < 64) {
      Add(loops_.cast(from, DType::kFloat64));
      from = DType::kFloat64;
    }
    Add(CastToWide(from, PartOf(to)));
    if (PartOf(to) != to) Add(AppendWideZero);
    return;
  }
  if (IsWideFloat(from)) {
    Add(WideToDouble(from, /*to_odd=*/PartOf(to) != DType::kFloat64));
    from = DType::kFloat64;
  }
  if (IsNarrowFloat(to)) {
    if (from != DType::kFloat32) Add(loops_.to_odd_float(from));
    Add(loops_.encode(to));
    return;
  }
  if (from != Carrier(to)) Add(loops_.cast(from, Carrier(to)));
  if (Info(to).sub_byte()) Add(loops_.narrow(IsSigned(to)), Info(to).bits);
}

bool Converter::Run(const char* source, char* destination, int64_t count,
                    int64_t channel, int64_t channel_step) const {
  // Between steps the values stay in the first-level cache. The buffers
  // are also small enough for a thread with a tiny stack.
  constexpr int64_t kChunk = 512;
  alignas(64) char buffers[2][kChunk * 8];
  // A wide complex number fills four of a buffer's places.
  const int64_t chunk = wide_ ? kChunk / 4 : kChunk / parts_;
  StepParameters parameters = parameters_;
  parameters.per_element = channel_step != 0;
  // Stores that straddle cache lines are slow: one short chunk aligns them.
  const int64_t head =
      count >= 2 * kChunk ? ToNextLine(destination) / destination_size_ : 0;
  for (int64_t done = 0; done < count;) {
    const int64_t n = done < head        ? head
                      : step_count_ == 1 ? count - done
                                         : std::min(chunk, count - done);
    if (parameters_.scales != nullptr) {
      const int64_t index = channel + done * channel_step;
      parameters.scales = parameters_.scales + index;
      parameters.zero_points = parameters_.zero_points + index;
    }
    const char* in = source + done * source_size_;
    for (int step = 0; step < step_count_; ++step) {
      char* out = step + 1 == step_count_
                      ? destination + done * destination_size_
                      : buffers[step % 2];
      const Link& link = steps_[step];
      parameters.bits = link.bits;
      if (!link.step(in, out, n * link.parts, parameters)) return false;
      in = out;
    }
    done += n;
  }
  return true;
}

}  // namespace ndbridge::inline v1::internal
