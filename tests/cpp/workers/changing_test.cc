// A program that the stress test starts, and that ctest leaves out.

#include <atomic>
#include <cstdint>
#include <deque>
#include <future>
#include <iostream>
#include <random>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "tests/cpp/workers/service.h"

namespace ndbridge::test {
namespace {

// Three threads make blocking and started calls, of plain functions and of
// coroutines, while the pool is resized and drained and replaces its workers.
TEST(Driven, IsChangedUnderLoad) {
  const int rounds = std::stoi(internal::EnvironmentText("COUNT"));
  WorkerPool pool = NewPool(2, {.grace = std::chrono::minutes(1),
                                .max_concurrent = 4,
                                .max_calls = 300});
  const Function functions[] = {Served(pool, "affine"),
                                Served(pool, "affine_later")};
  std::atomic<bool> done = false;
  std::atomic<int64_t> started = 0;
  std::atomic<int64_t> finished = 0;
  std::atomic<int64_t> answered = 0;
  const auto check = [&](const absl::StatusOr<Value>& result, float value,
                         bool may_be_cancelled) {
    if (may_be_cancelled && absl::IsCancelled(result.status())) return;
    ASSERT_THAT(result, IsOk());
    ASSERT_TRUE(IsAll(As<Tensor>(result), value + 1));
    ++answered;
  };
  const auto is_drained = [](const absl::Status& status) {
    return absl::StrContains(status.message(), "Drain has been called");
  };
  const auto load = [&](unsigned seed) {
    std::minstd_rand random(seed);
    std::deque<PendingCall> calls;
    while (!done) {
      const Function& function = functions[random() % 2];
      const auto value = static_cast<float>(random() % 1000);
      const Tensor input =
          Filled(int64_t{1} << random() % 15, value, random() % 2 == 0);
      if (random() % 4 == 0) {
        const auto result = function(input);
        if (!is_drained(result.status())) check(result, value, false);
        continue;
      }
      const bool cancels = random() % 16 == 0;
      const auto on_done = [&, value, cancels](const auto& result) {
        check(result, value, cancels);
        ++finished;
      };
      const auto call = function.Start({input}, on_done);
      if (is_drained(call.status())) continue;
      ASSERT_THAT(call, IsOk());
      ++started;
      calls.push_back(*call);
      if (cancels) call->Cancel();
      for (; calls.size() > 32; calls.pop_front())
        Ended(calls.front()).IgnoreError();
    }
  };
  std::vector<std::future<void>> threads(3);
  for (unsigned t = 0; t < threads.size(); ++t)
    threads[t] = std::async(std::launch::async, load, t + 1);
  std::minstd_rand random(9);  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < rounds && !HasFailure(); ++round) {
    EXPECT_THAT(pool.Resize(static_cast<int>(1 + random() % 3)), IsOk());
    const int64_t goal = answered + 400;
    EXPECT_TRUE(Eventually([&] { return answered >= goal; }));
    EXPECT_THAT(pool.Drain(Soon(120'000)), IsOk());
    EXPECT_EQ(pool.health().running + pool.health().queued, 0);
    std::cout << "sample " << OpenHandles() << " " << ThreadsInProcess()
              << '\n';
    pool.Resume();
  }
  done = true;
  for (auto& thread : threads) thread.get();
  EXPECT_THAT(pool.Drain(Soon(120'000)), IsOk());
  EXPECT_EQ(finished, started);
  const WorkerHealth health = pool.health();
  std::cout << "calls " << answered << " " << health.replaced << '\n';
  EXPECT_GT(health.replaced, 0);
  EXPECT_THAT(health.last_failure, IsOk());
}

}  // namespace
}  // namespace ndbridge::test
