// The parts of platform/ that have one meaning on every system.

#include <atomic>
#include <cstdint>
#include <future>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

#include "ndbridge/platform/internal/arithmetic.h"
#include "ndbridge/platform/internal/mutex.h"
#include "ndbridge/platform/internal/paths.h"
#include "ndbridge/platform/internal/plain_arithmetic.h"
#include "ndbridge/platform/internal/threads.h"
#include "tests/cpp/support.h"

namespace ndbridge::test {
namespace {

// Each power of two with its neighbours, of both signs.
template <class Int>
std::vector<Int> EdgesOf() {
  std::vector<Int> edges;
  for (const int shift : {0, 1, 7, 15, 16, 30, 31, 32, 33, 62, 63}) {
    for (const uint64_t near : {~uint64_t{0}, uint64_t{0}, uint64_t{1}}) {
      edges.push_back(static_cast<Int>((uint64_t{1} << shift) + near));
      edges.push_back(static_cast<Int>(near - (uint64_t{1} << shift)));
    }
  }
  return edges;
}

template <class A, class B, class Result>
void ExpectPlainArithmeticIsTheCompilers() {
  for (const A a : EdgesOf<A>()) {
    for (const B b : EdgesOf<B>()) {
      Result ours[3];
      Result theirs[3];
      ASSERT_EQ(std::tuple(internal::plain::AddOverflows(a, b, &ours[0]),
                           internal::plain::SubOverflows(a, b, &ours[1]),
                           internal::plain::MulOverflows(a, b, &ours[2])),
                std::tuple(internal::AddOverflows(a, b, &theirs[0]),
                           internal::SubOverflows(a, b, &theirs[1]),
                           internal::MulOverflows(a, b, &theirs[2])))
          << a << ", " << b;
      ASSERT_THAT(ours, ::testing::ElementsAreArray(theirs));
    }
  }
}

TEST(Platform, PlainArithmeticIsTheCompilers) {
  ExpectPlainArithmeticIsTheCompilers<int64_t, int64_t, int64_t>();
  ExpectPlainArithmeticIsTheCompilers<uint64_t, uint64_t, uint64_t>();
  ExpectPlainArithmeticIsTheCompilers<int64_t, uint64_t, uint64_t>();
  ExpectPlainArithmeticIsTheCompilers<uint64_t, int32_t, int64_t>();
  ExpectPlainArithmeticIsTheCompilers<int64_t, uint16_t, int32_t>();
  EXPECT_EQ(internal::plain::ByteSwapped(uint16_t{0x8102}), 0x0281);
  EXPECT_EQ(internal::plain::ByteSwapped(uint64_t{0x8102030485060708}),
            uint64_t{0x0807068504030281});
}

TEST(Platform, ASemaphoreLosesNoPost) {
  internal::Semaphore there;
  internal::Semaphore back;
  int turns = 0;
  std::thread other([&] {
    for (int i = 0; i < 2000; ++i) {
      there.Wait();
      ++turns;
      back.Post();
    }
  });
  for (int i = 1; i <= 2000; ++i) {
    there.Post();
    back.Wait();
    EXPECT_EQ(turns, i);
  }
  other.join();
}

TEST(Platform, OurThreadsHaveRoomForPython) {
  static std::promise<int> result;
  const auto fill_the_stack = [](void*) {
    volatile char frame[6 << 20];
    for (size_t i = sizeof frame; i > 0; i -= 1024) frame[i - 1] = 7;
    result.set_value(frame[1023]);
  };
  ASSERT_TRUE(internal::StartThread("test", fill_the_stack, nullptr));
  EXPECT_EQ(result.get_future().get(), 7);
}

TEST(Platform, AThreadsEndIsReportedToEachFunction) {
  static std::atomic<int> ends = 0;
  std::thread([] {
    for (int i = 0; i < 2; ++i) {
      internal::AtThreadEnd(
          [](void* count) { ++*static_cast<decltype(&ends)>(count); }, &ends);
    }
    EXPECT_EQ(ends, 0);
  }).join();
  while (ends != 2) std::this_thread::yield();
}

TEST(Platform, PathsAreUtf8) {
  const std::string text = "Zo\xC3\xAB \xE6\xA8\xA1 \xF0\x9F\x90\x8D";
  EXPECT_EQ(internal::TextOf(internal::PathOf(text)), text);
  EXPECT_TRUE(internal::PathOf(text).u8string() == u8"Zoë 模 🐍");
  EXPECT_FALSE(internal::PathOf("\xFF").empty());
  EXPECT_EQ(internal::TextOf(internal::PathOf("")), "");
}

}  // namespace
}  // namespace ndbridge::test
