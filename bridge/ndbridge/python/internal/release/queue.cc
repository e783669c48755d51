#include "ndbridge/python/internal/release/queue.h"

#include <atomic>
#include <cstdint>
#include <memory>
#include <new>
#include <utility>

namespace ndbridge::inline v1::internal {

int64_t ReleaseQueue::Push(ReleaseNode* node) {
  const int64_t before = pending_.fetch_add(1, std::memory_order_relaxed);
  pushed_.Push(node);
  return before + 1;
}

ReleaseQueue::Mark ReleaseQueue::End() {
  const MutexLock lock(mutex_);
  return TakePushed();
}

ReleaseQueue::Mark ReleaseQueue::TakePushed() {
  ReleaseNode* const newest = pushed_.TakeAll();
  if (newest == nullptr) return end_;
  ReleaseNode* first = nullptr;
  for (ReleaseNode* node = newest; node != nullptr; ++end_) {
    ReleaseNode* older = std::exchange(node->next, first);
    first = std::exchange(node, older);
  }
  if (oldest_ == nullptr) {
    oldest_ = first;
  } else {
    newest_->next = first;
  }
  newest_ = newest;
  return end_;
}

bool ReleaseQueue::RunOne(Mark end, void (*run)(ReleaseNode*)) {
  MutexLock lock(mutex_);
  if (started_ >= (end == kNoEnd ? TakePushed() : end)) return false;
  ReleaseNode* node = oldest_.load(std::memory_order_relaxed);
  oldest_.store(node->next, std::memory_order_release);
  Running without_memory;
  Running* self = spare_ != nullptr ? std::exchange(spare_, spare_->next)
                                    : new (std::nothrow) Running;
  if (self == nullptr) self = &without_memory;
  *self = {started_++, running_};
  running_ = self;
  lock.unlock();
  run(node);
  lock.lock();
  // If that release forked, the child has forgotten it.
  for (Running** link = &running_; *link != nullptr; link = &(*link)->next) {
    if (*link == self) {
      *link = self->next;
      --pending_;
      break;
    }
  }
  if (self != &without_memory) self->next = std::exchange(spare_, self);
  return true;
}

bool ReleaseQueue::FinishedBefore(Mark end) {
  const MutexLock lock(mutex_);
  for (const Running* other = running_; other != nullptr; other = other->next) {
    if (other->place < end) return false;
  }
  return started_ >= end;
}

void ReleaseQueue::Forget() {
  std::construct_at(&mutex_);  // Its holder may be gone.
  const MutexLock lock(mutex_);
  pushed_.TakeAll();
  pending_ = 0;
  oldest_ = nullptr;
  started_ = end_;
  running_ = nullptr;
  spare_ = nullptr;
}

}  // namespace ndbridge::inline v1::internal
