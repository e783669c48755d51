// The rings in shared memory, and workers that tamper with them.

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <future>
#include <memory>
#include <mutex>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "ndbridge/worker/internal/messages.h"
#include "ndbridge/worker/internal/ring_channel.h"
#include "tests/cpp/workers/support.h"

namespace ndbridge::test {
namespace {

using absl::StatusCode;
using internal::Channel;
using internal::RingChannel;
using internal::Rings;
using internal::SpinBudget;

// One end of a socket between two threads.
class ThreadSocket final : public Channel {
 public:
  explicit ThreadSocket(ThreadSocket* other) : other_(other) {}

  ptrdiff_t Read(char* data, size_t size,
                 std::chrono::milliseconds wait) override {
    std::unique_lock lock(mutex_);
    if (wait.count() != 0)
      filled_.wait(lock, [&] { return broken_ || !bytes_.empty(); });
    const size_t count = bytes_.copy(data, size);
    bytes_.erase(0, count);
    return count == 0 && broken_ ? kClosed : static_cast<ptrdiff_t>(count);
  }
  ptrdiff_t Write(const char* data, size_t size,
                  std::chrono::milliseconds) override {
    const std::scoped_lock lock(other_->mutex_);
    other_->bytes_.append(data, size);
    other_->filled_.notify_one();
    return static_cast<ptrdiff_t>(size);
  }
  void Break() override {
    const std::scoped_lock lock(mutex_);
    broken_ = true;
    filled_.notify_one();
  }

  std::string Waiting() {
    const std::scoped_lock lock(mutex_);
    return bytes_;
  }

 private:
  ThreadSocket* other_;
  std::mutex mutex_;
  std::condition_variable filled_;
  std::string bytes_;
  bool broken_ = false;
};

absl::Status SendAll(Channel& channel, const std::string& bytes) {
  size_t done = 0;
  return internal::SendRest(channel, bytes, done, internal::WithoutLimit);
}

// It gives fewer bytes if the channel fails.
std::string ReadAll(Channel& channel, size_t size) {
  std::string bytes(size, 0);
  for (size_t done = 0; done < size;) {
    const ptrdiff_t count =
        channel.Read(&bytes[done], size - done, Channel::kForever);
    if (count < 0) return bytes.substr(0, done);
    done += count;
  }
  return bytes;
}

class TwoEnds : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_THAT(SendAll(host_, "start"), IsOk());
    ASSERT_EQ(workers_socket_.Waiting(), "start");
    ASSERT_EQ(ReadAll(worker_, 5), "start");
    ASSERT_THAT(SendAll(worker_, "ready"), IsOk());
    ASSERT_EQ(hosts_socket_.Waiting(), "ready");
    ASSERT_EQ(ReadAll(host_, 5), "ready");
  }

  const std::unique_ptr<Rings> rings_ = std::make_unique<Rings>();
  ThreadSocket hosts_socket_{&workers_socket_};
  ThreadSocket workers_socket_{&hosts_socket_};
  ThreadSocket alarm_{&alarm_};
  RingChannel host_{hosts_socket_, reinterpret_cast<char*>(rings_.get()),
                    alarm_};
  RingChannel worker_{workers_socket_, reinterpret_cast<char*>(rings_.get())};
};

// A lost wake-up hangs it.
TEST_F(TwoEnds, CarryMessagesOfAnyLength) {
  constexpr int kRounds = 20'000;
  std::minstd_rand random(5);  // NOLINT(bugprone-random-generator-seed)
  std::string noise(4 * Rings::kBytes, 0);
  for (char& byte : noise) byte = static_cast<char>(random());
  std::vector<size_t> sizes(kRounds);
  for (size_t& size : sizes)
    size = 2 + random() % (random() % 200 == 0 ? 3 * Rings::kBytes : 100);
  auto echo = std::async(std::launch::async, [&] {
    for (const size_t size : sizes)
      SendAll(worker_, ReadAll(worker_, size)).IgnoreError();
  });
  for (int round = 0; round < kRounds; ++round) {
    const std::string sent = noise.substr(round, sizes[round]);
    EXPECT_THAT(SendAll(host_, sent), IsOk());
    EXPECT_TRUE(ReadAll(host_, sent.size()) == sent) << round;
  }
  echo.get();
  EXPECT_LT(hosts_socket_.Waiting().size() + workers_socket_.Waiting().size(),
            64);
}

