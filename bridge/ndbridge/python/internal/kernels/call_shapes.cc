// CallShapes, of signature.h.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/python/internal/kernels/signature.h"

namespace ndbridge::inline v1::internal {

absl::Status CallShapes::Mismatch(size_t parameter,
                                  absl::Span<const int64_t> shape,
                                  const std::string& dimension, int64_t length,
                                  int64_t expected, size_t origin) const {
  const auto state = [](int64_t value) {
    return value == kAbsent ? "is absent" : absl::StrCat("has length ", value);
  };
  return ValueError("argument '", signature_.parameters[parameter].name,
                    "' has shape ", FormatDims(shape), ": ", dimension, " ",
                    state(length), " there, but ", state(expected), " in '",
                    signature_.parameters[origin].text, "'");
}

absl::Status CallShapes::MatchBatch(size_t parameter,
                                    absl::Span<const int64_t> shape,
                                    size_t batch_rank) {
  if (std::exchange(has_batch_, true) && shape.first(batch_rank) != batch())
    broadcasts_ = true;
  for (; batch_rank_ < batch_rank; ++batch_rank_) {
    batch_[kMaxRank - 1 - batch_rank_] = 1;
    batch_origins_[kMaxRank - 1 - batch_rank_] =
        static_cast<uint8_t>(parameter);
  }
  for (size_t axis = 0; axis < batch_rank; ++axis) {
    const size_t slot = kMaxRank - batch_rank + axis;
    if (shape[axis] == batch_[slot] || shape[axis] == 1) continue;
    if (batch_[slot] != 1) {
      return Mismatch(parameter, shape, absl::StrCat("axis ", axis),
                      shape[axis], batch_[slot], batch_origins_[slot]);
    }
    batch_[slot] = shape[axis];
    batch_origins_[slot] = static_cast<uint8_t>(parameter);
  }
  return absl::OkStatus();
}

absl::Status CallShapes::Match(size_t parameter,
                               absl::Span<const int64_t> shape) {
  const KernelParameter& own = signature_.parameters[parameter];
  if (own.any_shape) return absl::OkStatus();
  const size_t most = own.dimensions.size();
  if (shape.size() < own.required || (!own.batched && shape.size() > most)) {
    return ValueError("argument '", own.name, "' has shape ", FormatDims(shape),
                      ", of rank ", shape.size(), ", but '", own.text,
                      "' needs rank ", own.required,
                      own.batched            ? " or more"
                      : own.required != most ? absl::StrCat(" to ", most)
                                             : "");
  }
  const size_t first = own.batched ? shape.size() - most : 0;
  for (size_t i = 0; i < most; ++i) {
    const auto [name, fixed] = own.dimensions[i];
    const int64_t length =
        first + i < shape.size() ? shape[first + i] : kAbsent;
    if (name < 0) {
      if (length == fixed) continue;
      return Mismatch(parameter, shape, absl::StrCat("axis ", first + i),
                      length, fixed, parameter);
    }
    if ((bound_ >> name & 1) == 0) {
      bound_ |= 1U << name;
      lengths_[name] = length;
      origins_[name] = static_cast<uint8_t>(parameter);
    } else if (lengths_[name] != length) {
      return Mismatch(parameter, shape,
                      absl::StrCat("dimension '", signature_.names[name], "'"),
                      length, lengths_[name], origins_[name]);
    }
  }
  if (!own.batched) return absl::OkStatus();
  // An output has no say in the batch, unless nothing else has.
  const bool follows =
      own.output && std::any_of(signature_.parameters.data(), &own,
                                [](const KernelParameter& earlier) {
                                  return earlier.batched && !earlier.output;
                                });
  return follows ? absl::OkStatus() : MatchBatch(parameter, shape, first);
}

Dims CallShapes::CompleteEmpty(size_t parameter,
                               absl::Span<const int64_t> shape) const {
  const KernelParameter& own = signature_.parameters[parameter];
  const size_t most = own.dimensions.size();
  // A type of fixed rank has already added axes, of length 0.
  size_t seen = shape.size();
  while (seen > 1 && shape[seen - 2] == 0) --seen;
  for (size_t added = shape.size() - seen; added <= most; ++added) {
    const size_t end = own.batched ? most : seen + added;
    if (end > most || seen + added > kMaxRank) break;
    std::vector<int64_t> whole(shape.begin(), shape.begin() + seen);
    for (size_t i = end - added; i < end; ++i) {
      const auto [name, fixed] = own.dimensions[i];
      whole.push_back(name < 0 ? fixed
                      : (bound_ >> name & 1) != 0
                          ? std::max<int64_t>(lengths_[name], 0)
                          : 0);
    }
    if (CallShapes(*this).Match(parameter, whole).ok()) return whole;
  }
  return shape;
}

absl::Status CallShapes::CheckWhole(size_t parameter,
                                    absl::Span<const int64_t> shape) const {
  const KernelParameter& own = signature_.parameters[parameter];
  if (!own.batched) return absl::OkStatus();
  const size_t rank = shape.size() - own.dimensions.size();
  if (rank != batch_rank_) {
    return ValueError("argument '", own.name, "' has shape ", FormatDims(shape),
                      ", in which '...' is ", FormatDims(shape.first(rank)),
                      ", but it is written, and the other arguments make that ",
                      FormatDims(batch()));
  }
  for (size_t axis = 0; axis < rank; ++axis) {
    if (shape[axis] == batch()[axis]) continue;
    return Mismatch(parameter, shape, absl::StrCat("axis ", axis), shape[axis],
                    batch()[axis], batch_origins_[kMaxRank - rank + axis]);
  }
  return absl::OkStatus();
}

absl::Span<const int64_t> CallShapes::ShapeOf(
    size_t parameter, int64_t (&room)[2 * kMaxRank]) const {
  const KernelParameter& own = signature_.parameters[parameter];
  size_t rank = 0;
  for (; own.batched && rank < batch_rank_; ++rank) {
    NDBRIDGE_KEEP_LOOP_SCALAR();
    room[rank] = batch()[rank];
  }
  for (size_t i = 0; i < own.dimensions.size(); ++i) {
    const auto [name, fixed] = own.dimensions[i];
    const int64_t length = name < 0                    ? fixed
                           : (bound_ >> name & 1) != 0 ? lengths_[name]
                                                       : kAbsent;
    if (length != kAbsent || i < own.required) room[rank++] = length;
  }
  return {room, rank};
}

absl::StatusOr<Dims> CallShapes::ShapeOf(size_t parameter) const {
  const KernelParameter& own = signature_.parameters[parameter];
  int64_t room[2 * kMaxRank];
  const absl::Span<const int64_t> shape = ShapeOf(parameter, room);
  for (size_t i = 0; i < own.required; ++i) {
    if (shape[(own.batched ? batch_rank_ : 0) + i] != kAbsent) continue;
    return ValueError("no argument gives the length of dimension '",
                      signature_.names[own.dimensions[i].name],
                      "', so argument '", own.name, "' must be passed");
  }
  return Dims(shape);
}

}  // namespace ndbridge::inline v1::internal
