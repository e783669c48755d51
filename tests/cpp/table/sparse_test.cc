// Sparse matrices through the table, and on ndbridge.h. tests/peers has the
// tests that need SciPy or torch.

#include "ndbridge/ndb/sparse.h"

#include <cstdint>
#include <string>

#include "ndbridge/c/tensors.h"
#include "ndbridge/convert/sparse.h"
#include "tests/cpp/table/support.h"

namespace ndbridge::test {
namespace {

class SparseTest : public TableTest {
 protected:
  void SetUp() override {
    TableTest::SetUp();
    // Row 0 has a duplicate and is not sorted. The last entry is spare.
    indptr_ = Import("np.array([0, 3, 4], 'i4')");
    indices_ = Import("np.array([2, 0, 2, 1, 99], 'i4')");
    values_ = Import("np.array([1, 2, 4, 8, 16], 'f4')");
    matrix_ = {.struct_size = sizeof matrix_,
               .rows = 2,
               .columns = 3,
               .indptr = indptr_.get(),
               .indices = indices_.get(),
               .values = values_.get(),
               .format = NDB_CSR};
  }
  void TearDown() override {
    indptr_ = indices_ = values_ = {};
    TableTest::TearDown();
  }

  ndb::Tensor indptr_;
  ndb::Tensor indices_;
  ndb::Tensor values_;
  ndb_sparse matrix_ = {};
  ndb_sparse result_ = {.struct_size = sizeof result_};
};

TEST_F(SparseTest, TheTableSortsSumsAndTransposes) {
  const ndb_sparse_require require = {.struct_size = sizeof require,
                                      .format = NDB_CSC,
                                      .index_dtype = NDB_INT16};
  ASSERT_EQ(Said(api.conform_sparse(&matrix_, &require, &result_)), "");
  const ndb::Tensor indices(&api, result_.indices);
  EXPECT_EQ(indices.view().dtype, NDB_INT16);
  EXPECT_THAT(ElementsOf<int>(indices), testing::ElementsAre(0, 1, 0));
  EXPECT_THAT(ElementsOf<int>({&api, result_.indptr}),
              testing::ElementsAre(0, 1, 2, 3));
  EXPECT_THAT(ElementsOf<float>({&api, result_.values}),
              testing::ElementsAre(2, 8, 5));
  EXPECT_EQ(result_.copy_reason, NDB_REASON_ORDER);
}

TEST_F(SparseTest, TheTableRefusesBadArguments) {
  const auto said = [&](ndb_sparse_require require) {
    require.struct_size = sizeof require;
    return Said(api.conform_sparse(&matrix_, &require, &result_));
  };
  EXPECT_THAT(said({.format = 3}), HasSubstr("NDB_CSR"));
  EXPECT_THAT(said({.index_dtype = NDB_UINT32}), HasSubstr("index dtype"));
  EXPECT_THAT(said({.copy = NDB_COPY_NEVER}), HasSubstr("unsorted"));
  EXPECT_THAT(said({.dtype = NDB_FLOAT64, .same_dtype = 1}),
              HasSubstr("float64 is required"));
  EXPECT_THAT(Said(api.conform_sparse(nullptr, nullptr, &result_)),
              HasSubstr("NULL"));
  EXPECT_THAT(Said(api.conform_sparse(&matrix_, nullptr, nullptr)),
              HasSubstr("NULL"));
  EXPECT_THAT(Said(api.sparse_from_python(nullptr, nullptr, &result_)),
              HasSubstr("null"));
  EXPECT_THAT(Said(api.sparse_to_python(nullptr, nullptr)), HasSubstr("NULL"));
  matrix_.values = nullptr;
  EXPECT_THAT(said({}), HasSubstr("no values"));
  EXPECT_EQ(result_.indptr, nullptr);
}

TEST_F(SparseTest, AFailedExportReleasesTheParts) {
  for (const int32_t format : {NDB_CSR, NDB_ANY_FORMAT}) {
    ndb_sparse matrix = {.struct_size = sizeof matrix, .format = format};
    ASSERT_EQ(Said(api.wrap(&view_, Count, &releases_, nullptr, &out_)), "");
    matrix.values = out_;
    EXPECT_NE(Said(api.sparse_to_python(&matrix, nullptr)), "");
  }
  EXPECT_EQ(releases_, 2);
}

TEST_F(SparseTest, ACanonicalMatrixIsSharedUnlessACopyIsRequired) {
  const ndb::Tensor indptr = Import("np.array([0, 1, 3], 'i4')");
  const auto view =
      Must(ndb::SparseMatrix<float>::Make(2, 3, indptr, indices_, values_));
  EXPECT_EQ(view.nnz(), 3);
  EXPECT_EQ(view.values(), values_.view().data);
  EXPECT_EQ(view.copy_reason(), NDB_REASON_NONE);

  const absl::StatusOr<SparseMatrix> copy =
      ConformSparse({.rows = 2,
                     .columns = 3,
                     .indptr = *FromNdb(indptr),
                     .indices = *FromNdb(indices_),
                     .values = *FromNdb(values_)},
                    {.copy = Copy::kAlways});
  ASSERT_TRUE(copy.ok());
  EXPECT_NE(copy->indptr.view().data, view.indptr());
  EXPECT_NE(copy->indices.view().data, view.indices());
  EXPECT_NE(copy->values.view().data, view.values());
  EXPECT_EQ(copy->copy_reason, CopyReason::kRequested);
}

}  // namespace
}  // namespace ndbridge::test
