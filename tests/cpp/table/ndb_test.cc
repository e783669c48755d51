// The templates of ndb.h.

#include <array>
#include <complex>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <utility>
#include <vector>

#include "ndbridge/c/tensors.h"
#include "ndbridge/core/dlpack.h"
#include "ndbridge/python/to_numpy.h"
#include "tests/cpp/table/support.h"

namespace ndbridge::test {

// Its elements are inside it, so a move changes their address.
template <size_t kAlignment>
struct Inline {
  alignas(kAlignment) std::array<int8_t, 2> values = {3, 4};
  std::shared_ptr<void> counter;
  enum : uint8_t { kPlain, kRefuses, kThrows, kScaled } mode = kPlain;
};

struct Triples {
  ndb::Tensor tensor;
};

// Every other element of two rows of four. It owns nothing.
template <bool kIsStatic>
struct Evens {
  int8_t* values;
};

// It has only Adopt, so its own bytes must show that it points to the elements.
struct FirstCell {
  const void* cell;
};

}  // namespace ndbridge::test

template <>
struct ndb::Traits<ndbridge::test::Evens<true>> {
  static Spec Describe(const ndbridge::test::Evens<true>& evens) {
    return {evens.values, {1}};
  }
  static bool OwnsMemory(const ndbridge::test::Evens<true>& /*evens*/) {
    return true;
  }
};

template <>
struct ndbridge::TensorTraits<ndbridge::test::Evens<false>> {
  static TensorSpec Describe(const test::Evens<false>& evens) {
    return {evens.values, DType::kInt8, {2, 2}, {4, 2}};
  }
};

template <>
struct ndb::Traits<ndbridge::test::FirstCell> {
  static ndbridge::test::FirstCell Adopt(const Tensor& tensor) {
    return {tensor.view().data};
  }
};

template <>
struct ndb::Traits<ndbridge::test::Triples> {
  static void Constrain(Require& require) {
    require.dtype(NDB_FLOAT32).rank(2).shape({-1, 3});
  }
  static ndbridge::test::Triples Adopt(Tensor tensor) {
    return {std::move(tensor)};
  }
};

template <size_t kAlignment>
struct ndb::Traits<ndbridge::test::Inline<kAlignment>> {
  using T = ndbridge::test::Inline<kAlignment>;

  static Result<Spec> Describe(const T& t) {
    if (t.mode == T::kRefuses) return Error(NDB_BUFFER_ERROR, "it was donated");
    if (t.mode == T::kThrows) throw std::runtime_error("thrown");
    if (reinterpret_cast<uintptr_t>(&t) % kAlignment != 0)
      return Error(NDB_VALUE_ERROR, "misaligned");
    Spec spec(t.values.data(), {2});
    if (t.mode == T::kScaled) spec.scale = 2;
    return spec;
  }
};

