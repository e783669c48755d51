// The parser of replies, on bytes that no worker should send. `./dev fuzz` runs
// it for longer, under the sanitizers.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/escaping.h"
#include "ndbridge/convert/conform.h"
#include "ndbridge/core/internal/errors.h"
#include "ndbridge/core/internal/layout.h"
#include "ndbridge/core/views.h"
#include "ndbridge/worker/internal/messages.h"
#include "ndbridge/worker/internal/ring_channel.h"
#include "tests/cpp/workers/support.h"

namespace ndbridge::test {
namespace {

using internal::Reply;
using internal::Rings;

// It hands out its bytes in pieces of any size, and is then closed.
class Recording final : public internal::Channel {
 public:
  Recording(std::string bytes, size_t piece)
      : bytes_(std::move(bytes)), piece_(piece) {}

  ptrdiff_t Read(char* data, size_t size, std::chrono::milliseconds) override {
    const size_t count = bytes_.copy(data, std::min(size, piece_), position_);
    position_ += count;
    return count != 0 ? static_cast<ptrdiff_t>(count) : kClosed;
  }
  ptrdiff_t Write(const char* data, size_t size,
                  std::chrono::milliseconds) override {
    bytes_.append(data, size);
    return static_cast<ptrdiff_t>(size);
  }
  void Break() override {}

  const std::string& bytes() const { return bytes_; }

 private:
  std::string bytes_;
  size_t piece_;
  size_t position_ = 0;
};

absl::StatusOr<std::chrono::milliseconds> NoHurry() {
  return internal::Channel::kForever;
}

// A worker, in the place of the host's socket. Whenever the host would sleep,
// it puts another piece of its reply into the ring, and then calls `tamper`.
class FakeWorker final : public internal::Channel {
 public:
  FakeWorker(Recording reply, absl::FunctionRef<void(Rings&)> tamper)
      : reply_(std::move(reply)), tamper_(tamper) {
    for (Rings::End* end : {&rings_.host, &rings_.worker})
      end->written = end->taken = 0;
  }

  // The host's end, after the first exchange, and `skipped` bytes into the
  // ring.
  internal::RingChannel Connect(size_t skipped) {
    internal::RingChannel host(*this, reinterpret_cast<char*>(&rings_), *this);
    static std::string ignored(Rings::kBytes, 0);
    host.Read(ignored.data(), 1, {});
    host.Write("request", 7, {});
    rings_.worker.written = written_ = skipped;
    while (skipped > 0) skipped -= host.Read(ignored.data(), skipped, {});
    connected_ = true;
    return host;
  }

  ptrdiff_t Read(char*, size_t, std::chrono::milliseconds) override {
    if (!connected_) return 1;
    char piece[1024];
    const ptrdiff_t count = reply_.Read(piece, sizeof piece, {});
    for (ptrdiff_t i = 0; i < count; ++i)
      rings_.worker.ring[written_++ % Rings::kBytes] = piece[i];
    rings_.worker.written = written_;
    tamper_(rings_);
    return count < 0 ? kClosed : 1;
  }
  ptrdiff_t Write(const char*, size_t, std::chrono::milliseconds) override {
    return 1;
  }
  void Break() override {}

 private:
  // The worker's ring comes last, so that a sanitizer sees a read past its end.
  static inline Rings rings_;

