// Messages that are too long are refused before they are copied.

#include <cstdint>
#include <string>
#include <string_view>

#include "ndbridge/core/views.h"
#include "tests/cpp/workers/support.h"

namespace ndbridge::test {
namespace {

const auto kTooLong =
    HasCode(absl::StatusCode::kInvalidArgument, "longer than the limit");
constexpr int64_t kFewMib = 400;

TEST(Lengths, OfAReply) {
  const Worker worker = NewWorker();
  const int64_t process = worker.process_id();
  const Object script = ScriptIn(worker);
  const auto peak = [&] { return As<int64_t>(In(worker, "peak_mib")()); };
  const int64_t before = peak();
  for (const char* form : {"list", "dict", "wide", "empty strings", "O", "S"}) {
    EXPECT_THAT(In(worker, "too_long")(form), kTooLong) << form;
    EXPECT_THAT(Must(script.CallMethod("too_long", {form})).ToValue(), kTooLong)
        << form;
  }
  EXPECT_THAT(Must(script.CallMethod("too_long", {"buffer"})).ToBytes(),
              kTooLong);
  EXPECT_LT(peak() - before, kFewMib);
  EXPECT_EQ(As<int64_t>(In(worker, "pid")()), process);
}

TEST(Lengths, OfAnException) {
  const Worker worker = NewWorker();
  const Function fail = In(worker, "fail_at_length");
  const auto peak = [&] { return As<int64_t>(In(worker, "peak_mib")()); };
  // The text itself counts before, since a sanitizer multiplies its size.
  Must(In(worker, "make_long_text")());
  const int64_t before = peak();
  for (const char* place : {"message", "cause", "member", "note"}) {
    const absl::Status status = fail(place).status();
    EXPECT_TRUE(IsPythonError(status, "Exception")) << place;
    EXPECT_LT(status.message().size(), 17 << 20) << place;
    for (const char* text : {"in fail_at_length", "too long to show"})
      EXPECT_NE(status.message().find(text), std::string::npos) << place;
  }
  EXPECT_LT(peak() - before, kFewMib);
}

TEST(Lengths, OfARequest) {
  const Worker worker = NewWorker();
  const int64_t process = worker.process_id();
  const Object script = ScriptIn(worker);
  const std::string text(1 << 20, 'x');
  const std::string_view cell[] = {text};
  // Each of these would fit alone.
  const Tensor part =
      Must(BroadcastTo(Must(Tensor::FromStrings(cell, {1})), {1000}));
  const int64_t before = PeakMemoryBytes();
  EXPECT_THAT(In(worker, "echo")(part, part, part, part), kTooLong);
  EXPECT_THAT(script.CallMethod("echo", {part}, {{"more", part}}), kTooLong);
  constexpr size_t kBytes = size_t{1} << 32;
  char* unreadable = ReservePages(kBytes);
  EXPECT_THAT(worker.ObjectFromBytes({unreadable, kBytes}), kTooLong);
  FreePages(unreadable, kBytes);
  EXPECT_LT((PeakMemoryBytes() - before) >> 20, kFewMib);
  EXPECT_EQ(As<int64_t>(In(worker, "pid")()), process);
}

TEST(Lengths, StridedStringsArriveInOrder) {
  const std::string_view cells[] = {"a", "bb", "", "dddd", "e", "f"};
  const Tensor turned =
      Must(Transpose(Must(Tensor::FromStrings(cells, {2, 3})), {1, 0}));
  const auto back = As<Tensor>(In(NewWorker(), "echo")(turned));
  EXPECT_THAT(
      absl::MakeSpan(static_cast<const std::string_view*>(back.view().data), 6),
      ElementsAre("a", "dddd", "bb", "e", "", "f"));
}

}  // namespace
}  // namespace ndbridge::test
