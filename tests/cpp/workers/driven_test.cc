// Programs that pytest starts, and that ctest leaves out.

#include <atomic>
#include <chrono>
#include <cstdint>
#include <future>
#include <iostream>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "tests/cpp/workers/support.h"

namespace ndbridge::test {
namespace {

using absl::StatusCode;

TEST(Driven, HangsUntilItIsKilled) {
  const Worker worker = NewWorker();
  EXPECT_THAT(In(worker, "backtrack")(true), IsOk());
}

TEST(Driven, IdlesUntilItIsKilled) {
  const Worker worker = NewWorker();
  EXPECT_THAT(In(worker, "start_a_child")(), IsOk());
  std::this_thread::sleep_for(std::chrono::minutes(10));
}

TEST(Driven, HasThisAfterItsModulePath) {
  const Worker worker =
      NewWorker({.environment = {
                     {"PYTHONPATH",
                      WORKER_PACKAGE + internal::EnvironmentText("SUFFIX")}}});
  EXPECT_TRUE(IsAll(As<Tensor>(In(worker, "new_shared")(4, 2)), 2));
  EXPECT_EQ(As<int64_t>(In(worker, "spawned_abs")(-3)), 3);
}

TEST(Driven, UsesAnotherPython) {
  const Worker worker = Must(Worker::Start(
      {.virtual_env = internal::EnvironmentText("OTHER_ENVIRONMENT")}));
  const Tensor tensor = Filled(1 << 16, 1, /*shared=*/true);
  Must(In(worker, "fill")(tensor, 2));
  EXPECT_TRUE(IsAll(As<Tensor>(In(worker, "affine")(tensor, true)), 3));
  std::cout << As<std::string>(Must(worker.Import("sys")).Attribute("version"))
            << "\n";
}

// Four threads call a pool of two, in every way that a tensor can cross. Each
// keeps its last results, and checks them again after their worker has died.
TEST(Driven, IsKilledUnderLoad) {
  const int kills = std::stoi(internal::EnvironmentText("COUNT"));
  const WorkerPool pool = Must(WorkerPool::Start(2, InThisBuild()));
  const Function affine = In(pool, "affine");
  const Tensor weights =
      Filled(1000, 7, /*shared=*/true);  // It keeps an arena.
  std::atomic<bool> done = false;
  std::atomic<int64_t> answered = 0;
  std::atomic<int64_t> failed = 0;
  const auto load = [&](unsigned seed) {
    std::minstd_rand random(seed);
    std::vector<std::pair<Tensor, float>> kept(16);
    while (!done) {
      const auto value = static_cast<float>(random() % 1000);
      const int64_t length = int64_t{1} << random() % 18;
      const Tensor input = Filled(length, value, random() % 2 == 0);
      const auto result =
          affine.CallWith({input, random() % 2 == 0}, Soon(120'000));
      if (!result.ok()) {
        ASSERT_THAT(result, HasCode(StatusCode::kUnavailable, "the worker"));
        ++failed;
        continue;
      }
      auto& old = kept[random() % kept.size()];
      ASSERT_TRUE(!old.first || IsAll(old.first, old.second));
      old = {As<Tensor>(result), value + 1};
      ASSERT_EQ(old.first.view().size(), length);
      ASSERT_TRUE(IsAll(old.first, value + 1) && IsAll(input, value));
      ++answered;
    }
  };
  std::vector<std::future<void>> threads(4);
  for (unsigned t = 0; t < threads.size(); ++t)
    threads[t] = std::async(std::launch::async, load, t + 1);
  std::minstd_rand random(9);  // NOLINT(bugprone-random-generator-seed)
  int64_t last_killed[2] = {};
  for (int kill = 0; kill < kills && !HasFailure(); ++kill) {
    int64_t& victim = last_killed[kill % 2];
    EXPECT_TRUE(Eventually([&, old = victim] {
      victim = pool.workers()[kill % 2].process_id();
      return victim != 0 && victim != old;
    }));
    std::this_thread::sleep_for(std::chrono::milliseconds(5 + random() % 20));
    if (!HasFailure()) KillProcess(victim);
    if ((kill + 1) % std::max(kills / 10, 1) == 0) {
      std::cout << "sample " << OpenHandles() << " " << PrivateMemoryBytes()
                << " " << SharedFileBytes() << '\n'
                << std::flush;
    }
  }
  done = true;
  for (auto& thread : threads) thread.get();
  std::cout << "calls " << answered << " " << failed << '\n' << std::flush;
  EXPECT_GT(answered, kills);
  EXPECT_GT(failed, 0);
  EXPECT_LE(failed, 2 * kills);
  EXPECT_TRUE(IsAll(weights, 7));
  // All that is left is the weights, and the records that were ever used.
  EXPECT_TRUE(Eventually([] { return SharedFileBytes() < 1 << 20; }))
      << SharedFileBytes();
}

}  // namespace
}  // namespace ndbridge::test