  Recording reply_;
  absl::FunctionRef<void(Rings&)> tamper_;
  uint64_t written_ = 0;
  bool connected_ = false;
};

void LeaveAlone(Rings&) {}

absl::StatusOr<Reply> Receive(
    const std::string& bytes, size_t piece = SIZE_MAX, size_t skipped = 0,
    absl::FunctionRef<void(Rings&)> tamper = LeaveAlone) {
  FakeWorker worker({bytes, piece}, tamper);
  internal::RingChannel channel = worker.Connect(skipped);
  std::string buffer;
  size_t done = 0;
  // It does not spin if it cannot wait.
  const auto body = internal::ReceiveMessage(
      channel, buffer, done, []() -> absl::StatusOr<std::chrono::milliseconds> {
        return std::chrono::milliseconds(0);
      });
  if (!body.ok()) return body.status();
  // Of exactly that size, so that a sanitizer sees a read past its end.
  const std::vector<char> exact(body->begin(), body->end());
  return internal::ParseReply({exact.data(), exact.size()});
}

class Replies : public ::testing::Test {
 protected:
  Replies() {
    const std::string_view cells[] = {"a", "", "bcd"};
    const Tensor bytes = TensorOf<int8_t>({1, 2, 3, 4, 5, 6}, {2, 3});
    const Tensor scaled =
        Must(WithQuantization(bytes, Quantization{{1, 2}, {3, 4}, 0}));
    const Tensor packed = Must(Tensor::Allocate(
        DType::kInt4, {3, 4}, {.packed = true, .shared = true}));
    for (const Value& value :
         Tuple{Dict{{"a", List{1, 0.5, true, nullptr}}, {"b", Tuple{"text"}}},
               scaled, Must(Transpose(bytes)),
               Must(Tensor::FromStrings(cells, {3, 1})), packed,
               Must(Slice(shared_, {Index::Range(99, 0, -3)})),
               Must(Conform(scaled, {.shared = true})), Filled(0, 0, true)}) {
      Add({.value = value, .handles = {{5, false}}});
    }
    Add({internal::TypeError("a script's error")});
    Add({.value = Tuple{1, shared_},
         .notice = {internal::Topic::kHostCall, 7, 2}});
  }

  void Add(const Reply& reply) {
    auto& message = held_.emplace_back(internal::NewMessage({}));
    Recording channel("", 0);
    EXPECT_THAT(internal::PutReply(reply, message), IsOk());
    EXPECT_THAT(internal::SendMessage(channel, message, NoHurry), IsOk());
    samples_.push_back(channel.bytes());
  }

  // Reads both ends of each tensor, as a host would.
  void Use(const Value& value) {
    std::visit(
        [&]<class T>(const T& held) {
          if constexpr (std::is_same_v<T, Tensor>) {
            const auto [begin, end] = internal::ExtentOf(held.view());
            const auto* data =
                static_cast<const volatile char*>(held.view().data);
            const auto address = reinterpret_cast<uintptr_t>(data);
            if (begin != end)
              sum_ += *(data - (address - begin)) + data[end - 1 - address];
          } else if constexpr (std::is_same_v<T, Dict>) {
            for (const auto& entry : held) Use(entry.second);
          } else if constexpr (std::is_base_of_v<std::vector<Value>, T>) {
            for (const Value& item : held) Use(item);
          }
        },
        static_cast<const internal::ValueVariant&>(value));
  }

