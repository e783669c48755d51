// Values as bytes, between two processes of one machine. Numbers are in its
// byte order. A text is a u32 length and its bytes. A value is a u8, which is
// the index of its alternative, and then:
//
//   bool, int64, double   a u8, or the 8 bytes
//   string                a text
//   Tuple, List           a u32 count, and the values
//   Dict                  a u32 count, and a text and a value for each entry
//   Tensor                u8 dtype, u8 flags, u8 rank, and the i64 lengths
//
// A tensor of strings goes on with a text for each element, in C order. Any
// other has an i64 for each stride, and its memory: a text of its bytes, or a
// SharedHandle and a u64 offset. With a scale there follow an i32 axis or -1,
// and two texts, of float scales and of i32 zero points.
//
// Both classes are thread-compatible, and may throw std::bad_alloc.

#ifndef NDBRIDGE_WORKER_INTERNAL_WIRE_H_
#define NDBRIDGE_WORKER_INTERNAL_WIRE_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "ndbridge/core/value.h"
#include "ndbridge/sharing/internal/sharing.h"

namespace ndbridge::inline v1::internal {

inline constexpr size_t kMaxMessageBytes = size_t{1} << 30;

// Fails with InvalidArgument if a message of that length is past the limit.
absl::Status CheckMessageLength(size_t bytes);

// It holds the shared memory that it has lent. After a failure, nothing that it
// has written is of use.
class WireWriter {
 public:
  struct Rules {
    Lending lending = Lending::kWhileHeld;
    // For arguments, whose sender would never see a write to a copy.
    bool copies_are_read_only = false;
  };

  struct Lent {
    SharedHold hold;
    Extent extent;
    bool writable;
  };

  explicit WireWriter(Rules rules) : rules_(rules) {}

  template <class T>
    requires std::is_trivially_copyable_v<T>
  void Put(const T& plain) {
    Append({reinterpret_cast<const char*>(&plain), sizeof plain});
  }

  // Calls `put` twice: to measure what it puts, and then to write that. So a
  // message that is too long is refused before any of it is copied.
  absl::Status PutMeasured(absl::FunctionRef<absl::Status(WireWriter&)> put);

  // These fail past kMaxMessageBytes. PutValue also fails past kMaxNesting or
  // kMaxValues, and as Conform does. It waits for each tensor's ReadyEvent.
  absl::Status CheckRoom(size_t more_bytes) const;
  absl::Status PutText(std::string_view text);
  absl::Status PutValue(const Value& value);

  std::string& bytes() { return bytes_; }
  absl::Span<const Lent> lent() const { return lent_; }
  // Whether `copies_are_read_only` has applied to a writable tensor.
  bool made_read_only() const { return made_read_only_; }

 private:
  void Append(std::string_view bytes) {
    if (measured_.has_value()) {
      *measured_ += bytes.size();
    } else {
      bytes_.append(bytes);
    }
  }

  absl::Status PutNested(const Value& value, int depth, size_t& values);
  absl::Status PutTensor(const Tensor& tensor);
  absl::Status PutStrings(const TensorView& view);
  absl::Status PutCells(const TensorView& view, size_t axis, const char* first);
  absl::Status PutNumbers(const Tensor& tensor);
  void PutHead(const TensorView& view, uint8_t flags);
  absl::Status PutScale(const Quantization& scale);

  Rules rules_;
  std::string bytes_;
  // While it only measures: the length so far, without tensors' elements.
  std::optional<size_t> measured_;
  std::vector<Lent> lent_;
  bool made_read_only_ = false;
};

// It takes any bytes, which it borrows. What makes no sense fails with
// DataLoss, and no input makes it use more memory than a constant times its
// length.
class WireReader {
 public:
  // It also borrows `patience`, which bounds each wait for shared memory.
  explicit WireReader(std::string_view bytes, Patience patience = WithoutLimit)
      : rest_(bytes), patience_(patience) {}

  // `T` must have no invalid values.
  template <class T>
    requires std::is_trivially_copyable_v<T>
  absl::StatusOr<T> Get() {
    if (rest_.size() < sizeof(T)) return Truncated();
    T plain;
    rest_.copy(reinterpret_cast<char*>(&plain), sizeof plain);
    rest_.remove_prefix(sizeof plain);
    return plain;
  }

  absl::StatusOr<std::string_view> GetText();
  // A u32 count of items that each take at least `item_bytes` of what follows.
  absl::StatusOr<size_t> GetCount(size_t item_bytes);
  // Also fails as ClaimShared does.
  absl::StatusOr<Value> GetValue();

  absl::Status CheckEnd() const;

 private:
  static absl::Status Truncated();

  absl::StatusOr<Value> GetNested(int depth, size_t& values);
  template <class Items>
  absl::StatusOr<Value> GetItems(int depth, size_t& values);
  absl::StatusOr<Tensor> GetTensor();
  absl::StatusOr<Tensor> GetStrings(const TensorView& view);
  absl::StatusOr<Tensor> GetCarried(TensorView view);
  absl::StatusOr<Tensor> GetShared(TensorView view);
  absl::Status GetScale(const Tensor& tensor);
  absl::Status GetDims(size_t rank, int64_t* dims);

  std::string_view rest_;
  Patience patience_;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_WORKER_INTERNAL_WIRE_H_