TEST_F(TwoEnds, SoundTheAlarmForAnInterruptionAlone) {
  ASSERT_THAT(SendAll(host_, "request"), IsOk());
  ASSERT_EQ(ReadAll(worker_, 7), "request");
  EXPECT_FALSE(worker_.HasBytes());
  EXPECT_EQ(alarm_.Waiting(), "");
  ASSERT_THAT(SendAll(host_, {internal::kInterrupt}), IsOk());
  EXPECT_TRUE(worker_.HasBytes());
  EXPECT_NE(alarm_.Waiting(), "");
}

TEST_F(TwoEnds, GiveWhatHasArrivedBeforeTheyClose) {
  ASSERT_THAT(SendAll(host_, "request"), IsOk());
  ASSERT_EQ(ReadAll(worker_, 7), "request");
  ASSERT_THAT(SendAll(worker_, "reply"), IsOk());
  host_.Break();
  EXPECT_EQ(ReadAll(host_, 100), "reply");
  EXPECT_THAT(SendAll(host_, std::string(2 * Rings::kBytes, 'x')),
              HasCode(StatusCode::kAborted, "closed"));
}

TEST_F(TwoEnds, RefuseRoomThatCannotBe) {
  rings_->worker.taken = Rings::kBytes + 1;
  EXPECT_THAT(SendAll(host_, std::string(2 * Rings::kBytes, 'x')),
              HasCode(StatusCode::kDataLoss, "overwritten"));
}

