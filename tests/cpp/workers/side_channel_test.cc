// The host's end of a side channel, given what no worker should send.

#include "ndbridge/worker/internal/side_channel.h"

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <future>
#include <memory>
#include <random>
#include <string>
#include <utility>

#include "tests/cpp/workers/support.h"

namespace ndbridge::test {
namespace {

using internal::Notice;
using internal::Topic;

// Once it is open, it hands out its bytes, and is then closed.
class Playback final : public internal::Channel {
 public:
  explicit Playback(std::string bytes) : bytes_(std::move(bytes)) {}

  void Open() { open_.set_value(); }
  ptrdiff_t Read(char* data, size_t size, std::chrono::milliseconds) override {
    opened_.wait();
    const size_t count = bytes_.copy(data, size, position_);
    position_ += count;
    return count != 0 ? static_cast<ptrdiff_t>(count) : kClosed;
  }
  ptrdiff_t Write(const char*, size_t size,
                  std::chrono::milliseconds) override {
    return static_cast<ptrdiff_t>(size);
  }
  void Break() override {}

 private:
  std::string bytes_;
  size_t position_ = 0;
  std::promise<void> open_;
  std::future<void> opened_ = open_.get_future();
};

std::string BytesFor(Notice notice, Value value = {}) {
  return internal::MessageFor({.value = std::move(value), .notice = notice})
      .bytes();
}

// What the one pending call gets, if a worker sends `bytes` and then dies.
absl::StatusOr<Value> ResultAfter(std::string bytes) {
  const auto hosts = std::make_shared<internal::RemoteHosts>(
      [](OutputStream, std::string_view) {});
  Must(hosts->Add(0, "host",
                  internal::DefinitionsOf(
                      {{"f", [](const Tuple& given) { return Value(given); }}}),
                  /*may_join=*/false));
  const auto channel = std::make_shared<Playback>(std::move(bytes));
  const auto side = Must(internal::SideChannel::Start(
      channel, {hosts, 0}, std::chrono::hours(1),
      [](const absl::Status& cause) { return cause; }));
  EXPECT_THAT(side->Adopt(2, {}), FailsWith("wrong number"));
  const auto pending = Must(side->Adopt(1, {}));
  channel->Open();
  hosts->Close();
  return pending->Await({});
}

TEST(Notices, ThatWereNotAskedForAreErrors) {
  EXPECT_EQ(As<int64_t>(ResultAfter(BytesFor({Topic::kResult, 1}, 5))), 5);
  EXPECT_TRUE(absl::IsAborted(ResultAfter("").status()));
  const std::string early = BytesFor({Topic::kResult, 2});
  for (const std::string& wrong :
       {BytesFor({Topic::kResult, 3}), early + early, BytesFor({}),
        BytesFor({Topic::kPending, 2}), BytesFor({Topic::kAnswer, 1}),
        BytesFor({Topic::kTaken, 1}), BytesFor({Topic::kHostCall, 1, 9}),
        BytesFor({static_cast<Topic>(0xff)}), std::string(64, 'x')}) {
    EXPECT_TRUE(absl::IsDataLoss(ResultAfter(wrong).status()));
  }
}

TEST(Notices, WithRandomDamageNeverCrashOrHang) {
  const std::string given = internal::EnvironmentText("NDBRIDGE_FUZZ");
  const int64_t rounds = given.empty() ? 300 : std::stoll(given);
  const std::string sample =
      BytesFor({Topic::kHostCall, 1, 1}, Tuple{1, Filled(3, 1, false)}) +
      BytesFor({Topic::kHostCall, 2, 0, internal::kOutputOffer},
               Tuple{true, "text"}) +
      BytesFor({Topic::kHeldUp, 1}) + BytesFor({Topic::kResult, 1}, 5);
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  int64_t answered = 0;
  for (int64_t round = 0; round < rounds; ++round) {
    std::string bytes = sample;
    char& byte = bytes[random() % bytes.size()];
    byte = static_cast<char>(random() % 2 == 0 ? random()
                                               : byte ^ 1 << random() % 8);
    answered += ResultAfter(std::move(bytes)).ok();
  }
  EXPECT_GT(answered, rounds / 10);
  EXPECT_LT(answered, rounds);
}

}  // namespace
}  // namespace ndbridge::test
