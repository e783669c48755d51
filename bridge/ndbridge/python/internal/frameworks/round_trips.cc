#include "ndbridge/python/internal/frameworks/round_trips.h"

#include <compare>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <utility>

#include "ndbridge/core/internal/counters.h"
#include "ndbridge/core/internal/no_memory.h"
#include "ndbridge/core/tensor.h"

namespace ndbridge::inline v1::internal {
namespace {

struct ImportedRange {
  uintptr_t begin;
  uintptr_t end;
  DeviceType device_type;
  int32_t device_index;
  uintptr_t stream;

  friend auto operator<=>(const ImportedRange&, const ImportedRange&) = default;
};

// With a serial number, so that the newest import of a range is the last.
using ImportKey = std::pair<ImportedRange, uint64_t>;

struct ImportRecord {
  Tensor owner;
  std::optional<ImportKey> earlier;  // The import that this one matched.
  bool in_loop = false;
};

// No Python code runs under the mutex: records are destroyed after it.
struct LiveImports {
  std::mutex mutex;
  std::map<ImportKey, ImportRecord> records;
  uint64_t serial = 0;
};

LiveImports& GetLiveImports() {
  static auto* const imports = new LiveImports;
  return *imports;
}

ImportKey AddImport(const Tensor& tensor, Extent memory, uintptr_t stream) {
  const TensorView& view = tensor.view();
  const auto range = [&](Extent extent) {
    return ImportedRange{extent.begin, extent.end, view.device.type,
                         view.device.index, stream};
  };
  LiveImports& live = GetLiveImports();
  const std::lock_guard lock(live.mutex);
  ImportRecord record;
  if (auto last = live.records.upper_bound({range(memory), UINT64_MAX});
      last != live.records.begin() && (--last)->first.first == range(memory)) {
    const ImportRecord& match = last->second;
    record.earlier = last->first;
    record.in_loop = match.in_loop || (match.earlier.has_value() &&
                                       live.records.contains(*match.earlier));
    if (record.in_loop) record.owner = match.owner;
  }
  if (!record.in_loop) record.owner = tensor;
  const ImportKey key = {range(ExtentOf(view)), ++live.serial};
  live.records.emplace(key, std::move(record));
  return key;
}

// Owns a record, and through it the memory.
class RecordedImport {
 public:
  explicit RecordedImport(const ImportKey& key) : key_(key) {
    CountLive(-1);  // The tensor around this is no further owner.
  }
  RecordedImport(RecordedImport&& other) noexcept
      : key_(std::exchange(other.key_, std::nullopt)) {}
  ~RecordedImport() {
    if (!key_.has_value()) return;
    CountLive(1);
    LiveImports& live = GetLiveImports();
    std::unique_lock lock(live.mutex);
    auto node = live.records.extract(*key_);
    lock.unlock();
    ReleaseNow(std::move(node.mapped().owner));
  }

 private:
  std::optional<ImportKey> key_;
};

}  // namespace

absl::Status ShortenRoundTrips(LocalTensor& imported, Extent memory,
                               uintptr_t stream) {
  if (memory.begin == memory.end) return absl::OkStatus();
  return CatchNoMemory([&]() -> absl::Status {
    RecordedImport record(AddImport(imported.tensor, memory, stream));
    Tensor tensor = WrapPythonOwner(record, imported.tensor.view());
    if (!tensor) return NoMemory();
    TensorAccess::Get(tensor)->handle_offset =
        TensorAccess::Get(imported.tensor)->handle_offset;
    imported = LocalTensor(std::move(tensor));
    return absl::OkStatus();
  });
}

}  // namespace ndbridge::inline v1::internal
