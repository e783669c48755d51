// The library's one lock-free stack.

#ifndef NDBRIDGE_PLATFORM_INTERNAL_ATOMIC_STACK_H_
#define NDBRIDGE_PLATFORM_INTERNAL_ATOMIC_STACK_H_

#include <atomic>

namespace ndbridge::inline v1::internal {

// It links nodes through their member `next`, so it allocates nothing and owns
// nothing. Any thread may call any method.
template <class Node>
class AtomicStack {
 public:
  void Push(Node* node) {
    Node* top = top_.load(std::memory_order_relaxed);
    do {
      node->next = top;
    } while (!top_.compare_exchange_weak(top, node));
  }

  // Empties the stack. Returns the newest node, which leads to the others.
  Node* TakeAll() { return top_.exchange(nullptr); }

  // The newest node, or null. Follow it only if no node is ever taken.
  Node* top() const { return top_; }
  bool empty() const { return top() == nullptr; }

 private:
  std::atomic<Node*> top_ = nullptr;
};

}  // namespace ndbridge::inline v1::internal

#endif  // NDBRIDGE_PLATFORM_INTERNAL_ATOMIC_STACK_H_