namespace ndbridge::test {
namespace {

static_assert(ndb::kDTypeOf<long long> == NDB_INT64 &&
              ndb::kDTypeOf<uint16_t> == NDB_UINT16);
static_assert(ndb::kDTypeOf<std::complex<double>> == NDB_COMPLEX128);
static_assert(ndb::kDTypeOf<std::complex<int>> == NDB_ANY_DTYPE);

class ClassTest : public TableTest {
 protected:
  template <class T>
  void ExportInEveryMode() {
    std::atomic<int> releases = 0;
    for (const auto mode : {T::kPlain, T::kScaled}) {
      Bind("a",
           ndb::ToNumpy(T{.counter = CountingOwner(releases), .mode = mode}));
      EXPECT_TRUE(Holds("a.tolist() == [3, 4] and not a.flags.writeable"));
    }
    Exec("del a");
    EXPECT_EQ(Said(ndb::ToNumpy(
                  T{.counter = CountingOwner(releases), .mode = T::kRefuses})),
              "BufferError: it was donated");
    EXPECT_THROW(
        ndb::ToNumpy(T{.counter = CountingOwner(releases), .mode = T::kThrows}),
        std::runtime_error);
    EXPECT_EQ(releases, 4);
    EXPECT_THAT(ElementsOf<float>(Must(ndb::Dequantize(
                    Must(ndb::Tensor::Wrap(T{.mode = T::kScaled}))))),
                ElementsAre(6, 8));
  }
};

TEST_F(ClassTest, IsDescribedInItsFinalPlaceAndDestroyedOnce) {
  ExportInEveryMode<Inline<1>>();
  ExportInEveryMode<Inline<128>>();
}

TEST_F(ClassTest, ThatOwnsNothingIsCopied) {
  std::vector<int8_t> values = {0, 1, 2, 3, 4, 5, 6, 7};
  const Evens<false> evens = {values.data()};
  EXPECT_EQ(Must(ndb::Tensor::Wrap(Evens<true>{values.data()})).copy_reason(),
            NDB_REASON_NONE);
  EXPECT_THAT(ToNumpy(evens, {.copy = Copy::kNever}),
              FailsWith("does not own the memory"));
  const Tensor wrapped = Must(Tensor::Wrap(evens));
  const Tensor exported = Must(FromDLPack(Must(ToDLPack(evens))));
  values = std::vector<int8_t>();
  for (const Tensor& copy : {wrapped, exported}) {
    EXPECT_THAT(ValuesOf<int8_t>(copy), ElementsAre(0, 2, 4, 6));
    EXPECT_FALSE(copy.view().writable);
  }
}

TEST_F(ClassTest, ThatWouldDangleIsNotImported) {
  EXPECT_THAT(ndb::FromPython<FirstCell>(Eval("[1]").get()).error().message(),
              HasSubstr("dropped the only reference"));
}

TEST_F(TableTest, WrapsAnyOwner) {
  std::array<int32_t, 4> cells = {1, 2, 3, 4};
  ndb::Spec spec(cells.data() + 3, std::vector<size_t>{2});
  spec.byte_strides = {-8};
  // NOLINTNEXTLINE(performance-move-const-arg)
  const ndb::Tensor tensor = Must(ndb::Tensor::Wrap(std::move(cells), spec));
  cells = {};
  EXPECT_THAT(ElementsOf<int32_t>(tensor), ElementsAre(4, 2));

  std::atomic<int> releases = 0;
  spec.byte_strides = {1, 1};
  EXPECT_FALSE(ndb::Tensor::Wrap(CountingOwner(releases), spec));
  EXPECT_EQ(releases, 1);
  EXPECT_THAT(ndb::Tensor::Allocate(NDB_BOOL, std::vector<int>(1000, 1))
                  .error()
                  .message(),
              HasSubstr("limit of 64 axes"));
}

TEST_F(TableTest, AScaleIsNeverDroppedInSilence) {
  const int8_t stored[] = {2, 2};
  const float scales[] = {1, 4};
  ndb::Spec spec(stored, {2});
  spec.scales = scales;
  const ndb::Tensor scaled = Must(ndb::Tensor::Wrap(0, spec));
  EXPECT_THAT(ElementsOf<float>(Must(ndb::Dequantize(scaled))),
              ElementsAre(2, 8));
  EXPECT_THAT(ndb::CopyInto(ndb::Spec(data_, {2}).view(), scaled).message(),
              HasSubstr("dequantize"));
  ASSERT_TRUE(
      ndb::CopyInto(ndb::Spec(data_, {2}).view(), Import("[5, 6]")).ok());
  EXPECT_EQ(data_[1], 6);
  spec.scale_axis = 1;
  EXPECT_THAT(ndb::Tensor::Wrap(0, spec).error().message(),
              HasSubstr("axis 1"));
}

TEST_F(TableTest, AClassAddsToTheCallersRequirement) {
  const PyRef array = Eval("np.ones((2, 3), 'f4')");
  const auto message = [&](const ndb::Require& require) {
    return std::string(
        ndb::FromPython<Triples>(array.get(), require).error().message());
  };
  EXPECT_EQ(message(ndb::Require().shape({2, -1})), "");
  EXPECT_THAT(message(ndb::Require().shape({9, -1})),
              HasSubstr("shape (9, 3) is required"));
  EXPECT_THAT(message(ndb::Require().shape({2, 4})),
              HasSubstr("contradicts the shape"));
  EXPECT_THAT(message(ndb::Require().rank(1)),
              HasSubstr("contradicts the rank"));
  EXPECT_THAT(message(ndb::Require().dtype(NDB_INT8)),
              HasSubstr("contradicts the dtype"));
  EXPECT_FALSE(
      ndb::FromPython(array.get(), ndb::Require().shape({-1, 1}).rank(2)));
}

TEST_F(TableTest, TypedArrays) {
  using Columns = ndb::Array<double, ndb::Shape<-1, 3>, NDB_F_ORDER>;
  const Columns columns = Must(Columns::Allocate({2, 3}));
  const auto rows =
      Must(ndb::FromPython<ndb::Array<const double, ndb::Rank<2>>>(
          Eval("np.arange(6.).reshape(2, 3)[::-1]").get()));
  for (int i = 0; i < 2; ++i) {
    for (int j = 0; j < 3; ++j) columns(i, j) = rows(i, j);
  }
  EXPECT_THAT(std::vector(columns.begin(), columns.end()),
              ElementsAre(3, 0, 4, 1, 5, 2));
  const size_t shape[] = {4, 5};
  const auto any = Must(ndb::Array<double>::Allocate(shape));
  EXPECT_EQ(&Must(any.WithRank<2>())(1, 2), any.data() + 7);
  EXPECT_THAT(any.WithRank<1>().error().message(), HasSubstr("(4, 5)"));
  EXPECT_THAT(Columns::Allocate({2, 4}).error().message(),
              HasSubstr("shape (-1, 3) is required"));
  EXPECT_EQ(Columns::From(rows.tensor()).error().copy_reason(),
            NDB_REASON_ORDER);
  using Scalar = ndb::Array<const std::complex<float>, ndb::Rank<0>>;
  EXPECT_EQ(Must(ndb::FromPython<Scalar>(Eval("2j").get()))().imag(), 2);
  EXPECT_FALSE(ndb::FromPython<Scalar>(Eval("[2j]").get()));
}

TEST_F(TableTest, BothTensorClassesAreOneReference) {
  const Tensor original = TensorOf<float>({1, 2}, {2});
  const int64_t live = internal::ReadStats().live;
  const Tensor back = Must(FromNdb(ToNdb(original)));
  EXPECT_EQ(&back.view(), &original.view());
  EXPECT_EQ(internal::ReadStats().live, live);
  const ndb_api other = api;
  EXPECT_THAT(FromNdb({&other, ToNdb(original).release()}),
              FailsWith("another runtime"));
}

TEST_F(TableTest, ANullTensorGivesErrors) {
  const ndb::Tensor null;
  EXPECT_EQ(null.view().data, nullptr);
  EXPECT_EQ(null.view().size(), 0);
  const Tensor other;
  EXPECT_EQ(other.view().size(), 0);
  EXPECT_FALSE(null.Wait().ok());
  EXPECT_FALSE(ndb::Conform(null, {}));
  EXPECT_THAT(Said(ndb::ToNumpy(null)), HasSubstr("NULL"));
  EXPECT_THAT(ndb::Result<int>(ndb::Error()).error().message(),
              HasSubstr("neither"));
}

}  // namespace
}  // namespace ndbridge::test
