#include <cstdint>
#include <string>
#include <thread>
#include <utility>

#include "absl/strings/cord.h"
#include "tests/cpp/python/support.h"

namespace ndbridge::test {
namespace {

struct AlignedTensor {
  Tensor tensor;
};

}  // namespace
}  // namespace ndbridge::test

template <>
struct ndbridge::TensorTraits<ndbridge::test::AlignedTensor> {
  static void Constrain(Require& require) { require.alignment = 64; }
  static test::AlignedTensor Adopt(Tensor tensor) {
    return {std::move(tensor)};
  }
};

namespace ndbridge::test {
namespace {

using FromPythonTest = PythonTest;

TEST_F(FromPythonTest, OwnsATemporaryArray) {
  const Tensor tensor = Must(FromPython(Eval("np.arange(3.0) + 1").get()));
  Exec("[np.zeros(3) for _ in range(99)]");
  EXPECT_THAT(ValuesOf<double>(tensor), ElementsAre(1, 2, 3));
}

TEST_F(FromPythonTest, AppliesTheTraitsBesideTheCallersRequire) {
  const auto result = Must(FromPython<AlignedTensor>(
      Eval("np.ones(1 << 24, 'f4')[1:]").get(), {.dtype = DType::kFloat32}));
  EXPECT_EQ(result.tensor.copy_reason(), CopyReason::kAlignment);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(result.tensor.view().data) % 64, 0);
}

TEST_F(FromPythonTest, WritesReachTheArray) {
  Exec("a = np.zeros((2, 3), 'i4')");
  const Tensor tensor = Must(FromPython(Eval("a.T").get(), {.writable = true}));
  Must(Accessor<int, 2>::Create(tensor.view()))(2, 1) = 5;
  EXPECT_TRUE(Holds("a[1, 2] == 5"));
}

TEST_F(FromPythonTest, BorrowTakesNoReferenceAndKeepsItsOwnShape) {
  Exec("a = np.zeros((2, 3), md.bfloat16)");
  const PyRef array = Eval("a");
  Must(Borrow(array.get()));  // The first sight of bfloat16.
  const Py_ssize_t references = Py_REFCNT(array.get());
  const int64_t live = internal::ReadStats().live;
  const Borrowed borrowed = Must(Borrow(array.get(), {.order = Order::kC}));
  EXPECT_EQ(Py_REFCNT(array.get()), references);
  EXPECT_EQ(internal::ReadStats().live, live);
  Exec("a.resize((3, 1, 2), refcheck=False)");
  EXPECT_THAT(borrowed.view().shape, ElementsAre(2, 3));
  EXPECT_EQ(borrowed.view().dtype, DType::kBfloat16);
}

TEST_F(FromPythonTest, BorrowCopiesWhenItMust) {
  const Borrowed swapped = Must(Borrow(Eval("np.array([1, 2], '>i4')").get()));
  EXPECT_EQ(swapped.copy_reason(), CopyReason::kByteOrder);
  EXPECT_THAT(Must(Flat<const int>(swapped.view())), ElementsAre(1, 2));
  EXPECT_THAT(Borrow(Eval("np.ones(2)").get(), {.shape = Dims{3}}),
              FailsWith("where shape (3,)"));
  EXPECT_THAT(Borrow(nullptr), FailsWith("null"));
}

TEST_F(FromPythonTest, RaiseGivesBackTheOriginalException) {
  Exec(R"(
error = KeyError('mine')
class Broken:
    def __array__(self, dtype=None, copy=None): raise error
)");
  absl::Status status = FromPython(Eval("Broken()").get()).status();
  EXPECT_THAT(status, FailsWith("KeyError: 'mine'"));
  Raise(status);
  EXPECT_EQ(PyErr_Occurred(), PyExc_KeyError);
  PyErr_Clear();

  // A status that was serialized holds only the bytes of a pointer.
  absl::Status rebuilt(status.code(), status.message());
  status.ForEachPayload([&](absl::string_view key, const absl::Cord& value) {
    const std::string bytes(value);
    rebuilt.SetPayload(key, absl::Cord(bytes));
  });
  std::thread([dropped = std::move(status)] {}).join();
  Raise(rebuilt);
  EXPECT_EQ(PyErr_Occurred(), PyExc_RuntimeError);
  PyErr_Clear();
}

TEST_F(FromPythonTest, AWorkerDropsReferencesWhileWeHoldTheGil) {
  Exec("import sys; a = np.ones(3); before = sys.getrefcount(a)");
  Tensor tensor = Must(FromPython(Eval("a").get()));
  PyRef reference = Eval("a");
  PyObject* raw = Eval("a").release();
  std::thread([&] {
    tensor = Tensor();
    reference = PyRef();
    DelayedDecref(raw);
    DelayedDecref(nullptr);
  }).join();
#ifndef Py_GIL_DISABLED
  EXPECT_EQ(DrainDecrefCache(), 3);
#endif
  Exec(R"(
import time
for _ in range(5000):
    if sys.getrefcount(a) == before: break
    time.sleep(0.001)
)");
  EXPECT_TRUE(Holds("sys.getrefcount(a) == before"));
}

}  // namespace
}  // namespace ndbridge::test