TEST(Spinning, StopsWhileItDoesNotPay) {
  SpinBudget budget;
  const auto spins_of_10000 = [&](std::chrono::nanoseconds gain) {
    int spins = 0;
    for (int wait = 0; wait < 10'000; ++wait) {
      if (!budget.Allows()) continue;
      ++spins;
      budget.Earn(gain);
    }
    return spins;
  };
  EXPECT_EQ(spins_of_10000(SpinBudget::kPriceOfSleep), 10'000);
  EXPECT_LT(spins_of_10000(-SpinBudget::kLongest), 100);
  EXPECT_GT(spins_of_10000(SpinBudget::kPriceOfSleep), 9'700);
}

TEST(Spinning, JoinsAnEndThatIsAwakeOnlyWhileThatPays) {
  SpinBudget budget;
  while (budget.Allows()) budget.Earn(-SpinBudget::kLongest);
  int spins = 0;
  for (int wait = 0; wait < 10'000; ++wait) {
    const bool allowed = budget.Allows(/*other_is_awake=*/true);
    EXPECT_TRUE(allowed || wait != 0);
    if (allowed) budget.Earn(-SpinBudget::kLongest);
    spins += allowed ? 1 : 0;
  }
  EXPECT_LT(spins, 100);
}

// A worker that runs failing.py.
class FailingWorker {
 public:
  explicit FailingWorker(WorkerOptions options = {}) {
    std::filesystem::copy_file(
        std::filesystem::path(WORKER_SCRIPT).replace_filename("failing.py"),
        scratch_.Path("sitecustomize.py"));
    options.environment["PYTHONPATH"] =
        scratch_.Path("") + ":" + WORKER_PACKAGE;
    worker_ = std::make_unique<Worker>(NewWorker(options));
  }

  const Worker& get() const { return *worker_; }
  Function operator[](const char* name) const {
    return Must(worker_->FunctionFromModule("sitecustomize", name));
  }

 private:
  Scratch scratch_;
  std::unique_ptr<Worker> worker_;
};

constexpr int64_t kWorkersEnd = offsetof(Rings, worker);

TEST(Faults, AMalformedReplyIsAnError) {
  if (!NDBRIDGE_LINUX) GTEST_SKIP() << "a script cannot reach the channel";
  const FailingWorker worker;
  const auto reply = [f = worker["reply_with"]](std::vector<uint32_t> words,
                                                int64_t extra = 0,
                                                bool then_exit = false) {
    const auto count = std::ssize(words);
    return f(kWorkersEnd + int64_t{offsetof(Rings::End, written)},
             kWorkersEnd + int64_t{offsetof(Rings::End, ring)},
             TensorOf(std::move(words), {count}), extra, then_exit);
  };
  constexpr uint32_t kMark = internal::kMessageMark;
  EXPECT_THAT(reply({kMark, 1 << 30}, int64_t{1} << 40),
              HasCode(StatusCode::kDataLoss, "overwritten"));
  EXPECT_THAT(reply({1}), HasCode(StatusCode::kDataLoss, "does not begin"));
  EXPECT_THAT(reply({kMark, UINT32_MAX}),
              HasCode(StatusCode::kDataLoss, "limit"));
  EXPECT_THAT(reply({kMark, 4, 0x6300}),
              HasCode(StatusCode::kDataLoss, "no known kind"));
  EXPECT_THAT(reply({kMark, 1 << 30, 0}, 0, true),
              HasCode(StatusCode::kUnavailable, "code 0"));
  EXPECT_THAT(In(worker.get(), "echo")(1), IsOk());
}

TEST(Faults, AWorkerCannotTakeTheChannelsMemoryAway) {
  if (!NDBRIDGE_LINUX) GTEST_SKIP() << "a script cannot reach the channel";
  const FailingWorker worker;
  EXPECT_THAT(worker["truncate"](), FailsWith("PermissionError"));
  EXPECT_EQ(As<int64_t>(worker["write_to_sockets"]()), 2000);
  const Function inheritable = worker["inheritable"];
  EXPECT_TRUE(As<List>(inheritable()).empty());
  // These calls have no deadline, so they hang if the host is not woken.
  const Function overwrite = worker["overwrite"];
  for (const int byte : {0, 255}) {
    if (const auto result = overwrite(byte); result.ok()) {
      EXPECT_EQ(As<int64_t>(result), byte);
    }
    EXPECT_TRUE(Eventually([&] { return inheritable().ok(); }));
  }
}

// `./dev fuzz` runs it for longer.
TEST(Scribbling, NeverCrashesTheHostOrHoldsItPastItsLimits) {
  if (!NDBRIDGE_LINUX) GTEST_SKIP() << "a script cannot reach the channel";
  const std::string given = internal::EnvironmentText("NDBRIDGE_FUZZ");
  const int rounds = 3 + (given.empty() ? 0 : std::stoi(given) / 200);
  const FailingWorker worker({.grace = {}});
  const Function start = worker["keep_scribbling"];
  const Function text_of =
      Must(worker.get().FunctionFromModule("builtins", "str"));
  List places;
  for (const int64_t end : {int64_t{0}, kWorkersEnd}) {
    for (const int64_t field :
         {offsetof(Rings::End, written), offsetof(Rings::End, taken),
          offsetof(Rings::End, state)}) {
      for (int byte = 0; byte < 4; ++byte)
        places.emplace_back(end + field + byte);
    }
  }
  const Value text = std::string(3 * Rings::kBytes, 'x');
  for (int round = 0; round < rounds; ++round) {
    ASSERT_TRUE(Eventually([&] { return text_of(1).ok(); }));
    const int64_t first = worker.get().process_id();
    start.CallWith({places, round}, Soon(2000)).IgnoreError();
    ASSERT_TRUE(Eventually([&] {
      for (int call = 0; call < 20 && worker.get().process_id() == first;
           ++call) {
        text_of.CallWith({call % 2 == 0 ? text : Value(call)}, Soon(300))
            .IgnoreError();
      }
      return worker.get().process_id() != first;
    }));
  }
}

}  // namespace
}  // namespace ndbridge::test
