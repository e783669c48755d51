// Buffers that a host lends. As in scenarios.cc, each test runs in a process of
// its own.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "ndbridge/core/access.h"
#include "ndbridge/embed/loan.h"
#include "tests/hosts/support.h"

namespace ndbridge::test {
namespace {

template <class Owner>
concept CanOwnALoan = requires(Owner&& owner, const TensorSpec& spec) {
  Loan::Create(std::forward<Owner>(owner), spec);
};
static_assert(CanOwnALoan<std::vector<int>>);
static_assert(CanOwnALoan<std::shared_ptr<int>&>);
// These would keep nothing alive.
static_assert(!CanOwnALoan<std::vector<int>&>);
static_assert(!CanOwnALoan<const std::vector<int>>);
static_assert(!CanOwnALoan<std::span<int>>);
static_assert(!CanOwnALoan<int*>);

TensorSpec SpecOfInts(std::vector<int>& buffer) {
  return {buffer.data(), DType::kInt32, {std::ssize(buffer)}};
}

void KeepInScript(const Loan& loan) {
  Must(Scripted("kept.append")(loan.tensor()));
}

std::vector<int> TakeFromScript() {
  return ValuesOf<int>(Must(Must(Scripted("kept.pop")()).As<Tensor>()));
}

TEST(Host, ALoanKnowsWhenItIsInUse) {
  const Interpreter python = Must(Interpreter::Start());
  std::vector<int> buffer = {1, 2, 3};
  Loan loan = Must(Loan::Create(SpecOfInts(buffer)));
  {
    const Value view = Must(Scripted("through_a_buffer")(loan.tensor()));
    EXPECT_TRUE(loan.InUse());
  }
  EXPECT_FALSE(loan.InUse());
  const absl::Status error = Scripted("fail")(loan.tensor()).status();
  EXPECT_FALSE(loan.InUse());
  if (Must(Must(Scripted("has_generations")()).As<bool>())) {
    Must(Scripted("leave_in_garbage")(loan.tensor(), /*old=*/false));
    EXPECT_FALSE(loan.InUse());
  }
  KeepInScript(loan);
  const Function full_collections = Scripted("full_collections");
  const int64_t before = Must(Must(full_collections()).As<int64_t>());
  for (int step = 0; step < 1000; ++step) ASSERT_TRUE(loan.InUse());
  EXPECT_EQ(Must(Must(full_collections()).As<int64_t>()), before);

  std::atomic<int> releases = 0;
  std::move(loan).KeepAlive(
      std::pair(std::move(buffer), CountingOwner(releases)));
  EXPECT_THAT(TakeFromScript(), ElementsAre(1, 2, 3));
  while (releases == 0) Sleep(1);
}

TEST(Host, ALoanThatOwnsItsBufferMayBeForgotten) {
  const Interpreter python = Must(Interpreter::Start());
  std::weak_ptr<std::vector<int>> shared_alive;
  {
    const Loan allocated = Must(Loan::Allocate(DType::kInt32, {2}));
    std::ranges::fill(Must(Flat<int>(allocated.tensor().view())), 1);
    std::vector<int> moved = {2, 3};
    const TensorSpec spec = SpecOfInts(moved);
    EXPECT_THAT(Loan::Create(std::vector(moved), spec),
                FailsWith("outside its owner"));
    const Loan owning = Must(Loan::Create(std::move(moved), spec));
    auto shared = std::make_shared<std::vector<int>>(2, 4);
    shared_alive = shared;
    const Loan sharing = Must(Loan::Create(shared, SpecOfInts(*shared)));
    static const int kForEver[] = {5, 6};
    const Loan lasting = Must(
        Loan::Create(Loan::kOutlivesPython, {kForEver, DType::kInt32, {2}}));
    for (const Loan* loan : {&allocated, &owning, &sharing, &lasting}) {
      EXPECT_FALSE(loan->InUse());
      KeepInScript(*loan);
      EXPECT_TRUE(loan->InUse());
    }
  }
  EXPECT_THAT(TakeFromScript(), ElementsAre(5, 6));
  EXPECT_FALSE(shared_alive.expired());
  EXPECT_THAT(TakeFromScript(), ElementsAre(4, 4));
  EXPECT_THAT(TakeFromScript(), ElementsAre(2, 3));
  EXPECT_THAT(TakeFromScript(), ElementsAre(1, 1));
  while (!shared_alive.expired()) Sleep(1);
}

TEST(Host, ABareLoanEndsQuietlyWhenNothingCanReadIt) {
  std::vector<int> buffer = {1, 2, 3};
  Interpreter python = Must(Interpreter::Start());
  Loan loan = Must(Loan::Create(SpecOfInts(buffer)));
  Must(Scripted("leave_in_garbage")(loan.tensor(), /*old=*/true));
  EXPECT_TRUE(loan.InUse());
  loan = Must(Loan::Create(SpecOfInts(buffer)));

  // Other threads collect and release meanwhile.
  const Function leave = Scripted("leave_in_garbage");
  const Function view = Scripted("through_a_buffer");
  const auto lend = [&] {
    for (int step = 0; step < 10; ++step) {
      const Loan brief = Must(Loan::Create(SpecOfInts(buffer)));
      Must(leave(brief.tensor(), /*old=*/true));
      Must(view(brief.tensor()));
    }
  };
  std::thread other(lend);
  lend();
  other.join();

  KeepInScript(loan);
  const Loan moved = std::move(loan);
  EXPECT_TRUE(moved.InUse());
  EXPECT_THAT(python.Shutdown(), IsOk());
}

// Each of these must abort. tests/python/test_embed.py checks that.
class BareLoan : public testing::Test {
 protected:
  ~BareLoan() override { std::fputs("went on\n", stderr); }

  Loan Lend() { return Must(Loan::Create(SpecOfInts(buffer_))); }

  const Interpreter python_ = Must(Interpreter::Start());
  std::vector<int> buffer_ = {1, 2, 3};
};

TEST_F(BareLoan, IsDestroyed) { KeepInScript(Lend()); }

TEST_F(BareLoan, IsAssignedTo) {
  Loan loan = Lend();
  KeepInScript(loan);
  loan = Must(Loan::Allocate(DType::kInt32, {3}));
}

TEST_F(BareLoan, KeepsACopyAlive) {
  Loan loan = Lend();
  KeepInScript(loan);
  std::move(loan).KeepAlive(buffer_);
}

TEST_F(BareLoan, HasAResultLeft) {
  const Value view = Must(Scripted("reverse")(Lend().tensor()));
}

}  // namespace
}  // namespace ndbridge::test
