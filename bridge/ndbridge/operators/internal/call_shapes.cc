// CallShapes, of signature.h.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/operators/internal/signature.h"

namespace ndbridge::inline v1::internal {

std::string FormatSymbolic(absl::Span<const int64_t> shape) {
  const auto append = [](std::string* text, int64_t length) {
    absl::StrAppend(text, length < 0 ? "?" : absl::StrCat(length));
  };
  return absl::StrCat("(", absl::StrJoin(shape, ", ", append),
                      shape.size() == 1 ? ",)" : ")");
}

void CallShapes::TakeLengths(const ndb_scalar* scalars) {
  for (const ScalarParameter& scalar : signature_.scalars) {
    const int64_t length = (scalars++)->integer;
    if (scalar.dimension < 0) continue;
    bound_ |= 1U << scalar.dimension;
    lengths_[scalar.dimension] = length;
    origins_[scalar.dimension] = kScalar;
  }
}

absl::Status CallShapes::Mismatch(size_t parameter,
                                  absl::Span<const int64_t> shape,
                                  const std::string& dimension, int64_t length,
                                  int64_t expected, size_t origin) const {
  const auto state = [](int64_t value) {
    return value == kAbsent  ? "is absent"
           : IsSymbol(value) ? "is present"
                             : absl::StrCat("has length ", value);
  };
  return ValueError("argument '", signature_.parameters[parameter].name,
                    "' has shape ", FormatSymbolic(shape), ": ", dimension, " ",
                    state(length), " there, but ", state(expected),
                    origin == kScalar
                        ? " as the scalar of that name"
                        : " in '" + signature_.parameters[origin].text + "'");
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
    if (batch_[slot] != 1 && IsSymbol(shape[axis])) continue;
    if (batch_[slot] != 1 && !IsSymbol(batch_[slot])) {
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
    return ValueError("argument '", own.name, "' has shape ",
                      FormatSymbolic(shape), ", of rank ", shape.size(),
                      ", but '", own.text, "' needs rank ", own.required,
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
      if (length == fixed || IsSymbol(length)) continue;
      return Mismatch(parameter, shape, absl::StrCat("axis ", first + i),
                      length, fixed, parameter);
    }
    if ((bound_ >> name & 1) == 0 ||
        (IsSymbol(lengths_[name]) && length >= 0)) {
      bound_ |= 1U << name;
      lengths_[name] = length;
      origins_[name] = static_cast<uint8_t>(parameter);
    } else if (lengths_[name] != length &&
               !(IsSymbol(length) && lengths_[name] != kAbsent)) {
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

absl::Span<const int64_t> CallShapes::ShapeOf(size_t parameter,
                                              Room& room) const {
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

absl::Status CallShapes::CheckLengthsAreGiven(size_t parameter) const {
  const KernelParameter& own = signature_.parameters[parameter];
  for (size_t i = 0; i < own.required; ++i) {
    const int name = own.dimensions[i].name;
    if (name < 0 || ((bound_ >> name & 1) != 0 && lengths_[name] != kAbsent))
      continue;
    return ValueError("no argument gives the length of dimension '",
                      signature_.names[name], "', so argument '", own.name,
                      "' must be passed");
  }
  return absl::OkStatus();
}

absl::Status CallShapes::CheckOutput(size_t parameter,
                                     absl::Span<const int64_t> shape,
                                     absl::Span<const int64_t> like) const {
  const KernelParameter& own = signature_.parameters[parameter];
  if (!own.any_shape) return CheckWhole(parameter, shape);
  Room room;
  const absl::Span<const int64_t> wanted = OutputShape(parameter, like, room);
  if (shape == wanted) return absl::OkStatus();
  return ValueError("argument '", own.name, "' has shape ", FormatDims(shape),
                    ", but must have that of '",
                    signature_.parameters[own.like].name, "', ",
                    FormatDims(wanted));
}

}  // namespace ndbridge::inline v1::internal
