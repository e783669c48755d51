#include "ndbridge/platform/internal/background.h"

#include <atomic>
#include <chrono>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "ndbridge/platform/internal/atomic_stack.h"

#ifdef __GLIBC__
#include <pthread.h>
#endif

namespace ndbridge::internal {
namespace {

template <class Condition>
void WaitUntil(Condition condition) {
  while (!condition())
    std::this_thread::sleep_for(std::chrono::microseconds(100));
}

TEST(Background, NoTaskWaitsForAnothersThread) {
  constexpr int kTasks = 20;
  static std::atomic<int> started, ended;
  // The second round finds idle threads.
  for (int round = 0; round < 2; ++round) {
    started = ended = 0;
    const auto task = [](void*) {
      ++started;
      WaitUntil([] { return started == kTasks; });
      ++ended;
    };
    for (int i = 0; i < kTasks; ++i)
      ASSERT_TRUE(RunInBackground(task, nullptr));
    WaitUntil([] { return ended == kTasks; });
  }
}

TEST(Background, APeriodicTaskSeesEveryRequestAndNeverOverlaps) {
  static std::atomic<int> asked = 0, seen = 0, running = 0;
  static PeriodicTask task(std::chrono::microseconds(10), [] {
    EXPECT_EQ(++running, 1);
    seen = asked.load();
    std::this_thread::yield();
    --running;
    return false;
  });
  const auto ask = [] {
    for (int i = 0; i < 100; ++i) {
      const int request = ++asked;
      ASSERT_TRUE(task.Schedule());
      WaitUntil([&] { return seen >= request; });
    }
  };
  std::thread other(ask);
  ask();
  other.join();
  EXPECT_EQ(seen, 200);
}

TEST(Background, APeriodicTaskThatBlocksDelaysNoOther) {
  static std::atomic<int> runs = 0, seen = 0;
  static PeriodicTask blocked(std::chrono::microseconds(1), [] {
    WaitUntil([] { return runs == 5; });
    seen = runs.load();
    return false;
  });
  static PeriodicTask repeated(std::chrono::milliseconds(1),
                               [] { return ++runs < 5; });
  ASSERT_TRUE(blocked.Schedule());
  ASSERT_TRUE(repeated.Schedule());
  WaitUntil([] { return seen != 0; });
  EXPECT_EQ(seen, 5);
}

#ifdef __GLIBC__
TEST(Background, APeriodicTaskRunsEvenIfThePoolGetsNoThread) {
  static std::atomic<bool> ran = false;
  // By then the pool's idle threads have ended.
  static PeriodicTask task(std::chrono::milliseconds(200), [] {
    ran = true;
    return false;
  });
  ASSERT_TRUE(task.Schedule());
  pthread_attr_t usual, impossible;
  pthread_getattr_default_np(&usual);
  pthread_attr_init(&impossible);
  pthread_attr_setstacksize(&impossible, size_t{1} << 60);
  ASSERT_EQ(pthread_setattr_default_np(&impossible), 0);
  WaitUntil([] { return ran.load(); });
  pthread_setattr_default_np(&usual);
}
#endif

TEST(AtomicStack, LosesNoNodeBetweenThreads) {
  struct Node {
    Node* next = nullptr;
    int taken = 0;
  };
  std::vector<Node> nodes(20000);
  AtomicStack<Node> stack;
  const auto push_and_take = [&](size_t first) {
    for (size_t i = first; i < nodes.size(); i += 2) {
      stack.Push(&nodes[i]);
      if (i % 7 != 0 && i + 2 < nodes.size()) continue;
      for (Node* node = stack.TakeAll(); node != nullptr; node = node->next)
        ++node->taken;
    }
  };
  std::thread other(push_and_take, 1);
  push_and_take(0);
  other.join();
  EXPECT_TRUE(stack.empty());
  for (const Node& node : nodes) ASSERT_EQ(node.taken, 1);
}

}  // namespace
}  // namespace ndbridge::internal
