// The table's values as the runtime's, and back. The readers check all that a
// caller can get wrong, short of a wild pointer. Any thread may call these,
// which may throw std::bad_alloc.

#ifndef NDBRIDGE_HOST_INTERNAL_VALUES_H_
#define NDBRIDGE_HOST_INTERNAL_VALUES_H_

#include <cstddef>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "ndbridge/core/value.h"
#include "ndbridge/embed/object.h"
#include "ndbridge/host.h"

namespace ndbridge::inline v1::internal::c {

// It refuses objects.
absl::StatusOr<Value> ReadValue(const ndb_value& given);

// A container with objects in it is made in this process.
absl::StatusOr<ObjectLike> ReadObjectLike(const ndb_value& given);

absl::StatusOr<absl::Span<const ndb_value>> ReadValues(const ndb_value* given,
                                                       size_t count);

// `status`, which is about `argument`, with its position or its keyword.
absl::Status AtArgument(const absl::Status& status, const ndb_value& argument,
                        size_t position);

// Fills in zeroed values that borrow from `items`. Returns false if there is no
// room, or if one of them is a container or an object.
bool BorrowLeaves(absl::Span<const ObjectLike> items,
                  absl::Span<ndb_value> room);

// An ndb_value that this object frees.
class OwnedValue {
 public:
  OwnedValue() = default;
  explicit OwnedValue(Value&& value);
  explicit OwnedValue(Object object);
  // A list.
  explicit OwnedValue(absl::Span<const ObjectLike> items);
  OwnedValue(const OwnedValue&) = delete;
  ~OwnedValue() {
    if (value_.release != nullptr) value_.release(&value_);
  }

  ndb_value* get() { return &value_; }
  // Hands it over to `result`, unless that is null.
  void MoveTo(ndb_value* result) {
    if (result == nullptr) return;
    *result = value_;
    value_.release = nullptr;
  }

 private:
  ndb_value value_ = {};
};

}  // namespace ndbridge::inline v1::internal::c

#endif  // NDBRIDGE_HOST_INTERNAL_VALUES_H_