  Tensor shared_ = Filled(100, 1, /*shared=*/true);
  std::vector<internal::WireWriter> held_;
  std::vector<std::string> samples_;
  int sum_ = 0;
};

TEST_F(Replies, ThatAreCutShortAreErrors) {
  for (const std::string& sample : samples_) {
    EXPECT_THAT(Receive(sample, 1), IsOk());
    EXPECT_THAT(Receive(sample, SIZE_MAX, Rings::kBytes - 20), IsOk());
    EXPECT_THAT(Receive(sample + "x"), FailsWith("after its end"));
    for (size_t size = 0; size < sample.size(); ++size) {
      EXPECT_TRUE(absl::IsAborted(Receive(sample.substr(0, size)).status()));
      if (size < 8) continue;
      EXPECT_TRUE(absl::IsDataLoss(
          internal::ParseReply(sample.substr(8, size - 8)).status()));
    }
  }
}

TEST_F(Replies, WithRandomDamageNeverCrash) {
  const std::string given = internal::EnvironmentText("NDBRIDGE_FUZZ");
  const int64_t rounds = given.empty() ? 20'000 : 100 * std::stoll(given);
  constexpr int64_t kEdges[] = {0,
                                1,
                                -1,
                                64,
                                65,
                                255,
                                1 << 20,
                                INT32_MAX,
                                UINT32_MAX,
                                int64_t{1} << 40,
                                -(int64_t{1} << 40),
                                INT64_MAX,
                                INT64_MIN};
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  int64_t accepted = 0;
  for (int64_t round = 0; round < rounds; ++round) {
    std::string bytes = samples_[random() % samples_.size()];
    for (unsigned edits = 1 + random() % 3; edits > 0; --edits) {
      const size_t at = random() % bytes.size();
      const std::string& other = samples_[random() % samples_.size()];
      switch (random() % 4) {
        case 0:
          bytes[at] = static_cast<char>(random());
          break;
        case 1:
          bytes[at] = static_cast<char>(bytes[at] ^ 1 << random() % 8);
          break;
        case 2:
          std::memcpy(
              &bytes[at], &kEdges[random() % std::size(kEdges)],
              std::min<size_t>(random() % 2 == 0 ? 4 : 8, bytes.size() - at));
          break;
        default:
          bytes.replace(at, random() % 16, other, random() % other.size(),
                        1 + random() % 32);
      }
    }
    if (const auto length = static_cast<uint32_t>(bytes.size() - 8);
        bytes.size() >= 8 && random() % 8 != 0) {
      std::memcpy(&bytes[4], &length, 4);
    }
    const auto tamper = [&](Rings& rings) {
      if (round % 4 != 0) return;
      Rings::End& end = random() % 4 == 0 ? rings.host : rings.worker;
      const uint64_t change =
          random() % 2 == 0
              ? kEdges[random() % std::size(kEdges)]
              : Rings::kBytes * (random() % 2) + random() % 64 - 32;
      (random() % 4 == 0 ? end.taken : end.written) += change;
      end.state = random();
    };
    const size_t piece = 1 + random() % 200;
    const size_t skipped = round % 3 == 0 ? Rings::kBytes - random() % 200 : 0;
    const absl::StatusOr<Reply> reply = Receive(bytes, piece, skipped, tamper);
    if (reply.ok()) {
      ++accepted;
      Use(reply->value);
    } else {
      ASSERT_THAT(reply.status().code(),
                  ::testing::AnyOf(absl::StatusCode::kDataLoss,
                                   absl::StatusCode::kAborted,
                                   absl::StatusCode::kNotFound))
          << reply.status();
    }
  }
  EXPECT_GT(accepted, rounds / 20);
  EXPECT_LT(accepted, rounds / 2);
  EXPECT_TRUE(IsAll(shared_, 1));
}

TEST(Requests, ComeWithOrBetweenInterrupts) {
  internal::WireWriter message = internal::NewMessage({});
  message.Put('x');
  internal::SealMessage(message);
  const std::string none;
  const std::string one(1, internal::kInterrupt);
  for (const std::string& before : {none, one}) {
    for (const std::string& after : {none, one}) {
      for (const size_t piece : {size_t{1}, SIZE_MAX}) {
        Recording channel(absl::StrCat(before, message.bytes(), after), piece);
        std::string buffer;
        bool interrupted = false;
        size_t done = 0;
        EXPECT_EQ(Must(internal::ReceiveMessage(channel, buffer, done, NoHurry,
                                                &interrupted)),
                  "x");
        EXPECT_EQ(interrupted, after == one && piece > 1);
      }
    }
  }
  EXPECT_THAT(Receive(message.bytes() + one), FailsWith("after its end"));
}

TEST_F(Replies, PastALimitAreRefused) {
  const std::string list_of_one("\7\1\0\0\0", 5);
  std::string deep(1, 0);
  for (int i = 0; i < 100'000; ++i) deep += list_of_one;
  EXPECT_THAT(internal::ParseReply(deep), FailsWith("nesting"));
  EXPECT_THAT(internal::ParseReply(std::string("\0\7\1\0\x10\0", 6) +
                                   std::string(1 << 21, 0)),
              FailsWith("more values"));
}

// Hosts that are built on this release expect these bytes from later workers.
TEST_F(Replies, KeepTheirFormat) {
  EXPECT_EQ(absl::BytesToHexString(samples_[1]),
            "6e64627758000000"
            "00"
            "0501190202000000000000000300000000000000"
            "03000000000000000100000000000000"
            "06000000010203040506"
            "00000000080000000000803f00000040080000000300000004000000"
            "01000000050000000000000000");
  EXPECT_EQ(absl::BytesToHexString(samples_[0]),
            "6e64627745000000"
            "00"
            "08020000000100000061"
            "070400000002010000000000000003000000000000e03f010100"
            "01000000620601000000040400000074657874"
            "01000000050000000000000000");
  static_assert(sizeof(internal::SharedHandle) == 48);
  static_assert(static_cast<int>(internal::Command::kObject) == 12);
}

}  // namespace
}  // namespace ndbridge::test
