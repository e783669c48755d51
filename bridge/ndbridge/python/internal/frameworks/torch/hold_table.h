// The records of torch's memory that is held, for holds.cc. The caller
// locks around every call.

#ifndef NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_HOLD_TABLE_H_
#define NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_HOLD_TABLE_H_

#include <Python.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <new>
#include <thread>
#include <utility>

#include "absl/base/thread_annotations.h"
#include "ndbridge/python/internal/frameworks/torch/storage.h"

namespace ndbridge::inline v1::internal {

// The table's lock. It is held for a few nanoseconds, twice in each import, and
// a mutex would double the cost of a hold.
class ABSL_LOCKABLE HoldTableLock {
 public:
  void lock() ABSL_EXCLUSIVE_LOCK_FUNCTION() {
    for (int tries = 0; locked_.exchange(true, std::memory_order_acquire);) {
      // Sleeping lets a holder of a lower priority finish.
      if (++tries > 100)
        std::this_thread::sleep_for(std::chrono::microseconds(1));
    }
  }
  void unlock() ABSL_UNLOCK_FUNCTION() {
    locked_.store(false, std::memory_order_release);
  }

 private:
  std::atomic<bool> locked_ = false;
};

// How memory is kept. holds.cc gives the reason for each.
enum class HoldMethod : uint8_t { kIntercept, kTakeContext, kWatch };

// All the holds of one allocation.
struct StorageHold {
  void* context;
  DataPointer::Deleter deleter;  // torch's own.
  PyObject* storage;             // A strong reference.
  HoldMethod method;
  int64_t count = 0;
  int64_t deletions = 0;  // Calls of the deleter that have been put off.
  StorageHold* next = nullptr;
};

// A hash table by context. A hold that begins and ends allocates nothing, and
// the table has no destructor, since torch frees storages during the exit too.
class HoldTable {
 public:
  template <class Predicate>
  StorageHold* Find(const void* context, Predicate matches) {
    StorageHold* hold = BucketOf(context);
    while (hold != nullptr && (hold->context != context || !matches(*hold)))
      hold = hold->next;
    return hold;
  }

  // Returns the table's copy, or null if memory ran out.
  StorageHold* Add(const StorageHold& fields) {
    StorageHold* hold = spare_;
    if (hold != nullptr) {
      spare_ = hold->next;
      --spare_count_;
    } else if (hold = new (std::nothrow) StorageHold; hold == nullptr) {
      return nullptr;
    }
    if (++size_ > size_t{1} << bits_) Grow();
    *hold = fields;
    Link(hold);
    return hold;
  }

  void Remove(StorageHold* hold) {
    StorageHold** link = &BucketOf(hold->context);
    while (*link != hold) link = &(*link)->next;
    *link = hold->next;
    --size_;
    if (spare_count_ == kMaxSpares) {
      delete hold;
    } else {
      hold->next = std::exchange(spare_, hold);
      ++spare_count_;
    }
  }

 private:
  static constexpr int kFirstBits = 6;
  static constexpr int kMaxSpares = 8;

  StorageHold** buckets() { return grown_ != nullptr ? grown_ : first_; }

  StorageHold*& BucketOf(const void* context) {
    const uint64_t address = reinterpret_cast<uintptr_t>(context);
    return buckets()[address * uint64_t{0x9E3779B97F4A7C15} >> (64 - bits_)];
  }

  void Link(StorageHold* hold) {
    hold->next = std::exchange(BucketOf(hold->context), hold);
  }

  // Without memory for it, the chains just get longer.
  void Grow() {
    const size_t count = size_t{1} << bits_;
    auto** larger = new (std::nothrow) StorageHold*[2 * count]();
    if (larger == nullptr) return;
    StorageHold** old = buckets();
    grown_ = larger;
    ++bits_;
    for (size_t i = 0; i < count; ++i) {
      while (old[i] != nullptr) Link(std::exchange(old[i], old[i]->next));
    }
    if (old != first_) delete[] old;
  }

  StorageHold* first_[1 << kFirstBits] = {};
  StorageHold** grown_ = nullptr;
  int bits_ = kFirstBits;
  size_t size_ = 0;
  StorageHold* spare_ = nullptr;
  int spare_count_ = 0;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PYTHON_INTERNAL_FRAMEWORKS_TORCH_HOLD_TABLE_H_
